"""From the lines of a CSV feed whose format is known to arrivals."""

import csv
import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from gridsentry.base.arrays import Flags, Floats
from gridsentry.base.errors import InputError
from gridsentry.cases.live.plan import Plan
from gridsentry.cases.live.source import Arrival
from gridsentry.cases.live.text_cells import NO_TIME, Times, numbers_of, plain_numbers, text_of
from gridsentry.cases.live.text_format import TextFormat
from gridsentry.cases.tables.cells import column_names, tidy_name
from gridsentry.cases.tables.clock import Ticks
from gridsentry.cases.tables.delimited import SEPARATORS
from gridsentry.cases.tables.layout import HEAD_ROWS, Row, find_layout, is_datum
from gridsentry.cases.tables.numbers import GAP_WORDS
from gridsentry.cases.tables.options import TableOptions
from gridsentry.cases.tables.parser import split_fields
from gridsentry.cases.tables.quality import marked_bad, says_bad
from gridsentry.cases.tables.table import listed
from gridsentry.cases.tables.times import SECOND
from gridsentry.cases.tables.unfinished import is_unfinished

logger = logging.getLogger(__name__)

UNREADABLE_LINES = "unreadable lines"
# The latest rows show whether a last line without its end is whole.
TAIL_ROWS, TAIL_CHARACTERS = 50, 2**15


class TextReader:
    """A header may come again at any point, with its columns in another order. Columns go by their names."""

    def __init__(self, name: str, form: TextFormat, plan: Plan, options: TableOptions, counts: Counter[str]) -> None:
        self._name, self.form, self._plan, self._options, self._counts = name, form, plan, options, counts
        self._times, self._names = Times(form, plan, options), list(form.names)
        self._rows = 0
        # The lines of words since the last data, and whether the file has had no data yet.
        self._words: list[str] = []
        self._at_start = False
        self._tail: list[str] = []
        self._reasons: set[str] = set()
        # Whether a header with other columns is refused: on a restart it shows another feed, and later a loss.
        self.refuses_missing = self.refuses_more = False

    def begin_file(self) -> None:
        self._words, self._at_start, self._times.may_differ = [], True, True

    def is_whole(self, line: str) -> bool:
        """For a last line without a line end."""
        try:
            *earlier, last = (split_fields(one, self.form.separator) for one in (*self._tail, line))
        except csv.Error:
            return False
        return line.count('"') % 2 == 0 and not is_unfinished(last, earlier)

    def read(self, lines: Sequence[str]) -> list[Arrival]:
        arrivals: list[Arrival] = []
        rows: list[Row] = []
        for line in lines:
            if self._at_start:
                self._take_separator(line.removeprefix("\ufeff"))
            try:
                row = split_fields(line.replace("\0", "").removeprefix("\ufeff"), self.form.separator)
            except csv.Error:
                self._drop([line], "cannot be split into fields")
                continue
            if not any(row):
                continue
            if line in self.form.header or self._is_words(row):
                self._words = [*self._words[-HEAD_ROWS:], line.removeprefix("\ufeff")]
                continue
            if self._words:
                arrivals, rows = arrivals + self._arrivals(rows), []
                self._take_header(row)
            self._at_start = False
            if any(row[len(self._names) :]):
                self._drop([line], "has more fields than the header")
            else:
                rows.append(row + [""] * (len(self._names) - len(row)))
        if rows:
            self._tail = [*self._tail, *filter(None, lines[-TAIL_ROWS:])][-TAIL_ROWS:]
            self._tail = self._tail[-max(TAIL_CHARACTERS // len(self._tail[-1]), 2) :]
            self.refuses_missing = self.refuses_more = False
        return arrivals + self._arrivals(rows)

    def state(self) -> dict[str, Any]:
        times = {"context": self._times.context, "last": self._times.last, "rows": self._rows}
        return times | {"names": self._names, "words": self._words, "at_start": self._at_start, "tail": self._tail}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self._times.context, self._times.last, self._rows = saved["context"], saved["last"], saved["rows"]
        self._names, self._words, self._at_start = saved["names"], saved["words"], saved["at_start"]
        self._tail = saved["tail"]

    def _drop(self, lines: Sequence[str], reason: str) -> None:
        self._counts[UNREADABLE_LINES] += len(lines)
        if lines and reason not in self._reasons:
            self._reasons.add(reason)
            logger.warning("A line of %s %s: %.80r. Such lines are dropped, and counted.", self._name, reason, lines[0])

    def _take_separator(self, line: str) -> None:
        """A header with the known names may show another separator, which often brings another decimal mark."""
        known = {*self.form.time_columns, *self.form.names[:2]}
        for separator in SEPARATORS.replace(self.form.separator, ""):
            names = {tidy_name(cell.strip('" ')) for cell in line.split(separator)}
            if len(known) > 1 and known.issubset(names):
                self.form = replace(self.form, separator=separator, decimal_marks=[], header=[])

    def _is_words(self, row: Row) -> bool:
        """Whether a row is a header, a title or a remark. A title may hold a date or a number."""
        if row[0].startswith("# "):
            return True
        if self._at_start:
            known = not self._words and len(row) != len(self._names)
            if known or sum(map(is_datum, row)) < min(2, len(row)) * (not self._has_header()):
                return True
        return not any(map(is_datum, row)) and not GAP_WORDS.issuperset(row)

    def _has_header(self) -> bool:
        needed = set(self.form.time_columns or self._plan.tags)
        rows = (split_fields(line, self.form.separator) for line in self._words)
        return any(not needed.isdisjoint(map(tidy_name, row)) for row in rows)

    def _take_header(self, first_row: Row) -> None:
        form, words, self._words = self.form, self._words, []
        if not self._at_start:
            # Among them may be all that was written of a row.
            rows = [split_fields(line, form.separator) for line in words if line not in form.header]
            self._counts[UNREADABLE_LINES] += sum(row[0][:1].isdigit() for row in rows)
        if form.header and set(form.header).issubset(words):
            self._names = list(form.names)
            return
        rows = [split_fields(line, form.separator) for line in words]
        if max(sum(map(bool, row)) for row in rows) < min(2, len(form.names)):
            return
        layout = find_layout([*rows, first_row, first_row], None, ())
        if not any(layout.header):
            return self._drop(words * self._at_start, "is neither a header nor a whole row")
        names = column_names(layout.header + [""] * (len(first_row) - len(layout.header)))
        watched = [self._plan.tags[column] for column in self._plan.columns]
        needed = [*form.time_columns, *form.tag_columns, *form.value_columns]
        if not self._at_start and set(names).isdisjoint([*needed, *watched]):
            self._counts[UNREADABLE_LINES] += sum(not row[0][:1].isdigit() for row in rows)
            return
        missing = [name for name in (*needed, *(() if form.tag_columns else watched)) if name not in names]
        more = [] if form.tag_columns else [name for name in names if name not in form.names]
        lacks_all = not form.tag_columns and set(watched).issubset(missing)
        if (
            lacks_all
            or set(missing) & set(needed)
            or (missing and self.refuses_missing)
            or (more and self.refuses_more)
        ):
            differences = [f"lacks {listed(missing)}"] * bool(missing) + [f"has {listed(more)} besides"] * bool(more)
            raise InputError(
                f"The state is for other columns: {self._name} {', and '.join(differences)}. "
                "Choose another folder for the state."
            )
        if missing:
            logger.warning("%s no longer has the columns %s.", self._name, listed(missing))
        self._names = names

    def _arrivals(self, rows: list[Row]) -> list[Arrival]:
        form, place = self.form, {name: column for column, name in enumerate(self._names)}
        if rows and form.time_columns:
            ticks = self._times.read([[row[place[name]] for name in form.time_columns] for row in rows])
        else:
            ticks = (self._rows + np.arange(len(rows))) * SECOND
        is_sound = ticks != NO_TIME
        for name in form.tag_columns:
            is_sound &= np.array([bool(row[place[name]]) for row in rows], bool)
        self._drop(
            [form.separator.join(row) for row in compress(rows, ~is_sound)], "has no time like the others, or no tag"
        )
        rows, ticks, self._rows = list(compress(rows, is_sound)), ticks[is_sound], self._rows + len(rows)
        if not rows:
            return []
        columns = dict(zip(self._names, zip(*rows, strict=False), strict=False))
        return list(self._long(columns, ticks) if form.tag_columns else self._wide(columns, ticks))

    def _wide(self, columns: Mapping[str, Sequence[str]], ticks: Ticks) -> Iterator[Arrival]:
        others = {*self._plan.left_out, *self.form.time_columns}
        tags = tuple(name for name in columns if name not in others)
        values, bad = self._values(columns, tags)
        # An empty cell is no reading, unless its tag is alone.
        is_read = ~np.isnan(values) | bad | (len(self._plan.tags) == 1 == len(tags))
        are_whole = np.asarray(is_read.all(axis=1))
        for tick, row, read, is_whole in zip(ticks.tolist(), values, is_read, are_whole, strict=True):
            yield Arrival(tick, tags, row) if is_whole else Arrival(tick, tuple(compress(tags, read)), row[read])

    def _long(self, columns: Mapping[str, Sequence[str]], ticks: Ticks) -> Iterator[Arrival]:
        form, start = self.form, 0
        values = self._values(columns, form.value_columns)[0]
        labels = list(map(" ".join, zip(*(columns[name] for name in form.tag_columns), strict=True)))
        suffixes = [f" {name}" for name in form.value_columns] if len(form.value_columns) > 1 else [""]
        times, seen = ticks.tolist(), set[str]()
        for row in range(len(labels) + 1):
            if row == len(labels) or times[row] != times[start] or labels[row] in seen:
                tags = tuple(label + suffix for label in labels[start:row] for suffix in suffixes)
                yield Arrival(times[start], tags, values[start:row].ravel())
                start, seen = row, set()
            seen.update(labels[row : row + 1])

    def _values(self, columns: Mapping[str, Sequence[str]], names: Sequence[str]) -> tuple[Floats, Flags]:
        """The numbers of these columns, and the cells in which a reading came and was bad."""
        values, is_plain = plain_numbers([columns[name] for name in names], self.form)
        bad = np.zeros(values.shape, bool)
        for place, name in enumerate(names):
            if (quality := self.form.qualities.get(name, "")) in columns:
                bad[place] = marked_bad(text_of(columns[quality]))
            if not is_plain[place]:
                values[place] = numbers_of(text := text_of(columns[name]), self.form, self._options, self._counts)
                if np.isnan(values[place]).any():
                    bad[place] |= says_bad(text)
        return np.where(bad, np.nan, values).T.copy(), bad.T
