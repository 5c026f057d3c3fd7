"""The ring's radii without its random matrices.

By the Haagerup-Larsen theorem, the share t(s) = mean s / (s + w) of the ring lies within the radius
sqrt(s (1 - t) / t), where w are the eigenvalues of the window's correlation matrix. That t is the trace of a
resolvent, which a tridiagonal form gives for all shifts s at once. docs/ring.md derives the integrals.
"""

from functools import cache

import numpy as np
from scipy.linalg import lapack

from gridsentry.base.arrays import Floats

# The integrands are smooth in log s, so the trapezoid rule is all but exact at this spacing. The range holds
# every radius above 1e-4.
LOG_STEP = 1.0
LOG_SHIFTS = np.arange(-19.0, 9.5, LOG_STEP)
SHIFTS = np.exp(LOG_SHIFTS)
# An augmented matrix warps the shifts, so its integral needs points in between.
FINE_LOG_SHIFTS = np.linspace(LOG_SHIFTS[0], LOG_SHIFTS[-1], 10 * (len(LOG_SHIFTS) - 1) + 1)
FINE_SHIFTS = np.exp(FINE_LOG_SHIFTS)
# Workspace for LAPACK's blocked reduction, which is faster than its default one from about 100 rows.
BLOCK_COLUMNS = 16
_MSR_WEIGHTS = np.sqrt(SHIFTS) * LOG_STEP / 2
# The first weight stands for all smaller shifts too.
_MSR_WEIGHTS[0] /= 1 - np.exp(-LOG_STEP / 2)


class Spectrum:
    """A correlation matrix in tridiagonal form, and what follows from it."""

    def __init__(self, correlation: Floats) -> None:
        self.rows = len(correlation)
        self._reflectors, self._diagonal, self._beside, self._scales, _ = lapack.dsytrd(
            correlation.T, lower=1, lwork=BLOCK_COLUMNS * self.rows
        )
        # One long tridiagonal matrix holds all the shifted ones, so that LAPACK factors them in a single call.
        shifted = (self._diagonal + SHIFTS[:, None]).ravel()
        beside = np.zeros((len(SHIFTS), self.rows))
        beside[:, :-1] = self._beside
        links = beside.ravel()[:-1]
        self._pivots, self._multipliers, _ = lapack.dpttrf(shifted, links)
        backward = lapack.dpttrf(shifted[::-1], links[::-1])[0][::-1]
        inverse_diagonal = 1 / (self._pivots + backward - shifted)
        self._within = inverse_diagonal.reshape(-1, self.rows).sum(axis=1) * (SHIFTS / self.rows)
        self.msr = float(_radius_integrand(self._within) @ _MSR_WEIGHTS)

    def eigenvalues(self) -> Floats:
        return lapack.dsterf(self._diagonal, self._beside)[0] if self.rows > 1 else self._diagonal

    def vsr(self) -> float:
        within = np.maximum(self._within, np.finfo(float).tiny)
        mean_square = (within - 1 - np.log(within)) @ SHIFTS * LOG_STEP
        return max(float(mean_square) - self.msr**2, 0.0)

    def augmented_msr(self, correlations: Floats, signal_shares: Floats, copies: int, steps: int) -> Floats:
        """For each factor, the MSR with its noisy copies appended, averaged over that noise.

        `correlations` has a row per factor and a column per status row. `signal_shares` is the part of a
        copy's variance that is the factor's. The copies amount to one row that carries the factor and k - 1 rows
        of pure noise. Those only move the shift at which the status resolvent is read (the Marchenko-Pastur
        equation), and the one row is an update of rank one.
        """
        refine, freedom = _refinement(), steps - 1
        signal = signal_shares[:, None]
        spanned = self.rows * (1 - refine @ self._within)
        noise = (1 - signal) * ((1 - spanned / freedom) / FINE_SHIFTS)
        unexplained = np.maximum(1 - self._explained(correlations) @ refine.T, 0)
        noise_rows = (copies - 1) / (1 + noise)
        shifts = FINE_SHIFTS - (1 - signal) / freedom * noise_rows
        carrier = np.log1p(noise + copies * signal * unexplained / FINE_SHIFTS)
        # The carrier row spans -s d(carrier)/ds. Where s is positive it rises with the status shift.
        run = np.maximum(shifts[:, 2:] - shifts[:, :-2], np.finfo(float).eps)
        shifts = np.maximum(shifts[:, 1:-1], 0)
        carried = shifts * (carrier[:, :-2] - carrier[:, 2:]) / run
        spanned = (spanned + noise * noise_rows)[:, 1:-1] + carried
        rows = self.rows + copies
        within = 1 - np.where(shifts > 0, spanned, min(rows, freedom)) / rows
        heights, roots = _radius_integrand(within), np.sqrt(shifts)
        return np.einsum("fs,fs->f", heights[:, 1:] + heights[:, :-1], roots[:, 1:] - roots[:, :-1]) / 2

    def _explained(self, correlations: Floats) -> Floats:
        """The share of each factor that a ridge regression on the status rows explains, at each shift."""
        turned = correlations.T.copy()
        if self.rows > 1:
            turned[1:] = lapack.dormqr(
                "L", "T", self._reflectors[1:, :-1], self._scales, turned[1:], len(correlations)
            )[0]
        solved = lapack.dpttrs(self._pivots, self._multipliers, np.tile(turned, (len(SHIFTS), 1)))[0]
        return np.einsum("fsr,rf->fs", solved.T.reshape(len(correlations), -1, self.rows), turned)


class Eigenbasis:
    """A covariance matrix that is decomposed once, for the MSR with any one column more."""

    def __init__(self, covariance: Floats) -> None:
        values, self._vectors = np.linalg.eigh(covariance)
        resolvent = 1 / (np.maximum(values, 0)[:, None] + SHIFTS)
        self._within = SHIFTS * resolvent.mean(axis=0)
        self._resolvent, self._slopes = resolvent, resolvent**2 * (SHIFTS / len(values))
        self.msr = float(_radius_integrand(self._within) @ _MSR_WEIGHTS)

    def msr_with(self, columns: Floats) -> Floats:
        """For each row x of `columns`, the MSR of the matrix plus x xᵀ, by the Sherman-Morrison formula."""
        squares = (columns @ self._vectors) ** 2
        within = self._within - squares @ self._slopes / (1 + squares @ self._resolvent)
        return _radius_integrand(within) @ _MSR_WEIGHTS


def _radius_integrand(within: Floats) -> Floats:
    """The MSR is the integral of this over the square root of the shift."""
    within = np.minimum(np.maximum(within, 0), 1)
    return np.arccos(np.sqrt(within)) - np.sqrt(within * (1 - within))


@cache
def _refinement() -> Floats:
    """The matrix that interpolates from the shifts to the fine shifts."""
    from scipy.interpolate import make_interp_spline

    return make_interp_spline(LOG_SHIFTS, np.eye(len(LOG_SHIFTS)), k=7)(FINE_LOG_SHIFTS)
