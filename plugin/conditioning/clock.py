"""How much time lies between two rows, in steps of the usual length."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Integers


class Clock:
    """Skipped step numbers, and rows that are missing from the times, are a gap. A regular stride is none."""

    def __init__(self, steps: Sequence[int], times: Sequence[Any]) -> None:
        """Learn the strides from the baseline. `skipped` holds the steps that are missing before each of its rows."""
        ticks = np.array([_ticks_of(time) for time in times])
        self._stride = float(np.median(np.diff(steps)))
        strides = np.diff(ticks)
        # Times that were rounded repeat, and then say nothing about a single row.
        steady = np.count_nonzero(strides > 0) > 0.9 * len(strides)
        self._tick = float(np.nanmedian(strides)) if steady else 0.0
        self._step, self._time = steps[0] - self._stride, np.nan
        self.skipped: Integers = np.array([self.next(*row) for row in zip(steps, times, strict=True)])

    def next(self, step: int, time: Any) -> int:
        """The steps that are missing before this one."""
        elapsed, self._step = (step - self._step) / self._stride, step
        if self._tick:
            before, self._time = self._time, _ticks_of(time)
            elapsed = max(elapsed, (self._time - before) / self._tick)
        return round(elapsed) - 1 if elapsed > 1 else 0


def _ticks_of(time: Any) -> float:
    """A plain number serves as a clock too, in any unit."""
    return float(time) if isinstance(time, float | int | np.integer) else seconds_of(time)


def seconds_of(time: Any) -> float:
    """Since 1970; NaN for a label that is no date."""
    return pd.Timestamp(time).value / 1e9 if isinstance(time, datetime | np.datetime64) and time == time else np.nan
