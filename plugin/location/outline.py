"""A grid as its switches stand, reduced to what is joined to what."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, dijkstra

from gridsentry.base.arrays import Complexes, Flags, Floats, Integers
from gridsentry.grid.bridges import bridges_of
from gridsentry.grid.network import Network
from gridsentry.simulation.effects import PHASES
from gridsentry.simulation.elements import bus_names
from gridsentry.simulation.phases import DELIVERING, buses_at, phases_at
from gridsentry.simulation.set_points import SetPoints
from gridsentry.simulation.tables import Grid, locate
from gridsentry.simulation.topology import bus_graph, slack_buses

UNIT_TABLES = ("load", "asymmetric_load", "storage", "sgen", "asymmetric_sgen", "gen")


class Unit(NamedTuple):
    """A load or a generator, with the power in MVA that it draws on each phase."""

    element: str
    bus: int
    power: Complexes

    @property
    def delivers(self) -> bool:
        return self.element.partition(".")[0] in DELIVERING


@dataclass(frozen=True, eq=False)
class Outline:
    """Buses and branches go by their places here. An array by phase has three columns, or one if the grid is balanced.

    A star point is a bus without an element. The branches are those that are closed, with switches among them.
    """

    buses: Sequence[str]
    names: Sequence[str]
    base_kv: Floats
    bus_phases: Flags
    slack: Flags
    branches: Sequence[str]
    ends: Integers
    branch_phases: Flags
    units: Sequence[Unit]

    @property
    def is_balanced(self) -> bool:
        return self.bus_phases.shape[1] == 1

    @cached_property
    def bus_places(self) -> dict[str, int]:
        """The bus of each bus and unit, by its element."""
        return {bus: place for place, bus in enumerate(self.buses)} | {unit.element: unit.bus for unit in self.units}

    @cached_property
    def branch_places(self) -> dict[str, int]:
        return {branch: place for place, branch in enumerate(self.branches)}

    @cached_property
    def is_line(self) -> Flags:
        return np.array([branch.startswith("line.") for branch in self.branches], bool)

    @cached_property
    def tree(self) -> tuple[Integers, Integers]:
        """The buses that have supply, outwards from the slacks, and each bus's parent; a slack has none, or -1."""
        return self.outwards(np.flatnonzero(self.slack))

    @cached_property
    def live(self) -> Integers:
        """The supplied buses, without the star points."""
        return np.array([bus for bus in np.sort(self.tree[0]).tolist() if self.buses[bus]], int)

    @cached_property
    def load_mw(self) -> Floats:
        loads = [unit for unit in self.units if not unit.delivers]
        return 1.0 * np.bincount([one.bus for one in loads], [abs(one.power.sum()) for one in loads], len(self.buses))

    @cached_property
    def usual_load_mw(self) -> Floats:
        """For each bus, the median load of a bus at its voltage level, or else in the whole grid."""
        loaded = self.load_mw > 0
        usual = np.full(len(loaded), np.median(self.load_mw[loaded]) if loaded.any() else 1.0)
        for level in np.unique(self.base_kv[loaded]):
            usual[self.base_kv == level] = np.median(self.load_mw[loaded & (self.base_kv == level)])
        return usual

    @cached_property
    def reactive_shares(self) -> Floats:
        """For each bus, Q over P of its loads, or else of all the grid's."""
        powers = np.zeros(len(self.buses), complex)
        for unit in self.units:
            powers[unit.bus] += unit.power.sum() * (not unit.delivers)
        powers[powers.real <= 0] = powers.sum()
        return np.divide(powers.imag, powers.real, out=np.zeros(len(powers)), where=powers.real > 0)

    @property
    def whole_load_mw(self) -> float:
        """No less than a usual load, so that a grid without loads has a scale too."""
        return float(max(self.load_mw.sum(), self.usual_load_mw.max()))

    def holds_voltage(self, unit: str) -> bool:
        return self.is_balanced and unit.startswith("gen.")

    def outwards(self, starts: Integers) -> tuple[Integers, Integers]:
        """The buses that can be reached from these, the nearest first, and from which bus each is reached."""
        root = len(self.buses)
        edges = np.vstack([self.ends, np.column_stack([np.full(len(starts), root), starts])])
        graph = sparse.csr_array((np.ones(len(edges)), tuple(edges.T)), shape=(root + 1, root + 1))
        order, parents = breadth_first_order(graph, root, directed=False)
        return order[1:], np.where((parents < 0) | (parents == root), -1, parents)[:root]

    def distances(self, starts: Integers) -> Floats:
        """A row for each of these buses: the branches between it and each bus, and at most as many as there are."""
        graph = sparse.csr_array((np.ones(len(self.ends)), tuple(self.ends.T)), shape=(len(self.buses),) * 2)
        return np.minimum(dijkstra(graph, False, starts, unweighted=True), len(self.ends))

    @cached_property
    def bridges(self) -> tuple[Integers, Integers]:
        """The branches that alone supply some buses, and their supplied sides."""
        return bridges_of(self, np.ones(len(self.branches), bool), np.zeros((0, len(self.buses))))[:2]

    def are_beyond(self, heads: Integers, buses: Integers) -> Flags:
        """A row for each of the `heads`: whether each of the `buses` is that one, or is supplied through it."""
        first, sizes = self._subtrees
        return (first[heads, None] <= first[buses]) & (first[buses] < (first + sizes)[heads, None])

    @cached_property
    def _subtrees(self) -> tuple[Integers, Integers]:
        """Numbers under which each bus comes just before all that lie beyond it, and how many those are with it."""
        (order, parents), count = self.tree, len(self.buses)
        sizes, first, free = np.ones(count + 1, int), np.full(count + 1, -1), np.zeros(count + 1, int)
        for bus in order[::-1].tolist():
            sizes[parents[bus]] += sizes[bus]
        for bus in order.tolist():
            first[bus] = free[parents[bus]]
            free[bus], free[parents[bus]] = first[bus] + 1, first[bus] + sizes[bus]
        return first, sizes


def outline_of_network(network: Network) -> Outline:
    model, count = network.model, len(network.node_of_point)
    stars, closed = [""] * (count - len(model.buses)), np.flatnonzero(network.closed)
    # Each bus that switches join to others hangs on the first of them.
    first = np.unique(network.node_of_point, return_index=True)[1][network.node_of_point]
    joined = np.column_stack([first, np.arange(count)])[first != np.arange(count)]
    units = [
        Unit(device.element, device.point, np.array([-device.power * model.base_mva]))
        for device in network.devices
        if device.role in ("load", "generator")
    ]
    return Outline(
        buses=[*(f"bus.{bus}" for bus in model.buses), *stars],
        names=[*(model.names or [""] * len(model.buses)), *stars],
        base_kv=model.base_kv,
        bus_phases=np.ones((count, 1), bool),
        slack=np.isin(np.arange(count), [device.point for device in network.devices if device.role == "slack"]),
        branches=[*(model.branches.elements[branch] for branch in closed), *[""] * len(joined)],
        ends=np.vstack([model.branches.points[closed], joined]),
        branch_phases=np.ones((len(closed) + len(joined), 1), bool),
        units=units,
    )


def outline_in_three_phases(grid: Grid) -> Outline:
    index, edges = grid["bus"].index, list(bus_graph(grid).edges(keys=True))
    branches = [f"{table}.{label}" for _, _, (table, label) in edges]
    ends = index.get_indexer([bus for *pair, _ in edges for bus in pair]).reshape(-1, 2)
    bus_phases, line_phases = _flags(phases_at(grid, "bus")), _flags(phases_at(grid, "line"))
    branch_phases = bus_phases[ends].all(axis=1)
    first_buses = {"line": buses_at(grid, "line", "from"), "trafo": buses_at(grid, "trafo", "hv")}
    for place, branch in enumerate(branches):
        table, row = locate(grid, branch)
        if table in first_buses and ends[place, 0] != first_buses[table][row]:
            ends[place] = ends[place, ::-1]
        if table == "line":
            branch_phases[place] = line_phases[row]
    return Outline(
        buses=[f"bus.{bus}" for bus in index],
        names=bus_names(grid),
        base_kv=grid["bus"]["vn_kv"].to_numpy(float),
        bus_phases=bus_phases,
        slack=index.isin(slack_buses(grid)),
        branches=branches,
        ends=ends,
        branch_phases=branch_phases,
        units=[unit for table in UNIT_TABLES for unit in _units(grid, table)],
    )


def _flags(phases: Sequence[str]) -> Flags:
    return np.array([[phase in own for phase in PHASES] for own in phases], bool).reshape(-1, 3)


def _units(grid: Grid, table: str) -> list[Unit]:
    as_loaded, frame = SetPoints(grid, 1), grid[table]

    def power(phase: str) -> Complexes:
        reactive = as_loaded.power(table, f"q{phase}_mvar") if f"q{phase}_mvar" in frame else 0
        return (as_loaded.power(table, f"p{phase}_mw") + 1j * reactive)[0]

    if table.startswith("asymmetric"):
        powers = np.column_stack([power(f"_{phase}") for phase in PHASES])
    else:
        own = _flags(phases_at(grid, table))
        powers = power("")[:, None] * own / np.maximum(own.sum(axis=1, keepdims=True), 1)
    rows = zip(frame.index, buses_at(grid, table).tolist(), powers, frame["in_service"], strict=True)
    return [Unit(f"{table}.{label}", bus, -one if table in DELIVERING else one) for label, bus, one, on in rows if on]
