"""The latest steps since the grid last changed, and the means of any stretch of them."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gridsentry.base.arrays import Flags, Floats, Integers
from gridsentry.diagnosis.layout import Frame

if TYPE_CHECKING:
    from gridsentry.diagnosis.tracker import Belief

# The numbers of latest steps whose mean is compared with that of the steps before them.
HORIZONS = (1, 4, 16)
# Such a comparison is independent of those that lie this many horizons away.
OVERLAP = 1.3
# A meter that has been silent for this many steps counts as absent, and not as having lost a reading.
SILENT_STEPS = 3


def reference_steps(steps: int) -> int:
    return 2 * steps + 1


KEPT_STEPS = HORIZONS[-1] + reference_steps(HORIZONS[-1])


class Step(NamedTuple):
    """A frame, what was believed before it, and what its meters should have read."""

    frame: Frame
    before: Belief
    fitted: Floats


class Mean(NamedTuple):
    """Of some steps. A set point's residual is its status less its estimate, so it falls as the set point rises.

    An error of the estimated state changes residuals only by what a change of state explains, and no test sees that.
    """

    residuals: Floats
    readings: Floats
    steps: int
    # The meters that have reported since before these steps.
    heard: Flags
    # By row, what these residuals are uncertain by beyond the usual, as after a switching operation.
    variances: Floats | float = 0.0


class History:
    def __init__(self, meters: int, rows: int) -> None:
        self._rows = rows
        self.steps: deque[Step] = deque(maxlen=KEPT_STEPS)
        self._sums: deque[Floats] = deque([np.zeros(rows + meters)], maxlen=KEPT_STEPS + 1)
        self.silence: Integers = np.zeros(meters, int)
        self._heard_steps = np.full(meters, KEPT_STEPS)

    def __len__(self) -> int:
        return len(self.steps)

    def count_silence(self, present: Flags) -> None:
        self.silence = (self.silence + 1) * ~present
        self._heard_steps = (self._heard_steps + 1) * (self.silence < SILENT_STEPS)

    def append(self, step: Step, residuals: Floats, readings: Floats) -> None:
        self.steps.append(step)
        self._sums.append(self._sums[-1] + np.concatenate([residuals, readings]))

    def cut(self, kept: int = 0) -> None:
        while len(self.steps) > kept:
            self.steps.popleft()
            self._sums.popleft()

    def latest(self, steps: int) -> list[Step]:
        return list(self.steps)[-steps:]

    def mean(self, steps: int, before: int = 0) -> Mean:
        """Of up to so many steps, `before` the latest ones."""
        steps = min(steps, len(self) - before)
        mean = (self._sums[-1 - before] - self._sums[-1 - before - steps]) / steps
        return Mean(mean[: self._rows], mean[self._rows :], steps, self._heard_steps >= steps + before)

    def series(self, functional: Floats, steps: int) -> Floats:
        """A linear function of the residuals at each of up to so many latest steps."""
        return np.diff([functional @ sums[: self._rows] for sums in list(self._sums)[-1 - steps :]])
