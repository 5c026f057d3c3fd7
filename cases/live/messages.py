"""The readings in a message of text: one number, or a JSON object."""

import json
import math
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from gridsentry.base.limits import MAX_CHANNELS
from gridsentry.base.wording import printable
from gridsentry.cases.live.source import Arrival
from gridsentry.cases.tables.cells import tidy_name
from gridsentry.cases.tables.quality import Qualities, is_bad

MAX_MESSAGE_BYTES = 4 * 2**20
# The names that are remembered, so that a stream of ever new ones takes no more memory.
_KEPT_CHARACTERS = 8 * 2**20
_NAME_OVERHEAD = 32
_TIME_KEYS = ("time", "timestamp", "ts", "datetime", "time_stamp")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Numbers of seconds stay below this, which is in the year 2100. Larger ones count finer units.
_LAST_SECOND = 4_100_000_000


class _Unusable(ValueError):
    """Its message is the cause under which the message is counted."""


class MessageReader:
    def __init__(self, counts: Counter[str]) -> None:
        self._counts = counts
        self._tags: dict[tuple[str, ...], tuple[str, ...]] = {}
        self._characters = 0
        self._qualities = Qualities()

    def read(self, payload: bytes, tag: str, prefix: str) -> Arrival | None:
        """A single reading is of the `tag`. The keys of a scan are its tags, each after the `prefix`."""
        try:
            if len(payload) > MAX_MESSAGE_BYTES:
                raise _Unusable("oversized messages")
            message = _parsed(payload)
            own = _lower_keys(message) if isinstance(message, dict) else {"value": message}
            if "monitor" in own and own.get("status") in ("opened", "updated", "closed"):
                raise _Unusable("alerts among the readings")
            judge = self._qualities
            single = "value" in own and not isinstance(own["value"], dict)
            readings = dict(_readings(tag, message, judge) if single else _members(prefix, message, judge))
            if not readings:
                raise _Unusable("messages without a number")
            if len(readings) > MAX_CHANNELS:
                raise _Unusable("oversized messages")
            stamp = next((own[key] for key in _TIME_KEYS if own.get(key) is not None), None)
            values = np.array(list(readings.values()))
            if "quality" in own and judge.is_bad(own["quality"]):
                values[:] = np.nan
            return Arrival(None if stamp is None else _time_ns(stamp), self._known(tuple(readings)), values)
        except (_Unusable, RecursionError) as error:
            self._counts[str(error) if isinstance(error, _Unusable) else "malformed messages"] += 1
            return None

    def _known(self, names: tuple[str, ...]) -> tuple[str, ...]:
        if (tags := self._tags.get(names)) is None:
            if self._characters > _KEPT_CHARACTERS:
                self._tags, self._characters = {}, 0
            self._characters += sum(map(len, names)) + _NAME_OVERHEAD * len(names)
            tags = self._tags[names] = tuple(tidy_name(printable(name)) for name in names)
        return tags


def _parsed(payload: bytes) -> Any:
    # Devices that are written in C often send a string's closing zero.
    text = payload.rstrip(b"\0")
    try:
        return float(text)
    except ValueError:
        try:
            return json.loads(text)
        except ValueError:
            raise _Unusable("malformed messages") from None


def _lower_keys(members: dict[str, Any]) -> dict[str, Any]:
    return {key.lower(): member for key, member in members.items()}


def _members(prefix: str, members: dict[str, Any], judge: Qualities) -> Iterator[tuple[str, float]]:
    if len(prefix) * len(members) > MAX_MESSAGE_BYTES:
        raise _Unusable("oversized messages")
    for key, member in members.items():
        if key.lower() not in _TIME_KEYS and key.lower() != "quality":
            yield from _readings(prefix + key, member, judge)


def _readings(name: str, member: Any, judge: Qualities) -> Iterator[tuple[str, float]]:
    """Text and lists are passed over, as a table's columns of text are."""
    if isinstance(member, dict):
        own = _lower_keys(member)
        if "value" not in own:
            yield from _members(f"{name}.", member, judge)
        else:
            yield from _readings(name, None if judge.is_bad(own.get("quality")) else own["value"], judge)
    elif member is None or (isinstance(member, str) and is_bad(member)):
        yield name, math.nan
    elif not isinstance(member, list):
        try:
            number = float(member)
        except OverflowError:
            number = math.nan
        except ValueError:
            return
        yield name, number if math.isfinite(number) else math.nan


def _time_ns(stamp: Any) -> int:
    """From ISO 8601, which is UTC unless it says otherwise, or from seconds, ms, µs or ns since the epoch."""
    try:
        if isinstance(stamp, str) and not stamp.replace(".", "", 1).isdecimal():
            moment = datetime.fromisoformat(stamp)
            stamp = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
            if 0 <= stamp < _LAST_SECOND * 10**6:
                return stamp * 1000
        elif not isinstance(stamp, bool):
            number = float(stamp) if isinstance(stamp, float) or "." in str(stamp) else int(stamp)
            for unit in (10**9, 10**6, 10**3, 1):
                if 0 <= number * unit < _LAST_SECOND * 10**9:
                    # A float does not hold the nanoseconds of a date.
                    return number * unit if isinstance(number, int) else round(number * unit / 1000) * 1000
    except (ValueError, TypeError):
        pass
    raise _Unusable("bad time stamps")
