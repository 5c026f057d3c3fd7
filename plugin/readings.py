"""One step's readings as users hold them, in order or by name, turned into a float per channel."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError, unknown
from gridsentry.channels import parse_channel

_PLAIN_NUMBERS = frozenset({float, int, np.float64})


class ChannelOrder:
    """Puts readings in the order of `channels`. Whatever has labels is read by them, and never by position.

    A channel that is left out is missing. A name that is no channel's may be a misspelling of that one, so it is
    refused, unless it has come beside all the channels: then it is known to be something else, and is ignored.
    """

    def __init__(self, channels: Sequence[str]) -> None:
        self._channels, self._known = tuple(channels), frozenset(channels)
        self._ignored: set[str] = set()

    def readings(self, values: Any) -> Floats:
        """A new array, with NaN for each reading that is missing."""
        if type(values) is np.ndarray and values.dtype.kind == "f":
            readings = np.array(values, float, ndmin=1)
        elif type(values) is dict and self._known.issuperset(values):
            readings = _as_floats(self._in_order(values))
        elif type(values) is not list and (named := self._labelled(values)) is not None:
            self._check_names(named)
            readings = _as_floats(self._in_order(named))
        else:
            readings = _as_floats(values)
        if readings.shape != (len(self._channels),):
            raise InputError(
                f"The values have shape {readings.shape}, but there are {len(self._channels)} channels. "
                "Give one value for each, NaN where it is missing."
            )
        return readings

    def _labelled(self, values: Any) -> dict[str, Any] | None:
        if isinstance(values, pd.Series):
            labels, cells = self._series_labels(values), values.tolist()
        elif isinstance(values, Mapping):
            labels, cells = list(values), list(values.values())
        elif isinstance(values, tuple) and self._names_channels(getattr(values, "_fields", ())):
            labels, cells = list(values._fields), list(values)  # type: ignore[attr-defined]
        else:
            return None
        named = dict(zip(map(str, labels), cells, strict=True))
        if len(named) < len(labels):
            for name, count in Counter(map(str, labels)).items():
                if count > 1 and name in self._known:
                    raise InputError(f"The channel {name!r} has {count} values. Give one.")
        return named

    def _names_channels(self, fields: Sequence[str]) -> bool:
        """`itertuples` drops names with a dot, so a tuple with some channels, each in its place, goes by order."""
        in_place = {name for name, channel in zip(fields, self._channels, strict=False) if name == channel}
        return self._known.issubset(fields) or bool(self._known.intersection(fields) - in_place)

    def _series_labels(self, series: pd.Series) -> list[Any]:
        """A column of a table of elements, such as `net.res_bus.vm_pu`, names its channels by their numbers."""
        labels, first = series.index.tolist(), parse_channel(self._channels[0]) if self._channels else None
        if first and series.index.dtype.kind in "iu":
            names = [f"{first.table}.{number}.{series.name}" for number in labels]
            if self._known.issubset(names):
                return names
        return labels

    def _check_names(self, named: dict[str, Any]) -> None:
        others = named.keys() - self._known
        if len(named) - len(others) == len(self._channels):
            self._ignored |= others
        elif not others <= self._ignored:
            stranger = next(name for name in named if name in others and name not in self._ignored)
            absent = [name for name in self._channels if name not in named]
            if len(absent) == len(self._channels):
                raise InputError(
                    f"No label of the values names a channel: they start with {stranger!r}, and the channels with "
                    f"{absent[0]!r}. Label them by channel, or give them in order as a list or with `.to_numpy()`."
                )
            raise InputError(f"{unknown('channel', stranger, absent)} Name only channels, or else all of them.")

    def _in_order(self, named: dict[str, Any]) -> list[Any]:
        return list(map(named.get, self._channels, repeat(math.nan)))


def _as_floats(values: Any) -> Floats:
    try:
        if isinstance(values, list | tuple):
            if _PLAIN_NUMBERS.issuperset(map(type, values)):
                return np.fromiter(values, float, len(values))
            cells = values
        else:
            array = np.atleast_1d(values)
            if array.dtype.kind in "fiub":
                return np.asarray(np.ma.filled(array.astype(float), math.nan))
            cells = list(array)
        for cell in cells:
            # NumPy would drop a phasor's imaginary part, and count a time's ticks.
            if isinstance(cell, np.complexfloating | np.datetime64 | np.timedelta64):
                raise TypeError(f"it is a {type(cell).__name__}")
        return np.array([math.nan if cell is np.ma.masked or cell is pd.NA else cell for cell in cells], float)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"A value is no number ({error}). Give real numbers, and NaN for a gap.") from None
