"""Several files as one recording."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gridsentry.base.errors import InputError
from gridsentry.base.limits import MAX_STEPS
from gridsentry.cases.tables.cells import check_size
from gridsentry.cases.tables.clock import Ticks, nanoseconds, steady_ticks
from gridsentry.cases.tables.table import Table, listed


def join_tables(tables: Sequence[Table], *, thinned: bool = False) -> Table:
    """Put files in the order of their times, or else as given. Rows of different files with one time are one.

    Long tables that were `thinned` for resampling may each have a reading for the tick between them.
    """
    if len(tables) == 1:
        return tables[0]
    _check_same_clock(tables)
    source = f"{len(tables)} files"
    names = pd.Index(dict.fromkeys(name for table in tables for name in table.values.columns).keys())
    notes = [f"{table.source}: {note}" for table in tables for note in table.notes]
    if partial := [name for name in names if any(name not in table.values for table in tables)]:
        notes.append(f"Not in every file: {listed(partial)}.")
    lengths = [len(table.values) for table in tables]
    if tables[0].time is None:
        rows, time = np.arange(sum(lengths)), None
    else:
        tables = sorted(tables, key=lambda table: nanoseconds(_time(table)[:1])[0])
        lengths = [len(table.values) for table in tables]
        rows, time = _shared_rows(tables, lengths)
    check_size(source, int(rows.max()) + 1, len(names), MAX_STEPS)

    block = np.full((len(names), rows.max() + 1), np.nan)
    for table, own_rows in zip(tables, np.split(rows, np.cumsum(lengths)[:-1]), strict=True):
        for name, column in zip(table.values.columns, table.values.to_numpy().T, strict=True):
            joined = block[names.get_loc(name)]
            differing = np.flatnonzero(~np.isclose(joined[own_rows], column) & ~np.isnan(joined[own_rows] + column))
            if len(differing) > thinned:
                raise InputError(
                    f"{table.source} and an earlier file both give {name!r} at {_time(table)[differing[0]]}, as "
                    f"{column[differing[0]]:g} and {joined[own_rows][differing[0]]:g}. Remove the overlap, or "
                    "rename the columns if the files come from different meters."
                )
            joined[own_rows] = np.where(np.isnan(column), joined[own_rows], column)
    if merged := len(rows) - block.shape[1]:
        notes.append(f"{merged:,} rows share their time with a row of another file, and were merged with it.")
    left_out = {name: why for table in tables for name, why in table.left_out.items() if name not in names}
    values = pd.DataFrame(block.T, columns=names, copy=False)
    return Table(source, values, time, left_out, tuple(notes))


def _time(table: Table) -> pd.Series:
    assert table.time is not None
    return table.time


def _clock_kind(table: Table) -> str:
    if table.time is None:
        return "no time column"
    if table.time.dtype.kind != "M":
        return "times without dates"
    return "dates without a zone" if table.time.dt.tz is None else "dates with a zone"


def _check_same_clock(tables: Sequence[Table]) -> None:
    for table in tables[1:]:
        if _clock_kind(table) != _clock_kind(tables[0]):
            raise InputError(
                f"{tables[0].source} has {_clock_kind(tables[0])}, but {table.source} has {_clock_kind(table)}. "
                "Give all files the same kind of time, or replay them one by one."
            )


def _shared_rows(tables: Sequence[Table], lengths: list[int]) -> tuple[Ticks, pd.Series]:
    """The row of the joined table for each row of the files in turn, and the joined table's time."""
    times = [_time(table) for table in tables]
    if len({str(time.dtype) for time in times}) > 1 and times[0].dtype.kind == "M":
        times = [time.dt.tz_convert("UTC") for time in times]
    files = np.repeat(np.arange(len(tables)), lengths)
    ticks, clock = steady_ticks(pd.concat(times, ignore_index=True).rename(times[0].name), files)
    if (np.diff(ticks) > 0).all():
        return np.arange(len(ticks)), clock.times(ticks)
    keys = pd.DataFrame({"tick": ticks, "file": files})
    # Rows of one file that share a time stay apart.
    keys["repeat"] = keys.groupby(["file", "tick"]).cumcount()
    rows = keys.groupby(["tick", "repeat"]).ngroup().to_numpy()
    joined = np.empty(rows.max() + 1, dtype=np.int64)
    joined[rows] = ticks
    return rows, clock.times(joined)
