"""The gain matrix G = Hᵀ W H of weighted least squares, factorised."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import SuperLU, splu

from gridsentry.base.arrays import Floats, Integers
from gridsentry.grid.selected_inverse import inverse_forms, subtrees_together

# Added to the diagonal, so that a state on which nothing depends stays where it is. It damps steps and does
# not move the minimum. The relative part keeps pivots above round-off.
DAMPING, RELATIVE_DAMPING = 1e-7, 1e-15
# Up to this size the whole inverse is quicker than a selected part of it.
DENSE_STATES = 200
# A band is used if it holds at most this many times the matrix's entries.
BAND_FILL = 6
# In per unit and radians: no linearisation holds over a longer step of the state.
LONGEST_STEP = 0.5


class Gain:
    """Solves the normal equations of one Jacobian and one set of weights.

    Ordering a large system takes longer than factorising it, so it may take over the `order` of one that is alike.
    """

    def __init__(
        self, jacobian: sparse.csr_array, weights: Floats, damping: float = DAMPING, order: Integers | None = None
    ) -> None:
        self.jacobian, self.weights, self._damping, self._order = jacobian, weights, damping, order
        weighted = jacobian.data * np.repeat(weights, np.diff(jacobian.indptr))
        # Hᵀ W
        self.pull = sparse.csc_array((weighted, jacobian.indices, jacobian.indptr), jacobian.shape[::-1]).tocsr()

    def __getstate__(self) -> dict[str, Any]:
        # SuperLU cannot be copied or pickled; it is made again when needed.
        return {name: value for name, value in vars(self).items() if name != "_factors"}

    @cached_property
    def _factors(self) -> Banded | Ordered | SuperLU:
        matrix = self.pull @ self.jacobian
        if self._order is not None:
            return Ordered.of(matrix, self._damping, self._order)
        return Banded.of(matrix, self._damping) or factorise(matrix, self._damping)

    @cached_property
    def order(self) -> Integers | None:
        """An order of the unknowns in which the factors stay sparse; None where a band serves."""
        return subtrees_together(self._factors) if isinstance(self._factors, SuperLU) else self._order

    def solve(self, gradient: Floats) -> Floats:
        return self._factors.solve(gradient)

    def fit(self, residuals: Floats) -> Floats:
        """The change of state that best explains these residuals, or each column of them."""
        return self.solve(self.pull @ residuals)

    def unexplained(self, residuals: Floats) -> Floats:
        """What no change of state explains."""
        return residuals - self.jacobian @ self.fit(residuals)

    def redundancy(self) -> Floats:
        """The share of each row's noise variance that shows in its residual: zero for a critical meter."""
        used = (self.weights > 0) & (np.diff(self.jacobian.indptr) > 0)
        rows, explained = self.jacobian[used], np.zeros(len(used))
        if rows.shape[1] <= DENSE_STATES:
            explained[used] = rows.multiply(rows @ self.solve(np.eye(rows.shape[1]))).sum(axis=1)
        else:
            ordered = self._factors
            if not isinstance(ordered, Ordered):
                matrix = self.pull @ self.jacobian
                order = subtrees_together(factorise(matrix)) if self.order is None else self.order
                ordered = Ordered.of(matrix, self._damping, order)
            explained[used] = inverse_forms(ordered.factors, rows[:, ordered.order])
        return np.clip(1 - self.weights * explained, 0, 1)


class Banded(NamedTuple):
    """Cholesky factors within a band, which LAPACK makes and applies several times faster on a small grid."""

    factors: Floats
    order: Integers
    places: Integers

    @staticmethod
    def of(matrix: sparse.csr_array, damping: float) -> Banded | None:
        """None if the band is too wide to pay, or if round-off has made the matrix indefinite."""
        size = matrix.shape[0]
        order = reverse_cuthill_mckee(matrix, symmetric_mode=True).astype(np.intp)
        places = np.argsort(order)
        columns = np.repeat(places, np.diff(matrix.indptr))
        depths = places[matrix.indices] - columns
        width = depths.max(initial=0) + 1
        if size * width > BAND_FILL * matrix.nnz:
            return None
        lower = depths >= 0
        band = np.zeros((width, size), order="F")
        band[depths[lower], columns[lower]] = matrix.data[lower]
        band[0] += damping + RELATIVE_DAMPING * band[0]
        factors, failed = lapack.dpbtrf(band, lower=1, overwrite_ab=1)
        return None if failed else Banded(factors, order, places)

    def solve(self, gradient: Floats) -> Floats:
        return lapack.dpbtrs(self.factors, gradient[self.order], lower=1, overwrite_b=1)[0][self.places]


class Ordered(NamedTuple):
    """Sparse factors in an order that was given."""

    factors: SuperLU
    order: Integers
    places: Integers

    @staticmethod
    def of(matrix: sparse.csr_array, damping: float, order: Integers) -> Ordered:
        return Ordered(factorise(matrix[order][:, order], damping, is_ordered=True), order, np.argsort(order))

    def solve(self, gradient: Floats) -> Floats:
        return self.factors.solve(gradient[self.order])[self.places]


def factorise(matrix: sparse.sparray, damping: float = DAMPING, is_ordered: bool = False) -> SuperLU:
    """Factorise a symmetric positive matrix, with pivots on its diagonal so that it stays sparse."""
    damped = sparse.csr_array(matrix + sparse.diags_array(damping + RELATIVE_DAMPING * matrix.diagonal()))
    return splu(
        damped.T,
        permc_spec="NATURAL" if is_ordered else "MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        relax=1,
        panel_size=8 if is_ordered else 1,
        options={"SymmetricMode": True},
    )


def trusted_share(step: Floats) -> float:
    """How much of a step of the state stays where its linearisation can hold."""
    return LONGEST_STEP / max(np.abs(step).max(), LONGEST_STEP)


def limited(step: Floats) -> Floats:
    return step * trusted_share(step)
