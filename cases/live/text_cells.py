"""Times and numbers from a few rows at once. What a replay would refuse is left out here, and the rest is kept."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridsentry.base.arrays import Flags, Floats
from gridsentry.base.errors import InputError
from gridsentry.cases.live.plan import Plan
from gridsentry.cases.live.text_format import TextFormat
from gridsentry.cases.tables.cells import Cells, Column, mask
from gridsentry.cases.tables.clock import Ticks, nanoseconds
from gridsentry.cases.tables.layout import Row
from gridsentry.cases.tables.numbers import flag_values, matches, to_numbers
from gridsentry.cases.tables.options import TableOptions
from gridsentry.cases.tables.time_column import take_time
from gridsentry.cases.tables.times import DAY

UNREADABLE_VALUES = "unreadable values"
NO_TIME = -(2**63)
# The latest times are read again with the new ones, since one row alone does not show how times are written.
CONTEXT_ROWS = 12
DATE_ORDERS: tuple[Literal["day-first", "month-first", "year-first"], ...] = ("day-first", "month-first", "year-first")


def text_of(column: Sequence[str]) -> Column:
    return pa.chunked_array([[cell or None for cell in column]], pa.string())


def cells_of(columns: Mapping[str, Sequence[str]], form: TextFormat) -> Cells:
    texts = {name: text_of(one) for name, one in columns.items()}
    rows = len(next(iter(columns.values()), ()))
    return Cells("", texts, np.arange(rows), separator=form.separator, decimal_marks=set(form.decimal_marks) or None)


def plain_numbers(columns: Sequence[Sequence[str]], form: TextFormat) -> tuple[Floats, Flags]:
    """The values of all columns at once, a row for each, and which columns hold only plain numbers and empty cells."""
    text = pa.array(list(chain.from_iterable(columns)), pa.string())
    marks = form.decimal_marks or (["."] if form.separator == "," else [])
    fraction = rf"([{marks[0]}]\d+)?" if len(marks) == 1 else ""
    is_number = matches(text, rf"-?\d{{1,20}}{fraction}([eE][-+]?\d\d?)?")
    values = pc.replace_substring(pc.if_else(is_number, text, None), ",", ".").cast(pa.float64())
    is_plain = mask(pc.or_(is_number, pc.equal(text, ""))).reshape(len(columns), -1).all(axis=1)
    return np.array(values).reshape(len(columns), -1), np.asarray(is_plain)


def numbers_of(text: Column, form: TextFormat, options: TableOptions, counts: Counter[str]) -> Floats:
    """NaN for a word, unless it says true or false."""
    has_digit = pc.match_substring_regex(text, r"^[^#]*\pN")
    values = _numbers(pc.if_else(has_digit, text, None), form, options, counts)
    is_word: Flags = mask(pc.invert(has_digit))
    return np.where(is_word, flag_values(text), values) if is_word.any() else values


def _numbers(text: Column, form: TextFormat, options: TableOptions, counts: Counter[str]) -> Floats:
    marks = set(form.decimal_marks) or None
    cells = Cells("", {"": text}, np.arange(len(text)), separator=form.separator, decimal_marks=marks)
    try:
        return np.asarray(to_numbers(cells, "", options, required=True))
    except InputError:
        if len(text) == 1:
            counts[UNREADABLE_VALUES] += 1
            return np.array([np.nan])
        halves = text[: len(text) // 2], text[len(text) // 2 :]
        return np.concatenate([_numbers(half, form, options, counts) for half in halves])


class Times:
    """`context` holds the cells of the latest times, and `last` the tick of the last of them."""

    def __init__(self, form: TextFormat, plan: Plan, options: TableOptions) -> None:
        only = form.time_columns[0] if len(form.time_columns) == 1 else None
        self._form, self._plan, self._options = form, plan, replace(options, time_column=only)
        self.context: list[Row] = []
        self.last = NO_TIME
        # Another file may write its dates in another way.
        self.may_differ = False

    def read(self, rows: Sequence[Row]) -> Ticks:
        """Each row holds the cells of the time columns. One that is no time like the others gets `NO_TIME`."""
        ticks = self._whole(rows)
        if ticks is None and self.may_differ and self._plan.clock == "dates":
            context, self.context = self.context, []
            if (ticks := self._whole(rows)) is None:
                self.context = context
        if ticks is None and len(rows) > 1:
            return np.append(self.read(rows[: len(rows) // 2]), self.read(rows[len(rows) // 2 :]))
        if ticks is None:
            return np.array([NO_TIME])
        self.context, self.last = [*self.context, *rows[-CONTEXT_ROWS:]][-CONTEXT_ROWS:], int(ticks[-1])
        self.may_differ = False
        return ticks

    def _whole(self, rows: Sequence[Row]) -> Ticks | None:
        found = self._ticks(rows, self._options)
        if found is None and self.last != NO_TIME and self._options.dates is None:
            # Of the ways to read 05/06, the one that goes on from the last time is right.
            ways = [self._ticks(rows, replace(self._options, dates=order)) for order in DATE_ORDERS]
            return min((way for way in ways if way is not None), key=self._distance, default=None)
        return found

    def _distance(self, ticks: Ticks) -> float:
        return float(np.abs(np.diff(ticks.astype(float), prepend=self.last)).sum())

    def _ticks(self, rows: Sequence[Row], options: TableOptions) -> Ticks | None:
        known = len(self.context)
        columns = dict(zip(self._form.time_columns, zip(*self.context, *rows, strict=True), strict=True))
        try:
            time = take_time(cells_of(columns, self._form), options)
            if time is None or len(time) < known + len(rows):
                return None
            ticks = nanoseconds(time)
        except InputError:
            return None
        if self._plan.clock == "dates":
            fits = time.dtype.kind == "M" and (time.dt.tz is None) == (self._plan.zone is None)
            return ticks[known:] if fits else None
        if time.dtype.kind == "M":
            return None
        # Times of day count on through each midnight.
        return ticks[known:] + (round((self.last - int(ticks[known - 1])) / DAY) * DAY if known else 0)
