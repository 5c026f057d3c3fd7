"""Dates and times in their usual spellings, and as epoch or spreadsheet numbers."""

import re
from contextlib import suppress
from datetime import datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser as date_parser

from gridsentry.cases.tables.cells import Cells, Column, is_text, mask
from gridsentry.cases.tables.options import TableOptions

SECOND = 10**9
DAY = 86_400 * SECOND
# Keys of a Series' `attrs`: UTC times without a zone, and UTC times that were written with several offsets.
EPOCH, MIXED_OFFSETS = "epoch", "mixed offsets"

# No date and time has more characters.
_LONGEST = 80
_THREE_NUMBERS = re.compile(r"\D*(\d{1,4})([-/. ]) ?(\d{1,2})\2 ?(\d{1,4})\D*")
# How each month's name begins in English, German, Dutch, French, Spanish, Portuguese and Italian.
_MONTHS = {
    "Jan": "jan|jän|ene|gen",
    "Feb": "feb|f[eé]v",
    "Mar": "m[aä]r|mrz|mrt|maa",
    "Apr": "apr|avr|abr",
    "May": "ma[yig]|mei",
    "Jun": "jun|juin|giu",
    "Jul": "jul|juil|lug",
    "Aug": "aug|ao[uû]|ago",
    "Sep": "se[pt]",
    "Oct": "o[cktu]t",
    "Nov": "nov",
    "Dec": "d[eé]c|dez|dic",
}
_MONTH = rf"(?i:(?:{'|'.join(_MONTHS.values())})[a-zçéû]{{0,7}})\.?"
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_DATE = (
    r"\d\d?[-/. ] ?\d\d?[-/. ] ?(?:\d\d){1,2}|(?:19|2\d)\d\d[-/. ]\d\d?[-/. ]\d\d?"
    rf"|{_DAY}[ /-]?{_MONTH},?[ /-]?\d{{2,4}}|{_MONTH}[ -]{_DAY},?[ -]\d{{4}}|\d{{4}}[ /-]{_MONTH}[ /-]\d\d?"
)
_MOMENT = re.compile(
    rf"([A-Za-z]+,? )?({_DATE})\.?([ T_,:].*)?|(.*[ \d]T?)?\d:\d\d(\b.*|Z|[AP]M)?"
    r"|\d\d?h\d\d|\d\d? ?[AP]M|\d{8}[T _]\d{2,6}Z?|(19|20)\d\d-[01]\d"
)
# For Arrow, which takes only named groups.
_CLOCK = (
    r"(?i)^T?(?P<hour>\d{1,6}):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d|60)(?:[.,:](?P<fraction>\d{1,9})\d*)?)?"
    r" ?(?:(?P<half>[AP])\.?M\.?)?"
    r" ?(?P<zone>(?:Z|UTC|GMT)? ?(?:[-+]\d\d?:?(?:\d\d)?)?)(?: ?\(?[A-Z/]{2,9}\)?)?$"
)
_OFFSET = re.compile(r"([-+])(\d\d?):?(\d\d)?$")
_MANY_HOURS = re.compile(r"\d{3,6}:[\d:.,]+")
# Spellings that are first turned into "date hh:mm...": a period by its start, and those with other signs or order.
_RESPELLINGS = (
    (r"(:\d\d) - .*", r"\1"),
    (rf"^({_DATE}),?[T _](\d\d?)[-. ](\d\d)[-. ](\d\d)", r"\1 \2:\3:\4"),
    (rf"^({_DATE}),?[T _](\d\d?)[-. h](\d\d)( ?[AP]M| Uhr)?$", r"\1 \2:\3\4"),
    (rf"^({_DATE}|\d{{8}}),?[T _](\d\d)(\d\d)(\d\d)", r"\1 \2:\3:\4"),
    (rf"^({_DATE}|\d{{8}}),?[T _](\d\d)(\d\d)", r"\1 \2:\3"),
    (rf"^({_DATE}|\d{{8}}),?[T _](\d\d?) ?h?( ?[A-Za-z]{{1,4}}|\+[\d:]+|-\d\d:\d\d)?$", r"\1 \2:00\3"),
    (r"^(\d\d?)h(\d\d)$", r"\1:\2"),
    (r"^(\d\d?) ?([AP]M)$", r"\1:00 \2"),
    (r"^(\d{4})年(\d+)月(\d+)日", r"\1-\2-\3"),
    (r"^(.*) (\d+:\d\d:\d\d)( [A-Z]+)? (\d{4})$", r"\1 \4 \2\3"),
    (r"^(\d\d[A-Za-z]{3}\d+):", r"\1 "),
)
# Epoch seconds from 1980 to 2100, and the same years as a spreadsheet counts days.
_EPOCH_SECONDS = (3.2e8, 4.1e9)
_SERIAL_DAYS = (29_221, 73_050)
_COMPACT_FORMATS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def holds_times(column: Column) -> bool:
    """Whether a column has timestamps, or text that mostly looks like dates or times of day."""
    if not is_text(column):
        return bool(pa.types.is_timestamp(column.type))
    head = column[:1000].drop_null()[:9].to_pylist()
    return 2 * sum(_MOMENT.fullmatch(text[:_LONGEST]) is not None for text in head) > len(head)


def to_times(cells: Cells, name: str, options: TableOptions) -> pd.Series:
    """A column that `holds_times` as timestamps, or timedeltas if it has no dates; NaT where unreadable."""
    column = cells.columns[name]
    if not is_text(column):
        return _in_nanoseconds(column.to_pandas())
    with suppress(pa.ArrowInvalid):
        # Arrow goes through a whole column before it fails, so a few rows are tried first.
        column[:10].cast(pa.timestamp("ns"))
        return column.cast(pa.timestamp("ns")).to_pandas()

    text = column
    for pattern, replacement in _RESPELLINGS:
        if pc.any(pc.match_substring_regex(text[:1000], pattern)).as_py():
            text = pc.replace_substring_regex(text, pattern, replacement)
    (days, day_codes), (clocks, clock_codes) = _split(text)
    of_day, shifts = _read_clocks(pa.array(clocks, pa.string()))
    has_day = np.array([*map(bool, days), False])[day_codes]
    if not has_day.any() or np.count_nonzero(has_day) < np.count_nonzero(day_codes >= 0) / 2:
        return pd.Series(of_day[clock_codes]).mask(has_day)
    # 24:00 ends its day, but programs disagree on the day of 24:15.
    of_day = of_day.where(of_day <= pd.Timedelta(DAY))
    dates = _read_days(cells, name, days, day_codes, options)
    times = pd.Series(dates[day_codes] + of_day[clock_codes])
    offsets = shifts.dropna().unique()
    if offsets.empty:
        return times
    if len(offsets) == 1:
        return times.dt.tz_localize(timezone(offsets[0].to_pytimedelta()))
    times = (times - shifts[clock_codes]).dt.tz_localize("UTC")
    times.attrs[MIXED_OFFSETS] = True
    return times


def dates_from_numbers(numbers: pd.Series, *, serial: bool) -> pd.Series | None:
    """Timestamps for numbers such as 202401311200, epoch seconds to nanoseconds, or a spreadsheet's days."""
    low, high = numbers.min(), numbers.max()
    if pd.isna(low):
        return None
    digits = len(str(int(low)))
    if (
        digits in _COMPACT_FORMATS
        and high < 10**digits
        and str(int(low))[:2] in ("19", "20")
        and not (numbers % 1).any()
    ):
        with suppress(ValueError, TypeError):
            return pd.to_datetime(numbers.astype("Int64").astype("string"), format=_COMPACT_FORMATS[digits])
    for power, unit in enumerate(("s", "ms", "us", "ns")):
        if _EPOCH_SECONDS[0] <= low / 1000**power and high / 1000**power <= _EPOCH_SECONDS[1]:
            times = pd.to_datetime(numbers, unit=unit)
            times = times.dt.round("us") if numbers.dtype.kind == "f" else times
            times.attrs[EPOCH] = True
            return times
    if serial and _SERIAL_DAYS[0] <= low and high <= _SERIAL_DAYS[1]:
        times = pd.to_datetime(numbers, unit="D", origin="1899-12-30")
        # Days are often saved with five decimals, which is just under a second.
        distinct = times.nunique()
        units = (unit for unit, least in (("min", 0.5), ("s", 0.05)) if _is_near(times, unit, least))
        rounded = times.dt.round(next(units, "s"))
        return rounded if rounded.nunique() == distinct else times.dt.round("ms")
    return None


def _is_near(times: pd.Series, unit: str, seconds: float) -> bool:
    return bool((times - times.dt.round(unit)).abs().max().total_seconds() <= seconds)


def _in_nanoseconds(times: pd.Series) -> pd.Series:
    return times.where(times.dt.year.between(1700, 2200)).dt.as_unit("ns") if times.dt.unit != "ns" else times


def _split(text: Column) -> list[tuple[list[str], np.ndarray]]:
    """The distinct days and times of day, each with every row's number among them: each is parsed only once.

    The time of day starts two characters before the first colon.
    """
    if any(_MANY_HOURS.fullmatch(end.as_py() or "") for end in (text[0], text[-1])):
        return [([""], np.zeros(len(text), np.int8)), _distinct(text.cast(pa.binary()))]
    colons = pc.find_substring(text, ":")
    raw = text.cast(pa.binary())
    days, clocks = raw, None
    for colon in colons.unique().drop_null().to_pylist():
        if 0 < colon < _LONGEST:
            cut, chosen = max(colon - 2, 0), pc.equal(colons, colon)
            day, clock = pc.binary_slice(raw, 0, cut), pc.binary_slice(raw, cut, _LONGEST)
            everywhere = pc.all(chosen).as_py()
            days = day if everywhere else pc.if_else(chosen, day, days)
            clocks = clock if everywhere else pc.if_else(chosen, clock, b"0:00" if clocks is None else clocks)
    return [_distinct(days), (["0:00"], np.zeros(len(text), np.int8)) if clocks is None else _distinct(clocks)]


def _distinct(parts: Column) -> tuple[list[str], np.ndarray]:
    encoded = parts.dictionary_encode().combine_chunks()
    texts = [part.decode(errors="replace").rstrip(" T_,-").lstrip(" _,-") for part in encoded.dictionary.to_pylist()]
    return texts, pc.fill_null(encoded.indices, -1).to_numpy()


def _read_clocks(clocks: pa.Array) -> tuple[pd.TimedeltaIndex, pd.TimedeltaIndex]:
    """The time since midnight, and that ahead of UTC if the text says. A last entry stands for no clock."""
    found = pc.extract_regex(pa.concat_arrays([clocks, pa.nulls(1, pa.string())]), _CLOCK)
    hour, minute, second, fraction, half, zone = found.flatten()
    digits = (hour, minute, pc.utf8_lpad(second, 2, "0"), pc.utf8_rpad(fraction, 9, "0"))
    hours, minutes, seconds, parts = (np.asarray(one.cast(pa.int64()).fill_null(0)) for one in digits)
    is_afternoon, has_half = (mask(pc.match_substring_regex(half, letters)) for letters in ("[Pp]", "."))
    hours = np.where(has_half, hours % 12 + 12 * is_afternoon, hours)
    of_day = pd.to_timedelta((3600 * hours + 60 * minutes + seconds) * SECOND + parts).where(mask(found.is_valid()))
    zones = zone.dictionary_encode(null_encoding="encode")
    offsets = pd.to_timedelta(list(map(_offset, zones.dictionary.to_pylist())))[zones.indices.to_numpy()]
    is_absurd = abs(offsets) >= pd.Timedelta(DAY)
    return of_day.where(~is_absurd), offsets.where(~is_absurd)


def _offset(zone: str | None) -> timedelta | None:
    if stated := _OFFSET.search(zone or ""):
        return int(stated[1] + "1") * timedelta(hours=int(stated[2]), minutes=int(stated[3] or 0))
    return timedelta(0) if (zone or "").strip() else None


def _read_days(cells: Cells, name: str, days: list[str], codes: np.ndarray, options: TableOptions) -> pd.DatetimeIndex:
    """Read all days in the order of day, month and year that fits most. A last entry stands for no day."""
    readings = {
        order: pd.DatetimeIndex([*(_read_day(day, order) for day in days), None]).as_unit("ns")
        for order in ("day-first", "month-first", "year-first")
    }
    most = max(dates.notna().sum() for dates in readings.values())
    fitting = {order: dates for order, dates in readings.items() if dates.notna().sum() == most}
    first, *others = fitting.values()
    differs = np.any([dates.asi8 != first.asi8 for dates in others], axis=0)
    if not differs.any():
        return first
    if options.dates in fitting:
        return fitting[options.dates]
    code = int(np.argmax(differs))
    choices = " or ".join(
        f"--set tables.dates={order}" + (f" ({dates[code]:%d %B %Y})" if pd.notna(dates[code]) else "")
        for order, dates in fitting.items()
    )
    raise cells.error(int(np.argmax(codes == code)), name, f"is an ambiguous date. Choose with {choices}.")


def _read_day(text: str, order: str) -> datetime | None:
    try:
        if len(text) > _LONGEST:
            return None
        if numbers := _THREE_NUMBERS.fullmatch(text):
            day = _from_three_numbers(numbers, order)
        elif re.fullmatch(rf".*({_MONTH}.*\d.*|\d.*{_MONTH}.*)|\d{{8}}|\d{{4}}-\d\d", text):
            for english, names in _MONTHS.items():
                text = re.sub(rf"(?i)(?<=\d)\W*(?:{names})[^\W\d]*\W*", f" {english} ", text)
            day = date_parser.parse(text, default=datetime(1, 1, 1), dayfirst=not text[:4].isdigit(), ignoretz=True)
        else:
            return None
    except (ValueError, OverflowError):
        return None
    return day if day and 1700 <= day.year <= 2200 else None


def _from_three_numbers(numbers: re.Match[str], order: str) -> datetime | None:
    first, separator, second, third = numbers.groups()
    # Nobody puts the month first between dots, and a short year comes first only between dashes.
    if len(first) == 4 or (order == "year-first" and separator == "-" and len(third) <= 2):
        year, month, day = first, second, third
    elif order == "day-first":
        day, month, year = first, second, third
    elif order == "month-first" and separator != ".":
        month, day, year = first, second, third
    else:
        return None
    return datetime.strptime(f"{year} {month} {day}", "%Y %m %d" if len(year) == 4 else "%y %m %d")
