"""Find the column, or the columns, that give each row its time, and those that only count rows."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError
from gridsentry.cases.tables.cells import Cells, plain, unnamed
from gridsentry.cases.tables.numbers import required_numbers, to_numbers
from gridsentry.cases.tables.options import TableOptions
from gridsentry.cases.tables.times import DAY, dates_from_numbers, holds_times, to_times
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
# The day on which summer time ends.
_MOST_HOURS = 25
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
            if not footer[row] or missing.all() or any(holds_times(cells.columns[one][row : row + 1]) for one in names):
                raise _unreadable(cells, int(row), names, options, alone=not missing.all())
        cells.drop_rows(footer, "below the last with a time")
        time = time[~footer]
    for name in names:
        cells.remove(name)
    if time.dtype.kind == "m":
        time = _seconds_across_midnight(time)
    elif time.dtype.kind == "M" and not time.is_monotonic_increasing:
        time = _with_midnight_ending_its_day(time)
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
    if is_counter_name(name):
        rising = bool(np.count_nonzero(np.abs(np.diff(values)) == 1) > len(values) / 2)
        return "step" in name.lower() or rising or len(np.unique(values)) == len(values)
    return first and len(values) >= _LEAST_COUNTED_ROWS and values.min() in (0, 1) and (np.diff(values) == 1).all()


def is_counter_name(name: str) -> bool:
    return name == unnamed(0) or _COUNTER_NAME.fullmatch(plain(name)) is not None


def names_a_time(name: str) -> bool:
    named = _TIME_NAME.fullmatch(plain(name))
    return plain(name) in _CALENDAR or (
        named is not None and (len(named["word"]) > 2 or bool(named["word"] and named["unit"]))
    )


def _unreadable(cells: Cells, row: int, names: list[str], options: TableOptions, *, alone: bool) -> InputError:
    """Blame the column that is at fault, where the time stands in several."""
    parts = {name: time_of(cells, name, options) for name in names}
    unread = [name for name, part in parts.items() if part is None or pd.isna(part.iloc[row])]
    problem = (
        "is not a time like the others. Correct it, remove the row"
        if alone
        else "is no spelling of a time that is understood. Write times as 2024-03-13 14:05:00"
    )
    name = unread[0] if unread else names[-1]
    return cells.error(row, name, f"{problem}, or name another column with --set tables.time_column=NAME.")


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
        if whole_days and (of_day := _numbered_time_of_day(cells, dated, options)):
            return first + of_day[0], [dated[0], *of_day[1]]
    return first, dated[:1]


def _numbered_time_of_day(cells: Cells, dated: list[str], options: TableOptions) -> tuple[pd.Series, list[str]] | None:
    """Beside a column of days: columns of hours and minutes, 1315 for 13:15, or a spreadsheet's share of a day."""
    hour = cells.find(["hour", "hour ending", "he", "hr", "stunde"])
    days_repeat = len(cells.columns[dated[0]].unique()) < len(cells.lines)
    name = hour or (cells.find(["time", "zeit", "uhrzeit", "hhmm"]) if days_repeat else None)
    if name is None or name in dated or (numbers := to_numbers(cells, name, options, required=bool(hour))) is None:
        return None
    names, highest = [name], np.nanmax(numbers, initial=0)
    if not hour and highest <= 1:
        seconds = (numbers * 86_400).round()
    elif highest <= _MOST_HOURS:
        seconds = numbers * 3600
    elif highest <= 2400 and not (numbers % 100 >= 60).any():
        seconds = numbers // 100 * 3600 + numbers % 100 * 60
    elif hour:
        seconds = np.where(numbers <= _MOST_HOURS, numbers * 3600, np.nan)
    else:
        return None
    for part, length in (("minute", 60), ("second", 1)):
        if hour and (found := cells.find([part])):
            seconds = seconds + length * required_numbers(cells, found, options)
            names.append(found)
    within_day = (seconds >= 0) & (seconds <= 3600 * _MOST_HOURS)
    return pd.Series(pd.to_timedelta(np.where(within_day, seconds, np.nan), unit="s")), names


def _exact_numbers(cells: Cells, name: str, options: TableOptions) -> pd.Series | None:
    """Whole numbers stay integers, since a float cannot hold an epoch in nanoseconds."""
    column = cells.columns[name]
    if not pa.types.is_boolean(column.type):
        with suppress(pa.ArrowException):
            return column.cast(pa.int64()).to_pandas()
    numbers = to_numbers(cells, name, options)
    return None if numbers is None else pd.Series(numbers)


def _seconds_across_midnight(time_of_day: pd.Series) -> pd.Series:
    seconds = time_of_day.dt.total_seconds()
    return seconds if seconds.max() > 86_400 else pd.Series(np.unwrap(seconds, period=86_400))


def _with_midnight_ending_its_day(time: pd.Series) -> pd.Series:
    """Meters that stamp the end of a period write 23:45, then 00:00 under the same date, then the next day."""
    wall = pd.DatetimeIndex(time).tz_localize(None).asi8
    is_new = np.append(True, wall[1:] != wall[:-1])
    moments = wall[is_new]
    back = -np.diff(moments, prepend=moments[0])
    ahead = np.diff(moments, append=moments[-1] + 2 * DAY)
    ending = (moments % DAY == 0) & (back > DAY // 2) & (back < DAY) & (ahead > DAY)
    if not ending.any() or np.mean((back > 0) & ~ending) > 0.1:
        return time
    return time.mask(ending[is_new.cumsum() - 1], time + pd.Timedelta(DAY))
