"""A step for each row of a wide file, or for each time at which any tag was read."""

from collections import Counter
from collections.abc import Mapping
from heapq import heappop, heappush
from typing import Any

import numpy as np

from gridsentry.base.arrays import Flags, Floats
from gridsentry.cases.live.plan import Plan
from gridsentry.cases.live.readings import LATE, REPEATED, Reading, Row, packed, unpacked

# So many of the latest steps are remembered, to tell a repeated reading from a late one.
REMEMBERED_STEPS = 4096


class Rows:
    """A step that is whole, and follows the last without a hole, goes out at once. Others wait until they are final."""

    def __init__(self, plan: Plan, counts: Counter[str]) -> None:
        self._plan, self._counts = plan, counts
        self._merges = plan.steps == "times"
        # By tick: its rows, and which of their tags have been read.
        self._waiting: dict[int, list[tuple[Floats, Flags]]] = {}
        self._ticks: list[int] = []
        self._last: int | None = None
        self._last_rows: list[Floats] = []
        self._was_whole: dict[int, bool] = {}

    def add(self, reading: Reading) -> None:
        tick, columns, values = reading
        if self._last is not None and (tick < self._last or (tick == self._last and self._merges)):
            is_known = self._was_whole.get(tick, tick < next(iter(self._was_whole), self._last + 1))
            self._counts[REPEATED if is_known else LATE] += len(values)
            return
        rows = self._waiting.get(tick, [])
        if rows and self._merges:
            row, read = rows[0]
            self._counts[REPEATED] += int(np.count_nonzero(read[columns]))
            row[columns], read[columns] = np.where(np.isnan(values), row[columns], values), True
            return
        row, read = np.full(len(self._plan.tags), np.nan), np.zeros(len(self._plan.tags), bool)
        row[columns], read[columns] = values, True
        earlier = [*(self._last_rows if tick == self._last else ()), *(one for one, _ in rows)]
        if self._plan.steps == "rows" and any(np.array_equal(row, one, equal_nan=True) for one in earlier):
            self._counts[REPEATED] += len(values)
        elif rows:
            rows.append((row, read))
        else:
            self._waiting[tick] = [(row, read)]
            heappush(self._ticks, tick)

    def release(self, final: int) -> list[Row]:
        released: list[Row] = []
        while self._ticks:
            tick = self._ticks[0]
            is_whole = not self._merges or bool(self._waiting[tick][0][1].all())
            follows = self._last is None or tick - self._last < 1.5 * self._plan.period
            if not (tick <= final or (is_whole and follows) or self._plan.clock == "arrival"):
                break
            rows = [row for row, _ in self._waiting.pop(heappop(self._ticks))]
            released += [(tick, row) for row in rows]
            self._last_rows = [*(self._last_rows if tick == self._last else ()), *rows][-8:]
            self._last, self._was_whole[tick] = tick, is_whole
        if len(self._was_whole) > 2 * REMEMBERED_STEPS:
            self._was_whole = dict(list(self._was_whole.items())[-REMEMBERED_STEPS:])
        return released

    def note_gap(self) -> None:
        """Times without readings get no steps anyway."""

    def state(self) -> dict[str, Any]:
        waiting = [
            Reading(tick, np.flatnonzero(read), row[read]) for tick, rows in self._waiting.items() for row, read in rows
        ]
        return {"last": self._last, "last_rows": np.array(self._last_rows), "waiting": packed(waiting)}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self._last, self._last_rows = saved["last"], list(saved["last_rows"])
        for reading in unpacked(saved["waiting"]):
            self.add(reading)
