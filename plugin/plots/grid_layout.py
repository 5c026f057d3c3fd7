"""Where to draw each bus: by its geodata, or else so that distances on paper follow those in the grid."""

import networkx as nx
import numpy as np
import pandas as pd

from gridsentry.base.arrays import Floats

# Distances are kept to this many buses only, so that time grows with the buses and not with their square.
PIVOTS = 120
ITERATIONS = 60
# Pairs of buses in one iteration, beyond which there are fewer pivots, down to the least that give a shape.
MAX_PAIRS, MIN_PIVOTS = 100_000, 12
# With less geodata than this share, the rest cannot be placed beside its neighbours.
MIN_LOCATED = 0.5


def bus_positions(buses: pd.DataFrame, branches: pd.DataFrame) -> Floats:
    """An x and a y for each row of `buses`."""
    points = buses[["x", "y"]].to_numpy(float, copy=True)
    located = np.isfinite(points).all(axis=1)
    is_usable = located.mean() >= MIN_LOCATED and np.ptp(points[located], axis=0).any()
    if is_usable and located.all():
        return points
    names = pd.Index(buses["element"])
    graph = nx.empty_graph(len(buses))
    graph.add_edges_from(
        zip(*(names.get_indexer(branches[end]).tolist() for end in ("from_bus", "to_bus")), strict=True)
    )
    if not is_usable:
        return _stress_layout(graph)
    graph.add_edges_from((-1, bus) for bus in np.flatnonzero(located).tolist())
    points[~located] = points[located].min(axis=0)
    for neighbour, bus in nx.bfs_edges(graph, -1):
        if not located[bus]:
            points[bus] = points[neighbour]
    return points


def _stress_layout(graph: nx.Graph) -> Floats:
    """Pivot MDS (Brandes and Pich), then stress majorisation over the branches and the distances to the pivots.

    networkx's own layouts need time and memory for every pair of buses.
    """
    count = len(graph)
    if count < 3:
        return np.column_stack([np.arange(count, dtype=float), np.zeros(count)])
    # Islands are laid out as if they hung on the largest.
    largest, *islands = sorted(nx.connected_components(graph), key=len, reverse=True)
    graph.add_edges_from((min(largest), min(island)) for island in islands)
    pivots, hops = _pivot_distances(graph, min(count, PIVOTS, max(MIN_PIVOTS, MAX_PAIRS // count)))
    squares = hops**2 - (hops**2).mean(axis=0)
    axes, sizes, _ = np.linalg.svd(squares - squares.mean(axis=1, keepdims=True), full_matrices=False)
    points = (axes[:, :2] * np.sqrt(sizes[:2])) @ np.array([1, 1j])
    points *= hops.mean() / np.abs(points[:, None] - points[pivots]).mean()
    # Parts buses that are equally far from every pivot.
    points += 0.1 * np.exp(1j * np.arange(count))
    ends = np.array(graph.edges)
    own, other = np.append(ends, ends[:, ::-1], axis=0).T
    # A pivot stands for the buses around it.
    weights = np.divide(np.minimum(count / len(pivots), hops), hops**2, out=np.zeros_like(hops), where=hops > 0)
    total = weights.sum(axis=1) + np.bincount(own, minlength=count)
    for _ in range(ITERATIONS):
        wanted = weights @ points[pivots] + (weights * hops * _direction(points[:, None] - points[pivots])).sum(axis=1)
        np.add.at(wanted, own, points[other] + _direction(points[own] - points[other]))
        points = wanted / total
    return np.column_stack([points.real, points.imag])


def _pivot_distances(graph: nx.Graph, count: int) -> tuple[list[int], Floats]:
    """Buses far from each other, and every bus's distance to each, in branches."""
    pivots, hops, nearest = [], np.zeros((len(graph), count)), np.full(len(graph), np.inf)
    for column in range(count):
        pivots.append(int(nearest.argmax()))
        lengths = nx.single_source_shortest_path_length(graph, pivots[-1])
        hops[list(lengths), column] = list(lengths.values())
        nearest = np.minimum(nearest, hops[:, column])
    return pivots, hops


def _direction(offsets: np.ndarray) -> np.ndarray:
    return offsets * (1 / (np.abs(offsets) + 1e-9))
