"""The branches that alone supply a part of the grid."""

from typing import Protocol

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

from gridsentry.base.arrays import Flags, Floats, Integers


class Graph(Protocol):
    @property
    def ends(self) -> Integers: ...

    @property
    def slack(self) -> Flags: ...


def bridges_of(network: Graph, closed: Flags, counts: np.ndarray) -> tuple[Integers, Integers, Floats]:
    """Those among the `closed` branches, each one's supplied side, and `counts` summed over the nodes beyond it."""
    root = len(network.slack)
    slacks = np.flatnonzero(network.slack)
    branches = np.flatnonzero(closed)
    edges = np.vstack([network.ends[branches], np.column_stack([np.full(len(slacks), root), slacks])])
    graph = sparse.csr_array((np.ones(len(edges)), tuple(edges.T)), shape=(root + 1, root + 1))
    order, parents = breadth_first_order(graph, root, directed=False)
    # Each edge adds its mark at one end and takes it at the other. Summed over the nodes beyond a bridge,
    # all marks cancel but the bridge's own. Square roots of distinct numbers do not cancel by chance.
    marks = np.sqrt(np.arange(len(edges)) + np.pi)
    balance = np.bincount(edges[:, 0], marks, root + 1) - np.bincount(edges[:, 1], marks, root + 1)
    sums = np.column_stack([balance, np.pad(counts.T, ((0, 1), (0, 0)))])
    for node in order[:0:-1]:
        sums[parents[node]] += sums[node]
    first, second = edges[: len(branches)].T
    sides = (parents[first] == second).astype(int)
    far = np.where(sides, first, second)
    in_tree = (parents[first] == second) | (parents[second] == first)
    alone = in_tree & (np.abs(np.abs(sums[far, 0]) - marks[: len(branches)]) < 1e-9)
    return branches[alone], sides[alone], sums[far[alone], 1:].T
