"""What a factor shares with the meters. Any two slow series correlate, so a running level is taken off both."""

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Floats
from gridsentry.monitors.ring.rings import unit_rows

# Gains of the running level to try. Zero leaves readings as they are; a higher gain would leave too little of a step.
GAINS = (0.0, 0.1, 0.3)
# Taking out a running level weakens a step, so it must predict this much better than the plain mean.
WORTHWHILE_ERROR = 0.85
# A correlation counts beyond this many deviations of chance. In the shortest windows none would be left.
CHANCE_DEVIATIONS, MAX_CHANCE_LEVEL = 3.0, 0.5


def detrended(readings: Floats, gain: float) -> tuple[Floats, Floats]:
    """Each reading less the running level before it, and the last level. `readings` has a row per step."""
    if not gain:
        return readings, np.zeros(readings.shape[1])
    levels = pd.DataFrame(readings).ewm(alpha=gain, adjust=False).mean().to_numpy()
    return readings - np.vstack([readings[0], levels[:-1]]), levels[-1].copy()


def whitening_gain(baseline: Floats) -> float:
    """The gain that leaves the least of the meters' slow wandering."""
    errors = [np.log(detrended(baseline, gain)[0].var(axis=0)).mean() for gain in GAINS]
    errors[0] += np.log(WORTHWHILE_ERROR)
    return GAINS[int(np.argmin(errors))]


def chance_level(steps: int) -> float:
    """The squared correlation that two unrelated series of this length seldom reach."""
    return min(CHANCE_DEVIATIONS**2 / (steps - 1), MAX_CHANCE_LEVEL)


def shared_variance(meter_rows: Floats, factors: Floats) -> Floats:
    """Each factor's squared correlation beyond chance with the meters' unit rows, averaged over them.

    An event often reaches only a few meters, which the chance correlations of all the others would drown.
    """
    squares = (unit_rows(factors) @ meter_rows.T) ** 2
    return np.maximum(squares - chance_level(factors.shape[1]), 0).mean(axis=1)
