"""From a file or a DataFrame to a `Table`."""

import csv
import json
from collections.abc import Collection
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeAlias

import pandas as pd
import pyarrow as pa

from gridsentry.base.errors import InputError
from gridsentry.cases.files import check_file
from gridsentry.cases.foreign_files import refuse_foreign
from gridsentry.cases.tables.cells import Cells, drop_rows_without_data
from gridsentry.cases.tables.delimited import read_delimited
from gridsentry.cases.tables.long import steps_of_long_table, tag_columns, widen
from gridsentry.cases.tables.options import TableOptions
from gridsentry.cases.tables.table import Table
from gridsentry.cases.tables.time_column import take_time
from gridsentry.cases.tables.typed import read_frame, read_parquet, read_workbook
from gridsentry.cases.tables.wide import wide_table

Source: TypeAlias = str | Path | pd.DataFrame

_IGNORED = "as asked"
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET = (".parquet", ".pq", ".parq")


def read_table(
    source: Source,
    options: TableOptions | None = None,
    *,
    ignore: Collection[str] = (),
    keep: Collection[str] = (),
    period: int | None = None,
) -> Table:
    """Read the numbers of a CSV, TSV, Parquet or Excel file, or of a DataFrame, in time order.

    `ignore` holds names or patterns of columns to leave out. True/false columns are kept only if they are
    named like a status channel, or listed in `keep`. A long table gets a column per tag; it is thinned
    at once if it is to be resampled every `period` nanoseconds.
    """
    options = options or TableOptions()
    cells = read_cells(source, options)
    left_out = dict.fromkeys(_matching(cells.columns, ignore), _IGNORED)
    for name in left_out:
        cells.remove(name)
    if not len(cells.lines):
        raise InputError(f"{cells.source} has no rows of data.")
    first_column = next(iter(cells.columns), "")
    time = take_time(cells, options)
    if time is None:
        time = steps_of_long_table(cells, options)
    if time is not None and (tags := tag_columns(cells, time, options)):
        table = without_columns(widen(cells, time, tags, options, period, keep), ignore)
    else:
        table = wide_table(cells, time, options, keep, first_column)
    table = replace(table, left_out=left_out | table.left_out)
    if table.values.empty:
        reasons = " ".join(line for line in table.describe() if line.startswith("Left out"))
        raise InputError(
            f"{cells.source} has no column of numbers. {reasons} Give it a header, and a column per channel, "
            "separated by commas, semicolons or tabs."
        )
    return table


def read_cells(source: Source, options: TableOptions, known_names: Collection[str] = ()) -> Cells:
    """A table's cells as they stand, for tables of records. A row with one of `known_names` is the header."""
    cells = read_frame(source) if isinstance(source, pd.DataFrame) else _read_file(Path(source), options, known_names)
    if not isinstance(source, pd.DataFrame) and Path(source).suffix.lower() not in _PARQUET:
        drop_rows_without_data(cells)
    return cells


def _read_file(path: Path, options: TableOptions, known_names: Collection[str]) -> Cells:
    check_file(path, "file")
    refuse_foreign(path)
    try:
        if path.suffix.lower() in _PARQUET:
            return read_parquet(path)
        if path.suffix.lower() in _WORKBOOKS:
            return read_workbook(path, options, known_names)
        return read_delimited(path, options, known_names)
    except (UnicodeError, LookupError, OSError, csv.Error, json.JSONDecodeError, pa.ArrowException) as error:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            remedy = "Save it as CSV UTF-8, or name its encoding, as in --set tables.encoding=cp1252 (or utf-16)."
            raise InputError(f"{path} is not {options.encoding.removesuffix('-sig')} text. {remedy}") from error
        raise InputError(f"Cannot read {path}: {error}. Save it again as CSV, Parquet or Excel.") from error


def without_columns(table: Table, patterns: Collection[str]) -> Table:
    names = _matching(table.values.columns, patterns)
    left_out = table.left_out | dict.fromkeys(names, _IGNORED)
    return replace(table, values=table.values.drop(columns=names), left_out=left_out) if names else table


def is_match(name: str, pattern: str) -> bool:
    return name.casefold() == pattern.strip().casefold() or fnmatchcase(name, pattern)


def _matching(names: Collection[str], patterns: Collection[str]) -> list[str]:
    return [name for name in names if any(is_match(name, pattern) for pattern in patterns)]
