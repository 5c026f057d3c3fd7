"""A step at every multiple of a period: `replay`'s resampling, run again and again on the latest readings."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gridsentry.cases.live.plan import Plan
from gridsentry.cases.live.readings import LATE, REPEATED, Reading, Row, Shifts
from gridsentry.cases.live.timekeeper import NEVER
from gridsentry.cases.recordings.resampling import resample
from gridsentry.cases.recordings.rhythm import MEMORY
from gridsentry.cases.recordings.scans import longest_scan
from gridsentry.cases.tables.clock import Clock, Ticks
from gridsentry.cases.tables.joining import Feed
from gridsentry.cases.tables.readings import Stream
from gridsentry.state.folder import Blocks

# The window reaches this many steps back, or as far as holds this many readings, but no less than the last.
WINDOW_STEPS, WINDOW_READINGS, LEAST_STEPS = 4096, 2**18, 2 * MEMORY + 2


class Held:
    """Its ticks leave out the gaps that get no steps.

    Those are lost connections, the hour that summer time skips, and what a silence lasts beyond the window.
    """

    def __init__(self, plan: Plan, counts: Counter[str]) -> None:
        self._plan, self._period, self._counts = plan, plan.period, counts
        self._ticks, self._columns, self._values = np.zeros(0, np.int64), np.zeros(0, np.int32), np.zeros(0)
        self._new: list[Reading] = []
        self._latest = np.full(len(plan.tags), NEVER)
        self._newest = NEVER
        # The last step that went out, counted in periods, and the last row with any value.
        self._last: int | None = None
        self._last_row = np.full(len(plan.tags), np.nan)
        self._shifts, self._after_gap, self._is_spent = Shifts(), False, False

    def add(self, reading: Reading) -> None:
        tick, columns, values = reading.tick + self._shifts.now, reading.columns, reading.values
        if not len(columns):
            return
        if tick > self._newest:
            allowed = 1 if self._after_gap else WINDOW_STEPS
            cut = (round((tick - self._newest) / self._period) - allowed) * self._period
            if cut > 0 and self._newest != NEVER:
                tick -= cut
                self._shifts.add(max(tick - self._period // 2, self._newest + 1), -cut)
            self._newest, self._after_gap = tick, False
        if self._last is not None and tick <= self._last * self._period:
            # It has missed its step, but is still held in the next, unless its tag has a newer one.
            is_news = (tick > self._latest[columns]) & (tick > (self._last - LEAST_STEPS) * self._period)
            self._counts.update({LATE: int(is_news.sum()), REPEATED: int((~is_news).sum())})
            columns, values = columns[is_news], values[is_news]
        self._latest[columns] = np.maximum(self._latest[columns], tick)
        if len(columns):
            self._new.append(Reading(tick, columns, values))
            self._is_spent = False

    def release(self, final: int) -> list[Row]:
        if self._is_spent or self._newest == NEVER:
            return []
        period = self._period
        upto = max((final + self._shifts.now - longest_scan(period)) // period, self._whole_steps())
        if self._last is not None and upto <= self._last:
            return []
        table = resample(self._feed(), period)
        steps = pd.DatetimeIndex(table.time).asi8 // period
        self._is_spent = bool(upto >= steps[-1])
        wanted = (steps <= min(upto, int(steps[-1]))) & (steps > (NEVER if self._last is None else self._last))
        if not wanted.any():
            return []
        rows, self._last = table.values[wanted].reindex(columns=self._plan.tags).to_numpy(), int(steps[wanted][-1])
        self._last_row = next((row for row in rows[::-1] if not np.isnan(row).all()), self._last_row).copy()
        self._trim(self._last)
        return list(zip(self._shifts.undone(steps[wanted] * period).tolist(), rows, strict=True))

    def note_gap(self) -> None:
        self._after_gap = True

    def state(self) -> dict[str, Any]:
        self._gather()
        window = {"ticks": Blocks(self._ticks), "columns": Blocks(self._columns), "values": Blocks(self._values)}
        return window | {"last": self._last, "last_row": self._last_row, "shifts": self._shifts.totals}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self._ticks, self._columns, self._values = saved["ticks"], saved["columns"], saved["values"]
        self._last, self._last_row, self._shifts = saved["last"], saved["last_row"], Shifts(saved["shifts"])
        np.maximum.at(self._latest, self._columns, self._ticks)
        self._newest = int(self._latest.max())

    def _whole_steps(self) -> int:
        """Up to which step every tag has been read just at or after each step's time, so that none can change."""
        period, last = self._period, self._last
        if last is None or self._latest.min() < (last + 1) * period:
            return NEVER
        self._gather()
        fresh = (self._ticks >= (last + 1) * period) & (self._ticks % period <= period // 2)
        pairs = np.unique((self._ticks[fresh] // period - last - 1) * len(self._latest) + self._columns[fresh])
        return last + int(np.count_nonzero(pairs == np.arange(len(pairs)))) // len(self._latest)

    def _gather(self) -> None:
        if self._new:
            ticks, columns, values = zip(*self._new, strict=True)
            self._ticks = np.append(self._ticks, np.repeat(ticks, list(map(len, columns))))
            self._columns = np.concatenate([self._columns, *columns], dtype=np.int32)
            self._values, self._new = np.concatenate([self._values, *values]), []

    def _feed(self) -> Feed:
        self._gather()
        order = np.lexsort((self._ticks, self._columns))
        ticks, columns = self._ticks[order], self._columns[order]
        if (repeated := np.append((ticks[1:] == ticks[:-1]) & (columns[1:] == columns[:-1]), False)).any():
            self._counts[REPEATED] += int(repeated.sum())
            self._keep(np.sort(order[~repeated]))
            return self._feed()
        values, ends = self._values[order], np.bincount(columns, minlength=len(self._latest)).cumsum().tolist()
        # Tags that share their ticks are placed together.
        clocks: dict[bytes, Ticks] = {}
        streams = {
            tag: Stream(clocks.setdefault(ticks[start:end].tobytes(), ticks[start:end]), values[start:end])
            for tag, start, end in zip(self._plan.tags, [0, *ends], ends, strict=False)
            if end > start
        }
        return Feed("the feed", streams, Clock(pd.Series(dtype="M8[ns, UTC]")), {}, ())

    def _trim(self, last: int) -> None:
        period = self._period
        if len(self._ticks) < 2 * WINDOW_READINGS and self._ticks.min() > (last - 2 * WINDOW_STEPS) * period:
            return
        by_count = int(self._ticks[-WINDOW_READINGS:][0]) // period
        start = min(max(last - WINDOW_STEPS, by_count), last - LEAST_STEPS) * period
        had_readings = np.unique(self._columns[self._ticks < start])
        self._keep(np.flatnonzero(self._ticks >= start))
        # A tag that has long been silent keeps what it held.
        silent = np.setdiff1d(had_readings, self._columns[self._ticks <= last * period])
        self._ticks = np.append(np.full(len(silent), start), self._ticks)
        self._columns, self._values = np.append(silent, self._columns), np.append(self._last_row[silent], self._values)

    def _keep(self, places: np.ndarray) -> None:
        self._ticks, self._columns, self._values = self._ticks[places], self._columns[places], self._values[places]
