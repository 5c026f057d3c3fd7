"""Find the header among a table's first rows, below any titles and above any units."""

import re
from collections.abc import Collection, Sequence
from itertools import accumulate, zip_longest
from typing import NamedTuple

from gridsentry.base.errors import InputError
from gridsentry.cases.tables.cells import plain
from gridsentry.cases.tables.numbers import GAP_WORDS

Row = list[str]

# Rows in which the header is sought, and enough columns to tell it from the data.
HEAD_ROWS = 200
_TELLING_COLUMNS = 200
_MOST_DETAILS = 6
# A number, a date or a time of day.
_DATUM = re.compile(r"[-+−(]?[.,]?\d[\d\s.,:/'’+\-−TZeE)%]*|.*\d:\d\d.*|.*\d[ -][A-Za-z]{3,9}[ -]\d\d+|\w+ \d+, \d{4}")
_UNIT = re.compile(
    r"[\[(].*[\])]|[kMGm]?(W|Wh|V|A|VA|var|VAr|VAR|Var|Hz)|p\.?u\.?|deg(rees?)?|rad|°[CF]?|%|-|m?s|m/s|units?|UTC"
)


class Layout(NamedTuple):
    header: Row
    # Rows above the data, and what became of them.
    skipped: int
    notes: list[str]
    # What a row of units says for each column; empty where it says nothing.
    units: Sequence[str] = ()


def is_datum(cell: str) -> bool:
    return _DATUM.fullmatch(cell) is not None


def find_layout(rows: list[Row], header_line: int | None, known_names: Collection[str]) -> Layout:
    """The header is the row with most of `known_names`, or else the last row of words above the data."""
    head = [row[:_TELLING_COLUMNS] for row in rows]
    data_columns = _data_columns(head)
    if header_line is not None:
        if not 1 <= header_line <= len(rows):
            raise InputError(f"tables.header_line is {header_line}, but must be from 1 to {len(rows)}.")
        block = [header_line - 1]
    else:
        block = _named_row(head, known_names) or _word_rows(head, data_columns) or _first_row(head, data_columns)
    if not block:
        first = next((number for number, row in enumerate(head) if any(map(is_datum, row))), 0)
        return Layout([""] * len(rows[first]), first, ["There is no header: columns are named by position."])

    naming = [number for number in block if not _is_units(head[number]) or _names_time(head[number])] or block
    chosen = max(reversed(naming), key=lambda number: _likeness_to_names(head[number]))
    header = [rows[chosen][0].removeprefix("# "), *rows[chosen][1:]] if rows[chosen] else []
    # Group names are needed where readings share a name, and not where only their time columns do.
    readings = [name for name in rows[naming[-1]] if not _names_time([name])]
    if len(naming) > 1 and _has_repeats(readings) and _has_repeats(_spread(rows[naming[-2]])):
        chosen = naming[-1]
        pairs = zip_longest(_spread(rows[naming[-2]]), rows[chosen], fillvalue="")
        header = [f"{group} {name}" for group, name in pairs]
    last = block[-1]
    if last + 1 < len(head) and (_is_units(head[last + 1]) or _is_rule(head[last + 1])):
        last += 1
    notes = [f"The header is line {chosen + 1}; the data start below line {last + 1}."] if last else []
    unit_rows = [rows[number] for number in range(block[0], last + 1) if number != chosen and _is_units(head[number])]
    units = [cell.strip("[]()-= ") if _UNIT.fullmatch(cell) else "" for cell in next(iter(unit_rows), ())]
    return Layout(header, last + 1, notes, units)


def _body(rows: list[Row]) -> list[Row]:
    """The later rows, which are data even where many titles come first."""
    filled = [row for row in rows if any(row)]
    with_data = [row for row in filled if any(map(is_datum, row))] or filled
    return with_data[len(with_data) // 2 :]


def _data_columns(rows: list[Row]) -> list[int]:
    columns = zip_longest(*_body(rows), fillvalue="")
    return [
        position
        for position, cells in enumerate(columns)
        if sum(map(is_datum, cells)) >= max(1, sum(map(_is_word, cells)))
    ]


def _is_word(cell: str) -> bool:
    return cell not in GAP_WORDS and not is_datum(cell)


def _wide_rows(rows: list[Row]) -> list[int]:
    """The rows that span the table, as a title does not."""
    used = sum(any(cells) for cells in zip_longest(*_body(rows), fillvalue=""))
    return [
        number
        for number, row in enumerate(rows)
        if 2 * sum(map(bool, row)) >= used and any(row[1:] if used > 1 else row)
    ]


def _named_row(rows: list[Row], known_names: Collection[str]) -> list[int]:
    known = set(map(plain, known_names))
    matches = [len(known.intersection(map(plain, row))) for row in rows] if known else [0]
    return [matches.index(max(matches))] if max(matches) else []


def _word_rows(rows: list[Row], data_columns: list[int]) -> list[int]:
    """The last run of wide rows that have words where the data have numbers, with data right below."""
    wide = set(_wide_rows(rows))
    found: list[int] = []
    run: list[int] = []
    data_rows = 0
    for number, row in enumerate(rows):
        cells = [row[position] for position in data_columns if position < len(row)]
        if any(map(is_datum, cells)):
            if run and not (found and rows[run[-1]] in [rows[earlier] for earlier in found]):
                found, data_rows = run, 0
            run = []
            # Details above a table are a few labels with a value each; anything more is the table itself.
            data_rows += 1
            if found and (is_datum(row[0]) or sum(map(is_datum, cells)) > 1 or data_rows > _MOST_DETAILS):
                break
        elif number in wide and any(map(_is_word, cells)):
            run.append(number)
        elif any(row[1:]) and not run and number + 1 in wide:
            run = [number]  # group names over merged cells
    return found


def _first_row(rows: list[Row], data_columns: list[int]) -> list[int]:
    """The first wide row, if it is a header whose names are numbers, or the table is all text."""
    for number in _wide_rows(rows)[:1]:
        row = rows[number]
        words = any(_is_word(row[position]) for position in data_columns if position < len(row))
        counted = len(row) > 1 and row == [str(position) for position in range(len(row))]
        if words or counted or not row[0] or not any(map(is_datum, row)):
            return [number]
    return []


def _names_time(row: Row) -> bool:
    return any(plain(cell) in ("time", "timestamp", "datetime") for cell in row)


def _likeness_to_names(row: Row) -> tuple[int, bool, bool]:
    return len(set(filter(None, row))), _names_time(row), not _is_units(row)


def _is_units(row: Row) -> bool:
    filled = list(filter(None, row))
    if not filled:
        return False
    units = sum(_UNIT.fullmatch(cell) is not None for cell in filled)
    # One-letter units are also common names: A and V for phases, or for currents and voltages.
    telling = any(len(cell) > 1 and _UNIT.fullmatch(cell) for cell in filled) or _has_repeats(row) or not row[0]
    return 2 * units >= len(filled) and telling and not any(map(is_datum, filled))


def _is_rule(row: Row) -> bool:
    """Dashes under the names, or in place of units."""
    return any(row) and not "".join(row).strip("-=")


def _has_repeats(row: Row) -> bool:
    filled = list(filter(None, row))
    return len(set(filled)) < len(filled)


def _spread(groups: Row) -> Row:
    """Give each cell of a merged range the range's text."""
    return list(accumulate(groups, _filled))


def _filled(last: str, cell: str) -> str:
    return cell or last
