"""Wide tables, with a column per channel: which columns are meters, and in which order the rows come."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Floats
from gridsentry.base.limits import MAX_STEPS
from gridsentry.cases.tables.cells import Cells, check_size, is_text, plain
from gridsentry.cases.tables.clock import runs_backwards, steady_ticks
from gridsentry.cases.tables.numbers import to_flags, to_numbers
from gridsentry.cases.tables.options import TableOptions
from gridsentry.cases.tables.quality import bad_readings, quality_columns, says_bad
from gridsentry.cases.tables.table import Table
from gridsentry.cases.tables.time_column import is_counter, names_a_time
from gridsentry.cases.tables.times import holds_times
from gridsentry.channels import is_status
from gridsentry.results.places import Unit


def wide_table(
    cells: Cells, time: pd.Series | None, options: TableOptions, keep: Collection[str], first_column: str
) -> Table:
    check_size(cells.source, len(cells.lines), len(cells.columns), MAX_STEPS)
    block = np.empty((len(cells.columns), len(cells.lines)))
    names: list[str] = []
    left_out: dict[str, str] = {}
    steps = None
    qualities = {name: quality for name, quality in quality_columns(cells).items() if quality not in keep}
    bad = {name: flags for name, quality in qualities.items() if (flags := bad_readings(cells, quality)) is not None}
    for name in bad:
        left_out[qualities[name]] = "a quality"
        cells.remove(qualities[name])
    for name in list(cells.columns):
        values = _meter(cells, name, options, wanted=name in keep or is_status(name), timed=time is not None)
        if name in bad and not isinstance(values, str):
            values = "no good values" if (bad[name] | np.isnan(values)).all() else np.where(bad[name], np.nan, values)
        if isinstance(values, str):
            left_out[name] = values
        elif name not in keep and is_counter(name, values, first=name == first_column and len(block) > 1):
            left_out[name] = "counting rows"
            steps = pd.Series(values, name=name) if "step" in plain(name) else steps
        else:
            block[len(names)] = values
            names.append(name)
            if is_text(cells.columns[name]) and np.isnan(values).any():
                bad[name] = says_bad(cells.columns[name]) | bad.get(name, False)
        cells.remove(name)
    block = block[: len(names)]

    order: slice | np.ndarray = slice(None)
    if time is not None:
        order = _time_order(time, cells.notes)
        time = time.iloc[order].reset_index(drop=True)
    elif steps is not None:
        order = _step_order(steps, cells.notes)
    if not isinstance(order, slice) or order.step:
        for row in block:
            row[:] = row[order]
    bad = {name: flags[order] for name, flags in bad.items() if flags.any()}
    units = {name: Unit(cells.units[name]) for name in names if cells.units.get(name)}
    readings = pd.DataFrame(block.T, columns=names, copy=False)
    return Table(cells.source, readings, time, left_out, tuple(cells.notes), bad, units=units)


def _meter(cells: Cells, name: str, options: TableOptions, *, wanted: bool, timed: bool) -> Floats | str:
    """A column's readings, or the reason why it has none."""
    if holds_times(cells.columns[name]) or (timed and not wanted and names_a_time(name)):
        return "a second time"
    flags = to_flags(cells.columns[name])
    if flags is not None:
        return flags if wanted else "true/false"
    values = to_numbers(cells, name, options)
    return "text" if values is None else "no values" if np.isnan(values).all() else values


def _step_order(steps: pd.Series, notes: list[str]) -> slice | np.ndarray:
    if steps.min():
        notes.append(f"Steps count the rows from 0, though {steps.name!r} starts at {steps.min():.0f}.")
    if steps.is_monotonic_increasing or not steps.is_unique or steps.isna().any():
        return slice(None)
    notes.append(f"The rows were not in the order of {steps.name!r}, and have been sorted.")
    return np.argsort(steps.to_numpy())


def _time_order(time: pd.Series, notes: list[str]) -> slice | np.ndarray:
    """The rows in time order. Rows with the same time stay in the order of their recording."""
    backwards = runs_backwards(time)
    order = slice(None, None, -1 if backwards else None)
    ticks, clock = steady_ticks(time.iloc[order])
    notes += clock.notes()
    in_order = (ticks[1:] >= ticks[:-1]).all()
    steps = np.diff(ticks if in_order else np.sort(ticks))
    if backwards or not in_order:
        notes.append("The rows were not in time order, and have been sorted.")
    if repeats := np.count_nonzero(steps == 0):
        notes.append(f"{repeats:,} rows have the time of the row before.")
    return order if in_order else np.arange(len(time))[order][np.argsort(ticks, kind="stable")]
