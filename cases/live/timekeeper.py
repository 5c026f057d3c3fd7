"""A feed's times made steady, and the time up to which no more readings are awaited."""

import logging
from collections import Counter, deque
from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from gridsentry.cases.live.plan import REACH_STEPS, Plan
from gridsentry.cases.live.readings import Reading, Shifts, packed, unpacked
from gridsentry.cases.tables.clock import HOUR, LAST_NIGHT_HOUR
from gridsentry.cases.tables.times import DAY, SECOND

logger = logging.getLogger(__name__)

OUT_OF_ORDER, FAR_AHEAD, SET_BACK = "readings out of order", "readings with a time far ahead", "clocks set back"
NEVER = -(2**63)
# A clock that has been set back shows it in this many times in a row.
LEAST_TIMES = 5


class Timekeeper:
    """One wrong stamp must not make all later readings late, and neither must a clock that is set back.

    `now` is in seconds, on any steady clock.
    """

    def __init__(self, plan: Plan, counts: Counter[str], wait_seconds: float, patience_seconds: float) -> None:
        self._plan, self._counts, self._wait, self._patience = plan, counts, wait_seconds, patience_seconds
        self._is_local = plan.clock == "dates" and plan.zone is None
        self.newest = self._previous = self._settled = NEVER
        self.shifts = Shifts()
        self._ahead: list[Reading] = []
        self._ahead_since: dict[int, int] = {}
        # When each newest time was last heard of.
        self._heard: deque[tuple[float, int]] = deque()
        self._last_heard: float | None = None
        # A run of old times: when and where it began, its latest time, and how many it had.
        self._behind: tuple[float, int, int, int] | None = None

    def admit(self, readings: list[Reading], now: float) -> list[Reading]:
        """The readings on the steady clock, in order, without those whose time is in doubt."""
        is_first, admitted = self.newest == NEVER, []
        for reading in readings:
            previous, tick = self._previous, self._steadied(reading.tick, now)
            reading = reading if tick == reading.tick else reading._replace(tick=tick)
            if tick < previous if is_first else self._final_by_data() < tick < self.newest:
                self._counts[OUT_OF_ORDER] += len(reading.values)
            if is_first:
                admitted.append(reading)
                self.newest = max(self.newest, tick)
            else:
                admitted += self._believed(reading)
        admitted.sort(key=attrgetter("tick"))
        if is_first:
            # What was there at the start may be in any order.
            self.newest = admitted[0].tick if admitted else NEVER
            admitted = [one for reading in admitted for one in self._believed(reading)]
        if admitted and admitted[-1].tick == self.newest:
            if self._heard and self._heard[-1][1] == self.newest:
                self._heard.pop()
            self._heard.append((now, self.newest))
            self._last_heard = now
        return admitted

    def final(self, now: float, is_idle: bool, is_within_line: bool) -> int:
        """Readings up to this tick are no longer awaited. Time counts only while the watch `is_idle`.

        A writer that has stopped within a line is holding back more, perhaps of the newest time.
        """
        if self._last_heard is None:
            self._heard.append((now, self.newest))
            self._last_heard = now
        final = self._final_by_data()
        while self._heard and (self._heard[0][1] <= final or (is_idle and self._heard[0][0] <= now - self._wait)):
            self._settled = self._heard.popleft()[1]
        if is_within_line:
            return min(max(final, self._settled), self.newest - 1)
        if is_idle and not self._heard:
            return self.newest + int(max(now - self._last_heard - self._wait, 0) * SECOND)
        return max(final, self._settled)

    def state(self) -> dict[str, Any]:
        return {"newest": self.newest, "shifts": self.shifts.totals, "ahead": packed(self._ahead)}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.newest = self._previous = saved["newest"]
        self.shifts = Shifts(saved["shifts"])
        for reading in unpacked(saved["ahead"]):
            self._believed(reading)

    def _final_by_data(self) -> int:
        return self.newest - max(REACH_STEPS * self._plan.period, int(self._wait * SECOND))

    def _believed(self, reading: Reading) -> list[Reading]:
        """A jump ahead is believed once a tag has reported twice beyond it, with no usual time in between."""
        if reading.tick <= self.newest + self._plan.reach:
            if reading.tick > self.newest:
                self.newest = reading.tick
                if self._ahead:
                    self._counts[FAR_AHEAD] += sum(len(one.values) for one in self._ahead)
                    self._ahead, self._ahead_since = [], {}
            return [reading]
        self._ahead.append(reading)
        firsts = [self._ahead_since.setdefault(column, reading.tick) for column in reading.columns.tolist() or [-1]]
        if not any(abs(reading.tick - first) > 0 for first in firsts) and len(self._ahead) <= 4 * len(self._plan.tags):
            return []
        believed, self._ahead, self._ahead_since = self._ahead, [], {}
        # One of them may be wrong all the same, so the later ones are judged again by the earliest.
        believed.sort(key=attrgetter("tick"))
        self.newest = believed[0].tick
        return [one for waiting in believed for one in self._believed(waiting)]

    def _steadied(self, stamp: int, now: float) -> int:
        tick = stamp + self.shifts.now
        if tick > self.newest:
            self._behind = None
        elif self._repeats_the_hour(stamp, tick):
            self.shifts.add(self.newest + 1, HOUR)
        elif tick < self.newest and (seconds := self._seconds_behind(tick, now)):
            period = self._plan.period
            self.shifts.add(self.newest + 1, (self.newest + int(seconds * SECOND) - tick) // period * period + period)
            self._counts[SET_BACK] += 1
            logger.warning("The feed's clock was set back by %g s. It is followed.", (self.newest - tick) / SECOND)
        self._previous = stamp + self.shifts.now
        return self._previous

    def _repeats_the_hour(self, stamp: int, tick: int) -> bool:
        """Whether summer time has just ended, on a clock without a zone."""
        period = self._plan.period
        slack = min(period + period // 2 + 60 * SECOND, HOUR - 1)
        return (
            self._is_local
            and HOUR - slack <= self.newest - tick < HOUR
            and self._previous > max(tick, self.newest - slack)
            and stamp % DAY // HOUR <= LAST_NIGHT_HOUR
            and stamp % HOUR <= slack
        )

    def _seconds_behind(self, tick: int, now: float) -> float:
        """For how long only old times have come, if they keep the pace of a clock. Data sent again come faster."""
        began, first, latest, count = self._behind or (now, tick, tick, 1)
        self._behind = began, first, max(latest, tick), count + (tick > latest)
        if now - began < self._patience or count < LEAST_TIMES:
            return 0
        self._behind = None
        return now - began if 1 / 2 < (tick - first) / SECOND / (now - began) < 2 else 0
