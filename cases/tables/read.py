"""From a file or a DataFrame to a `Table`."""

import csv
import json
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeAlias

import pandas as pd
import pyarrow as pa

from gridsentry.base.errors import InputError
from gridsentry.base.limits import MAX_STEPS, MAX_TABLE_ROWS
from gridsentry.cases.files import check_file
from gridsentry.cases.foreign_files import is_comtrade, refuse_foreign
from gridsentry.cases.tables.cells import Cells, check_size, drop_rows_without_data
from gridsentry.cases.tables.comtrade import read_comtrade
from gridsentry.cases.tables.delimited import read_delimited
from gridsentry.cases.tables.joining import join_tables
from gridsentry.cases.tables.length import parquet_head, text_head
from gridsentry.cases.tables.long import long_readings, steps_of_long_table, tag_columns
from gridsentry.cases.tables.options import TableOptions
from gridsentry.cases.tables.readings import Part
from gridsentry.cases.tables.table import Table, describe_left_out
from gridsentry.cases.tables.tag_clocks import split_by_clock
from gridsentry.cases.tables.time_column import take_time
from gridsentry.cases.tables.typed import read_frame, read_parquet, read_workbook
from gridsentry.cases.tables.wide import wide_table

Source: TypeAlias = str | Path | pd.DataFrame

IGNORED = "as asked"
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq", ".parq")


def read_table(
    source: Source, options: TableOptions | None = None, *, ignore: Collection[str] = (), keep: Collection[str] = ()
) -> Table:
    """Read the numbers of a CSV, TSV, Parquet or Excel file, or of a DataFrame: a column per tag, in time order.

    `ignore` holds names or patterns of columns to leave out. True/false columns are kept only if they are
    named like a status channel, or listed in `keep`.
    """
    return join_tables(read_parts(source, options or TableOptions(), ignore=ignore, keep=keep))


def read_parts(source: Source, options: TableOptions, *, ignore: Collection[str], keep: Collection[str]) -> list[Part]:
    """As `read_table`, before readings with times of their own are put in shared rows."""
    if not isinstance(source, pd.DataFrame):
        _refuse_too_long(Path(source), options, ignore)
    return parts_of(read_cells(source, options), options, ignore=ignore, keep=keep)


def _refuse_too_long(path: Path, options: TableOptions, ignore: Collection[str]) -> None:
    """The first rows tell a long table, which may have more rows, from a wide one."""
    check_file(path, "file")
    rows, limit = 0, MAX_STEPS
    # Whatever else is wrong with the file is named when it is read whole.
    with suppress(InputError, OSError, pa.ArrowException), ExitStack() as stack:
        found: tuple[Source, int] | None = None
        if path.suffix.lower() in PARQUET:
            found = parquet_head(path, MAX_STEPS)
        elif path.suffix.lower() not in WORKBOOKS and not is_comtrade(path):
            found = stack.enter_context(text_head(path, MAX_STEPS))
        if found:
            cells = read_cells(found[0], options)
            counted = len(cells.lines) + found[1]
            is_wide = isinstance(parts_of(cells, options, ignore=ignore, keep=())[0], Table)
            rows, limit = counted, MAX_STEPS if is_wide else MAX_TABLE_ROWS
    check_size(str(path), rows, 0, limit)


def parts_of(cells: Cells, options: TableOptions, *, ignore: Collection[str], keep: Collection[str]) -> list[Part]:
    if not len(cells.lines):
        raise InputError(f"{cells.source} has no rows of data.")
    groups = split_by_clock(cells, options, _matching(cells.columns, ignore))
    parts = [_read_part(group, options, ignore, keep) for group in groups]
    left_out = {name: reason for part in parts for name, reason in part.left_out.items()}
    first, *others = [part for part in parts if part.names] or parts
    if not first.names:
        raise InputError(
            f"{cells.source} has no column of numbers. {' '.join(describe_left_out(left_out))} Give it a header, and "
            "a column per channel, separated by commas, semicolons or tabs."
        )
    notes = [f"{len(groups):,} time columns: each reading has the time of its own."] * (len(groups) > 1)
    return [replace(first, left_out=left_out, notes=(*notes, *first.notes)), *others]


def _read_part(cells: Cells, options: TableOptions, ignore: Collection[str], keep: Collection[str]) -> Part:
    left_out = dict.fromkeys(_matching(cells.columns, ignore), IGNORED)
    for name in left_out:
        cells.remove(name)
    first_column = next(iter(cells.columns), "")
    time = take_time(cells, options)
    if time is None:
        time = steps_of_long_table(cells, options)
    part: Part
    if time is not None and (tags := tag_columns(cells, time, options)):
        part = long_readings(cells, time, tags, options, keep)
        part = part.without(dict.fromkeys(_matching(part.names, ignore), IGNORED))
    else:
        part = wide_table(cells, time, options, keep, first_column)
    return replace(part, left_out=left_out | part.left_out)


def read_cells(source: Source, options: TableOptions, known_names: Collection[str] = ()) -> Cells:
    """A table's cells as they stand, for tables of records. A row with one of `known_names` is the header."""
    cells = read_frame(source) if isinstance(source, pd.DataFrame) else _read_file(Path(source), options, known_names)
    if not (isinstance(source, pd.DataFrame) or Path(source).suffix.lower() in PARQUET or is_comtrade(Path(source))):
        drop_rows_without_data(cells)
    return cells


def _read_file(path: Path, options: TableOptions, known_names: Collection[str]) -> Cells:
    check_file(path, "file")
    try:
        if is_comtrade(path):
            return read_comtrade(path, options)
        refuse_foreign(path)
        if path.suffix.lower() in PARQUET:
            return read_parquet(path)
        if path.suffix.lower() in WORKBOOKS:
            return read_workbook(path, options, known_names)
        return read_delimited(path, options, known_names)
    except (UnicodeError, LookupError, OSError, csv.Error, json.JSONDecodeError, pa.ArrowException) as error:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            remedy = "Save it as CSV UTF-8, or name its encoding, as in --set tables.encoding=cp1252 (or utf-16)."
            raise InputError(f"{path} is not {options.encoding.removesuffix('-sig')} text. {remedy}") from error
        raise InputError(f"Cannot read {path}: {error}. Save it again as CSV, Parquet or Excel.") from error


def without_columns(table: Table, patterns: Collection[str]) -> Table:
    names = _matching(table.values.columns, patterns)
    left_out = table.left_out | dict.fromkeys(names, IGNORED)
    return replace(table, values=table.values.drop(columns=names), left_out=left_out) if names else table


def is_match(name: str, pattern: str) -> bool:
    return name.casefold() == pattern.strip().casefold() or fnmatchcase(name, pattern)


def _matching(names: Collection[str], patterns: Collection[str]) -> list[str]:
    return [name for name in names if any(is_match(name, pattern) for pattern in patterns)]
