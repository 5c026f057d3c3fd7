"""The channels of a three-phase grid, named as in pandapower's `res_*_3ph`, and their values from phasors.

A balanced name is there too. It is the sum of the phases' powers, and the positive sequence of a voltage or a current;
where there are fewer than three phases, their mean.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from gridsentry.base.arrays import Complexes, Flags, Floats, Integers
from gridsentry.channels import parse_channel
from gridsentry.simulation.effects import PHASES
from gridsentry.simulation.tables import Grid, has_names, rows_of

BRANCH_SIDES = {
    "line": ("from", "to"),
    "trafo": ("hv", "lv"),
    "trafo3w": ("hv", "mv", "lv"),
    "impedance": ("from", "to"),
}
# Those that the meter sets cover.
METERED_BRANCHES = ("line", "trafo", "trafo3w")
# Their power counts as delivered. All other elements' counts as drawn.
DELIVERING = ("ext_grid", "gen", "sgen", "asymmetric_sgen")
# Turns each phase of a positive sequence onto a.
ONTO_A = np.exp(2j * np.pi / 3 * np.arange(3))
# Beyond a broken conductor a voltage may be as low as this, and its angle is then round-off.
DEAD_PU = 1e-5

_POWERS = ("p_mw", "q_mvar")
_OF_BUSES = {"voltage": ("vm_pu",), "scada": ("vm_pu", *_POWERS), "pmu": ("vm_pu", *_POWERS, "va_degree")}
_OF_WHOLE_BRANCHES = {"line": ("pl_mw", "ql_mvar", "i_ka", "loading_percent"), "impedance": ("pl_mw", "ql_mvar")}
_OF_WHOLE_TRAFOS = ("pl_mw", "ql_mvar", "loading_percent")


class Terminals(NamedTuple):
    """Where some elements of one table meet their buses. A bus's own terminal takes all that it draws."""

    table: str
    side: str
    rows: Integers


def phases_at(grid: Grid, table: str, side: str = "") -> list[str]:
    """Each element's phases. A column such as `lv_phases` gives those of one side."""
    frame = grid[table]
    column = next((one for one in (f"{side}_phases", "phases") if one in frame), None)
    # A pandapower net may keep anything under that name.
    return frame[column].tolist() if column and has_names(frame.index) else [PHASES] * len(frame)


def buses_at(grid: Grid, table: str, side: str = "") -> Integers:
    """The row of each element's bus."""
    if table == "bus":
        return np.arange(len(grid["bus"]))
    return grid["bus"].index.get_indexer(grid[table][f"{side}_bus" if side else "bus"])


def meter_set(grid: Grid, name: str, tables: Sequence[str] = METERED_BRANCHES) -> list[str]:
    """The channels of "voltage", "scada" or "pmu", phase by phase."""
    names = [one for measure in _OF_BUSES[name] for one in _names(grid, "bus", measure)]
    for table in tables if name != "voltage" else ():
        for side in BRANCH_SIDES[table]:
            names += [one for measure in _POWERS for one in _names(grid, table, measure, side)]
    return names


def result_channels(grid: Grid, tables: Sequence[str]) -> list[str]:
    """All that `PhaseReadout` gives of the buses and of these tables."""
    wanted = [("bus", measure, "") for measure in _OF_BUSES["pmu"]]
    for table in tables:
        if table not in BRANCH_SIDES:
            wanted += [(table, measure, "") for measure in _POWERS]
            continue
        wanted += [(table, measure, side) for side in BRANCH_SIDES[table] for measure in (*_POWERS, "i_ka")]
        wanted += [(table, measure, "") for measure in _OF_WHOLE_BRANCHES.get(table, _OF_WHOLE_TRAFOS)]
    names = [name for one in wanted for name in _names(grid, *one, balanced_too=True)]
    buses = zip(grid["bus"].index, phases_at(grid, "bus"), grid["bus"]["in_service"], strict=True)
    names += [f"bus.{bus}.unbalance_percent" for bus, phases, on in buses if on and phases == PHASES]
    return names + [f"line.{line}.i_n{end}_ka" for end in ("_from", "_to", "") for line in grid["line"].index]


def _names(grid: Grid, table: str, measure: str, side: str = "", balanced_too: bool = False) -> list[str]:
    (symbol, unit), frame = measure.split("_"), grid[table]
    metered = frame["in_service"] if table == "bus" else [True] * len(frame)
    quantities = {phase: "_".join(filter(None, (symbol, phase, side, unit))) for phase in (*PHASES, "")}
    return [
        f"{table}.{label}.{quantities[phase]}"
        for label, phases, on in zip(frame.index, phases_at(grid, table, side), metered, strict=True)
        if on and phases
        for phase in (*phases, *[""] * balanced_too)
    ]


class _Group(NamedTuple):
    """The channels of one kind. `ends` has the places in their `Terminals` of each side that they need."""

    table: str
    symbol: str
    places: Integers
    rows: Integers
    # 0 to 2, and None for a balanced name or the neutral's current, whose symbol is "neutral".
    phases: Integers | None
    ends: dict[str, Integers]


class PhaseReadout:
    """Turns phasors into channels. It needs the voltage of every bus, and the power into its `terminals`."""

    def __init__(self, grid: Grid, channels: Sequence[str]) -> None:
        self._grid, self._width = grid, len(channels)
        self._buses: dict[tuple[str, str], Integers] = {}
        self._present: dict[tuple[str, str], Flags] = {}
        members: dict[tuple[str, str, str, bool], list[tuple[int, int | str, int]]] = {}
        for place, name in enumerate(channels):
            channel = parse_channel(name)
            assert channel
            symbol = "neutral" if channel.quantity.startswith("i_n_") else channel.quantity.partition("_")[0]
            key = channel.table, symbol, channel.side, bool(channel.phase)
            members.setdefault(key, []).append((place, channel.number, PHASES.find(channel.phase)))
        wanted: dict[tuple[str, str], dict[int, int]] = {}
        self._groups = []
        for (table, symbol, side, has_phase), found in members.items():
            places, labels, phases = zip(*found, strict=True)
            rows, ends = rows_of(grid[table].index, labels), {}
            for end in (side,) if side else BRANCH_SIDES.get(table, ("",)):
                self._look_up(table, end)
                if symbol not in ("vm", "va", "unbalance"):
                    known = wanted.setdefault((table, end), {})
                    ends[end] = np.array([known.setdefault(row, len(known)) for row in rows.tolist()])
            which = np.array(phases) if has_phase else None
            self._groups.append(_Group(table, symbol, np.array(places), rows, which, ends))
        self.terminals = [Terminals(*key, np.array(list(rows))) for key, rows in wanted.items()]
        self._line_to_ground_kv = grid["bus"]["vn_kv"].to_numpy(float) / np.sqrt(3)

    def read(self, voltages_pu: Complexes, powers_mva: Sequence[Complexes]) -> Floats:
        """Each array has the axes step, bus or terminal, and phase. A phase that is not there is 0."""
        powers = {(one.table, one.side): power for one, power in zip(self.terminals, powers_mva, strict=True)}
        values = np.empty((len(voltages_pu), self._width))
        for group in self._groups:
            if not group.ends:
                values[:, group.places] = self._voltage(group, voltages_pu)
            elif group.symbol in ("i", "neutral", "loading"):
                values[:, group.places] = np.fmax.reduce(
                    [self._current(group, end, voltages_pu, powers[group.table, end]) for end in group.ends]
                )
            else:
                ends = [_of_phases(powers[group.table, end], at, group.phases) for end, at in group.ends.items()]
                total = reduce(np.add, ends)
                part = total.real if group.symbol[0] == "p" else total.imag
                values[:, group.places] = 0 - part if group.table in DELIVERING else part
        return values

    def _look_up(self, table: str, side: str) -> None:
        if (table, side) not in self._buses:
            self._buses[table, side] = buses_at(self._grid, table, side)
            present = [[phase in phases for phase in PHASES] for phases in phases_at(self._grid, table, side)]
            self._present[table, side] = np.array(present)

    def _voltage(self, group: _Group, voltages: Complexes) -> Floats:
        if group.phases is not None:
            phasors = voltages[:, group.rows, group.phases]
            return np.abs(phasors) if group.symbol == "vm" else _angle(phasors)
        phasors, present = voltages[:, group.rows], self._present["bus", ""][group.rows]
        if group.symbol == "vm":
            return _balanced_size(phasors, present)
        if group.symbol == "unbalance":
            return 100 * _ratio(np.abs(phasors @ ONTO_A.conj()), np.abs(phasors @ ONTO_A))
        # The two legs of a split-phase service are opposed, so of fewer than three phases the first one counts.
        counted = present.all(axis=1, keepdims=True) | (np.arange(3) == present.argmax(axis=1)[:, None])
        return _angle((phasors * counted) @ ONTO_A)

    def _current(self, group: _Group, side: str, voltages: Complexes, powers: Complexes) -> Floats:
        buses = self._buses[group.table, side][group.rows]
        currents = _ratio(powers[:, group.ends[side]], voltages[:, buses] * self._line_to_ground_kv[buses, None]).conj()
        if group.phases is not None:
            size = np.abs(_of_phases(currents, np.arange(len(buses)), group.phases))
        elif group.symbol == "neutral":
            size = np.abs(currents.sum(axis=2))
        elif group.symbol == "loading":
            size = np.abs(currents).max(axis=2)
        else:
            size = _balanced_size(currents, self._present[group.table, side][group.rows])
        return (
            size
            if group.symbol != "loading"
            else 100 * _ratio(size, _rated_ka(self._grid, group.table, side)[group.rows])
        )


def _of_phases(values: Complexes, places: Integers, phases: Integers | None) -> Complexes:
    return values[:, places].sum(axis=2) if phases is None else values[:, places, phases]


def _angle(voltages_pu: Complexes) -> Floats:
    return np.where(np.abs(voltages_pu) > DEAD_PU, np.angle(voltages_pu, deg=True), np.nan)


def _balanced_size(phasors: Complexes, present: Flags) -> Floats:
    count = present.sum(axis=1)
    return np.where(count == 3, np.abs(phasors @ ONTO_A), (np.abs(phasors) * present).sum(axis=2)) / count


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """0 where nothing is below."""
    with np.errstate(invalid="ignore"):
        return above / np.where(below == 0, np.inf, below)


def _rated_ka(grid: Grid, table: str, side: str) -> Floats:
    frame = grid[table]
    rated = frame.get(f"max_i_{side}_ka", frame.get("max_i_ka"))
    if rated is None:
        rated = frame["sn_mva"] / (np.sqrt(3) * frame[f"vn_{side}_kv"])
    return (rated * frame.get("df", 1) * frame.get("parallel", 1)).to_numpy(float)
