"""Intervals from drawing seeds with replacement. Every contender gets the same draws, which pairs them."""

import numpy as np
from scipy.special import ndtr, stdtrit

from gridsentry.base.arrays import Floats
from gridsentry.base.seeds import random_stream

RESAMPLES = 2000
CONFIDENCE = 0.95
# Resamples of fewer seeds than this hardly reach beyond the seeds themselves.
FEW_SEEDS = 10
_TAIL = (1 - CONFIDENCE) / 2
Interval = tuple[float, float, float]


class Bootstrap:
    """Arrays of results hold the sweep as it is in their first row, and a resample in each of the others."""

    def __init__(self, seeds: int) -> None:
        draws = random_stream(0, "bootstrap").multinomial(seeds, np.full(seeds, 1 / seeds), RESAMPLES)
        self._weights = np.vstack([np.ones(seeds), draws])
        # Plain percentiles are too narrow for few seeds. These are the expanded ones (Hesterberg, 2015).
        self._tail = ndtr(np.sqrt(seeds / (seeds - 1)) * stdtrit(seeds - 1, _TAIL)) if seeds > 1 else None

    def ratios(self, counts: Floats, totals: Floats) -> Floats:
        """The pooled ratio under each draw; NaN where the total is 0. `counts` may have a column per level."""
        pooled_totals = self._weights @ totals
        return ((self._weights @ counts).T / np.where(pooled_totals > 0, pooled_totals, np.nan)).T

    def interval(self, values: Floats) -> Interval:
        """The estimate with its bounds, which one seed cannot give."""
        resampled = values[1:][~np.isnan(values[1:])]
        if self._tail is None or not len(resampled):
            return float(values[0]), np.nan, np.nan
        low, high = np.quantile(resampled, [self._tail, 1 - self._tail])
        return float(values[0]), float(low), float(high)

    def share(self, values: Floats, trials: float) -> Interval:
        """As `interval`, but no narrower than the binomial's where seeds are few, or all agree and show no doubt."""
        value, low, high = self.interval(values)
        if np.isnan(low) or (low < high and self._weights.shape[1] >= FEW_SEEDS):
            return value, low, high
        exact_low, exact_high = exact_bounds(round(value * trials), trials)
        return value, min(low, exact_low), max(high, exact_high)


def exact_bounds(successes: float, trials: float) -> tuple[float, float]:
    """Clopper and Pearson's interval for a share of independent trials."""
    # scipy.stats takes a quarter of a second to import.
    from scipy.stats import binomtest

    low, high = binomtest(int(successes), int(trials)).proportion_ci(CONFIDENCE)
    return float(low), float(high)
