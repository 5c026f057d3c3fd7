"""The products h G⁻¹ hᵀ for the rows h of a sparse matrix, at about the cost of factorising G.

They need only those entries of G⁻¹ that lie in the pattern of G's factors, and Takahashi's recurrence gives
these from the last column to the first. Columns go in panels, so that the arithmetic is dense.
"""

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular
from scipy.sparse.csgraph import depth_first_order
from scipy.sparse.linalg import SuperLU

from gridsentry.base.arrays import Floats, Integers

PANEL = 64


def subtrees_together(factors: SuperLU) -> Integers:
    """The unknowns in an order as sparse as that of `factors`, but in which neighbours share their patterns."""
    lower = sparse.csc_array(factors.L)
    size = lower.shape[0]
    columns = np.repeat(np.arange(size), np.diff(lower.indptr))
    parents = np.minimum.reduceat(np.where(lower.indices > columns, lower.indices, size), lower.indptr[:-1])
    tree = sparse.csr_array((np.ones(size), (parents, np.arange(size))), shape=(size + 1, size + 1))
    return np.argsort(factors.perm_c)[depth_first_order(tree, size, return_predecessors=False)[:0:-1]]


def inverse_forms(factors: SuperLU, rows: sparse.csr_array) -> Floats:
    """`factors` are those of a symmetric matrix in its own order, and no row is empty."""
    lower, pivots = sparse.csc_array(factors.L), factors.U.diagonal()
    starts = range(0, len(pivots), PANEL)
    # A row is worked out in the panel of its first entry.
    homes = np.minimum.reduceat(rows.indices, rows.indptr[:-1]) // PANEL
    order = np.argsort(homes, kind="stable")
    rows, bounds = rows[order], np.searchsorted(homes[order], np.arange(len(starts) + 1))
    fronts, parents = _fronts(lower, rows, bounds)
    last_child = {parent: panel for panel, parent in reversed(list(parents.items()))}
    inverses: dict[int, Floats] = {}
    forms = np.empty(len(order))
    for panel in reversed(range(len(starts))):
        front, own = fronts[panel], slice(starts[panel], min(starts[panel] + PANEL, len(pivots)))
        width = own.stop - own.start
        columns = _dense(lower, own, front).T
        top = solve_triangular(columns[:width], np.eye(width), lower=True, unit_diagonal=True, check_finite=False)
        inverse = (top.T / pivots[own]) @ top
        if (parent := parents.get(panel)) is not None:
            places = np.searchsorted(fronts[parent], front[width:])
            known, below = inverses[parent][np.ix_(places, places)], columns[width:] @ top
            side = -known @ below
            inverse = np.block([[inverse - below.T @ side, side.T], [side, known]])
            if last_child[parent] == panel:
                del inverses[parent]
        if panel in last_child:
            inverses[panel] = inverse
        mine = slice(bounds[panel], bounds[panel + 1])
        vectors = _dense(rows, mine, front)
        forms[order[mine]] = np.einsum("ij,ij->i", vectors @ inverse, vectors)
    return forms


def _fronts(lower: sparse.csc_array, rows: sparse.csr_array, bounds: Integers) -> tuple[list[Integers], dict[int, int]]:
    """For each panel, its columns and the later ones that it needs; and the later panel whose front holds those."""
    size = lower.shape[0]
    fronts, parents = [], {}
    handed_on: dict[int, list[Integers]] = {}
    for panel, start in enumerate(range(0, size, PANEL)):
        stop = min(start + PANEL, size)
        needed = [
            lower.indices[lower.indptr[start] : lower.indptr[stop]],
            rows.indices[rows.indptr[bounds[panel]] : rows.indptr[bounds[panel + 1]]],
        ]
        front = np.unique(np.concatenate([*needed, *handed_on.pop(panel, [])]))
        fronts.append(front)
        if len(later := front[stop - start :]):
            parents[panel] = int(later[0]) // PANEL
            handed_on.setdefault(parents[panel], []).append(later)
    return fronts, parents


def _dense(matrix: sparse.csr_array | sparse.csc_array, part: slice, front: Integers) -> Floats:
    """A row for each of these compressed rows or columns, with its entries at their places in the `front`."""
    counts = np.diff(matrix.indptr[part.start : part.stop + 1])
    entries = slice(matrix.indptr[part.start], matrix.indptr[part.stop])
    dense = np.zeros((len(counts), len(front)))
    places = np.searchsorted(front, matrix.indices[entries])
    dense[np.repeat(np.arange(len(counts)), counts), places] = matrix.data[entries]
    return dense
