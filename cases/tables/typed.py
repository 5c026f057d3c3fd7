"""Sources whose cells have types: Excel workbooks, Parquet files and DataFrames."""

import zipfile
from collections.abc import Collection, Sequence
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gridsentry.base.errors import InputError, unknown
from gridsentry.base.limits import MAX_FILE_BYTES, MAX_TABLE_ROWS, check_limit
from gridsentry.cases.tables.cells import Cells, Column, check_size, column_names, trimmed
from gridsentry.cases.tables.layout import HEAD_ROWS, find_layout
from gridsentry.cases.tables.options import TableOptions

# A spreadsheet counts days from here, so it gives 24:00 as 1 January 1900.
_DAY_ZERO = pd.Timestamp("1899-12-31")


def read_workbook(path: Path, options: TableOptions, known_names: Collection[str]) -> Cells:
    """Read the sheet that `options` names, or the largest."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
            check_limit(f"bytes in {path}, unpacked", size, MAX_FILE_BYTES, "Save it as CSV or Parquet.")
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        names = workbook.sheet_names
        if options.sheet is not None and options.sheet not in names and len(names) > 1:
            raise unknown(f"sheet of {path}", options.sheet, names)
        chosen = [options.sheet] if options.sheet in names else names
        sheets = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in chosen)
        sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width, default=None)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {path} as a workbook: {error}. Save it again, as .xlsx or CSV.") from error
    if sheet is None or sheet.start is None or sheet.end is None:
        raise InputError(f"{path} is empty.")
    check_size(str(path), sheet.end[0] + 1, sheet.end[1] + 1, MAX_TABLE_ROWS)
    rows = [row[sheet.start[1] :] for row in sheet.to_python(skip_empty_area=False)]
    head = [[_text(cell).strip() for cell in row] for row in rows[:HEAD_ROWS]]
    layout = find_layout(head, options.header_line, known_names)
    body = list(zip(*rows[layout.skipped :], strict=True)) or [()] * len(layout.header)
    columns = dict(zip(column_names(layout.header), map(_from_objects, body), strict=True))
    notes = layout.notes
    if len(names) > 1 and options.sheet is None:
        notes.append(f"Read the largest sheet, {sheet.name!r}; choose another with --set tables.sheet=NAME.")
    units = dict(zip(columns, layout.units, strict=False))
    return Cells(str(path), columns, np.arange(layout.skipped, len(rows)) + 1, "row", notes=notes, units=units)


def read_parquet(path: Path) -> Cells:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        check_size(str(path), file.metadata.num_rows, file.metadata.num_columns, MAX_TABLE_ROWS)
        table = file.read()
    saved = table.schema.pandas_metadata or {}
    if _needs_pandas(saved):
        return read_frame(table.to_pandas(), str(path))
    # pandas stores its index last; it reads better first, where a time column is looked for.
    index = [name for name in saved.get("index_columns", []) if isinstance(name, str)]
    order = sorted(range(table.num_columns), key=lambda position: table.field(position).name not in index)
    table = table.select(order)
    columns = dict(zip(column_names(table.column_names), map(_simplified, table.columns), strict=True))
    return Cells(str(path), columns, np.arange(len(table)), "row")


def _needs_pandas(saved: dict[str, Any]) -> bool:
    """Whether a Parquet file holds what only pandas' own notes in it can restore."""
    has_named_range = any(isinstance(index, dict) and index.get("name") for index in saved.get("index_columns", []))
    kinds = (str(column.get("numpy_type")) for column in saved.get("columns", []))
    has_spans = any(kind.startswith(("period", "interval", "timedelta")) for kind in kinds)
    return has_named_range or has_spans or len(saved.get("column_indexes", [])) > 1


def read_frame(frame: pd.DataFrame, source: str = "the DataFrame") -> Cells:
    """A DataFrame's cells. Its index counts as a column, unless it is the default one."""
    check_size(source, len(frame), frame.shape[1], MAX_TABLE_ROWS)
    labels = [" ".join(map(str, name)) if isinstance(name, tuple) else name for name in frame.columns]
    series = [column for _, column in frame.items()]
    index = frame.index
    if index.names != [None] or not pd.api.types.is_integer_dtype(index):
        unnamed = "time" if isinstance(index, pd.TimedeltaIndex) else ""
        labels = [name or unnamed for name in index.names] + labels
        series = [index.get_level_values(level).to_series() for level in range(index.nlevels)] + series
    columns = dict(zip(column_names(labels), map(_from_series, series), strict=True))
    return Cells(source, columns, np.arange(len(frame)), "row")


def _from_series(series: pd.Series) -> Column:
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    elif isinstance(series.dtype, pd.IntervalDtype):
        series = pd.IntervalIndex(series).left.to_series()
    try:
        return _simplified(pa.chunked_array([pa.array(series, from_pandas=True)]))
    except (pa.ArrowException, OverflowError):
        return _from_objects(series.astype(object).where(series.notna(), "").tolist())


def _from_objects(cells: Sequence[object]) -> Column:
    if all(type(cell) is float or cell == "" for cell in cells):
        return pa.chunked_array([[None if cell == "" else cell for cell in cells]], pa.float64())
    return trimmed(pa.chunked_array([list(map(_text, cells))], pa.string()))


def _text(cell: object) -> str:
    if isinstance(cell, float):
        # A fourth decimal keeps a typed 1.234 from looking like thousands among cells of text.
        text = repr(float(cell)).removesuffix(".0")
        return text + "0" if text[-4:-3] == "." and "e" not in text else text
    if isinstance(cell, date) and cell.year == 1900 and cell.month == 1:
        cell = pd.Timestamp(cell) - _DAY_ZERO
    if isinstance(cell, timedelta) and cell.days >= 0:
        minutes, seconds = divmod(86_400 * cell.days + cell.seconds, 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}.{cell.microseconds:06}".removesuffix(".000000")
    return str(cell)


def _simplified(column: Column) -> Column:
    """Reduce Arrow's many types to text, numbers, true/false and timestamps."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _simplified(column.cast(kind.value_type))
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind):
        return column.cast(pa.float64())
    if pa.types.is_date(kind):
        return column.cast(pa.timestamp("ms"))
    if pa.types.is_duration(kind):
        return pa.chunked_array([pa.array(column.to_pandas().dt.total_seconds())])
    if pa.types.is_time(kind) or kind in (pa.string(), pa.large_string(), pa.string_view()):
        return trimmed(column.cast(pa.string()))
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_timestamp(kind):
        return column
    return pa.chunked_array([pa.repeat("a list or an object", len(column))])
