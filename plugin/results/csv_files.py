"""Our own CSV files, whose cells stay text in a spreadsheet."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

import pandas as pd

from gridsentry.results.records import TEXT, typed

# A spreadsheet would run a cell that starts so. A leading apostrophe stops it, and reading takes that off.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def csv_text(table: pd.DataFrame) -> str:
    """A table as CSV, with times in ISO 8601."""
    # Cell by cell, since `map` would turn whole numbers with gaps into floats.
    cells = [[_as_cell(value) for value in row] for row in table.astype(object).itertuples(index=False)]
    names = [_as_cell(name) for name in table.columns]
    return pd.DataFrame(cells, columns=names, dtype=object).to_csv(index=False, lineterminator="\n")


def read_own_csv(path: Path, columns: Mapping[str, str], optional: Collection[str] = ()) -> pd.DataFrame:
    """Read what `csv_text` wrote; `columns` gives the types of those that must be there, unless `optional`."""
    table = pd.read_csv(path, dtype=dict(columns), keep_default_na=False, na_values=[""], float_precision="round_trip")
    for name in table.select_dtypes(TEXT):
        table[name] = table[name].map(unguarded)
    return typed(
        table.rename(columns=unguarded),
        {name: kind for name, kind in columns.items() if name in table or name not in optional},
    )


def unguarded(cell: object) -> object:
    """A cell without the apostrophe that kept it text."""
    return cell[1:] if isinstance(cell, str) and cell.startswith("'") and _FORMULA.match(cell) else cell


def _as_cell(value: object) -> object:
    if isinstance(value, pd.Timestamp):
        return value.isoformat()
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
