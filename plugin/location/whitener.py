"""Moves of the meters in units in which their covariance Σ is the identity, so that u · v is uᵀΣ⁻¹v."""

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.normal.covariance import Covariance


class Whitener:
    def __init__(self, covariance: Covariance) -> None:
        self._scale = covariance.variances**-0.5
        self._basis, sizes, _ = np.linalg.svd(covariance.directions * self._scale[:, None], full_matrices=False)
        self._kept = 1 / np.hypot(1, sizes)

    def __call__(self, moves: Floats) -> Floats:
        """One move, or a row for each."""
        return self._shrunk(moves * self._scale)

    def transposed(self, white: Floats) -> Floats:
        """Of whitened moves, this gives Σ⁻¹ times the moves."""
        return self._shrunk(white) * self._scale

    def _shrunk(self, scaled: Floats) -> Floats:
        return scaled - (scaled @ self._basis * (1 - self._kept)) @ self._basis.T

    @property
    def precisions(self) -> Floats:
        """The diagonal of Σ⁻¹."""
        squares = self._basis**2
        return (np.maximum(1 - squares.sum(axis=1), 0) + squares @ self._kept**2) * self._scale**2
