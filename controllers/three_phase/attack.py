"""What the meters of a three-phase net would read if some buses' voltages were shifted, and all others stayed."""

from collections.abc import Sequence

import numpy as np
from pandapower.auxiliary import pandapowerNet
from pandapower.pypower.idx_brch import F_BUS, T_BUS
from pandapower.pypower.makeYbus import branch_vectors

from gridsentry.base.arrays import Complexes, Floats
from gridsentry.controllers.three_phase.results import ThreePhaseReadout, add_at_buses, powers_of, voltages_of
from gridsentry.simulation.effects import VoltageShift
from gridsentry.simulation.phases import BRANCH_SIDES, ONTO_A, buses_at
from gridsentry.simulation.tables import locate

# From the zero, positive and negative sequence to the phases.
_TO_PHASES = np.column_stack([np.ones(3), ONTO_A.conj(), ONTO_A])


def shift_offsets(readout: ThreePhaseReadout, net: pandapowerNet, shifts: Sequence[VoltageShift]) -> Floats:
    """h(x + c) - h(x), just after a solve by `runpp_3ph`. Buses that a closed switch joins move together."""
    nodes, true = net._pd2ppc_lookups["bus"][net.bus.index], voltages_of(net)
    told = true.copy()
    for shift in shifts:
        rows = nodes == nodes[locate(net, shift.element)[1]]
        told[rows] = (np.abs(told[rows]) + shift.vm_pu) * np.exp(
            1j * (np.angle(told[rows]) + np.radians(shift.va_degree))
        )
    moves = {("bus", ""): np.zeros((1, *true.shape), complex)}
    for table in ("line", "trafo"):
        if len(net[table]):
            flows = branch_powers(net, table, told) - branch_powers(net, table, true)
            for side, flow in zip(BRANCH_SIDES[table], flows[:, None], strict=True):
                moves[table, side] = flow
                add_at_buses(moves["bus", ""], buses_at(net, table, side), -flow)
    return readout.results(net, told, lambda *end: powers_of(net, *end) + moves.get(end, 0)) - readout.results(net)


def branch_powers(net: pandapowerNet, table: str, voltages: Complexes) -> Complexes:
    """With the axes side, branch and phase, by the admittances of the last solve. One with an open end has none."""
    rows, lookup = slice(*net._pd2ppc_lookups["branch"][table]), net._pd2ppc_lookups["bus"]
    buses = np.array([buses_at(net, table, side) for side in BRANCH_SIDES[table]])
    ends = np.nan_to_num(voltages[buses])
    sequences, currents = ends @ _TO_PHASES.conj() / 3, np.zeros(ends.shape, complex)
    for sequence in range(3):
        branch = net[f"_ppc{sequence}"]["branch"][rows]
        to_to, from_from, from_to, to_from = branch_vectors(branch, len(branch))
        one, other = sequences[..., sequence]
        currents[..., sequence] = from_from * one + from_to * other, to_from * one + to_to * other
    is_closed = (lookup[net.bus.index.to_numpy()[buses]] == branch[:, [F_BUS, T_BUS]].real.T).all(axis=0)
    return net.sn_mva * ends * (currents @ _TO_PHASES.T).conj() * is_closed[:, None]
