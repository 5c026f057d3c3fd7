"""Each meter's noise, from how its residual moves between steps. Errors of the model do not move."""

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.grid.equations import Quantity
from gridsentry.grid.estimator import Estimate, StateEstimator
from gridsentry.grid.gain import Gain

ROUNDS = 6
# An estimate within this many standard errors of the stated value, or of its like's, is taken to be that.
AGREEMENT = 3.5
# A residual's move counts for at most this multiple of the median square: about five deviations.
LARGEST_SQUARE = 50.0


def rough_noise(values: Floats) -> Floats:
    """An upper bound for each channel, from second differences, which still hold the loads' own noise."""
    bends = np.ma.masked_invalid(np.diff(values, 2, axis=0))
    return np.sqrt(_mean_square(bends) / 6)


def _mean_square(moves: np.ma.MaskedArray) -> Floats:
    squares = moves**2
    typical = np.ma.median(squares, axis=0).filled(0)
    # A coarse meter mostly repeats itself, and then has no median to go by.
    limit = np.where(typical > 0, LARGEST_SQUARE * typical, np.inf)
    return np.ma.minimum(squares, limit).mean(axis=0).filled(np.nan)


def fitted_noise(estimator: StateEstimator, estimates: list[Estimate], stated: Floats) -> Floats:
    """A deviation per channel: the stated one, unless there is none or the residuals show a larger one."""
    meters = estimator.meters
    rows = slice(len(meters.rows))
    known = np.isfinite(meters.matrix.power(2) @ stated)
    floor = meters.sigmas(np.where(np.isnan(stated), 0, stated))
    used = np.array([estimate.weights > 0 for estimate in estimates])
    pairs = used[1:] & used[:-1]
    moves = np.diff([estimate.row_residuals for estimate in estimates], axis=0) * pairs
    counts = pairs[:, rows].sum(axis=0)
    jacobian = estimator.equations.jacobian(estimates[len(estimates) // 2].state)
    sigmas = estimator.sigmas.copy()
    for _ in range(ROUNDS):
        gain = Gain(jacobian, (pairs.mean(axis=0) > 0.5) / sigmas**2)
        share = gain.redundancy()[rows]
        squares = _mean_square(np.ma.array(gain.unexplained(moves.T).T[:, rows], mask=~pairs[:, rows])) / 2
        # A meter that nothing checks keeps its first estimate.
        is_checked = (share > 0.05) & (counts > 2)
        own = np.where(is_checked, np.sqrt(squares / np.maximum(share, 0.05)), sigmas[rows])
        error = AGREEMENT * np.sqrt(0.75 / np.maximum(counts, 1))
        pooled = _pooled(estimator.equations.quantities[rows], own, error, ~known)
        new = np.where(known, np.where(own > floor * np.exp(error), own, floor), np.maximum(pooled, floor))
        is_settled = np.allclose(new, sigmas[rows], rtol=0.02, atol=0)
        sigmas[rows] = new
        if is_settled:
            break
    # Channels that are summed into one row share its noise equally.
    noise = stated.copy()
    each = sigmas[rows] / np.sqrt(meters.matrix.power(2).sum(axis=1))
    noise[meters.matrix.indices] = np.repeat(each, np.diff(meters.matrix.indptr))
    return noise


def _pooled(quantities: np.ndarray, own: Floats, error: Floats, unknown: np.ndarray) -> Floats:
    """Meters of one quantity often share one noise. Where most do, those get their median."""
    pooled = own.copy()
    for quantity in Quantity:
        alike = unknown & (quantities == quantity) & (own > 0)
        if alike.any():
            median = np.median(own[alike])
            agrees = np.abs(np.log(own[alike] / median)) < error[alike]
            if agrees.mean() > 0.8:
                pooled[np.flatnonzero(alike)[agrees]] = median
    return pooled
