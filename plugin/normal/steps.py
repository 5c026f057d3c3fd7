"""The generalised likelihood ratio (GLR) of a step, for every place and age, in standard deviations."""

import numpy as np
from scipy.linalg.blas import idamax

from gridsentry.base.arrays import Floats
from gridsentry.normal.filter import AGES, Filter, Step

# A change in the grid moves a channel together with those that usually move with it. Its expected pattern
# adds each factor with a weight that grows as this power of its variance, up to a limit.
PATTERN_POWER, MAX_PATTERN_WEIGHT = 0.4, 4.0
# A factor by itself counts for less: most changes show better in a channel.
FACTOR_DISCOUNT = 1.5
# So does the evidence of the last step or two, by up to this share. It is new at every step, and so has the most
# chances to be high by accident.
YOUNG_DISCOUNT = 0.3
_AGE_DISCOUNTS = 1 + YOUNG_DISCOUNT / (1 + np.arange(AGES)[:, None] / 2)
_SLIDE_STEPS = 44


class StepEvidence:
    """`evidence` has a row per age, and a column per channel, per factor, and for a shift of all channels alike."""

    def __init__(self, follower: Filter) -> None:
        self._filter, model = follower, follower.model
        self._channels, self._factors = len(model.centre), model.factors
        emphasis = 1 + np.minimum(np.maximum(model.strengths - 1, 0) ** PATTERN_POWER, MAX_PATTERN_WEIGHT)
        shift = model.loadings.sum(axis=0) / np.sqrt(self._channels)
        # Factors by columns: how far the change that a column looks for moves each factor.
        self._patterns = np.column_stack([(model.loadings * emphasis).T, np.eye(len(emphasis)), shift])
        gains = follower.response[:AGES] * model.freedom / model.deviation
        own = np.cumsum(gains**2, axis=0)
        information = own[:, self._factors] @ self._patterns**2
        information[:, : self._channels] += own[:, : self._channels]
        information[:, self._factors.start : -1] *= FACTOR_DISCOUNT**2
        self._deviation = np.sqrt(np.where(information > 0, information, np.inf))
        # Sums by age slide down this buffer, so that ageing costs no copy. It is as wide as the evidence, which is
        # each series' own sum and what the factors' sums add to it.
        self._buffer, self._top = np.zeros((AGES + _SLIDE_STEPS, information.shape[1])), _SLIDE_STEPS
        self._added = self._patterns - np.eye(len(emphasis), information.shape[1], self._channels)
        self._gains, self._innovations = np.pad(gains, ((0, 0), (0, 1))), np.zeros(information.shape[1])
        self.evidence = np.zeros_like(information)
        self._heavy = bool((model.tails > 1).any())
        self._last: Step | None = None
        self._strongest: tuple[float, int, int] | None = None
        self.rescale(1.0)

    def rescale(self, spread: Floats | float) -> None:
        """Measure the evidence in these multiples of its theoretical deviation."""
        self.spread = spread * _AGE_DISCOUNTS
        self._scale, self._strongest = 1 / (self._deviation * self.spread), None

    def strongest(self) -> tuple[float, int, int]:
        """The strongest evidence at the filter's last step, with its age and column. It catches up as far as needed."""
        steps = self._filter.steps
        if not steps:
            return 0.0, 0, 0
        if steps[-1] is not self._last:
            if len(steps) > 1 and steps[-2] is self._last:
                self._add(steps[-1])
            else:
                self._buffer[:] = 0
                for step in steps:
                    self._add(step)
        if self._strongest is None:
            sums, evidence = self._buffer[self._top : self._top + AGES], self.evidence
            np.matmul(sums[:, self._channels : -1], self._added, evidence)
            evidence += sums
            evidence *= self._scale
            place = idamax(evidence.ravel())
            age, column = divmod(place, evidence.shape[1])
            self._strongest = abs(evidence.item(place)), age, column
        return self._strongest

    def latest(self, steps: int) -> Floats:
        """The innovations of the last steps, as Gaussian ones."""
        block = np.array([step.innovations for step in self._filter.steps][-steps:])
        return self._filter.model.as_gaussian(block) if self._heavy else block

    def likeliest_age(self) -> int:
        return min(self.strongest()[1], max(self._filter.ages - 1, 0))

    def pattern(self, column: int) -> Floats:
        """The move of the series that a column looks for."""
        own = np.zeros(self._channels)
        own[column : column + 1] = 1
        loadings = self._filter.model.loadings
        return np.concatenate([own - loadings @ (own @ loadings), self._patterns[:, column]])

    def of_move(self, series: Floats, variances: Floats) -> Floats:
        """Each column's evidence from an estimate of a step's size in the series."""
        model = self._filter.model
        weights, factors = model.freedom**2 / variances, self._factors
        sums = (series * weights)[factors] @ self._patterns
        information = weights[factors] @ self._patterns**2
        sums[: self._channels] += (series * model.freedom / variances)[: self._channels]
        information[: self._channels] += weights[: self._channels]
        information[factors.start : -1] *= FACTOR_DISCOUNT**2
        return sums / np.sqrt(information + 1e-300)

    def _add(self, step: Step) -> None:
        if not self._top:
            self._buffer[_SLIDE_STEPS:] = self._buffer[:AGES]
            self._buffer[:_SLIDE_STEPS] = 0
            self._top = _SLIDE_STEPS
        if step.starts_afresh:
            # What came before is part of its jump.
            self._buffer[:] = 0
        self._top -= 1
        sums = self._buffer[self._top : self._top + AGES]
        self._innovations[:-1] = self._filter.model.as_gaussian(step.innovations) if self._heavy else step.innovations
        sums += self._gains * self._innovations
        self._last, self._strongest = step, None
