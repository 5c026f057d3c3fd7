"""Which buses a grid's closed branches join, as it was loaded."""

from __future__ import annotations

from itertools import combinations
from typing import TYPE_CHECKING

from gridsentry.simulation.tables import Grid, Label

# Every replay imports the events, and one without a grid has no use for this slow import.
if TYPE_CHECKING:
    import networkx as nx

# Each table of branches, the columns of its buses, and what `switch.et` calls it.
_BRANCHES = (
    ("line", ("from_bus", "to_bus"), "l"),
    ("impedance", ("from_bus", "to_bus"), None),
    ("tcsc", ("from_bus", "to_bus"), None),
    ("dcline", ("from_bus", "to_bus"), None),
    ("trafo", ("hv_bus", "lv_bus"), "t"),
    ("trafo3w", ("hv_bus", "mv_bus", "lv_bus"), "t3"),
)


def bus_graph(grid: Grid) -> nx.MultiGraph:
    """The buses in service. An edge's key is its table and its label there."""
    import networkx as nx

    graph, opened = nx.MultiGraph(), set()
    graph.add_nodes_from(grid["bus"].index[grid["bus"]["in_service"].to_numpy(bool)].tolist())
    edges = []
    for label, bus, element, kind, closed in grid["switch"][["bus", "element", "et", "closed"]].itertuples():
        if not closed:
            opened.add((kind, element, bus))
        elif kind == "b":
            edges.append((bus, element, ("switch", label)))
    for table, ends, kind in _BRANCHES:
        if table in grid and len(frame := grid[table]):
            for label, on, *buses in zip(frame.index, frame["in_service"], *(frame[end] for end in ends), strict=True):
                attached = [bus for bus in buses if on and (kind, label, bus) not in opened]
                edges += [(*pair, (table, label)) for pair in combinations(attached, 2)]
    graph.add_edges_from([(*edge, {}) for edge in edges if edge[0] in graph and edge[1] in graph])
    return graph


def slack_buses(grid: Grid, only_running: bool = True) -> set[Label]:
    units = grid["ext_grid"], grid["gen"][grid["gen"]["slack"].to_numpy(bool)]
    return {
        bus for one in units for bus, on in zip(one["bus"], one["in_service"], strict=True) if on or not only_running
    }


def unsupplied_buses(graph: nx.MultiGraph, slacks: set[Label]) -> set[Label]:
    import networkx as nx

    return {bus for island in nx.connected_components(graph) if slacks.isdisjoint(island) for bus in island}
