"""From arrivals to the steps that a replay of them would have: in order, each once, and under the map's channels."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gridsentry.base.arrays import Floats, Integers
from gridsentry.cases.live.held import Held
from gridsentry.cases.live.plan import Plan
from gridsentry.cases.live.readings import Reading, Row
from gridsentry.cases.live.rows import Rows
from gridsentry.cases.live.source import Arrival
from gridsentry.cases.live.timekeeper import Timekeeper
from gridsentry.cases.recordings.flags import are_unknown, is_position
from gridsentry.cases.tables.cells import tidy_name
from gridsentry.cases.tables.clock import Ticks, skips_an_hour
from gridsentry.cases.tables.read import is_match
from gridsentry.cases.tables.table import listed

logger = logging.getLogger(__name__)

UNWATCHED = "readings of tags that the baseline lacked"
UNKNOWN_POSITIONS = "positions that are neither open nor closed"
# A layout of few tags is remembered for each tag, and so many of the others.
FEW_TAGS, LAYOUTS = 16, 128
NAMED_STRANGERS = 100
END = 2**63


class Steps(NamedTuple):
    """Each step's time, as the feed's clock shows it, and its value for each channel."""

    ticks: Ticks
    values: Floats


class Aligner:
    def __init__(
        self, plan: Plan, ignore: Sequence[str], counts: Counter[str], wait_seconds: float, patience_seconds: float
    ) -> None:
        self._plan, self._ignore, self._counts = plan, ignore, counts
        self._places = {tag: place for place, tag in enumerate(plan.tags)}
        self._of_few, self._of_many = (lru_cache(size)(self._find_layout) for size in (len(plan.tags), LAYOUTS))
        self._strangers, self._left_out = set[str](), set(plan.left_out)
        self.timekeeper = Timekeeper(plan, counts, wait_seconds, patience_seconds)
        self._stepper = (Held if plan.steps == "resampled" else Rows)(plan, counts)
        self._columns, self._lags = np.array(plan.columns), np.array(plan.late_steps)
        self._gains, self._offsets = np.array(plan.gains), np.array(plan.offsets)
        self._positions = np.flatnonzero(list(map(is_position, plan.channels)))
        # For `late_steps`: the latest rows, and the times of the last few of them, which have not gone out.
        self._recent = Steps(np.zeros(0, np.int64), np.zeros((0, len(plan.channels))))

    def add(self, arrivals: Sequence[Arrival], now: float, is_idle: bool, is_over: bool) -> None:
        readings, tags, layout = [], None, self._of_few(())
        for arrival in arrivals:
            if arrival.tags is not tags:
                tags, layout = (
                    arrival.tags,
                    (self._of_few if len(arrival.tags) <= FEW_TAGS else self._of_many)(arrival.tags),
                )
            columns, known, strangers = layout
            if strangers:
                self._counts[UNWATCHED] += strangers
            if len(columns) or not tags:
                assert arrival.time_ns is not None
                readings.append(Reading(arrival.time_ns, columns, arrival.values[known]))
        newest, follows_summer = self.timekeeper.newest, self._plan.is_local and self._plan.steps == "resampled"
        for reading in self.timekeeper.admit(readings, now, is_idle, is_over):
            if follows_summer and reading.tick > newest:
                shift = self.timekeeper.shifts.now
                if skips_an_hour(newest - shift, reading.tick - shift, self._plan.period):
                    self.note_gap()
                newest = reading.tick
            self._stepper.add(reading)

    def release(self, now: float, is_idle: bool, is_within_line: bool = False, is_over: bool = False) -> Steps:
        """The steps that are ready. Once the feed `is_over`, none waits for anything."""
        return self._mapped(
            self._stepper.release(END if is_over else self.timekeeper.final(now, is_idle, is_within_line)), is_over
        )

    def note_gap(self) -> None:
        """Nobody listened for a while, so what is missing before the next reading is no silence of the meters."""
        self._stepper.note_gap()

    def state(self) -> dict[str, Any]:
        return {"time": self.timekeeper.state(), "steps": self._stepper.state(), "recent": self._recent._asdict()}

    def restore(self, saved: Mapping[str, Any], now: float) -> None:
        self.timekeeper.restore(saved["time"], now)
        self._stepper.restore(saved["steps"])
        self._recent = Steps(**saved["recent"])

    def _find_layout(self, tags: tuple[str, ...]) -> tuple[Integers, Integers | slice, int]:
        """The plan's places of the known tags, their own places, and how many others should have been known."""
        names = [tag if tag in self._places else tidy_name(tag) for tag in tags]
        known = [place for place, name in enumerate(names) if name in self._places]
        strangers = [
            name
            for name in names
            if name not in self._places
            if name not in self._left_out and not any(is_match(name, pattern) for pattern in self._ignore)
        ]
        if (new := sorted(set(strangers) - self._strangers)) and len(self._strangers) < NAMED_STRANGERS:
            self._strangers.update(new)
            logger.warning("Not watched, since the baseline had no reading of theirs: %s.", listed(new))
        columns = np.array([self._places[names[place]] for place in known], np.intp)
        return columns, np.array(known, np.intp) if len(known) < len(tags) else slice(None), len(strangers)

    def _mapped(self, rows: list[Row], is_over: bool) -> Steps:
        ticks = self.timekeeper.shifts.undone(np.array([tick for tick, _ in rows], np.int64))
        values = np.reshape([row for _, row in rows], (len(rows), len(self._plan.tags)))
        with np.errstate(over="ignore"):
            values = values[:, self._columns] * self._gains + self._offsets
        if len(self._positions) and (unknown := are_unknown(values[:, self._positions])).any():
            self._counts[UNKNOWN_POSITIONS] += int(unknown.sum())
            values[:, self._positions] = np.where(unknown, np.nan, values[:, self._positions])
        if not self._lags.any():
            return Steps(ticks, values)
        ticks, values = np.append(self._recent.ticks, ticks), np.vstack([self._recent.values, values])
        first = len(values) - len(ticks)
        count = len(ticks) if is_over else max(len(ticks) - max(self._lags.max(), 0), 0)
        places = first + np.arange(count)[:, None] + self._lags
        shifted = np.take_along_axis(values, places.clip(0, max(len(values) - 1, 0)), axis=0)
        self._recent = Steps(ticks[count:], values[max(first + count + min(self._lags.min(), 0), 0) :])
        return Steps(ticks[:count], np.where((places >= 0) & (places < len(values)), shifted, np.nan))
