"""The generalised likelihood ratio (GLR) of a step, for every place and age, in standard deviations."""

import numpy as np
from scipy.linalg.blas import idamax, isamax

from gridsentry.base.arrays import Floats
from gridsentry.normal.filter import AGES, Filter, Step
from gridsentry.normal.model import TAIL_START

# A change in the grid moves a channel together with those that usually move with it. Its expected pattern
# adds each factor with a weight that grows as this power of its variance, up to a limit.
PATTERN_POWER, MAX_PATTERN_WEIGHT = 0.4, 4.0
# A factor by itself counts for less: most changes show better in a channel.
FACTOR_DISCOUNT = 1.5
# So does the evidence of the last step or two, by up to this share. It is new at every step, and so has the most
# chances to be high by accident.
YOUNG_DISCOUNT = 0.3
_AGE_DISCOUNTS = 1 + YOUNG_DISCOUNT / (1 + np.arange(AGES)[:, None] / 2)
# A series stands out from the noise at five deviations.
_CLEAR_SQUARE = 25
_SLIDE_STEPS = 44
# Evidence is summed in single precision, which is twice as fast. An innovation counts as no more than this there.
_HUGE = 1e15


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
        self._own = own = np.cumsum(gains**2, axis=0)
        information = own[:, self._factors] @ self._patterns**2
        information[:, : self._channels] += own[:, : self._channels]
        information[:, self._factors.start : -1] *= FACTOR_DISCOUNT**2
        self._deviation = np.sqrt(np.where(information > 0, information, np.inf))
        # Sums by age slide down this buffer, so that ageing costs no copy. It is as wide as the evidence, which is
        # each series' own sum and what the factors' sums add to it.
        self._buffer, self._top = np.zeros((AGES + _SLIDE_STEPS, information.shape[1]), np.float32), _SLIDE_STEPS
        added = self._patterns - np.eye(len(emphasis), information.shape[1], self._channels)
        self._added = np.ascontiguousarray(added, np.float32)
        self._gains, self._terms, self.evidence = np.zeros((3, *information.shape), np.float32)
        self._gains[:, :-1] = gains
        self._heavy = (model.tails > 1) * 1.0 if (model.tails > 1).any() else None
        self._last: Step | None = None
        self._strongest: tuple[float, int, int] | None = None
        self.rescale(1.0)

    def rescale(self, spread: Floats | float) -> None:
        """Measure the evidence in these multiples of its theoretical deviation."""
        self.spread = spread * _AGE_DISCOUNTS
        self._scale, self._strongest = (1 / (self._deviation * self.spread)).astype(np.float32), None

    def strongest(self) -> tuple[float, int, int]:
        """The strongest evidence at the filter's last step, with its age and column. It catches up as far as needed."""
        steps = self._filter.steps
        if not steps:
            return 0.0, 0, 0
        if steps[-1] is self._last:
            if self._strongest:
                return self._strongest
            sums = self._buffer[self._top : self._top + AGES]
        elif len(steps) > 1 and steps[-2] is self._last:
            sums = self._add(steps[-1])
        else:
            self._buffer[:] = 0
            for step in list(steps)[-1 - self._filter.ages :]:
                sums = self._add(step)
        evidence = sums[:, self._channels : -1].dot(self._added, self.evidence)
        evidence += sums
        evidence *= self._scale
        place = isamax(evidence.ravel())
        age, column = divmod(place, evidence.shape[1])
        self._strongest = abs(evidence.item(place)), age, column
        return self._strongest

    def latest(self, steps: int) -> Floats:
        """The innovations of the last steps, as Gaussian ones."""
        block = np.array([step.innovations for step in self._filter.steps][-steps:])
        return block if self._heavy is None else self._filter.model.as_gaussian(block)

    def likeliest_age(self) -> int:
        """By the likelihood of the strongest column, and of whatever else stands out from the noise beside it."""
        column = self.strongest()[2]
        main = self.evidence[:, column] * np.broadcast_to(self.spread, self.evidence.shape)[:, column]
        squares = self._buffer[self._top : self._top + AGES, :-1] ** 2 / self._own
        likelihood = main**2 + np.maximum(squares - _CLEAR_SQUARE, 0).sum(axis=1)
        return min(int(likelihood.argmax()), max(self._filter.ages - 1, 0))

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

    def _add(self, step: Step) -> Floats:
        if not self._top:
            self._buffer[_SLIDE_STEPS:] = self._buffer[:AGES]
            self._buffer[:_SLIDE_STEPS] = 0
            self._top = _SLIDE_STEPS
        if step.inflation and step.starts_afresh:
            # What came before is part of its jump.
            self._buffer[:] = 0
        self._top -= 1
        sums = self._buffer[self._top : self._top + AGES]
        innovations, terms = (
            step.innovations if step.peak < _HUGE else step.innovations.clip(-_HUGE, _HUGE),
            self._terms,
        )
        if self._heavy is not None and step.peak > TAIL_START:
            heavy = innovations * self._heavy
            if abs(heavy.item(idamax(heavy))) > TAIL_START:
                innovations = self._filter.model.as_gaussian(innovations)
        # A copy in each row and a plain product take half the time of a product that broadcasts.
        terms[:, :-1] = innovations
        terms *= self._gains
        sums += terms
        self._last = step
        return sums
