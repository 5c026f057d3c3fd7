"""Scans among readings that have no time of their own."""

import numpy as np

from gridsentry.base.limits import MAX_CHANNELS
from gridsentry.cases.live.source import Arrival
from gridsentry.cases.tables.times import SECOND

# A shorter pause may be the network's.
LEAST_PAUSE = SECOND // 20


class Turns:
    """A scan ends when all tags have had their turn, when one comes again, or at a pause of half the time of a scan.

    It takes the time at which its first reading arrived.
    """

    def __init__(self) -> None:
        self._values: dict[str, float] = {}
        self._tags: tuple[str, ...] = ()
        self._known: set[str] = set()
        self._began = self._heard = self._period = 0

    def add(self, arrival: Arrival, now_ns: int) -> list[Arrival]:
        has_paused = self._period and now_ns - self._heard > max(self._period // 2, LEAST_PAUSE)
        scans = self._end() if has_paused or not self._values.keys().isdisjoint(arrival.tags) else []
        if not self._values:
            began = max(now_ns, self._began + 1)
            self._period, self._began = began - self._began if self._began else 0, began
        self._heard = now_ns
        self._values.update(zip(arrival.tags, arrival.values.tolist(), strict=True))
        return scans + self._end() if self._known and self._values.keys() >= self._known else scans

    def end_if_before(self, time_ns: int) -> list[Arrival]:
        return self._end() if self._heard < time_ns else []

    def _end(self) -> list[Arrival]:
        if not self._values:
            return []
        values, self._values = self._values, {}
        if len(self._known) < MAX_CHANNELS:
            self._known.update(values)
        self._tags = self._tags if tuple(values) == self._tags else tuple(values)
        return [Arrival(self._began, self._tags, np.array(list(values.values())))]
