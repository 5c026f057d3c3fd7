"""Evidence of change in each column, in standard deviations: of a step at each age, of drift, and of variance."""

import numpy as np
from scipy.linalg.blas import idamax

from gridsentry.base.arrays import Floats
from gridsentry.monitors.scan.forecast import step_response
from gridsentry.monitors.scan.model import Model

# Steps are sought that began up to this long ago. An older one shows as drift.
AGES = 20
# Slow evidence is brought up to date once in so many steps.
BLOCK_STEPS = 16
DRIFT_STEPS = np.array([40.0, 160])
VARIANCE_STEPS = np.array([20.0, 96])
# The usual variance, with which the recent one is compared, is a mean over this many steps.
USUAL_STEPS = 2000
# One step counts as at most this many deviations towards slow evidence: a larger one is a step.
MAX_SLOW_INPUT = 4.0
# A factor by itself counts for less: real ones have heavy tails, and most changes show better in a channel.
FACTOR_DISCOUNT = 1.5
# So does the evidence of the last step or two, by up to this share. It is new at every step, and so has the most
# chances to be high by accident.
YOUNG_DISCOUNT = 0.3
# A channel that has only ever shown noise, such as a regulated voltage, is a less likely place for a change.
STILL_DISCOUNT = 0.12
# Where the factors come in bursts, the discount moves to old evidence, which their swells inflate: this much per unit.
OLD_DISCOUNT = 0.3
# The variance of all channels together is measured so finely that a refit alone would show in it.
POOLED_DISCOUNT = 1.3
# A factor with this much evidence has clearly stepped.
CLEAR_FACTOR = 3.0
_SLIDE_STEPS = 44


def _discount(model: Model, columns: int) -> Floats:
    """For each age and column: how much less its evidence counts than its deviation says."""
    ages = np.arange(AGES)[:, None]
    young, old = YOUNG_DISCOUNT / model.burstiness**2, OLD_DISCOUNT * (model.burstiness - 1)
    by_age = 1 + young / (1 + ages / 2) + old * ages / (ages + AGES / 4)
    by_column = np.ones(columns)
    if model.lively.any():
        by_column[: len(model.lively)] += STILL_DISCOUNT * ~model.lively
    return by_age * by_column


class StepScan:
    """The likelihood ratio of a step, for every age and column, as a signed number of standard deviations."""

    def __init__(self, model: Model) -> None:
        self._model, self._factors = model, model.factors
        self._gains = step_response(model.weights, AGES) * model.trust
        self._own = np.cumsum(self._gains**2, axis=0)
        self._columns = slice(model.factors.start)
        information = self._own[:, self._factors] @ model.patterns**2
        information[:, self._columns] += self._own[:, self._columns]
        information[:, model.factors] *= FACTOR_DISCOUNT**2
        self._deviation = np.sqrt(np.where(information > 0, information, np.inf))
        self._scale = 1 / self._deviation
        self._discount = _discount(model, information.shape[1])
        # Sums by age slide down this buffer, so that ageing costs no copy.
        self._buffer = np.zeros((AGES + _SLIDE_STEPS, len(model.trust)))
        self._top = _SLIDE_STEPS
        self.evidence = np.zeros_like(information)
        self.spread = np.ones_like(information)

    def rescale(self, spread: Floats) -> None:
        """Measure the evidence in these multiples of its theoretical deviation, and discount it."""
        self.spread = spread * self._discount
        self._scale = 1 / (self._deviation * self.spread)

    def clear(self) -> None:
        self._buffer[:] = 0

    def add(self, errors: Floats) -> float:
        """Take a step's forecast errors, and return the strongest evidence."""
        if not self._top:
            self._buffer[_SLIDE_STEPS:] = self._buffer[:AGES]
            self._buffer[:_SLIDE_STEPS] = 0
            self._top = _SLIDE_STEPS
        self._top = top = self._top - 1
        sums, evidence = self._buffer[top : top + AGES], self.evidence
        sums += self._gains * errors
        np.matmul(sums[:, self._factors], self._model.patterns, evidence)
        own = evidence[:, self._columns]
        own += sums[:, self._columns]
        evidence *= self._scale
        return abs(evidence.item(idamax(evidence.ravel())))

    def likeliest_age(self, column: int) -> int:
        return int(np.abs(self.evidence[:, column]).argmax())

    def size(self, age: int, column: int) -> tuple[float, float]:
        """The size of a step of this age, in units of the column's pattern, and its standard error."""
        error = self.spread[age, column] / self._deviation[age, column]
        return self.evidence[age, column] * error, error

    def lone_evidence(self, age: int) -> Floats:
        """Evidence that one channel stepped alone, as a faulty meter does."""
        loadings, sums, own = self._model.loadings, self._buffer[self._top + age], self._own[age]
        total = sums[: len(loadings)] + loadings @ sums[self._factors]
        deviation = np.sqrt(own[: len(loadings)] + loadings**2 @ own[self._factors])
        return np.abs(total) / (deviation * self.spread[age, : len(loadings)])

    def factor_moves(self, age: int) -> Floats:
        """How far the factors that clearly stepped have moved each channel, in units of its noise."""
        sums, own = self._buffer[self._top + age, self._factors], self._own[age, self._factors]
        return np.abs(self._model.loadings @ np.where(sums**2 > CLEAR_FACTOR**2 * own, sums / own, 0))


class SlowScan:
    """Exponential means of the one-step evidence and of its square: drift, oscillation and growing variance."""

    ROWS = len(DRIFT_STEPS) + len(VARIANCE_STEPS)
    STEPS = np.concatenate([DRIFT_STEPS, VARIANCE_STEPS])
    _DECAY = np.exp(-BLOCK_STEPS / STEPS)[:, None]
    # The number of independent steps that each mean is worth.
    _WORTH = BLOCK_STEPS * (1 + _DECAY) / (1 - _DECAY)
    DRIFT, VARIANCE = slice(len(DRIFT_STEPS)), slice(len(DRIFT_STEPS), None)

    def __init__(self, channels: int, columns: int) -> None:
        self._channels = channels
        self._means = np.zeros((self.ROWS, columns))
        self._usual, self._usual_steps = np.ones(columns), 2 * BLOCK_STEPS
        self._square = self._usual.copy()
        self._pooled_surprise, self._pooled_variance = 0.0, 2 / BLOCK_STEPS / min(channels, 16)
        self.clear()

    def clear(self) -> None:
        self._means[self.DRIFT], self._means[self.VARIANCE] = 0, self._usual

    def forget_from(self, column: int) -> None:
        self._usual[column:] = 1
        self._means[self.DRIFT, column:], self._means[self.VARIANCE, column:] = 0, 1

    def add(self, block: Floats) -> Floats:
        """Take a block of one-step evidence, and return the slow evidence: a row per mean."""
        block = np.minimum(np.maximum(block, -MAX_SLOW_INPUT), MAX_SLOW_INPUT)
        means, usual = self._means, self._usual
        square = self._square = np.einsum("tc,tc->c", block, block) / len(block)
        news = np.empty_like(means)
        news[self.DRIFT], news[self.VARIANCE] = block.sum(axis=0) / len(block), square
        means += (1 - self._DECAY) * (news - means)
        news[self.DRIFT] = np.abs(means[self.DRIFT]) * np.sqrt(self._WORTH[self.DRIFT])
        deviation = np.sqrt(2 * (1 / self._WORTH[self.VARIANCE] + 1 / self._usual_steps))
        rise = np.log(means[self.VARIANCE] / np.maximum(usual, 1) + 1e-9) / deviation
        level = np.maximum(usual[: self._channels], 1).sum()
        pooled = means[self.VARIANCE, : self._channels].sum(axis=1) / level
        self._pooled_surprise = (square[: self._channels].sum() - usual[: self._channels].sum()) / level
        # Channels share their factors, so they are worth fewer independent ones than their number.
        independent = min(2 / BLOCK_STEPS / self._pooled_variance, self._channels)
        rise[:, self._channels + 1] = np.log(pooled + 1e-9) / deviation[:, 0] * np.sqrt(independent) / POOLED_DISCOUNT
        news[self.VARIANCE] = np.maximum(rise, 0)
        return news

    def learn(self) -> None:
        """Count the last block as usual."""
        self._usual_steps = min(self._usual_steps + BLOCK_STEPS, USUAL_STEPS)
        self._usual += (self._square - self._usual) * (BLOCK_STEPS / self._usual_steps)
        surprise = min(self._pooled_surprise**2, 6 * self._pooled_variance) + 1e-4
        self._pooled_variance += (surprise - self._pooled_variance) * (BLOCK_STEPS / self._usual_steps)
