"""How much of a change the readings hold, and how far that measure wanders when there is none."""

from bisect import bisect
from collections.abc import Sequence

import numpy as np
from scipy.linalg.blas import ddot

from gridsentry.base.arrays import Floats
from gridsentry.base.threads import single_threaded
from gridsentry.normal.cycle import Cycle
from gridsentry.normal.forecaster import Forecaster
from gridsentry.normal.model import HORIZONS

# A change's level is a running mean of about this many steps.
MEAN_STEPS = 16
_LAGS: list[int] = HORIZONS.tolist()


class Gauge:
    """The least-squares amount of a `direction`, beside `others` that the readings may hold by chance.

    Its wander is measured on the history, so it holds whatever the model has missed.
    """

    @single_threaded
    def __init__(self, forecaster: Forecaster, cycle: Cycle, direction: Floats, others: Sequence[Floats]) -> None:
        model = forecaster.model
        covariance = model.wander_covariance
        nuisances = [*others, *forecaster.familiar.directions]
        weights = (covariance.inflated(directions=nuisances) if nuisances else covariance).solve(direction)
        self.weights = weights = weights / (weights @ direction)
        one_step = model.innovation_covariance
        self.noise = float(weights**2 @ one_step.variances + np.sum((weights @ one_step.directions) ** 2))
        self._floor = sum(float(weights @ other) ** 2 for other in others)
        course = cycle.deviations @ weights
        sums = np.cumsum(course)
        means = (sums[MEAN_STEPS:] - sums[:-MEAN_STEPS]) / MEAN_STEPS
        # From a forecast, the first step is missed by an innovation and not by a whole move.
        wander = _variogram(course) + 1e-300
        single = self.noise + wander - wander[0]
        mean = np.maximum(_variogram(means), self.noise / MEAN_STEPS) if len(means) > MEAN_STEPS else single
        self._wander, self._single, self._mean = wander.tolist(), single.tolist(), mean.tolist()

    def amount(self, level: Floats, before: Floats, age: int) -> float:
        """How far a level lies from the one `before`, which by now may have gone back towards the usual one."""
        now, then = ddot(self.weights, level), ddot(self.weights, before)
        later = then * max(1 - _at(age, self._wander) / self._wander[-1], 0)
        return now - min(max(now, min(then, later)), max(then, later))

    def off_course(self, level: Floats) -> float:
        """How far a level lies from the usual course, in deviations of the levels about that course."""
        return float(ddot(self.weights, level) / (self._wander[-1] / 2 + self._floor) ** 0.5)

    def variances(self, age: int) -> tuple[float, float]:
        """Of one reading's amount, and of a running mean's, so many steps after the level was known."""
        return _at(age, self._single) + self._floor, _at(max(age, MEAN_STEPS), self._mean) + self._floor


def _at(age: int, values: list[float]) -> float:
    """Interpolate between the lags, in a tenth of the time that numpy takes."""
    if (upper := bisect(_LAGS, age)) == len(_LAGS):
        return values[-1]
    share = (age - _LAGS[upper - 1]) / (_LAGS[upper] - _LAGS[upper - 1])
    return values[upper - 1] + share * (values[upper] - values[upper - 1])


def _variogram(course: Floats) -> Floats:
    """At each lag, and never falling. A lag that the course is too short for gets the longest that it shows."""
    lags = np.minimum(_LAGS, max(len(course) // 2, 1)).tolist()
    moves = [course[lag:] - course[:-lag] for lag in lags]
    return np.maximum.accumulate([move.dot(move) / max(len(move), 1) for move in moves])
