"""The lines below the header of a CSV or TSV file, as Arrow's columns."""

import codecs
import csv
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from gridsentry.base.errors import InputError
from gridsentry.cases.tables.cells import is_text
from gridsentry.cases.tables.layout import Layout, Row, is_datum
from gridsentry.cases.tables.numbers import GAP_WORDS


def split_fields(line: str, separator: str) -> Row:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def check_width(path: Path, line: int, row: Row, width: int) -> None:
    if any(row[width:]):
        raise InputError(
            f"{path}, line {line}: it has {len(row)} fields, and the header has {width}. Put quotes around "
            "values that hold the separator, or name the header's line with --set tables.header_line=N."
        )


class Parser:
    """Arrow's CSV parser, which keeps a row for every line, also for those with too few fields."""

    def __init__(
        self, path: Path, encoding: str, separator: str, layout: Layout, names: list[str], line_length: int
    ) -> None:
        self.path, self.separator, self.layout, self.names = path, separator, layout, names
        # Arrow reads UTF-8, with or without a byte-order mark, without Python's help.
        self.encoding = codecs.lookup(encoding).name.removesuffix("-sig")
        # Large blocks give large pieces of each column, whose memory can be handed back one by one.
        self.block_size = min(max(2**23, 256 * line_length), 2**28)
        self.notes: list[str] = []

    def parse(self, width: int, numeric: list[int], mark: str, is_cut: bool) -> pa.Table:
        """Convert the `numeric` columns at once. Leave out the last line if it `is_cut` short."""
        types = dict.fromkeys(self.names, pa.string())
        types.update({self.names[position]: pa.float64() for position in numeric if position < width})
        uneven: dict[int, str] = {}

        def set_aside(row: arrow_csv.InvalidRow) -> str:
            uneven[row.number] = row.text
            return "skip"

        convert = arrow_csv.ConvertOptions(
            column_types=types,
            # A bad reading ends a hold, and an empty cell does not.
            null_values=[word for word in GAP_WORDS if word.lower() != "bad"],
            decimal_point=mark,
            include_columns=self.names,
            include_missing_columns=True,
        )
        with self.path.open("rb") as file:
            table = arrow_csv.read_csv(
                file,
                arrow_csv.ReadOptions(
                    column_names=self.names[:width],
                    skip_rows=self.layout.skipped,
                    use_threads=False,
                    block_size=self.block_size,
                    encoding=self.encoding,
                ),
                arrow_csv.ParseOptions(
                    delimiter=self.separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=set_aside,
                ),
                convert,
            )
        if is_cut:
            last = self.layout.skipped + len(table) + len(uneven)
            if uneven.pop(last, None) is None:
                table = table[:-1]
            self.notes[:] = [f"Line {last:,} is cut short, and was left out. If it is whole, give it a line end."]
        return self._insert(table, uneven) if uneven else table

    def _insert(self, table: pa.Table, uneven: dict[int, str]) -> pa.Table:
        """Put back the lines that Arrow set aside, filled up with empty cells."""
        rows = []
        for line, text in uneven.items():
            row = split_fields(text, self.separator)
            if len(row) == 1 and not is_datum(row[0]):
                if row[0] and len(self.notes) < 3:
                    self.notes.append(f"Line {line} is a remark, and was left out.")
                row = []
            check_width(self.path, line, row, len(self.layout.header))
            rows.append([cell or None for cell in row] + [None] * len(self.names))
        columns = [pa.array([row[position] for row in rows], pa.string()) for position in range(len(self.names))]
        if any(
            column.null_count < len(rows) and not is_text(old)
            for column, old in zip(columns, table.columns, strict=True)
        ):
            raise pa.ArrowInvalid("Uneven lines are read as text.")
        added = pa.table(columns, names=self.names).cast(table.schema)
        is_added = np.zeros(len(table) + len(added), dtype=bool)
        is_added[np.array(list(uneven)) - self.layout.skipped - 1] = True
        order = np.where(is_added, len(table) + is_added.cumsum(), (~is_added).cumsum()) - 1
        return pa.concat_tables([table, added]).take(order)
