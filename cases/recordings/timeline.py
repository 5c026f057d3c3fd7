"""From the times in a user's labels to the steps of a recording."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError
from gridsentry.cases.tables.clock import HOUR, nanoseconds, steady_ticks
from gridsentry.cases.tables.times import DAY, EPOCH, MIXED_OFFSETS, SECOND

# Builds the error for a row, from the end of a sentence that starts with the row's value.
Refusal = Callable[[int, str], InputError]


class Timeline:
    """A recording's times. Beyond either end, steps are counted on at the recording's usual pace."""

    def __init__(self, time: pd.Series) -> None:
        self.time = time
        self.has_dates = time.dtype.kind == "M"
        self._ticks, self._clock = steady_ticks(time)
        steps = np.diff(self._ticks)
        self._pace = float(np.median(steps[steps > 0])) if (steps > 0).any() else 1.0

    def steps_at(self, times: pd.Series, refuse: Refusal, earlier: Floats | int = 0) -> Floats:
        """The first step that is not before each time less `earlier` nanoseconds; NaN for no time."""
        known = np.flatnonzero(times.notna())
        steps = np.full(len(times), np.nan)
        if not len(known):
            return steps
        ticks = nanoseconds(self._on_clock(times.iloc[known], lambda problem: refuse(known[0], problem)))
        for change in reversed(self._clock.changes):
            if (twice := (ticks >= change) & (ticks < change + HOUR)).any():
                problem = "comes twice in the recording, at the clock change. Give the events as steps."
                raise refuse(known[twice.argmax()], problem)
            ticks = np.where(ticks >= change, ticks + HOUR, ticks)
        steps[known] = self._first_steps(ticks - np.broadcast_to(earlier, len(times))[known].astype(np.int64))
        return steps

    def steps_before(self, steps: Floats, earlier: Floats) -> Floats:
        """The first step within `earlier` nanoseconds before each of `steps`."""
        ticks = self._ticks[np.clip(steps, 0, len(self._ticks) - 1).astype(int)]
        return self._first_steps(ticks - earlier.astype(np.int64))

    def _first_steps(self, ticks: np.ndarray) -> Floats:
        before = np.ceil((ticks - self._ticks[0]) / self._pace).clip(max=0)
        after = (np.ceil((ticks - self._ticks[-1]) / self._pace) - 1).clip(min=0)
        return np.searchsorted(self._ticks, ticks) + before + after

    def _on_clock(self, times: pd.Series, refuse: Callable[[str], InputError]) -> pd.Series:
        """The same moments, written as the recording's times are."""
        if times.dtype.kind == "m":
            return self._times_of_day(times, refuse)
        if times.dtype.kind != "M":
            return times
        if not self.has_dates:
            raise refuse("is a date, but the recording's times have none. Give steps, from 0.")
        zone = self.time.dt.tz
        if times.dt.tz is not None:
            if zone is None and not self.time.attrs.get(EPOCH):
                raise refuse("has a zone, and the recording's times have none. Write it as that clock showed it.")
            return times
        if zone is None or times.attrs.get(EPOCH):
            return times
        local = times.dt.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
        if self.time.attrs.get(MIXED_OFFSETS) or local.isna().any():
            raise refuse("has no zone, and the recording's offset from UTC changes. Add one, as in +01:00.")
        return local

    def _times_of_day(self, times: pd.Series, refuse: Callable[[str], InputError]) -> pd.Series:
        if self._ticks[-1] - self._ticks[0] >= DAY:
            raise refuse("has no date, and the recording is longer than a day. Add the date.")
        first = self.time.iloc[0]
        if self.has_dates:
            return first + (times - (first - first.normalize())) % pd.Timedelta(DAY)
        return first + (times.dt.total_seconds() - first) % (DAY / SECOND)
