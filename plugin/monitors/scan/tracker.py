"""Following the readings step by step: their forecast errors, and a fresh start after a known change."""

from collections import deque

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.monitors.scan.forecast import DECAY, exponential_means, step_response
from gridsentry.monitors.scan.model import Model

# The tracker can go back this many steps, to the onset of a change.
REWIND_STEPS = 32
# The size of a jump is refined for this long. Its error is then a tenth of the noise.
SETTLING_STEPS = 96
# The variance of a jump of which nothing is known, in units of the forecast error's.
UNKNOWN = 1e30

_ADVANCE = np.column_stack([np.diag(DECAY), 1 - DECAY])
_ONES = np.ones(len(DECAY) + 1)
_OLD_SHARE = (DECAY ** np.arange(SETTLING_STEPS)[:, None])[:, :, None]


class Tracker:
    """Turns readings into standardised forecast errors, one per series.

    After `expect_jump`, the size of the jump is estimated by recursive least squares and moved into the means,
    so the errors stay independent with unit variance, and the jump leaves no echo.
    """

    def __init__(self, model: Model, rows: Floats) -> None:
        self._model = model
        self._channels = len(model.centre)
        self._per_noise, self._projection = 1 / model.noise, np.ascontiguousarray(model.loadings.T)
        self._weights = np.vstack([-model.weights, np.ones(len(model.deviation))]) / model.deviation
        self._response = step_response(model.weights, SETTLING_STEPS)
        # For each of the last steps: the means before it and, in the last row, its own series.
        self._states = np.zeros((REWIND_STEPS + 1, *self._weights.shape))
        self._states[0, :-1] = model.split(exponential_means(rows))
        self._now = 0
        self.steps = self._fixed = 0
        self._corrections: deque[tuple[int, int, Floats]] = deque(maxlen=2 * REWIND_STEPS)
        self._jump_age = SETTLING_STEPS
        self._doubt = np.zeros(len(model.deviation))
        self._jump = np.zeros(len(model.deviation))

    @property
    def settling(self) -> bool:
        return self._jump_age < SETTLING_STEPS

    def forecast(self) -> Floats:
        """The readings expected at the next step."""
        model = self._model
        return model.centre + model.join((model.weights * self._states[self._now, :-1]).sum(axis=0))

    def advance(self, values: Floats) -> Floats:
        series, channels = self._states[self._now, -1], self._channels
        scaled = (values - self._model.centre) * self._per_noise
        factors = self._projection.dot(scaled)
        series[len(series) - len(factors) :] = factors
        np.subtract(scaled, factors.dot(self._projection), series[:channels])
        return self.repeat()

    def repeat(self) -> Floats:
        """Advance by the step that is stored here: the same again, after `rewind`."""
        state = self._states[self._now]
        errors = _ONES.dot(self._weights * state)
        if self._jump_age < SETTLING_STEPS:
            errors = self._refine_jump(state, errors)
        self._now = (self._now + 1) % len(self._states)
        self.steps += 1
        _ADVANCE.dot(state, self._states[self._now, :-1])
        return errors

    def rewind(self, steps: int) -> int:
        """Go back by up to this many steps, but not past the last fresh start, and return by how many."""
        steps = min(steps, REWIND_STEPS, self.steps - self._fixed)
        self._now, self._fixed = (self._now - steps) % len(self._states), self.steps
        self.steps -= steps
        # These steps may hold another jump, so what they added to the last one's estimate is withdrawn.
        while self._corrections and self._corrections[-1][0] >= self.steps:
            step, age, correction = self._corrections.pop()
            self._jump -= correction
            if step == self.steps:
                self._states[self._now, :-1] -= _OLD_SHARE[age] * correction
        return steps

    def expect_jump(self, variance: Floats | float) -> None:
        """Allow for a jump before the next step, with this variance in units of each forecast error's."""
        self._doubt = variance + self._doubt * self.settling
        self._jump_age, self._fixed = 0, max(self._fixed, self.steps)

    def wander(self, steps: int) -> Floats:
        """The variance of the jump that `steps` unseen steps may hide."""
        gain = np.abs(1 - self._response[1])
        # A series whose forecast overshoots has a slope, and its errors add up faster.
        return steps * (gain + steps * np.maximum(gain - 1, 0)) ** 2

    def take_jump(self) -> Floats:
        """What the jump's estimate has gained since the last call, in the readings' units."""
        jump = self._model.join(self._jump)
        self._jump[:] = 0
        return jump

    def _refine_jump(self, state: Floats, errors: Floats) -> Floats:
        response = self._response[self._jump_age]
        shrink = 1 / (1 + self._doubt * response * response)
        self._doubt *= shrink
        correction = self._doubt * response * errors * self._model.deviation
        state[:-1] += _OLD_SHARE[self._jump_age] * correction
        self._jump += correction
        self._corrections.append((self.steps, self._jump_age, correction))
        self._jump_age += 1
        return errors * np.sqrt(shrink)
