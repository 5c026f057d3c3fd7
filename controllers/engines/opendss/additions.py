"""What events add to a circuit: loads, faults, and the sections into which a fault cuts its line."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations, pairwise, product
from typing import Any, NamedTuple

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.controllers.engines.opendss.circuit import Circuit
from gridsentry.controllers.engines.opendss.description import Description, Part, terminals
from gridsentry.controllers.engines.opendss.syntax import quoted
from gridsentry.simulation.effects import PHASES, ExtraPower, LineConductance, LineResistance
from gridsentry.simulation.phases import buses_at
from gridsentry.simulation.tables import locate

# Below this voltage an extra load turns into an impedance, so that it can stand on a dead phase.
CONSTANT_POWER_DOWN_TO_PU = 0.5
# A fault of no size is this many ohms.
OPEN_OHM = 1e15
BURDEN_OHM = 1e6
_PREFIX = "gridsentry_"


class Spares:
    """OpenDSS cannot delete an element, so one that is no longer needed is disabled, and used again."""

    def __init__(self, circuit: Circuit, tag: str) -> None:
        self._circuit, self._tag = circuit, tag
        self._made: set[str] = set()
        self._used: list[str] = []

    def take(self, kind: str, phases: int, **properties: object) -> str:
        stem = f"{kind}.{_PREFIX}{self._tag}_{phases}_"
        name = f"{stem}{sum(one.startswith(stem) for one in self._used)}"
        if name not in self._made:
            self._circuit.run(f"new {name} phases={phases}")
            self._made.add(name)
        self._circuit.edit(name, enabled="yes", **properties)
        self._used.append(name)
        return name

    def return_all(self) -> None:
        while self._used:
            self._circuit.edit(self._used.pop(), enabled="no")


class Groundings:
    """Ground what has been cut off. Left to float, it can make the circuit's matrix singular."""

    def __init__(self, circuit: Circuit, described: Description) -> None:
        self._described, self._spares = described, Spares(circuit, "ground")
        self._has_burdens = False

    def arrange(self, buses: Iterable[int]) -> None:
        self._spares.return_all()
        self._has_burdens = False
        for row in buses:
            self._ground(row, self._described.grid["bus"]["phases"].iat[row], 1)

    def add_burdens(self, broken: Mapping[int, str]) -> bool:
        """Put a voltmeter's burden on both ends of each broken conductor. Return whether that changed anything."""
        if self._has_burdens or not broken:
            return False
        for side in ("from", "to"):
            for row, phases in broken.items():
                self._ground(buses_at(self._described.grid, "line", side)[row], phases, BURDEN_OHM)
        self._has_burdens = True
        return True

    def _ground(self, row: int, phases: str, ohm: float) -> None:
        bus = self._described.buses[row]
        for node in _nodes(phases):
            self._spares.take("fault", 1, bus1=quoted(f"{bus}.{node}"), bus2=quoted(f"{bus}.0"), r=ohm)


class ExtraLoads:
    def __init__(self, circuit: Circuit, described: Description) -> None:
        self._circuit, self._described, self._spares = circuit, described, Spares(circuit, "extra")
        self._layout: list[tuple[str, str]] = []
        self._loads: list[list[str]] = []

    def arrange(self, effects: Sequence[ExtraPower]) -> bool:
        """Return whether the circuit has other elements than before."""
        self._effects, layout = effects, [(effect.element, effect.phases) for effect in effects]
        if layout == self._layout:
            return False
        self._spares.return_all()
        self._layout, self._loads = layout, [self._connect(effect) for effect in effects]
        return True

    def set_step(self, step: int) -> None:
        loads = self._circuit.dss.Loads
        for effect, names in zip(self._effects, self._loads, strict=True):
            kva = 1000 * complex(effect.during(step).power_mva) / len(names)
            for loads.Name in names:
                loads.kW = kva.real
                loads.kvar = kva.imag

    def _connect(self, effect: ExtraPower) -> list[str]:
        """Each phase to ground or, where there is none, to each other."""
        row, buses = locate(self._described.grid, effect.element)[1], self._described.grid["bus"]
        grounded, bus = self._described.has_ground(row), self._described.buses[row]
        nodes = _nodes(effect.phases or buses["phases"].iat[row])
        return [
            self._spares.take(
                "load",
                1,
                bus1=quoted(f"{bus}.{one}.{other}"),
                kv=buses["vn_kv"].iat[row] / (math.sqrt(3) if grounded else 1),
                kw=0,
                kvar=0,
                status="fixed",
                vminpu=CONSTANT_POWER_DOWN_TO_PU,
                vlowpu=CONSTANT_POWER_DOWN_TO_PU,
                vmaxpu=10,
            ).partition(".")[2]
            for one, other in _pairs(nodes, grounded)
        ]


class _Line(NamedTuple):
    """A line as it was saved: its matrices, in ohms and nanofarads, and its two ends."""

    resistance: Floats
    reactance: Floats
    capacitance: Floats
    ends: tuple[str, str]
    nodes: list[list[int]]


class StruckLines:
    """Lines with faults or a changed resistance. `parts` has the elements that each now consists of, by its row."""

    def __init__(self, circuit: Circuit, described: Description) -> None:
        self._circuit, self._described, self._spares = circuit, described, Spares(circuit, "line")
        self.parts: dict[int, list[Part]] = {}
        self._saved: dict[int, _Line] = {}
        self._layout: list[Any] = []
        # Each line's sections with their shares of its length, and each fault's elements with their ohms at 1 MW.
        self._sections: dict[int, list[tuple[str, float]]] = {}
        self._resistors: list[list[tuple[str, float]]] = []
        self._told: dict[str, float] = {}

    def arrange(
        self, faults: Sequence[LineConductance], heated: Sequence[LineResistance], broken: Mapping[int, str]
    ) -> bool:
        """Return whether the circuit has other elements than before."""
        self._faults, self._heated = faults, [(self._row(effect), effect) for effect in heated]
        layout: list[Any] = [
            (one.element, one.position, one.phases, one.grounded, broken.get(self._row(one))) for one in faults
        ]
        if (layout := [*layout, *(one.element for one in heated)]) == self._layout:
            return False
        self._spares.return_all()
        for row in self.parts:
            line = self._saved[row]
            self._circuit.edit(self._name(row), bus1=quoted(line.ends[0]), bus2=quoted(line.ends[1]))
            self._size(self._name(row), line, 1, 1)
        self._layout, self.parts, self._sections, self._told = layout, {}, {}, {}
        positions: dict[int, set[float]] = defaultdict(set, {row: set() for row, _ in self._heated})
        for fault in faults:
            positions[self._row(fault)].add(fault.cut_at)
        places = {row: self._cut(row, sorted(inner | {0, 1})) for row, inner in positions.items()}
        self._resistors = [self._connect(fault, places[self._row(fault)], broken) for fault in faults]
        return True

    def set_step(self, step: int) -> list[str]:
        """Return the elements that were changed."""
        changed = []
        for row, sections in self._sections.items():
            factor = math.prod(float(effect.during(step).factor) for at, effect in self._heated if at == row)
            for name, share in sections:
                if self._told.get(name) != factor:
                    self._size(name, self._saved[row], share, factor)
                    self._told[name] = factor
                    changed.append(name)
        for fault, resistors in zip(self._faults, self._resistors, strict=True):
            p_mw = float(fault.during(step).p_mw)
            for name, ohm in resistors:
                if self._told.get(name) != p_mw:
                    self._circuit.edit(name, r=ohm / p_mw if p_mw > ohm / OPEN_OHM else OPEN_OHM)
                    self._told[name] = p_mw
                    changed.append(name)
        return changed

    def _row(self, effect: LineConductance | LineResistance) -> int:
        return locate(self._described.grid, effect.element)[1]

    def _name(self, row: int) -> str:
        return self._described.parts["line"][row].name

    def _read(self, name: str) -> _Line:
        """From its admittances, which are the same whatever the units and the frequency that it was stated in."""
        circuit, element = self._circuit, self._circuit.element(name)
        ends, nodes, count = element.BusNames, [nodes for _, nodes in terminals(element)], element.NumConductors
        opened = [one for one in product((1, 2), range(1, count + 1)) if element.IsOpen(*one)]
        for conductor in opened:
            element.Close(*conductor)
        circuit.build_admittances()
        own, mutual = np.hsplit(circuit.admittance(name)[:count], 2)
        for conductor in opened:
            circuit.element(name).Open(*conductor)
        impedance, radians = -np.linalg.inv(mutual), 2 * math.pi * self._described.grid["f_hz"]
        return _Line(impedance.real, impedance.imag, 2e9 * (own + mutual).imag / radians, (ends[0], ends[1]), nodes)

    def _cut(self, row: int, positions: list[float]) -> dict[float, str]:
        """Return the bus at each position. The line itself stays the first section, since controls may watch it."""
        name = self._name(row)
        line = self._saved[row] = self._saved.get(row) or self._read(name)
        conductors = "".join(f".{number + 1}" for number in range(len(line.nodes[0])))
        buses = {at: f"{_PREFIX}{row}_{number}{conductors}" for number, at in enumerate(positions)}
        buses[0], buses[1] = line.ends
        self._sections[row], self.parts[row] = [], []
        for start, stop in pairwise(positions):
            ends = {"bus1": quoted(buses[start]), "bus2": quoted(buses[stop])}
            if start:
                name = self._spares.take("line", len(line.nodes[0]), **ends)
            else:
                self._circuit.edit(name, **ends)
            self._sections[row].append((name, stop - start))
            self.parts[row].append(Part(name, ("from" if start == 0 else None, "to" if stop == 1 else None)))
        return buses

    def _connect(
        self, fault: LineConductance, buses: dict[float, str], broken: Mapping[int, str]
    ) -> list[tuple[str, float]]:
        """A conductor that is open at both ends feeds no fault."""
        row, at, grid = self._row(fault), fault.cut_at, self._described.grid
        side = "from" if at == 0 else "to" if at == 1 else None
        first, last = self._saved[row].nodes
        there = first if at == 0 else last if at == 1 else range(1, len(first) + 1)
        # The nodes at the fault, by those at the from-bus, which give the line's phases their names.
        nodes, bus = dict(zip(first, there, strict=True)) | {0: 0}, buses[at].partition(".")[0]
        pairs = _pairs(_nodes(fault.phases or grid["line"]["phases"].iat[row]), fault.grounded)
        kv = grid["bus"].at[grid["line"]["from_bus"].iat[row], "vn_kv"] / (math.sqrt(3) if fault.grounded else 1)
        resistors = []
        for pair in pairs:
            if set(pair).isdisjoint(_nodes(broken.get(row, ""))):
                one, other = (quoted(f"{bus}.{nodes[node]}") for node in pair)
                name = self._spares.take("fault", 1, bus1=one, bus2=other)
                self.parts[row].append(Part(name, (side, side)))
                resistors.append((name, len(pairs) * kv**2))
        return resistors

    def _size(self, name: str, line: _Line, share: float, factor: float) -> None:
        matrices = {"rmatrix": line.resistance * factor, "xmatrix": line.reactance, "cmatrix": line.capacitance}
        written = {key: _lower_triangle(share * matrix) for key, matrix in matrices.items()}
        # The frequency comes first, since the capacitances are converted as they are read.
        self._circuit.edit(name, basefreq=self._described.grid["f_hz"], **written, units="none", length=1)


def _nodes(phases: str) -> list[int]:
    return [PHASES.index(phase) + 1 for phase in phases]


def _pairs(nodes: Sequence[int], grounded: bool) -> list[tuple[int, int]]:
    return [(node, 0) for node in nodes] if grounded else list(combinations(nodes, 2))


def _lower_triangle(matrix: Floats) -> str:
    return (
        "[" + " | ".join(" ".join(map(repr, row[: at + 1])) for at, row in enumerate(np.asarray(matrix).tolist())) + "]"
    )
