"""A `Source`, read by a thread of its own so that a fit costs no frame, and connected again when it is lost."""

import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from threading import Event, Thread
from typing import Any

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Integers
from gridsentry.base.errors import InputError
from gridsentry.base.limits import MAX_CHANNELS, check_limit
from gridsentry.cases.live.backlog import Backlog
from gridsentry.cases.live.intake import MAX_GATHERED_READINGS
from gridsentry.cases.live.plan import Head, Plan
from gridsentry.cases.live.readings import Reading, packed, unpacked
from gridsentry.cases.live.settings import WatchSettings
from gridsentry.cases.live.source import Arrival, ConnectionLost, Source
from gridsentry.cases.live.turns import Turns
from gridsentry.cases.tables.cells import tidy_name
from gridsentry.cases.tables.clock import Clock
from gridsentry.cases.tables.read import IGNORED, is_match
from gridsentry.cases.tables.readings import Readings
from gridsentry.cases.tables.table import listed
from gridsentry.cases.tables.times import SECOND

logger = logging.getLogger(__name__)

FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 0.25, 30.0
LOST_CONNECTIONS, IMPOSSIBLE_TIMES = "lost connections", "readings with an impossible time"
# What an arrival takes in memory besides its values, and how much is taken at once.
ARRIVAL_BYTES, PORTION_BYTES = 400, 2**20
# A feed whose first arrivals, so many of them, have no tag of the state's is another feed.
TELLING_ARRIVALS = 20
# Until the year 2200, with room for the shifts of a clock.
LAST_TICK = 7_258_118_400 * SECOND


class Receiver:
    """The queue holds arrivals with the times at which they came, lost connections, errors, and None for the end."""

    waits = is_within_line = False

    def __init__(self, source: Source, settings: WatchSettings) -> None:
        self.name, self._source, self._settings = source.name, source, settings
        self.is_idle, self.is_over = True, False
        self.trouble: str | None = None
        self._queue: Backlog[tuple[Arrival, int] | Exception | None] = Backlog()
        self._closed, self._counts = Event(), Counter[str]()
        self._thread = Thread(target=self._receive, name="gridsentry source", daemon=True)
        self._turns, self._by_arrival = Turns(), False
        self._gathered: list[Reading] | None = []
        self._names: dict[str, int] = {}
        self._size = 0
        self._columns_of = lru_cache(4096)(self._find_columns)
        # After a restart: the state's tags until the feed has shown them, and the others that it has shown.
        self._expected: Sequence[str] = ()
        self._others: list[tuple[str, ...]] = []

    @property
    def counts(self) -> Counter[str]:
        return self._counts + Counter(dict(self._source.counts))

    @property
    def backlog(self) -> int:
        return self._queue.size

    @property
    def gathered(self) -> int:
        return len(self._gathered or ())

    def open(self, saved: Mapping[str, Any] | None, plan: Plan | None) -> None:
        if saved and plan and "reader" in saved:
            raise InputError(f"The state is for the CSV feed {saved['name']}. Choose another folder for {self.name}.")
        is_same = saved is not None and saved["name"] == self.name
        if plan:
            self._gathered = None
            self._expected = [plan.tags[column] for column in plan.columns]
        elif saved and is_same:
            self._names = {name: column for column, name in enumerate(saved["tags"])}
            self._gathered, self._by_arrival = list(unpacked(saved["gathered"])), saved["by_arrival"]
        self._thread.start()

    def take(self) -> list[Arrival]:
        arrivals: list[Arrival] = []
        size = 0
        while self._queue and size < PORTION_BYTES:
            if not isinstance(item := self._queue.first(), tuple):
                # What came before it has its turn first.
                if not size:
                    self._note(self._queue.pop()[0])
                break
            size += self._queue.pop()[1]
            arrivals += self._stamped(*item)
            self.trouble = None
        self.is_idle = not self._queue
        if self.is_idle:
            wait = 0 if self.is_over else int(self._settings.wait_seconds * SECOND)
            arrivals += self._turns.end_if_before(time.time_ns() + 1 - wait)
        for arrival in arrivals if self._expected else ():
            self._check(arrival.tags)
        if self._gathered is None:
            return arrivals
        self._gathered += [Reading(one.time_ns or 0, self._columns_of(one.tags), one.values) for one in arrivals]
        self._size += sum(len(one.values) for one in arrivals)
        check_limit("readings in the baseline", self._size, MAX_GATHERED_READINGS, "Give a shorter --baseline.")
        return []

    def head(self) -> Head:
        gathered = sorted(self._gathered or (), key=lambda reading: reading.tick)
        ticks, rows = np.unique([one.tick for one in gathered], return_inverse=True)
        names, tags = list(self._names), np.concatenate([one.columns for one in gathered])
        values = np.concatenate([one.values for one in gathered])
        rows = rows.repeat([len(one.values) for one in gathered])
        clock = Clock(pd.Series(dtype="datetime64[ns, UTC]", name="arrival" if self._by_arrival else "time"))
        ignored = {name: IGNORED for name in names if any(is_match(name, one) for one in self._settings.ignore)}
        if len(ignored) == len(names):
            raise InputError(f"{self.name} has no tag that is not ignored.")
        part = Readings(self.name, names, tags, rows, values, ticks, clock, {}, ()).without(ignored)
        return Head(part, self._by_arrival)

    def forget(self, count: int) -> None:
        gathered, names = (self._gathered or [])[count:], np.array(list(self._names), object)
        self._names, self._size = {}, 0
        self._columns_of.cache_clear()
        self._gathered = [one._replace(columns=self._columns_of(tuple(names[one.columns]))) for one in gathered]

    def follow(self, plan: Plan) -> list[Arrival]:
        names, gathered, self._gathered = np.array(list(self._names), object), self._gathered or [], None
        return [Arrival(tick, tuple(names[columns]), values) for tick, columns, values in gathered]

    def state(self) -> dict[str, Any]:
        tags = list(self._names) if self._gathered else []
        gathered = packed(self._gathered or [])
        return {"name": self.name, "tags": tags, "gathered": gathered, "by_arrival": self._by_arrival}

    def close(self) -> None:
        self._closed.set()
        self._queue.close()
        self._source.close()

    def _receive(self) -> None:
        delay = FIRST_RETRY_SECONDS
        while not self._closed.is_set():
            try:
                for arrival in self._source.arrivals():
                    self._queue.put((arrival, time.time_ns()), ARRIVAL_BYTES + arrival.values.nbytes)
                    delay = FIRST_RETRY_SECONDS
                    if self._closed.is_set():
                        break
                return self._queue.put(None, 0)
            except Exception as error:
                self._queue.put(error, ARRIVAL_BYTES)
                if not isinstance(error, ConnectionLost):
                    return
            self._closed.wait(delay)
            delay = min(2 * delay, LAST_RETRY_SECONDS)

    def _note(self, item: object) -> None:
        if isinstance(item, ConnectionLost):
            self._counts[LOST_CONNECTIONS] += self.trouble is None
            if self.trouble != str(item):
                logger.warning("%s. Trying again.", str(item).rstrip("."))
            self.trouble = str(item)
        elif isinstance(item, Exception):
            raise item
        else:
            self.is_over = True

    def _stamped(self, arrival: Arrival, came_ns: int) -> list[Arrival]:
        if arrival.time_ns is not None and not 0 <= arrival.time_ns < LAST_TICK:
            self._counts[IMPOSSIBLE_TIMES] += len(arrival.values)
            return []
        if arrival.time_ns is not None:
            return [arrival]
        if self._settings.resample:
            return [replace(arrival, time_ns=came_ns)]
        self._by_arrival = True
        return self._turns.add(arrival, came_ns)

    def _find_columns(self, tags: tuple[str, ...]) -> Integers:
        columns = [self._names.setdefault(tidy_name(tag), len(self._names)) for tag in tags]
        check_limit(f"tags in {self.name}", len(self._names), MAX_CHANNELS, "Watch the grid by areas.")
        return np.array(columns, np.int32)

    def _check(self, tags: tuple[str, ...]) -> None:
        if not set(map(tidy_name, tags)).isdisjoint(self._expected):
            self._expected = ()
        elif self._expected:
            self._others.append(tags)
            # Only a tag that keeps coming shows that the others have had their turn.
            if self._others.count(tags) >= TELLING_ARRIVALS:
                found = list(dict.fromkeys(tag for others in self._others for tag in others))
                raise InputError(
                    f"The state is for the tags {listed(list(self._expected))}, but {self.name} has {listed(found)}. "
                    "Choose another folder for the state."
                )
