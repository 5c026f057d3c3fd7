"""The accepted readings that the model is fitted on."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from gridsentry.base.arrays import Flags, Floats, Integers

# Up to this many missing steps in a row are bridged; a longer gap breaks the series.
BRIDGED_STEPS = 3
# The fewest rows from which every stage can be fitted.
LEAST_ROWS = 5


@dataclass(frozen=True)
class Samples:
    """A row per step, with NaN for what is missing. Steps count from the first of the baseline."""

    steps: Integers
    readings: Floats
    after_break: Flags


class History:
    def __init__(self, baseline: Floats) -> None:
        self._steps = [step for step, row in enumerate(baseline) if not np.isnan(row).all()]
        # With next to nothing read, the empty rows stand in: no channel is judged until it is known.
        if len(self._steps) < LEAST_ROWS:
            self._steps = list(range(len(baseline)))
        self._readings = list(baseline[self._steps])

    def __len__(self) -> int:
        return len(self._steps)

    def add(self, step: int, reading: Floats) -> None:
        self._steps.append(step)
        self._readings.append(reading)

    def drop_since(self, step: int) -> None:
        first = bisect_left(self._steps, step)
        del self._steps[first:], self._readings[first:]

    def shift_before(self, step: int, shift: Floats) -> None:
        """Make the past look as if a permanent change had always been there."""
        last = bisect_left(self._steps, step)
        self._readings[:last] = [reading + shift for reading in self._readings[:last]]

    def forget(self, keep_latest: int, keep_steps: set[int]) -> None:
        first = len(self) - keep_latest
        kept = [row for row, step in enumerate(self._steps) if row >= first or step in keep_steps]
        self._steps, self._readings = [self._steps[row] for row in kept], [self._readings[row] for row in kept]

    def before(self, step: int, count: int) -> Floats:
        """The last `count` readings before a step."""
        last = bisect_left(self._steps, step)
        return np.array(self._readings[max(0, last - count) : last])

    def samples(self) -> Samples:
        steps = np.array(self._steps)
        strides = np.diff(steps, prepend=steps[0] - 1)
        broken = strides > BRIDGED_STEPS + 1
        rows = np.where(broken, 1, strides).cumsum() - 1
        readings = np.full((rows[-1] + 1, len(self._readings[0])), np.nan)
        readings[rows] = self._readings
        after_break = np.zeros(len(readings), bool)
        after_break[rows[broken]] = True
        every_row = np.arange(len(readings))
        next_stored = np.searchsorted(rows, every_row)
        return Samples(steps[next_stored] - rows[next_stored] + every_row, readings, after_break)
