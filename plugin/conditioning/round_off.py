"""Hiding a solver's round-off in channels that stand still, where a monitor has no noise to measure it against."""

from collections.abc import Sequence

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.channels import measure_of

# The precision of a power flow: as a share of a reading, and at least of one MW, Mvar, degree or per unit.
PRECISION = 1e-6


class RoundOff:
    """A channel that was constant in the baseline reads just that value, while it stays within round-off of it."""

    def __init__(self, meters: Sequence[str]) -> None:
        self._unit = np.array([bool(measure_of(name)) for name in meters], float)

    def fit(self, baseline: Floats) -> None:
        self._level = baseline[-1].copy()
        tolerance = PRECISION * np.maximum(np.abs(self._level), self._unit)
        self._tolerance = np.where(np.ptp(baseline, axis=0) == 0, tolerance, 0)

    def next(self, values: Floats) -> Floats:
        return np.where(np.abs(values - self._level) < self._tolerance, self._level, values)
