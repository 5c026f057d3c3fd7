"""CSV and TSV files. The first lines give the layout, and Arrow parses the rest."""

import os
import re
from collections import Counter
from collections.abc import Collection
from itertools import islice, zip_longest
from pathlib import Path

import numpy as np
import pyarrow as pa

from gridsentry.base.errors import InputError
from gridsentry.base.limits import MAX_CHANNELS, MAX_TABLE_ROWS
from gridsentry.cases.tables.cells import Cells, check_size, column_names, is_text, trimmed
from gridsentry.cases.tables.layout import HEAD_ROWS, Row, find_layout, is_datum
from gridsentry.cases.tables.numbers import GAP_WORDS, PROOFS
from gridsentry.cases.tables.options import TableOptions
from gridsentry.cases.tables.parser import Parser, check_width, split_fields
from gridsentry.cases.tables.unfinished import is_unfinished

# In order of preference: a comma may also be a decimal mark.
SEPARATORS = "\t;,|"
# Lines are read for the layout until they hold this much, so that a wide file costs little more.
_HEAD_CHARACTERS = 2**18
_LEAST_HEAD_ROWS = 12
# The last line is compared with at most so many before it.
_TAIL_ROWS = 200
_MAX_LINE = 100 * MAX_CHANNELS
# Up to 15 digits before the mark: longer numbers are times that a float would round.
_PLAIN_NUMBER = r"[-+]?\d{{1,15}}({mark}\d*)?([eE][-+]?\d+)?"


def read_delimited(path: Path, options: TableOptions, known_names: Collection[str]) -> Cells:
    lines = _head(path, options.encoding)
    separator = _separator(lines[max((options.header_line or 1) - 1, 0) :])
    rows = [split_fields(line, separator) for line in lines]
    layout = find_layout(rows, options.header_line, known_names)
    body = [row for row in rows[layout.skipped :] if any(row)]
    widths = Counter(map(len, body)) or Counter([len(layout.header)])
    width = widths.most_common(1)[0][0]
    names = column_names(layout.header + [""] * (width - len(layout.header)))
    if not body and len(lines) < HEAD_ROWS:
        return Cells(str(path), dict.fromkeys(names, pa.chunked_array([], pa.string())), np.arange(0))
    _check_estimated_size(path, lines[layout.skipped :], body, len(names))
    for number, row in enumerate(rows[layout.skipped :], layout.skipped + 1):
        check_width(path, number, row, len(layout.header))

    mark, numeric = (".", []) if known_names else _plain_number_columns(body, separator)
    line_length = max(map(len, lines))
    # Labels and maps are typed by hand, so their rows show no habit that the last one could break.
    is_cut = not known_names and _ends_unfinished(path, options.encoding, separator, layout.skipped, line_length)
    parser = Parser(path, options.encoding, separator, layout, names, line_length)
    try:
        table = parser.parse(width, numeric, mark, is_cut)
    except pa.ArrowInvalid:
        # Further down, a cell is not a plain number.
        table = parser.parse(width, [], mark, is_cut)
    columns = {
        name: trimmed(column) if is_text(column) else column for name, column in zip(names, table.columns, strict=True)
    }
    first = layout.skipped + 1
    return Cells(
        str(path),
        columns,
        np.arange(first, first + len(table)),
        separator=separator,
        decimal_marks={mark} if numeric and _proves(body, mark) else None,
        notes=layout.notes + parser.notes,
        units=dict(zip(names, layout.units, strict=False)),
    )


def _head(path: Path, encoding: str) -> list[str]:
    lines: list[str] = []
    size = 0
    with path.open(encoding=encoding) as file:
        for line in islice(iter(lambda: file.readline(_MAX_LINE), ""), HEAD_ROWS):
            if "\0" in line or len(line) == _MAX_LINE:
                raise InputError(f"{path} is not a CSV, Parquet or Excel table. Save it as CSV UTF-8.")
            lines.append(line.rstrip("\n"))
            size += len(line)
            if size > _HEAD_CHARACTERS and len(lines) >= _LEAST_HEAD_ROWS:
                break
    if not any(map(str.strip, lines)):
        raise InputError(f"{path} is empty.")
    return _with_wrapped_cells_joined(lines)


def _ends_unfinished(path: Path, encoding: str, separator: str, skipped: int, line_length: int) -> bool:
    with path.open("rb") as file:
        # The first bytes may be a byte-order mark, and no encoding has units of more than four.
        first = file.read(4)
        tail_bytes = min(_TAIL_ROWS * line_length, max(_HEAD_CHARACTERS, _LEAST_HEAD_ROWS * line_length))
        start = max(file.seek(0, os.SEEK_END) - tail_bytes, 4) // 4 * 4
        file.seek(start)
        text = (first + file.read()).decode(encoding, errors="ignore")
    if text.endswith(("\n", "\r")):
        return False
    lines = re.split(r"\r\n?|\n", text)[skipped if start == 4 else max(skipped, 1) :]
    if lines and _has_open_quote(lines[-1]):
        return True
    *earlier, last = [split_fields(line, separator) for line in lines] or [[]]
    return is_unfinished(last, [row for row in earlier if any(map(is_datum, row))])


def _has_open_quote(line: str) -> bool:
    return line.count('"') % 2 == 1 and re.search(rf'(^|[{SEPARATORS}])"[^"]*$', line) is not None


def _with_wrapped_cells_joined(lines: list[str]) -> list[str]:
    """Move a row whose quoted cell spans lines to the last of them, so that every row keeps its line's number."""
    lines = list(lines)
    for number in range(len(lines) - 1):
        if _has_open_quote(lines[number]):
            lines[number : number + 2] = "", f"{lines[number]} {lines[number + 1]}"
    return lines


def _separator(lines: list[str]) -> str:
    """The separator that cuts the most lines into the same number of fields."""
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in lines if line.strip()]
    # One column of numbers with decimal commas is not two columns without a header.
    one_name = len(unquoted) > 1 and "," not in unquoted[0] and not is_datum(unquoted[0])
    if one_name and all(re.fullmatch(r"-?\d+,\d+|-?\d+", line) for line in unquoted[1:]):
        return ";"

    def agreeing_lines(separator: str) -> int:
        counts = Counter(line.count(separator) for line in unquoted if separator in line)
        return max(counts.values(), default=0)

    best = max(SEPARATORS, key=agreeing_lines)
    return best if agreeing_lines(best) else ","


def _check_estimated_size(path: Path, lines: list[str], body: list[Row], width: int) -> None:
    """Refuse a file far past the limits before it is parsed. Its later lines may be twice as long."""
    rows = path.stat().st_size // (max(map(len, lines), default=0) + 1) // 2 if body else 0
    check_size(str(path), rows, width, MAX_TABLE_ROWS)


def _proves(body: list[Row], mark: str) -> bool:
    proof = re.compile(PROOFS[mark])
    return any(proof.fullmatch(cell) for row in body for cell in row)


def _plain_number_columns(body: list[Row], separator: str) -> tuple[str, list[int]]:
    """The decimal mark, if the first rows leave no doubt, and the columns that Arrow can convert at once."""
    marks = [mark for mark in ".," if _proves(body, mark)] or ["."] * (separator == ",")
    if len(marks) != 1 or marks[0] == separator:
        return ".", []
    number = re.compile(_PLAIN_NUMBER.format(mark=re.escape(marks[0])))
    columns = enumerate(zip_longest(*body, fillvalue=""))
    # The first column stays text: it tells an empty row from a row of gaps, and it labels totals.
    return marks[0], [
        position
        for position, cells in islice(columns, 1, None)
        if all(number.fullmatch(cell) for cell in set(cells) - GAP_WORDS) and set(cells) - GAP_WORDS
    ]
