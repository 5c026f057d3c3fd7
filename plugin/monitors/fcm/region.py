"""The feasible region: limits for every channel, weighted by the reading's memberships.

A reading must lie in two bands. The first is around the forecast. The second is around what the other channels
say now, through the components; it stays narrow however hard the grid is to forecast. Arrays of shape
(2, channel) hold the two in this order.
"""

import math
from dataclasses import dataclass

import numpy as np

from gridsentry.base.arrays import Flags, Floats
from gridsentry.conditioning.profile import USUAL_SHARE, column_quantiles
from gridsentry.monitors.fcm.cmeans import TOUCHING, memberships
from gridsentry.monitors.fcm.forecast import WILD_ERRORS
from gridsentry.monitors.fcm.pca import RIDGE, Components
from gridsentry.normal.model import CURVATURE_SHARE

# Gains of the running offset: from a channel that holds only noise to one that wanders.
GAINS = np.array([0.02, 0.1, 0.3, 0.6, 0.9])
# A fast offset follows a slow fault, so its error must be lower by this much per unit of gain.
GAIN_PENALTY = 0.1
# A channel that was read in few steps has loose loadings, and its offset must make up for them.
NEWCOMER_GAIN = 0.9
# A cluster's variances lean on the pooled ones with the weight of this many readings.
POOLED_READINGS = 30
# Loads wander slowly, so a visit to a regime shows less than its whole spread.
SPREAD_ALLOWANCE = 4.0


@dataclass(frozen=True)
class Region:
    """A row per cluster in `centres`, `regimes`, `table` and the two spreads."""

    centres: Floats
    # Whether the grid has been seen to jump into the cluster, or out of it.
    regimes: Flags
    # Side by side: the mean remainder, and the variance of the error in each band.
    table: Floats
    score_spreads: Floats
    remainder_spreads: Floats
    gain: Floats
    # The range of the first score so far, and how each channel's remainder bends over it.
    middle: float
    reach: float
    bend: Floats

    def identify(
        self, scores: Floats, errors: Floats, doubt: Floats, widening: Floats | float = 1.0
    ) -> tuple[Floats, Floats, Floats, float]:
        """Give the memberships, the mean remainder, the variances, and the worst error in deviations.

        `errors[1]` comes in as the remainder, and has the clusters' mean taken off. The clusters'
        variances are multiplied by `widening`, and `doubt` adds to them.
        """
        gaps = self.centres - scores
        closeness = np.reciprocal(np.vecdot(gaps, gaps) + TOUCHING)
        shares = closeness / sum(closeness.tolist())
        blend = shares.dot(self.table).reshape(3, -1)
        mean, variances = blend[0], blend[1:] * widening
        errors[1] -= mean
        ratios = errors * errors
        ratios /= variances + doubt
        return shares, mean, variances, math.sqrt(ratios.item(ratios.argmax()))

    def doubt_beyond(self, score: float, shift: float) -> Floats | float:
        """Added variance at a load never seen, where the power flow's curvature outgrows the clusters' means."""
        beyond = (min(abs(score - self.middle), abs(score - shift - self.middle)) / self.reach) ** 2 - 1
        return (beyond * self.bend) ** 2 if beyond > 0 else 0.0

    def is_switch(self, expected: Floats, scores: Floats, remainder: Floats, missing: Flags, limit: float) -> bool:
        """Whether a reading has left the cluster of the `expected` scores for a regime, and lies within its spread."""
        before, cluster = memberships(np.array([expected, scores]), self.centres).argmax(axis=1)
        if cluster == before or not self.regimes[cluster]:
            return False
        inside = (scores - self.centres[cluster]) ** 2 / self.score_spreads[cluster]
        beside = (remainder - self.table[cluster, : len(remainder)]) ** 2 / self.remainder_spreads[cluster]
        return bool(max(inside.max(), (beside * ~missing).max()) < limit**2)


def fit_region(
    components: Components,
    centres: Floats,
    regimes: Flags,
    readings: Floats,
    missed: Floats,
    usable: Flags,
    seams: Flags,
    floor: Floats,
) -> tuple[Region, Floats]:
    """Learn the region, and return it with the running offset after the last reading.

    `missed` holds the forecast errors of the scores, and `usable` marks the entries that may set a width.
    The readings jump at the `seams`, and no channel is trusted beyond its `floor`.
    """
    scores = components.project(readings)
    remainders = readings - components.mean - components.expand(scores)
    shares = memberships(scores, centres)
    weights = shares**2
    means = weights.T @ remainders / weights.sum(axis=0)[:, None]
    expected = shares @ means
    counts = usable.sum(axis=0)
    gain = np.maximum(
        best_gains(remainders - expected, usable, seams), NEWCOMER_GAIN * (1 - counts / max(counts.max(), 1)) ** 2
    )
    errors, offset = follow(remainders - expected, gain, seams)
    forecast_errors = errors + np.diff(expected, axis=0, prepend=expected[:1]) + components.expand(missed)

    # The components were fitted on these readings, and leave less of them than they will of new ones.
    fitted = scores.shape[1] + 1
    optimism = (counts + fitted) / np.maximum(counts - fitted, 1)
    leverage = np.minimum((components.axes**2).sum(axis=0), 1)
    remainder_floor = np.maximum(floor * np.sqrt(1 - leverage), CURVATURE_SHARE * components.unit)
    variances = [
        np.maximum(optimism * _band_variances(np.where(usable, band, np.nan), weights, least), least**2)
        for band, least in ((forecast_errors, floor), (errors, remainder_floor))
    ]
    labels = shares.argmax(axis=1)
    region = Region(
        centres,
        regimes,
        np.hstack([means, *variances]),
        _spreads(scores - centres[labels], labels, len(centres), 1.0),
        _spreads(remainders - means[labels], labels, len(centres), variances[1]),
        gain,
        *_curvature(scores[:, 0], remainders),
    )
    return region, offset


def follow(values: Floats, gain: Floats, seams: Flags) -> tuple[Floats, Floats]:
    """Follow each column with a running mean that restarts at seams. Return its one-step errors, and where it ends."""
    errors, offset = np.empty_like(values), np.zeros(values.shape[1])
    for row, error, seam in zip(values, errors, seams, strict=True):
        np.subtract(row, offset, out=error)
        offset += error if seam else gain * error
    return errors, offset


def best_gains(values: Floats, usable: Flags, seams: Flags) -> Floats:
    """For each column, the gain that follows it best. Absolute errors keep a few jumps from deciding."""
    offsets, costs = np.zeros((2, len(GAINS), values.shape[1]))
    gains = GAINS[:, None]
    for row, counted, seam in zip(values, usable, seams, strict=True):
        errors = row - offsets
        offsets += errors if seam else gains * errors
        costs += np.abs(errors) * counted
    return GAINS[(costs * (1 + GAIN_PENALTY * gains)).argmin(axis=0)]


def _curvature(scores: Floats, remainders: Floats) -> tuple[float, float, Floats]:
    middle, reach = (scores.max() + scores.min()) / 2, max(float(np.ptp(scores)) / 2, 1.0)
    design = np.vander((scores - middle) / reach, 3)
    return middle, reach, np.linalg.solve(design.T @ design + np.eye(3) * RIDGE, design.T @ remainders)[0]


def _band_variances(errors: Floats, weights: Floats, floor: Floats) -> Floats:
    sizes = np.abs(errors)
    # One wild value must not set the width.
    squares = np.minimum(sizes, WILD_ERRORS * np.fmax(column_quantiles(sizes, USUAL_SHARE), floor)) ** 2
    pooled, known = _mean_of_known(squares), ~np.isnan(squares)
    return (weights.T @ np.where(known, squares, 0) + POOLED_READINGS * pooled) / (weights.T @ known + POOLED_READINGS)


def _mean_of_known(values: Floats) -> Floats:
    return np.nansum(values, axis=0) / np.maximum(np.isfinite(values).sum(axis=0), 1)


def _spreads(deviations: Floats, labels: Floats, count: int, floor: Floats | float) -> Floats:
    """Each cluster's variances about its centre, and no less than the pooled ones."""
    members, squares = labels == np.arange(count)[:, None], deviations**2
    own = members @ squares / np.maximum(members.sum(axis=1, keepdims=True), 1)
    return SPREAD_ALLOWANCE * np.maximum(np.maximum(own, squares.mean(axis=0)), floor)
