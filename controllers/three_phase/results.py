"""From the results of `runpp_3ph`, or of a solver that stands in for it, to channels."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd
from pandapower.auxiliary import pandapowerNet

from gridsentry.base.arrays import Complexes, Floats, Integers
from gridsentry.channels import is_status
from gridsentry.controllers.edits import Edits, cells
from gridsentry.simulation.effects import PHASES
from gridsentry.simulation.phases import DELIVERING, PhaseReadout, buses_at
from gridsentry.simulation.set_points import SetPoints

# Gives the power into each element of a table at one of its sides, with the axes step, element and phase.
Powers = Callable[[str, str], Complexes]


class ThreePhaseReadout:
    """Copies channels into the first places of an array of `width`. Statuses are left NaN.

    `edits` are those under which the net is solved.
    """

    def __init__(self, net: pandapowerNet, channels: Sequence[str], width: int, edits: Edits) -> None:
        self._edits = edits
        self._places = [place for place, name in enumerate(channels) if not is_status(name)]
        self._readout = PhaseReadout(net, [channels[place] for place in self._places])
        self.terminals, self._width = self._readout.terminals, width
        self._shunts_at = buses_at(net, "shunt")

    def blank(self) -> Floats:
        return np.full(self._width, np.nan)

    def of_steps(self, set_points: SetPoints, voltages: Complexes, powers: Powers) -> Floats:
        """`powers` knows no shunts. As under a balanced power flow, they count in their bus's power."""
        found = []
        for table, side, rows in self.terminals:
            power = self._shunts(set_points, voltages) if table == "shunt" else powers(table, side)
            if table == "bus" and len(self._shunts_at):
                add_at_buses(power := power.copy(), self._shunts_at, self._shunts(set_points, voltages))
            found.append(np.broadcast_to(np.nan_to_num(power[:, rows]), (len(voltages), len(rows), 3)))
        values = np.full((len(voltages), self._width), np.nan)
        values[:, self._places] = self._readout.read(voltages, found)
        return values

    def results(self, net: pandapowerNet, voltages: Complexes | None = None, powers: Powers | None = None) -> Floats:
        """The true values after a solve, or those with other phasors in the place of its own."""
        voltages = voltages_of(net) if voltages is None else voltages
        return self.of_steps(_AsSolved(net, self._edits), voltages[None], powers or partial(powers_of, net))[0]

    def _shunts(self, set_points: SetPoints, voltages: Complexes) -> Complexes:
        read, buses = partial(set_points.read, "shunt"), self._shunts_at
        rated = (read("p_mw") + 1j * read("q_mvar")) * read("step") * read("in_service")
        ratio = set_points.read("bus", "vn_kv")[:, buses] / read("vn_kv")
        return (rated * np.nan_to_num(ratio, nan=1) ** 2 / 3)[..., None] * np.nan_to_num(
            np.abs(voltages[:, buses])
        ) ** 2


class _AsSolved(SetPoints):
    def __init__(self, net: pandapowerNet, edits: Edits) -> None:
        super().__init__(net, 1)
        self._edits = edits

    def read(self, table: str, column: str) -> Floats:
        return np.asarray(self._edits.as_solved(self.grid, table, column), float)[None]


def add_at_buses(total: Complexes, buses: Integers, powers: Complexes) -> None:
    """Both have the axes step, bus or element, and phase."""
    np.add.at(total.swapaxes(0, 1), buses, powers.swapaxes(0, 1))


def add_to_results(results: pd.DataFrame, row: int, side: str, power: Complexes) -> None:
    for phase, one in zip(PHASES, power, strict=True):
        results.loc[results.index[row], [f"p_{phase}{side}_mw", f"q_{phase}{side}_mvar"]] += (one.real, one.imag)


def voltages_of(net: pandapowerNet) -> Complexes:
    """In per unit, with a row for each bus."""
    size, angle = (_by_phase(net, "bus", column) for column in ("vm_{}_pu", "va_{}_degree"))
    return np.asarray(size * np.exp(1j * np.radians(angle)), complex)


def powers_of(net: pandapowerNet, table: str, side: str) -> Complexes:
    end = f"_{side}" if side else ""
    if table in ("load", "sgen"):
        power = (cells(net, f"res_{table}_3ph", "p_mw") + 1j * cells(net, f"res_{table}_3ph", "q_mvar"))[:, None] / 3
    else:
        power = _by_phase(net, table, f"p_{{}}{end}_mw") + 1j * _by_phase(net, table, f"q_{{}}{end}_mvar")
    return -power[None] if table in DELIVERING else power[None]


def _by_phase(net: pandapowerNet, table: str, column: str) -> Floats:
    return np.column_stack([cells(net, f"res_{table}_3ph", column.format(phase)) for phase in PHASES]).astype(float)
