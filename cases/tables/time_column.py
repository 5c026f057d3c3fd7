"""Find the column, or the columns, that give each row its time, and those that only count rows."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from gridsentry.base.arrays import Floats
from gridsentry.cases.tables.cells import Cells, plain, unnamed
from gridsentry.cases.tables.numbers import required_numbers, to_numbers
from gridsentry.cases.tables.options import TableOptions
from gridsentry.cases.tables.times import dates_from_numbers, holds_times, to_times
from gridsentry.channels import parse_channel

_UNITS = {
    "ns": 1e-9,
    "us": 1e-6,
    "ms": 1e-3,
    "s": 1,
    "sec": 1,
    "seconds": 1,
    "min": 60,
    "minutes": 60,
    "h": 3600,
    "hours": 3600,
}
_TIME_NAME = re.compile(
    r"(?P<word>(date|elapsed|unix|epoch|utc|local)?time(stamp)?|date|datum|zeit(stempel)?|epoch|elapsed|ts|t|(?=sec|min|hours))"
    rf"[\[(/]?(utc|(?P<unit>{'|'.join(_UNITS)}))?[\])]?"
)
_MENTIONS_TIME = re.compile(r"time|date|datum|zeit|epoch|unix|utc|stamp|^soc$", re.IGNORECASE)
_CALENDAR = ("year", "month", "day", "hour", "minute", "second", "millisecond")
_COUNTER_NAME = re.compile(
    r"(time)?steps?|index|idx|row|sample|record|(row|sample|record)?(no|nr|number)\.?|#|id|n|seq|counter|frame"
)
# Under any other name, fewer rows than this may rise by one by chance.
_LEAST_COUNTED_ROWS = 10


def take_time(cells: Cells, options: TableOptions) -> pd.Series | None:
    """Remove the time from `cells` and return it, as timestamps or plain numbers. Every row needs one."""
    time, names = _find_time(cells, options)
    if time is None:
        return None
    missing = time.isna().to_numpy()
    if missing.any():
        # Rows without a time below the last with one are a footer, unless they have the look of data.
        footer = np.arange(len(time)) > np.max(np.flatnonzero(~missing), initial=-1)
        for row in np.flatnonzero(missing):
            if not footer[row] or missing.all() or holds_times(cells.columns[names[0]][row : row + 1]):
                raise cells.error(
                    row,
                    names[0],
                    "is not a time like the others. Correct it, remove the row, or name another column with "
                    "--set tables.time_column=NAME.",
                )
        cells.drop_rows(footer, "below the last with a time")
        time = time[~footer]
    for name in names:
        cells.remove(name)
    if time.dtype.kind == "m":
        time = _seconds_across_midnight(time)
    return time.rename(" + ".join(names))


def time_of(cells: Cells, name: str, options: TableOptions) -> pd.Series | None:
    """A column as timestamps, timedeltas or plain numbers, in seconds if its name gives a unit."""
    if holds_times(cells.columns[name]):
        return to_times(cells, name, options)
    numbers = _exact_numbers(cells, name, options)
    if numbers is None:
        return None
    named = _TIME_NAME.fullmatch(plain(name))
    unit = named["unit"] if named else None
    # Fractions of a day seldom end within three decimals, as those of a second do.
    serial = not unit and ("dat" in name.lower() or bool((numbers.round(3) != numbers)[numbers.notna()].any()))
    dates = dates_from_numbers(numbers, serial=serial)
    if dates is not None:
        return dates
    return numbers * _UNITS[unit] if unit else numbers


def is_counter(name: str, values: Floats, *, first: bool) -> bool:
    """Whether a column numbers the rows: by its name, or as a file's first column that counts up from 0 or 1."""
    if parse_channel(name) or np.nan_to_num(values[:100] % 1).any():
        return False
    if name == unnamed(0) or _COUNTER_NAME.fullmatch(plain(name)):
        rising = bool(np.count_nonzero(np.abs(np.diff(values)) == 1) > len(values) / 2)
        return "step" in name.lower() or rising or len(np.unique(values)) == len(values)
    return first and len(values) >= _LEAST_COUNTED_ROWS and values.min() in (0, 1) and (np.diff(values) == 1).all()


def names_a_time(name: str) -> bool:
    named = _TIME_NAME.fullmatch(plain(name))
    return plain(name) in _CALENDAR or (
        named is not None and (len(named["word"]) > 2 or bool(named["word"] and named["unit"]))
    )


def _find_time(cells: Cells, options: TableOptions) -> tuple[pd.Series | None, list[str]]:
    dated = [name for name, column in cells.columns.items() if holds_times(column)]
    if options.time_column is not None:
        name = cells.chosen("time column", options.time_column)
        time = time_of(cells, name, options)
        if time is None:
            raise cells.error(0, name, "is not a time. Name another column with --set tables.time_column=NAME.")
        return time, [name]
    if dated:
        # Of several, one in UTC has no clock changes.
        dated.sort(key=lambda name: ("utc" not in name.lower(), not _MENTIONS_TIME.search(name)))
        return _with_second_column(cells, dated, options)
    parts = {part: cells.find([part]) for part in _CALENDAR}
    if parts["year"] and parts["month"] and parts["day"]:
        found = {part: name for part, name in parts.items() if name}
        numbers = {part: required_numbers(cells, name, options) for part, name in found.items()}
        return pd.to_datetime(pd.DataFrame(numbers), errors="coerce"), list(found.values())
    for position, name in enumerate(cells.columns):
        may_be_time = position == 0 or _MENTIONS_TIME.search(name) or _TIME_NAME.fullmatch(plain(name))
        if may_be_time and not parse_channel(name):
            time = time_of(cells, name, options)
            if time is not None and _is_time(name, time):
                return time, [name]
    return None, []


def _is_time(name: str, time: pd.Series) -> bool:
    """Whether numbers are the time. `T` may be a temperature, and an energy may look like an epoch."""
    known = time.dropna()
    ordered = len(known) > 1 and known.is_unique and (known.is_monotonic_increasing or known.is_monotonic_decreasing)
    named = _TIME_NAME.fullmatch(plain(name))
    if named:
        return len(known) > 0 and (len(named["word"]) > 2 or ordered or time.dtype.kind == "M")
    if time.dtype.kind == "M" and (_MENTIONS_TIME.search(name) or name == unnamed(0)):
        return True
    if ordered and (time.dtype.kind == "M" or (name == unnamed(0) and (known % 1).any())):
        steps = known.diff().abs()
        return bool(((steps - steps.median()).abs() <= steps.median() / 100).mean() > 0.5)
    return False


def _with_second_column(cells: Cells, dated: list[str], options: TableOptions) -> tuple[pd.Series, list[str]]:
    """The first column of times; where days and times of day stand in two columns, their sum."""
    first = to_times(cells, dated[0], options)
    whole_days = first.dtype.kind == "M" and not (first[:1000].dropna() != first[:1000].dropna().dt.normalize()).any()
    if whole_days or first.dtype.kind == "m":
        for name in dated[1:]:
            second = to_times(cells, name, options)
            if second.dtype.kind != first.dtype.kind:
                return first + second, [dated[0], name]
        hour = cells.find(["hour", "hour ending", "he", "hr"])
        if whole_days and hour:
            hours = pd.Series(required_numbers(cells, hour, options))
            return first + pd.to_timedelta(hours.where(hours.between(0, 25)), unit="h"), [dated[0], hour]
    return first, dated[:1]


def _exact_numbers(cells: Cells, name: str, options: TableOptions) -> pd.Series | None:
    """Whole numbers stay integers, since a float cannot hold an epoch in nanoseconds."""
    column = cells.columns[name]
    if not pa.types.is_boolean(column.type):
        with suppress(pa.ArrowException):
            return column.cast(pa.int64()).to_pandas()
    numbers = to_numbers(cells, name, options)
    return None if numbers is None else pd.Series(numbers)


def _seconds_across_midnight(time_of_day: pd.Series) -> pd.Series:
    return pd.Series(np.unwrap(time_of_day.dt.total_seconds(), period=86_400))
