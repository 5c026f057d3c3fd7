"""Holding irregular readings on a regular clock."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from gridsentry.base.errors import InputError
from gridsentry.base.limits import MAX_STEPS
from gridsentry.cases.tables.cells import check_size
from gridsentry.cases.tables.clock import steady_ticks
from gridsentry.cases.tables.table import Table

_DURATION = re.compile(r"(\d+(\.\d+)? ?([nu]s|ms|s|sec|seconds?|m|min|minutes?|h|hours?|d|days?) ?)*(\d+(:\d\d){1,2})?")


def duration_of(text: str) -> int | None:
    """Nanoseconds in a duration such as `15min`, `2 hours` or `00:10:00`; None for anything else."""
    text = text.strip().lower().replace(",", ".")
    if not text or not _DURATION.fullmatch(text):
        return None
    try:
        return int(pd.Timedelta(text + ":00" * (text.count(":") == 1)).value)
    except (ValueError, OverflowError):
        return None


def period_of(text: str) -> int:
    period = duration_of(text)
    if not period:
        raise InputError(f"Cannot resample every {text!r}. Give a period with its unit, such as 10s, 15min or 1h.")
    return period


def resample(table: Table, period: int) -> Table:
    """At each multiple of `period` nanoseconds, every channel's last reading until then, never a later one."""
    if table.time is None:
        raise InputError(
            f"Resampling needs times, and {table.source} has no time column. "
            "Name one with --set tables.time_column=NAME."
        )
    ticks, clock = steady_ticks(table.time)
    first, last = (-(-int(tick) // period) for tick in (ticks.min(), ticks.max()))
    check_size(f"{table.source} at this period", last - first + 1, table.values.shape[1], MAX_STEPS)
    regular = np.arange(first, last + 1) * period
    block = np.empty((table.values.shape[1], len(regular)))
    for held, column in zip(block, table.values.to_numpy().T, strict=True):
        read = ~np.isnan(column)
        held[:] = np.append(np.nan, column[read])[np.searchsorted(ticks[read], regular, side="right")]
    note = f"Resampled: each channel's last reading is held, every {period / 1e9:g} s."
    values = pd.DataFrame(block.T, columns=table.values.columns, copy=False)
    return replace(table, values=values, time=clock.times(regular), notes=(*table.notes, note))
