"""Effects in a net under `runpp_3ph`, for as long as one solve takes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandapower.auxiliary import LoadflowNotConverged, pandapowerNet

from gridsentry.base.arrays import Complexes, Integers
from gridsentry.base.errors import InputError
from gridsentry.controllers import injection
from gridsentry.controllers.edits import EditedStep, Edits
from gridsentry.controllers.three_phase.lines import fault_matrix, line_matrices, two_port
from gridsentry.controllers.three_phase.results import ThreePhaseReadout, add_to_results, voltages_of
from gridsentry.simulation.effects import PHASES, ExtraPower, GridEffect, LineConductance, Outage, of_kind
from gridsentry.simulation.phases import buses_at
from gridsentry.simulation.tables import locate

THREE_PHASE_ABILITIES = injection.ABILITIES._replace(phases=3)
# A fault's powers are worked out again until they move by less than this share.
TOLERANCE, MAX_ROUNDS = 1e-7, 40
_HELPERS = "asymmetric_load"


class _Fault(NamedTuple):
    """A faulted line, the rows of its two buses, and by how much its faults change its two-port, in siemens."""

    line: int
    buses: Integers
    change: Complexes


def check_effect(effect: GridEffect) -> None:
    if isinstance(effect, Outage) and effect.is_unbalanced:
        raise InputError(
            f"runpp_3ph cannot open single conductors of {effect.element}. "
            "The engines `power-grid-model` and `opendss` can, in a scenario."
        )


def extra_power(effect: ExtraPower) -> Complexes:
    """With a last axis for the phases."""
    struck = np.array([phase in (effect.phases or PHASES) for phase in PHASES])
    return np.multiply.outer(effect.power_mva, struck / struck.sum())


class ThreePhaseInjection(injection.Injection):
    """Extra demand is a helper load. So is a fault, at both ends of its line, whose powers are found by iteration."""

    def _inject(self, net: pandapowerNet, effects: Sequence[GridEffect]) -> None:
        set_points = EditedStep(net, self.edits)
        injection.write_effects(set_points, [one for one in effects if not isinstance(one, ExtraPower)])
        self._extra, self._faults = of_kind(effects, ExtraPower), _faults(set_points, of_kind(effects, LineConductance))

    def _run(self, net: pandapowerNet, run: Callable[[], object]) -> None:
        _run_with_helpers(net, run, self._extra, self._faults)

    def _complete_results(self, net: pandapowerNet) -> None:
        if self._faults:
            _complete_lines(net, [fault.line for fault in self._faults], self.edits)


def _faults(set_points: EditedStep, effects: Sequence[LineConductance]) -> list[_Fault]:
    net, faults = set_points.grid, []
    for element in dict.fromkeys(effect.element for effect in effects):
        row = locate(net, element)[1]
        if set_points.read("line", "in_service")[0, row]:
            buses = np.array([buses_at(net, "line", side)[row] for side in ("from", "to")])
            vn_kv, line = net["bus"]["vn_kv"].iat[buses[0]], line_matrices(set_points, row)
            along = [(one.position, fault_matrix(one, vn_kv)) for one in effects if one.element == element]
            faults.append(_Fault(row, buses, two_port(*line, along) - two_port(*line)))
    return faults


def _run_with_helpers(
    net: pandapowerNet, run: Callable[[], object], demands: Sequence[ExtraPower], faults: Sequence[_Fault]
) -> None:
    if not demands and not faults:
        run()
        return
    original, drawn = net[_HELPERS], np.zeros((2 * len(faults), 3), complex)
    buses = [*(locate(net, one.element)[1] for one in demands), *(bus for one in faults for bus in one.buses)]
    index = np.arange(len(buses)) + (original.index.max() + 1 if len(original) else 0)
    helpers = pd.DataFrame({"bus": net.bus.index[buses], "in_service": True, "scaling": 1.0, "type": "wye"}, index)
    try:
        for _ in range(MAX_ROUNDS):
            powers = np.vstack([*map(extra_power, demands), drawn])
            for phase, power in zip(PHASES, powers.T, strict=True):
                helpers[f"p_{phase}_mw"], helpers[f"q_{phase}_mvar"] = power.real, power.imag
            net[_HELPERS] = pd.concat([original, helpers]) if len(original) else helpers
            run()
            due = np.reshape([_fault_powers(net, fault) for fault in faults], drawn.shape)
            if not faults or np.abs(due - drawn).max() <= TOLERANCE * np.abs(due).max():
                break
            drawn = due
        else:
            net.converged = False
            raise LoadflowNotConverged("The powers of a fault did not settle.")
    finally:
        net[_HELPERS] = original
        net[f"res_{_HELPERS}_3ph"] = net[f"res_{_HELPERS}_3ph"].drop(index, errors="ignore")
    for fault, ends in zip(faults, drawn.reshape(-1, 2, 3), strict=True):
        for side, bus, power in zip(("_from", "_to"), fault.buses, ends, strict=True):
            add_to_results(net.res_line_3ph, fault.line, side, power)
            add_to_results(net.res_bus_3ph, bus, "", -power)


def _fault_powers(net: pandapowerNet, fault: _Fault) -> Complexes:
    kv = np.nan_to_num(voltages_of(net)[fault.buses] * net.bus["vn_kv"].to_numpy()[fault.buses, None] / np.sqrt(3))
    return kv * (fault.change @ kv.ravel()).reshape(2, 3).conj()


def _complete_lines(net: pandapowerNet, rows: Sequence[int], edits: Edits) -> None:
    """A faulted line's currents, losses and loading follow from its powers."""
    results = net.res_line_3ph
    names = [f"line.{line}.{column}" for line in results.index[rows] for column in results]
    values = ThreePhaseReadout(net, names, len(names), edits).results(net)
    results.iloc[rows] = values.reshape(len(rows), -1)
