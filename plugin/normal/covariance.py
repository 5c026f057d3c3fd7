"""A covariance of the channels that is a diagonal plus a few directions, so that its cost grows with the channels."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg.lapack import dgeqrf, dgesv, dorgqr

from gridsentry.base.arrays import Flags, Floats

# Keeps a direction that only missing channels show at zero, and a channel that is a direction of its own in play.
_RIDGE = 1e-12


class Covariance:
    """diag(`variances`) + D Dᵀ, where D has the `directions` as its columns."""

    def __init__(self, variances: Floats, directions: Floats) -> None:
        self.variances, self.directions = variances, directions
        self._scale = variances**-0.5
        # In units of the diagonal, the inverse is I - Q Qᵀ. A QR factor stays exact for directions of any length.
        stacked = np.eye(sum(directions.shape), directions.shape[1], -len(variances), order="F")
        np.multiply(directions, self._scale[:, None], stacked[: len(variances)])
        # numpy's own takes three times as long on so few columns.
        self._basis: Floats = (dorgqr(*dgeqrf(stacked)[:2])[0] if stacked.size else stacked)[: len(variances)]

    def inflated(self, variances: Floats | float = 0.0, directions: Sequence[Floats] = ()) -> "Covariance":
        return Covariance(self.variances + variances, np.vstack([self.directions.T, *directions]).T)

    def solve(self, move: Floats) -> Floats:
        """Σ⁻¹ times the move."""
        scaled = move * self._scale
        return (scaled - self._basis.dot(scaled.dot(self._basis))) * self._scale

    def channel_evidence(self, move: Floats) -> Floats:
        """For each channel, in deviations: that it moved by itself, beyond what the others' moves make likely."""
        precision = np.maximum(1 - (self._basis * self._basis).sum(axis=1), _RIDGE)
        return self.solve(move) / (self._scale * np.sqrt(precision))

    def evidence(self, move: Floats, patterns: Floats) -> Floats:
        """For each column of `patterns`, in deviations: that the readings moved in that way."""
        scaled = patterns * self._scale[:, None]
        squares, shared = np.einsum("ck,ck->k", scaled, scaled), self._basis.T @ scaled
        precision = np.maximum(squares - np.einsum("jk,jk->k", shared, shared), _RIDGE * squares + 1e-300)
        return self.solve(move) @ patterns / np.sqrt(precision)

    def fill(self, move: Floats, missing: Flags) -> Floats:
        """The likeliest moves of the `missing` channels, given those of the others."""
        absent = self._basis[missing]
        seen = (1 + _RIDGE) * np.eye(absent.shape[1]) - absent.T @ absent
        scaled = move * self._scale
        scaled[missing] = 0
        return (
            absent.dot(dgesv(seen, scaled.dot(self._basis))[2]) / self._scale[missing]
            if absent.size
            else scaled[missing]
        )
