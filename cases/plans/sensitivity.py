"""How strong an event must be for one monitor to find it, from trials of that monitor.

The chance is logistic in the logarithm of the event's size times its strength. That is a weighted geometric mean of
the three measures of `Detectability`, since monitors differ in how well they use all meters together. Each trial is
made where the trials so far put the limit.
"""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, softmax

from gridsentry.base.arrays import Floats

FOUND_SHARE = 0.8
# Whatever its size, an event is found by chance, or missed, this often.
CHANCE = 0.02
# Trials scatter about the limit by this deviation of the logarithm.
SCATTER = 0.25
# Nothing is tried where even the largest events are this many times too weak.
HOPELESS = 5
BISECTIONS = 16
_WEIGHTS = np.array([one for one in product(range(5), repeat=3) if sum(one) == 4]) / 4
_SLOPES = np.array([1.5, 2.2, 3.3, 5.0, 7.5, 11.0])
# The logarithms of the strength at which `FOUND_SHARE` are found.
_LIMITS = np.arange(-2, 9, 0.05)


class Sensitivity(NamedTuple):
    weights: Floats
    limit: float
    slope: float

    def smallest(self, strengths: Floats) -> Floats:
        """The size at which `FOUND_SHARE` of such events are found."""
        return np.exp(self.limit - np.log(strengths) @ self.weights)

    def smallest_over(self, strengths: Floats) -> Floats:
        """The same where the first axis holds operating points that are equally likely. It is found by bisection."""
        logs = np.log(self.smallest(strengths))
        low, high = logs.min(axis=0), logs.max(axis=0)
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            is_enough = expit(self.slope * (middle - logs) + logit(FOUND_SHARE)).mean(axis=0) >= FOUND_SHARE
            low, high = np.where(is_enough, low, middle), np.where(is_enough, middle, high)
        return np.exp(high)


# That of `scan` among some dozens of meters, to begin with.
USUAL = Sensitivity(np.array([0.5, 0.5, 0.0]), np.log(7), 5.0)


def sensitivity_of(
    strengths: Floats,
    largest: Floats,
    is_found: Callable[[float, int, float], bool],
    trials: int,
    random: np.random.Generator,
) -> Sensitivity:
    """`is_found` gets the share of the trials so far, a row of `strengths`, and a size up to its `largest`."""
    if (USUAL.smallest(strengths) > HOPELESS * largest).all():
        return USUAL
    likelihood, estimate = np.zeros((len(_WEIGHTS), len(_SLOPES), len(_LIMITS))), USUAL
    for trial in range(trials):
        sizes = estimate.smallest(strengths) * np.exp(SCATTER * (random.standard_normal() - 1 / 2))
        possible = np.flatnonzero(sizes <= largest)
        row = int(random.choice(possible) if len(possible) else np.argmin(sizes / largest))
        size = min(sizes[row], largest[row])
        beyond = (_WEIGHTS @ np.log(size * strengths[row]))[:, None, None] - _LIMITS
        chances = CHANCE + (1 - 2 * CHANCE) * expit(_SLOPES[:, None] * beyond + logit(FOUND_SHARE))
        likelihood += np.log(chances if is_found(trial / trials, row, size) else 1 - chances)
        posterior = softmax(likelihood)
        estimate = Sensitivity(
            posterior.sum(axis=(1, 2)) @ _WEIGHTS,
            float(posterior.sum(axis=(0, 1)) @ _LIMITS),
            float(posterior.sum(axis=(0, 2)) @ _SLOPES),
        )
    return estimate
