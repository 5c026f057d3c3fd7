"""A result's steps as moments and durations, by its clock where it has one."""

import pandas as pd

from gridsentry.base.wording import counted
from gridsentry.results.result import Result
from gridsentry.results.wording import duration_text, moment_text


class Clock:
    def __init__(self, result: Result) -> None:
        self._times = pd.Series(dtype=object) if result.time is None else result.time.dropna()
        self._step_seconds: float | None = result.summary["step_seconds"]
        self.has_dates = self._times.dtype.kind == "M" and not self._times.empty
        # `keep_steps` drops the times of early steps, but not those of the detections.
        if self.has_dates and "time" in result.detections:
            own = result.detections.dropna(subset="time").drop_duplicates("start").set_index("start")["time"]
            if len(own := own[~own.index.isin(self._times.index)]):
                self._times = pd.concat([own, self._times]).sort_index()

    def moment(self, step: int) -> str:
        """Such as "2024-06-16 15:00"; without dates, "step 700", with its label if it has one."""
        time = moment_text(self._times.get(step))
        return time if time and self.has_dates else f"step {step}" + (f" ({time})" if time else "")

    def duration(self, start: int, stop: int) -> str:
        """By the clock, so that rows which are missing count too; in steps where those have no length."""
        if self.has_dates and start in self._times.index and stop in self._times.index:
            seconds = (self._times[stop] - self._times[start]).total_seconds()
            # A clock without a zone goes back in autumn.
            if seconds > 0:
                return duration_text(seconds)
        if self._step_seconds:
            return duration_text((stop - start) * self._step_seconds)
        return counted(stop - start, "step")

    def stretch(self, start: int, stop: int) -> str:
        """Such as "for 2 h from 2024-06-16 15:00" and "in steps 10–13"."""
        if self.has_dates and start in self._times.index:
            return f"for {self.duration(start, stop)} from {self.moment(start)}"
        return f"in steps {start}–{stop - 1}" if stop - start > 1 else f"in step {start}"
