"""What the meters of a net would read if some buses' voltages were shifted, and all others stayed."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pandapower.auxiliary import pandapowerNet

from gridsentry.base.arrays import Floats
from gridsentry.controllers.edits import Edits
from gridsentry.controllers.model import NominalGrid
from gridsentry.controllers.readout import Readout
from gridsentry.grid.equations import Equations
from gridsentry.grid.meters import MeterRows
from gridsentry.grid.network import connect
from gridsentry.simulation.effects import VoltageShift
from gridsentry.simulation.events.attacks import unseen_attack
from gridsentry.simulation.statuses import OPERABLE


class Attacker:
    """Knows the true grid model, and h(x) for the `channels`. `state` reads x, as angles and then magnitudes."""

    def __init__(self, net: pandapowerNet, channels: Sequence[str]) -> None:
        self._grid, self._channels = NominalGrid(net), channels
        self._asked: object = None
        names = [
            f"{table}.{label}.{quantity}"
            for quantities in (("va_degree", "va_internal_degree"), ("vm_pu", "vm_internal_pu"))
            for table, quantity in zip(("bus", "trafo3w"), quantities, strict=True)
            for label in net[table].index
        ]
        self.state = Readout(names, len(names))

    def check(self, shift: VoltageShift) -> None:
        equations = self._equations({})[1]
        state = equations.network.flat_state()
        if not np.abs(equations.values(state + _vector(equations, [shift], 0)) - equations.values(state)).any():
            raise unseen_attack(shift.element)

    def follow(self, net: pandapowerNet, edits: Edits, options: Mapping[str, Any] | None) -> None:
        """Take on the switches, taps, outages and options of the last solve."""
        if self._grid.follow(options):
            self._asked = None
        self._equations(_statuses(net, edits))

    def offsets(self, states: Floats, shifts: Sequence[VoltageShift]) -> Floats:
        """h(x + c) - h(x) for each step's state. Several shifts together still show one state."""
        meters, equations = self._built
        network, firsts = equations.network, meters.matrix.indptr[:-1]
        offsets, state = np.zeros((len(states), len(self._channels))), np.zeros((2, network.size))
        for row, (angles, magnitudes) in enumerate(states.reshape(len(states), 2, -1)):
            state[:, network.node_of_point] = np.nan_to_num(np.radians(angles)), np.nan_to_num(magnitudes, nan=1.0)
            shifted = equations.shifted(state.ravel(), _vector(equations, shifts, row))
            change = equations.values(shifted) - equations.values(state.ravel())
            # Where a row is the sum of several channels, the first carries the change.
            offsets[row, meters.matrix.indices[firsts]] = change / meters.matrix.data[firsts]
        return offsets

    def _equations(self, statuses: dict[str, float]) -> tuple[MeterRows, Equations]:
        if self._asked != statuses:
            network = connect(self._grid.model, statuses)
            meters = MeterRows(network, self._channels)
            self._asked, self._built = statuses, (meters, Equations(network, meters.rows))
        return self._built


def _vector(equations: Equations, shifts: Sequence[VoltageShift], row: int) -> Floats:
    network = equations.network
    vector = np.zeros((2, network.size))
    for shift in (one.during(row) for one in shifts):
        nodes = network.node_of_point[np.flatnonzero(network.model.buses == int(shift.element.partition(".")[2]))]
        vector[:, nodes] += np.array([[np.radians(shift.va_degree)], [shift.vm_pu]])
    return vector.ravel()


def _statuses(net: pandapowerNet, edits: Edits) -> dict[str, float]:
    statuses = {
        f"{table}.{number}.{column}": value
        for table, column in OPERABLE
        if column in net[table]
        for number, value in zip(net[table].index, edits.as_solved(net, table, column).astype(float), strict=True)
        if np.isfinite(value)
    }
    # A tripped line's meters go on reading zero.
    return statuses | {f"line.{number}.in_service": 0.0 for number in net.line.index[edits.were_out(net, "line")]}
