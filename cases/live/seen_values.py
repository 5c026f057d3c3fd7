"""Whether a reading with an old time has been seen before, or shows a clock that was set back."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from gridsentry.cases.live.plan import Plan
from gridsentry.cases.live.readings import Reading
from gridsentry.cases.tables.times import DAY
from gridsentry.state.folder import Blocks

# The first times show a counter that starts again, and the latest a clock that goes back.
FIRST_TIMES, LATEST_TIMES, VALUES_PER_TIME = 64, 4096, 4
# No history that is sent again reaches this far before the feed's start, but a clock that has lost its date does.
LOST_DATE = 365 * DAY


class SeenValues:
    """Remembers what one tag read, or the sum of a wide file's row, by the feed's own stamps."""

    def __init__(self, plan: Plan) -> None:
        self._column, self._period = plan.columns[0], plan.period
        self._has_rows = plan.steps in ("rows", "coarse rows")
        self._values: dict[int, list[float]] = {}
        self._stamps: np.ndarray | None = None

    def add(self, reading: Reading) -> None:
        if (value := self._value_in(reading)) is not None:
            self._remember(reading.tick, value)

    def is_news(self, reading: Reading) -> bool | None:
        """None if it cannot tell."""
        value, stamp = self._value_in(reading), reading.tick
        if value is None or not self._values:
            return None
        if stamp in self._values:
            return value not in self._values[stamp]
        if self._stamps is None:
            self._stamps = np.sort(list(self._values))
        place = int(self._stamps.searchsorted(stamp))
        if not place:
            return True if stamp < self._stamps[0] - LOST_DATE else None
        # A reading that fills a hole is only late.
        around = self._stamps[place - 1 : place + 1]
        return True if len(around) == 2 and around[1] - around[0] < 1.5 * self._period else None

    def state(self) -> dict[str, Any]:
        stamps = [stamp for stamp, values in self._values.items() for _ in values]
        values = [value for values in self._values.values() for value in values]
        return {"stamps": Blocks(np.array(stamps, np.int64)), "values": Blocks(np.array(values, float))}

    def restore(self, saved: Mapping[str, Any]) -> None:
        for stamp, value in zip(saved["stamps"].tolist(), saved["values"].tolist(), strict=True):
            self._remember(stamp, value)

    def _value_in(self, reading: Reading) -> float | None:
        if self._has_rows:
            return math.fsum(reading.values[np.abs(reading.values) < 1e30].tolist())
        places = np.flatnonzero(reading.columns == self._column)
        return float(reading.values[places[0]]) if len(places) and not math.isnan(reading.values[places[0]]) else None

    def _remember(self, stamp: int, value: float) -> None:
        if len(values := self._values.setdefault(stamp, [])) < VALUES_PER_TIME and value not in values:
            values.append(value)
        self._stamps = None
        if len(self._values) > FIRST_TIMES + LATEST_TIMES * 5 // 4:
            items = list(self._values.items())
            self._values = dict(items[:FIRST_TIMES] + items[-LATEST_TIMES:])
