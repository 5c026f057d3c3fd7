"""A file's cells under their column names, before anything is made of them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import lru_cache
from typing import SupportsInt, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gridsentry.base.arrays import Flags
from gridsentry.base.errors import InputError, unknown
from gridsentry.base.limits import MAX_CHANNELS, MAX_READINGS, check_limit
from gridsentry.cases.tables.table import listed
from gridsentry.channels import is_status, parse_channel

Column: TypeAlias = pa.ChunkedArray

_SUMMARY = re.compile(r"(grand )?(totals?|sum|summe|gesamt|average|mean|min(imum)?|max(imum)?|count):?", re.I)
_NAME_OR_TIME = re.compile(r"^[^\W\d].*[._]\w|\d:\d\d|\d+([-/.])\d\d?\1\d")
# Rows at the end of a table that are searched for totals.
_SUMMARY_ROWS = 8
_QUOTED_LENGTH = 60
_LARGE_COLUMN_BYTES = 2**22
_NEARLY_THE_SAME = 0.8


@dataclass(eq=False)
class Cells:
    """Columns of trimmed text, with null for an empty cell, or of the type that the file gave them."""

    source: str
    columns: dict[str, Column]
    # Where each row stands in the file, for messages.
    lines: NDArray[np.int64]
    line_word: str = "line"
    # Where commas separate the fields, or the file has types, 1.234 is a fraction unless shown otherwise.
    separator: str = ","
    # The decimal marks that the file's numbers prove; None until that is known.
    decimal_marks: set[str] | None = None
    notes: list[str] = field(default_factory=list)
    # From a row of units below the names.
    units: dict[str, str] = field(default_factory=dict)
    # For each word that stands for a gap: its place among the notes, and the columns that hold it.
    gap_words: dict[str, tuple[int, list[str]]] = field(default_factory=dict)

    def note_gap_word(self, name: str, word: str) -> None:
        """One note for a word, however many columns hold it."""
        place, names = self.gap_words.setdefault(word, (len(self.notes), []))
        names.append(name)
        self.notes[place : place + 1] = [f"In {listed(names)}, words such as {word!r} are gaps."]

    def error(self, row: SupportsInt, name: str, problem: str) -> InputError:
        """The error for one cell; `problem` continues a sentence that starts with its value."""
        value = self.columns[name][int(row)].as_py()
        shown = "an empty cell" if value is None else repr(str(value)[:_QUOTED_LENGTH])
        return InputError(f"{self.source}, {self.line_word} {self.lines[int(row)]}, column {name!r}: {shown} {problem}")

    def drop_rows(self, dropped: Flags, reason: str | None = None) -> None:
        if not dropped.any():
            return
        if reason:
            first = f"{self.line_word} {self.lines[dropped][0]}"
            self.notes.append(f"Rows left out, {reason}: {dropped.sum():,}, from {first}.")
        kept = pa.array(~dropped)
        for name, column in self.columns.items():
            self.columns[name] = column.filter(kept)
        self.lines = self.lines[~dropped]

    def remove(self, name: str) -> None:
        """Let a column go, and hand a large one's memory back, so that the data are never held twice."""
        if self.columns.pop(name).nbytes > _LARGE_COLUMN_BYTES:
            pa.default_memory_pool().release_unused()

    def find(self, names: Iterable[str]) -> str | None:
        """The first of `names` that is a column, whatever its case and spacing."""
        by_spelling = {plain(name): name for name in reversed(self.columns)}
        return next((by_spelling[plain(name)] for name in names if plain(name) in by_spelling), None)

    def chosen(self, what: str, name: str) -> str:
        """The column that the user has named as `what`."""
        found = self.find([name])
        if found is None:
            raise unknown(f"{what} of {self.source}", name, self.columns)
        return found

    def require(self, names: Sequence[str]) -> str:
        name = self.find(names)
        if name is None:
            raise InputError(
                f"{self.source} has no column {names[0]!r}, only {listed(list(self.columns))}. Add it to the header."
            )
        return name

    def refuse_misspelt(self, names: Sequence[str]) -> None:
        """An optional column under a slightly wrong name would be passed over, and change the result."""
        for name in names:
            near = get_close_matches(name, [plain(column) for column in self.columns], cutoff=_NEARLY_THE_SAME)
            if near and self.find([name]) is None and not near[0].startswith(name):
                raise InputError(f"{self.source} has a column {self.find(near)!r}. Did you mean {name!r}? Rename it.")


def text_of(column: Column) -> list[str | None]:
    """A short column of any type as text."""
    return [
        None if cell is None else str(cell).removesuffix(".0" * isinstance(cell, float)) for cell in column.to_pylist()
    ]


@lru_cache(MAX_CHANNELS)
def plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name.casefold())


def is_text(column: Column) -> bool:
    return bool(pa.types.is_string(column.type))


def mask(flags: Column) -> Flags:
    """Arrow's booleans as NumPy's, with null as False."""
    return np.asarray(pc.fill_null(flags, False), dtype=bool)


def trimmed(column: Column) -> Column:
    return pa.chunked_array(map(_trimmed_chunk, column.chunks), pa.string())


def _trimmed_chunk(chunk: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(chunk)
    empty = pc.equal(text, "")
    if pc.any(empty).as_py():
        return pc.if_else(empty, None, text)
    return chunk if text.equals(chunk) else text


def check_size(source: str, rows: int, columns: int, max_rows: int) -> None:
    check_limit(f"columns in {source}", columns, MAX_CHANNELS, "Keep only the channels to watch.")
    check_limit(f"rows in {source}", rows, max_rows, "Use a shorter recording, or longer steps.")
    check_limit(f"cells in {source}", rows * columns, MAX_READINGS, "Use fewer rows or channels.")


def unnamed(position: int) -> str:
    return f"column {position + 1}"


def tidy_name(cell: object) -> str:
    """One spelling for names that look alike, and a channel's own for `Bus.3.VM PU`."""
    name = " ".join(unicodedata.normalize("NFC", str(cell)).split())
    lower = name.lower().replace(" ", "_")
    has_unit = lower.endswith(("_pu", "_mw", "_mvar", "_ka", "_degree"))
    return lower if (has_unit and parse_channel(lower)) or is_status(lower) else name


def column_names(header: Sequence[object]) -> list[str]:
    """Tidy and distinct names: a second `P` is `P (2)`, and a column with no name is `column 3`."""
    names: dict[str, None] = {}
    copies: dict[str, int] = {}
    for position, name in enumerate(map(tidy_name, header)):
        if re.fullmatch(r"|Unnamed: \d+|__index_level_\d+__", name):
            name = unnamed(position)
        distinct = name
        while distinct in names:
            copies[name] = copies.get(name, 1) + 1
            distinct = f"{name} ({copies[name]})"
        names[distinct] = None
    return list(names)


def drop_rows_without_data(cells: Cells) -> None:
    """Drop empty rows, the header where it comes again, and totals below the data."""
    empty = np.ones(len(cells.lines), dtype=bool)
    for column in cells.columns.values():
        if not empty.any():
            break
        empty &= mask(column.is_null())
    cells.drop_rows(empty)

    texts = {name: column for name, column in cells.columns.items() if is_text(column)}
    if not texts:
        return
    repeats = sum(mask(pc.equal(column, name)).astype(np.int32) for name, column in texts.items())
    cells.drop_rows(np.asarray(repeats) >= min(2, len(cells.columns)), "repeating the header")

    labels = cells.columns[next(iter(texts))]
    cells.drop_rows(mask(pc.starts_with(labels, "# ")), "holding remarks")
    labels = cells.columns[next(iter(texts))]
    totals = np.zeros(len(labels), dtype=bool)
    for row in range(len(labels) - 1, max(len(labels) - 1 - _SUMMARY_ROWS, 0), -1):
        if _SUMMARY.fullmatch(labels[row].as_py() or "") and labels.index(labels[row]).as_py() == row:
            # A tag may be called `Total` too, but its row also has a time or a channel.
            others = (str(column[row].as_py() or "") for column in cells.columns.values() if column is not labels)
            totals[row] = not any(map(_NAME_OR_TIME.search, others))
    cells.drop_rows(totals, "holding totals")
