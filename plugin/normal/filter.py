"""Following the readings step by step: their innovations, and a fresh start after a jump of unknown size."""

import math
from collections import deque
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dgemv, dger, idamax

from gridsentry.base.arrays import Floats
from gridsentry.normal.forecast import DECAY, slope_errors, step_response
from gridsentry.normal.model import TAIL_START, Model

# The filter can go back this many steps, to the onset of a change.
AGES = 20
# The size of a jump is refined for this long. Its error is then a seventh of the noise.
SETTLING_STEPS = 48
# The variance of a jump of which nothing is known, in units of the innovation's.
UNKNOWN = 1e30
# In this many steps after a jump, an innovation of this many deviations casts doubt on its estimate.
FIRST_STEPS, OUTLIER = 8, 3.0
# The slope of a smooth series grows less certain for up to this many steps unseen, and is learnt again at this rate.
SLOPE_STEPS, SLOPE_FADING = 48, 0.9
# Twice the top slope of a sine, squared, in units of its mean square.
TURNED_SLOPE = 8

_ADVANCE = np.column_stack([np.diag(DECAY), 1 - DECAY])
_ONES = np.ones(len(DECAY) + 1)
_OLD_SHARES = DECAY ** np.arange(1, SETTLING_STEPS + 1)[:, None]


class Inflation(NamedTuple):
    """Allows for a jump with this variance, in units of each innovation's, after so many steps unseen."""

    variance: Floats | float = UNKNOWN
    blind_steps: int = 1
    fresh: bool = False


FRESH_START = Inflation(fresh=True)


class Jump(NamedTuple):
    """The steps since the last jump, the variance of its estimate, and the sum of all jumps so far, in the series."""

    age: int
    variance: Floats | float
    total: Floats
    # The recent steps that told nothing of the series' slopes.
    blind_steps: float = 0.0


@dataclass(slots=True)
class Step:
    """`state` holds the exponential means before the step and, in its last row, the step's own series."""

    state: Floats
    jump: Jump
    inflation: Inflation | None
    # The innovations in their usual deviations, the share of their usual weight, and the two combined.
    errors: Floats
    weight: Floats
    innovations: Floats
    # The size of the largest innovation.
    peak: float

    @property
    def starts_afresh(self) -> bool:
        return self.inflation is not None and self.inflation.fresh


class Filter:
    """Turns readings into standardised innovations.

    After a covariance inflation the size of the jump is estimated by recursive least squares and moved into the
    means, so the innovations stay independent with unit variance, and the jump leaves no echo.
    """

    def __init__(self, model: Model, means: Floats) -> None:
        """`means` are those of the readings, a row per time constant."""
        self.model, self._channels = model, len(model.centre)
        self._per_noise, self._projection = 1 / model.noise, np.ascontiguousarray(model.loadings.T)
        self._weights = np.vstack([-model.weights, np.ones(len(model.deviation))]) / model.deviation
        self.response = step_response(model.weights, SETTLING_STEPS)
        self._ones, self._shared_tail = np.ones(len(model.deviation)), model.tails.min() ** 2
        self._state = np.vstack([model.split(means - model.centre), np.zeros(len(model.deviation))])
        self.jump = Jump(SETTLING_STEPS, 0.0, np.zeros(len(model.deviation)))
        self.steps: deque[Step] = deque(maxlen=AGES)

    @cached_property
    def _slope_errors(self) -> Floats:
        """By the number of steps unseen. A slope that follows a cycle may have turned round altogether."""
        turned = TURNED_SLOPE * self.model.wander_over(16) / (16 * self.model.deviation) ** 2
        shares = np.linspace(0, 1, SLOPE_STEPS)[:, None] ** 2
        return np.maximum(slope_errors(self.model.weights, SLOPE_STEPS), shares * turned)

    @property
    def ages(self) -> int:
        """How many of the last steps a jump can be put in: those since the last fresh start."""
        return next((age for age, step in enumerate(reversed(self.steps)) if step.starts_afresh), len(self.steps))

    def forecast(self, age: int = -1) -> Floats:
        """The readings that were expected `age` steps before the last; by default, those of the next step."""
        state = self._state if age < 0 else self.steps[-1 - age].state
        return self.model.centre + self.model.join(_ONES[1:].dot(self.model.weights * state[:-1]))

    def advance(self, values: Floats, inflation: Inflation | None = None) -> Floats:
        series = self._state[-1]
        own, factors = series[: self._channels], series[self._channels :]
        np.multiply(values - self.model.centre, self._per_noise, own)
        if len(factors):
            # own -= loadings @ factors, in place. Keywords would double the time of this call.
            dgemv(-1.0, self._projection.T, self._projection.dot(own, factors), 1.0, own, 0, 1, 0, 1, 0, True)
        return self._update(inflation)

    def pass_over(self, rows: Floats) -> None:
        """Take readings into the means, without their innovations."""
        fading = DECAY[:, None] ** np.arange(len(rows), -1, -1)
        added = ((1 - DECAY[:, None]) * fading[:, 1:]).dot(rows - self.model.centre)
        self._state[:-1] = fading[:, :1] * self._state[:-1] + self.model.split(added)
        self.steps.clear()

    def restart(self, age: int) -> None:
        """Go through the last steps again, with a jump of unknown size `age` steps before the last."""
        self.steps[-1 - age].inflation = FRESH_START
        self._repeat(age)

    def drop_outlier(self) -> bool:
        """If the last step shows that the one before was a spike and no step, forecast as if it had not come."""
        spike, now = self.steps[-2], self.steps[-1]
        if (
            spike.inflation
            or now.inflation
            or spike.errors @ (now.errors - (self.response[1] - 1 / 2) * spike.errors) > 0
        ):
            return False
        spike.state[-1] -= (spike.errors - spike.errors.clip(-TAIL_START, TAIL_START)) * self.model.deviation
        self._repeat(1)
        return True

    def shift(self, jump: Floats) -> None:
        """Take in a jump of known size before the next step."""
        series = self.model.split(jump)
        self._state[:-1] += series
        self.steps.clear()

    def move_at(self, age: int) -> tuple[Floats, Floats]:
        """The least-squares size of a step of this age in each series, and its variance."""
        steps = list(self.steps)[-1 - age :]
        gains = self.response[: len(steps)]
        weights = gains * np.array([step.weight for step in steps])
        information = (weights * gains).sum(axis=0) + 1 / UNKNOWN
        size = (weights * np.array([step.errors for step in steps])).sum(axis=0) / information
        return size * self.model.deviation, self.model.deviation**2 / information

    def with_model(self, model: Model) -> "Filter":
        """The same filter under a new model. Exponential means are linear, so they carry over exactly."""
        steps = list(takewhile(lambda step: step.inflation is None, reversed(self.steps)))[::-1]
        states = self.model.centre + self.model.join(np.array([step.state for step in steps] or [self._state]))
        new, jump = Filter(model, states[0, :-1]), steps[0].jump if steps else self.jump
        # The factors are others now, so each is as unsure of the last jump as the least sure was.
        variance = np.broadcast_to(jump.variance, self.model.deviation.shape)
        factors = np.full(model.loadings.shape[1], variance[self._channels :].max(initial=0))
        new.jump = jump._replace(variance=np.append(variance[: self._channels], factors), total=new.jump.total)
        for state in states[: len(steps)]:
            new.advance(state[-1])
        return new

    def _repeat(self, age: int) -> None:
        again = [self.steps.pop() for _ in range(age + 1)][::-1]
        self._state, self.jump = again[0].state, again[0].jump
        for step in again:
            self._state[-1] = step.state[-1]
            self._update(step.inflation)

    def _update(self, inflation: Inflation | None) -> Floats:
        state, before = self._state, self.jump
        innovations = errors = _ONES.dot(self._weights * state)
        weight, self._state = self._ones, np.empty(state.shape)
        means = _ADVANCE.dot(state, self._state[:-1])
        if inflation is not None or before.age < SETTLING_STEPS:
            age, variance, total, blind = before
            if inflation is not None:
                age, variance = 0, inflation.variance + variance * (age < SETTLING_STEPS)
                blind = min(blind + inflation.blind_steps, SLOPE_STEPS)
            response, unseen = self.response[age], math.ceil(blind) - 1
            spread = 1 + self._slope_errors[unseen] if unseen > 0 else self._ones
            echo = variance * response * response
            weight = kept = np.reciprocal(spread + echo)
            # The jump's estimate rests on a few readings, so its error has the heavy tail that all meters share.
            innovations = errors / np.sqrt(spread + self._shared_tail * echo)
            if 0 < age < FIRST_STEPS:
                # A level that rests on a reading or two may rest on an outlier, and gives way to the next.
                variance = variance + (variance > 0.4) * np.maximum(errors**2 - OUTLIER**2 / weight, 0)
                kept = np.reciprocal(spread + variance * response * response)
            variance = variance * kept
            correction = variance * response * errors * self.model.deviation
            # means += outer(shares, correction), in place.
            dger(1.0, correction, _OLD_SHARES[age], 1, 1, means.T, True, True, True)
            self.jump = Jump(
                age + 1,
                variance * spread + (spread - 1) if unseen > 0 else variance,
                total + correction,
                blind if inflation else max(blind * SLOPE_FADING - 1 / 2, 0),
            )
        peak = abs(innovations.item(idamax(innovations)))
        self.steps.append(Step(state, before, inflation, errors, weight, innovations, peak))
        return innovations
