"""What is switched in a circuit: elements and single conductors, taps, and the steps of capacitors."""

from collections.abc import Iterable, Mapping

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gridsentry.base.arrays import Flags, Integers
from gridsentry.controllers.engines.opendss.circuit import Circuit
from gridsentry.controllers.engines.opendss.description import Description, closed_steps, terminals
from gridsentry.simulation.effects import PHASES
from gridsentry.simulation.phases import BRANCH_SIDES, buses_at
from gridsentry.simulation.set_points import SetPoints

UNITS = ("sgen", "gen", "storage")
SWITCHED = (*BRANCH_SIDES, "ext_grid", "shunt", "load", *UNITS)
POSITIONS = {"trafo": "tap_pos", "trafo3w": "tap_pos", "shunt": "step"}
# An element's open conductors, as pairs of a terminal and a conductor that count from 1.
Open = frozenset[tuple[int, int]]


class Switchgear:
    """`on` says which elements are in service, and `supplied` which buses they join to a source.

    `broken` has the phases that are open, by the row of their line.
    """

    def __init__(self, circuit: Circuit, described: Description) -> None:
        self._circuit, self._described, self._grid = circuit, described, described.grid
        self._saved_on = {table: self._grid[table]["in_service"].to_numpy(bool) for table in SWITCHED}
        self.on = dict(self._saved_on)
        self.supplied = self._find_supplied(self.on)
        self.broken: Mapping[int, str] = {}
        self._saved: dict[str, tuple[bool, Open]] = {}
        self._told = {table: self._grid[table].get(column, ()) for table, column in POSITIONS.items()}
        self._told = {table: np.array(positions, float) for table, positions in self._told.items()}
        self._saved_positions = dict(self._told)
        operated = [(table, described.parts[table][row].name) for table, row in described.operated]
        self._regulators = [described.regulators[name.partition(".")[2]][0] for at, name in operated if at != "shunt"]
        self._capacitors = [name for table, name in operated if table == "shunt"]
        self._automatic = set(described.operated)
        self._asked: object = None
        self._tied: tuple[Integers, Integers] | None = None

    def arrange(self, set_points: SetPoints, outages: Iterable[tuple[str, int, str]]) -> bool:
        """Switch as a block has it, given each outage's table, row and phases. Return whether anything moved."""
        written = {
            key: values[0] for key, values in set_points.written.items() if key[1] in ("in_service", "tap_pos", "step")
        }
        asked = sorted(outages), {key: values.tobytes() for key, values in written.items()}, dict(set_points.named)
        if asked == self._asked:
            return False
        self._asked, self._tied = asked, None
        on = {table: written.get((table, "in_service"), saved).copy() for table, saved in self._saved_on.items()}
        broken: dict[int, str] = {}
        for table, row, phases in asked[0]:
            if table == "line" and phases:
                broken[row] = broken.get(row, "") + phases
            if table != "line" or not phases or set(broken[row]).issuperset(self._grid["line"]["phases"].iat[row]):
                on[table][row] = False
        self.supplied = self._find_supplied(on)
        for table in UNITS:
            # Left on, a unit could hold up its island at any voltage.
            on[table] &= self.supplied[buses_at(self._grid, table)]
        for table in SWITCHED:
            rows = set(np.flatnonzero(on[table] != self.on[table]).tolist())
            for row in sorted(rows.union(broken, self.broken) if table == "line" else rows):
                self._switch(table, row, on[table][row], broken.get(row, "") if table == "line" else "")
        self.on, self.broken = on, broken
        for table, row in sorted(self._automatic):
            if row in set_points.named.get((table, POSITIONS[table]), ()):
                self._take_over(table, row)
        for table, column in POSITIONS.items():
            told = written.get((table, column), self._saved_positions[table]).copy()
            for row in np.flatnonzero(np.abs(told - self._told[table]) > 0).tolist():
                self.move(table, row, told[row])
            self._told[table] = told
        return True

    def dead_ends(self) -> list[int]:
        """The buses without supply at the ends of open branches."""
        ends = [buses_at(self._grid, one, side)[~self.on[one]] for one, sides in BRANCH_SIDES.items() for side in sides]
        return [row for row in np.unique(np.concatenate(ends)).tolist() if not self.supplied[row]]

    def tied_to(self, bus: int) -> tuple[Integers, bool]:
        """The buses that closed ties join to this one, and whether a transformer is among those ties."""
        if self._tied is None:
            parts, ties = self._described.parts, self._described.ties
            is_tie = {table: np.array([part.name in ties for part in parts[table]], bool) for table in BRANCH_SIDES}
            on = {table: self.on[table] & is_tie[table] for table in BRANCH_SIDES}
            islands = self._islands(on)
            self._tied = islands, islands[buses_at(self._grid, "trafo", "hv")[on["trafo"]]]
        islands, transforming = self._tied
        return np.flatnonzero(islands == islands[bus]), islands[bus] in transforming

    def positions(self) -> list[int]:
        """Those of the taps and capacitors that the circuit's own controls operate."""
        controls, found = self._circuit.dss.RegControls, []
        for controls.idx in self._regulators:
            found.append(controls.TapNumber)
        return found + [closed_steps(self._circuit, name) for name in self._capacitors]

    def move(self, table: str, row: int, position: float) -> None:
        circuit, name = self._circuit, self._described.parts[table][row].name
        if table != "shunt":
            tap = self._described.taps[name]
            circuit.edit(name, wdg=tap.winding, tap=tap.neutral + position * tap.step)
            return
        if name.startswith("capacitor."):
            circuit.edit(name, states=[int(step < position) for step in range(int(circuit.number(name, "numsteps")))])
        element = circuit.element(name)
        (element.Close if position > 0 else element.Open)(1, 0)

    def _take_over(self, table: str, row: int) -> None:
        """Turn off the controls of a tap or a capacitor, which would undo its set point within the step."""
        circuit, name = self._circuit, self._described.parts[table][row].name
        kind, key = ("capcontrol", "capacitor") if table == "shunt" else ("regcontrol", "transformer")
        for control in circuit.names(kind):
            if circuit.text(control, key) == name.partition(".")[2]:
                circuit.element(control).Enabled = False
        self._automatic.remove((table, row))
        # The control may have left it anywhere, so it is moved even to its saved position.
        self._told[table] = np.where(np.arange(len(self._told[table])) == row, np.inf, self._told[table])

    def _switch(self, table: str, row: int, on: bool, broken: str) -> None:
        """A branch is opened, so that its buses stay in the circuit. Any other element is disabled."""
        name = self._described.parts[table][row].name
        element = self._circuit.element(name)
        nodes = [nodes for _, nodes in terminals(element)]
        conductors = [(end + 1, one + 1) for end in range(len(nodes)) for one in range(element.NumConductors)]
        now = element.Enabled, frozenset(one for one in conductors if element.IsOpen(*one))
        enabled, opened = self._saved.setdefault(name, now)
        if on and not self._saved_on[table][row]:
            enabled, opened = True, frozenset()
        elif not on and self._saved_on[table][row]:
            enabled, opened = (True, frozenset(conductors)) if table in BRANCH_SIDES else (False, opened)
        cut = [PHASES.index(phase) + 1 for phase in broken]
        opened |= {(end, one) for end, one in conductors if on and nodes[0][one - 1] in cut}
        for conductor in opened ^ now[1] if table != "shunt" else ():
            (element.Open if conductor in opened else element.Close)(*conductor)
        if enabled != now[0]:
            element.Enabled = enabled

    def _find_supplied(self, on: Mapping[str, Flags]) -> Flags:
        islands = self._islands(on)
        return np.isin(islands, islands[buses_at(self._grid, "ext_grid")[on["ext_grid"]]])

    def _islands(self, on: Mapping[str, Flags]) -> Integers:
        """A number for each bus, which is the same for those that these branches join."""
        grid, count = self._grid, len(self._grid["bus"])
        ends = np.hstack(
            [
                [buses_at(grid, table, sides[0])[on[table]], buses_at(grid, table, side)[on[table]]]
                for table, sides in BRANCH_SIDES.items()
                for side in sides[1:]
            ]
        )
        return connected_components(coo_array((np.ones(ends.shape[1]), tuple(ends)), (count, count)), False)[1]
