"""A feed's times made steady, and the time up to which no more readings are awaited."""

import logging
from collections import Counter, deque
from collections.abc import Mapping
from operator import attrgetter
from typing import Any

import numpy as np

from gridsentry.cases.live.plan import REACH_STEPS, Plan
from gridsentry.cases.live.readings import Reading, Shifts, packed, unpacked
from gridsentry.cases.live.seen_values import SeenValues
from gridsentry.cases.tables.clock import HOUR, LAST_NIGHT_HOUR
from gridsentry.cases.tables.times import DAY, SECOND

logger = logging.getLogger(__name__)

OUT_OF_ORDER, FAR_AHEAD, SET_BACK = "readings out of order", "readings with a time far ahead", "clocks set back"
NEVER = -(2**63)
# A clock that has been set back shows it in this many times in a row.
LEAST_TIMES = 8


class Timekeeper:
    """Wrong stamps must not make all later readings late, and neither must a clock that is set back.

    `now` is in seconds, on any steady clock.
    """

    def __init__(self, plan: Plan, counts: Counter[str], wait_seconds: float, patience_seconds: float) -> None:
        self._plan, self._counts, self._wait, self._patience = plan, counts, wait_seconds, patience_seconds
        self.newest = self._previous = self._settled = NEVER
        self.shifts, self._seen = Shifts(), SeenValues(plan)
        # Readings far ahead, how many each tag has among them, since when they wait, and the last jump believed.
        self._ahead: list[Reading] = []
        self._ahead_counts: Counter[int] = Counter()
        self._ahead_since = 0.0
        self._jump: tuple[int, int] | None = None
        # Readings with old stamps that may be news, and how many more of them are known to be than not.
        self._doubted: list[Reading] = []
        self._news = 0
        # Whether the latest old readings are known to have been seen before.
        self._is_seen = False
        # When each newest time was last heard of.
        self._heard: deque[tuple[float, int]] = deque()
        self._last_heard: float | None = None
        # A run of old times: when and where it began, its latest time, and how many it had.
        self._behind: tuple[float, int, int, int] | None = None

    def admit(self, readings: list[Reading], now: float, is_idle: bool = False, is_over: bool = False) -> list[Reading]:
        """The readings on the steady clock, in order, without those whose time is in doubt."""
        moves = np.diff([reading.tick for reading in readings])
        if np.count_nonzero(moves < 0) > 2 * np.count_nonzero(moves > 0) + LEAST_TIMES:
            # A file that has its newest row first, and is written anew each time.
            readings = readings[::-1]
        if self.newest == NEVER:
            admitted = self._first(readings, now)
        else:
            admitted = []
            for stamped in (one for reading in readings for one in self._undoubted(reading)):
                reading = self._steadied(stamped, now)
                if self._final_by_data() < reading.tick < self.newest and not self._is_seen:
                    self._counts[OUT_OF_ORDER] += len(reading.values)
                admitted += self._believed(reading, now)
        if is_over or (is_idle and now - self._ahead_since >= self._wait):
            while max(self._ahead_counts.values(), default=0) > 1:
                admitted += self._believe_jump(now)
        admitted.sort(key=attrgetter("tick"))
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
        return {
            "newest": self.newest,
            "shifts": self.shifts.totals,
            "ahead": packed(self._ahead),
            "jump": self._jump,
            "doubted": packed(self._doubted),
            "news": self._news,
            "witness": self._seen.state(),
        }

    def restore(self, saved: Mapping[str, Any], now: float) -> None:
        self.newest = self._previous = saved["newest"]
        self.shifts, self._jump, self._news = Shifts(saved["shifts"]), saved["jump"], saved["news"]
        self._doubted = list(unpacked(saved["doubted"]))
        self._seen.restore(saved["witness"])
        for reading in unpacked(saved["ahead"]):
            self._believed(reading, now)

    def _final_by_data(self) -> int:
        return self.newest - max(REACH_STEPS * self._plan.period, int(self._wait * SECOND))

    def _first(self, stamped: list[Reading], now: float) -> list[Reading]:
        """What was there at the start may be in any order. Only a few times far ahead, amid earlier ones, are wrong."""
        readings = []
        for one in stamped:
            previous, reading = self._previous, self._steadied(one, now)
            self._counts[OUT_OF_ORDER] += len(reading.values) * (reading.tick < previous)
            self._seen.add(one)
            self.newest = max(self.newest, reading.tick)
            readings.append(reading)
        if not readings:
            return []
        ticks = np.array([reading.tick for reading in readings])
        later = np.unique(ticks[ticks >= ticks[-1]])
        for jump in np.flatnonzero(np.diff(later) > self._plan.reach)[:1]:
            if len(later) - jump <= REACH_STEPS and ticks[0] < ticks[-1]:
                self._counts[FAR_AHEAD] += sum(len(one.values) for one in readings if one.tick > later[jump])
                readings = [reading for reading in readings if reading.tick <= later[jump]]
        readings.sort(key=attrgetter("tick"))
        self.newest, self._behind = readings[0].tick, None
        return [one for reading in readings for one in self._believed(reading, now)]

    def _undoubted(self, stamped: Reading) -> list[Reading]:
        """Old stamps on readings that were never seen show a clock that was set back, a leap second, or a reboot."""
        tick = stamped.tick + self.shifts.now
        is_old = tick < self.newest and not self._repeats_the_hour(stamped.tick, tick)
        is_news = is_old and self._seen.is_news(stamped)
        self._is_seen = is_old and is_news is not True and (is_news is False or self._is_seen)
        if not is_old:
            self._seen.add(stamped)
        if not (is_news or self._doubted):
            return [stamped]
        self._doubted.append(stamped)
        # A meter may read the same as before by chance, so one such reading does not settle it.
        self._news += {True: 1, False: -1, None: 0}[is_news]
        if is_old and 0 < self._news < LEAST_TIMES and len(self._doubted) < REACH_STEPS * len(self._plan.tags):
            return []
        doubted, news, self._doubted, self._news = self._doubted, self._news, [], 0
        if news >= LEAST_TIMES and len({one.tick for one in doubted}) >= LEAST_TIMES:
            self._set_back(doubted[0].tick + self.shifts.now)
        return doubted

    def _believed(self, reading: Reading, now: float) -> list[Reading]:
        """A jump ahead waits, for a while or for many steps, to see whether the feed goes on as before."""
        if reading.tick <= self.newest + self._plan.reach:
            if reading.tick > self.newest:
                self.newest = reading.tick
                if self._ahead:
                    self._counts[FAR_AHEAD] += sum(len(one.values) for one in self._ahead)
                    self._ahead, self._ahead_counts = [], Counter()
            return [reading]
        self._ahead_since = self._ahead_since if self._ahead else now
        self._ahead.append(reading)
        columns = reading.columns.tolist() or [-1]
        self._ahead_counts.update(columns)
        return self._believe_jump(now) if self._ahead_counts[columns[0]] > REACH_STEPS else []

    def _believe_jump(self, now: float) -> list[Reading]:
        """Some of those that waited may be wrong all the same, so they are judged again by the earliest."""
        waiting, self._ahead, self._ahead_counts = sorted(self._ahead, key=attrgetter("tick")), [], Counter()
        self._jump, self.newest = (self.newest, waiting[0].tick), waiting[0].tick
        return [one for reading in waiting for one in self._believed(reading, now)]

    def _steadied(self, reading: Reading, now: float) -> Reading:
        stamp, tick = reading.tick, reading.tick + self.shifts.now
        if tick > self.newest:
            self._behind = None
        elif self._repeats_the_hour(stamp, tick):
            self.shifts.add(self.newest + 1, HOUR)
        elif self._undoes_jump(tick):
            self._set_back(tick)
        elif tick < self.newest and (seconds := self._seconds_behind(tick, now)):
            self._set_back(tick, seconds)
        self._previous = stamp + self.shifts.now
        return reading._replace(tick=self._previous) if self.shifts.now else reading

    def _undoes_jump(self, tick: int) -> bool:
        """Whether the time is back where it would be without the last jump ahead."""
        if not self._jump:
            return False
        before, after = self._jump
        return before < tick < after - self._plan.reach and abs(tick - before - self.newest + after) <= self._plan.reach

    def _set_back(self, tick: int, lost_seconds: float = 0) -> None:
        """From now on this tick follows the newest."""
        steps = round((self.newest + lost_seconds * SECOND - tick) / self._plan.period) + 1
        self.shifts.add(self.newest + 1, steps * self._plan.period)
        self._counts[SET_BACK] += 1
        self._jump = None
        logger.warning("The feed's clock was set back by %g s. It is followed.", (self.newest - tick) / SECOND)

    def _repeats_the_hour(self, stamp: int, tick: int) -> bool:
        """Whether summer time has just ended, on a clock without a zone."""
        period = self._plan.period
        slack = min(period + period // 2 + 60 * SECOND, HOUR - 1)
        return (
            self._plan.is_local
            and HOUR - slack <= self.newest - tick < HOUR
            and self._previous > max(tick, self.newest - slack)
            and stamp % DAY // HOUR <= LAST_NIGHT_HOUR
            and stamp % HOUR <= slack
        )

    def _seconds_behind(self, tick: int, now: float) -> float:
        """For how long only old times have come, if they keep the pace of a clock. Data sent again come faster."""
        began, first, latest, count = self._behind or (now, tick, tick, 1)
        self._behind = began, first, max(latest, tick), count + (tick > latest)
        if count == REACH_STEPS and tick > latest and not self._is_seen:
            logger.warning("The feed keeps bringing times from before its last step. They are dropped, and counted.")
        if now - began < self._patience or count < LEAST_TIMES:
            return 0
        self._behind = None
        return now - began if 1 / 2 < (tick - first) / SECOND / (now - began) < 2 else 0
