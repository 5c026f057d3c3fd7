"""Readings that each have their own time, before they are put in rows."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Floats, Integers
from gridsentry.base.limits import MAX_STEPS
from gridsentry.cases.tables.cells import check_size
from gridsentry.cases.tables.clock import Clock, Ticks
from gridsentry.cases.tables.table import Table
from gridsentry.results.places import Unit


class Stream(NamedTuple):
    """One tag's readings in time order. NaN is a reading that arrived, and was bad."""

    ticks: Ticks
    values: Floats


@dataclass(frozen=True, eq=False)
class Readings:
    """A long table in time order. Reading i is of the tag `names[tags[i]]`, at `ticks[rows[i]]`."""

    source: str
    names: list[str]
    tags: Integers
    rows: Integers
    values: Floats
    ticks: Ticks
    clock: Clock
    left_out: dict[str, str]
    notes: tuple[str, ...]
    units: dict[str, Unit] = field(default_factory=dict)

    @cached_property
    def time(self) -> pd.Series:
        return self.clock.times(self.ticks)

    def without(self, reasons: dict[str, str]) -> "Readings":
        """Leave out the tags that `reasons` names, and the times at which only they were read."""
        if not reasons:
            return self
        stays = np.array([name not in reasons for name in self.names])
        kept = stays[self.tags]
        used = np.bincount(self.rows[kept], minlength=len(self.ticks)) > 0
        return replace(
            self,
            names=[name for name in self.names if name not in reasons],
            tags=(stays.cumsum() - 1).astype(self.tags.dtype)[self.tags[kept]],
            rows=(used.cumsum() - 1)[self.rows[kept]],
            values=self.values[kept],
            ticks=self.ticks[used],
            left_out=self.left_out | reasons,
        )


# What one clock of one file has timed.
Part: TypeAlias = Table | Readings


def as_table(part: Part) -> Table:
    """A row for each distinct time, and a column for each tag."""
    if isinstance(part, Table):
        return part
    shape = len(part.names), len(part.ticks)
    check_size(f"{part.source} with a column per tag (--resample gives fewer)", shape[1], shape[0], MAX_STEPS)
    block = np.full(shape, np.nan)
    read = ~np.isnan(part.values) if np.isnan(part.values).any() else slice(None)
    # Of several readings for one cell, the last stays.
    block[part.tags[read], part.rows[read]] = part.values[read]
    notes = part.notes
    if replaced := len(part.rows[read]) - np.count_nonzero(~np.isnan(block)):
        notes += (f"{replaced:,} readings have a later one with the same tag and time, which is used.",)
    return Table(part.source, pd.DataFrame(block.T, columns=part.names, copy=False), part.time, part.left_out, notes)


def streams_of(part: Part, ticks: Ticks) -> Iterator[tuple[str, Stream]]:
    """Each tag's readings, given the `ticks` of the part's rows."""
    if isinstance(part, Readings):
        ends = np.bincount(part.tags, minlength=len(part.names)).cumsum()
        for name, own in zip(part.names, np.split(np.argsort(part.tags, kind="stable"), ends[:-1]), strict=True):
            yield name, Stream(ticks[part.rows[own]], part.values[own])
        return
    for name, column in zip(part.values.columns, part.values.to_numpy().T, strict=True):
        # An empty cell may be on another tag's row. A tag that is alone has no such rows.
        empty = np.isnan(column) & (part.values.shape[1] > 1) & ~part.bad.get(name, np.False_)
        yield name, Stream(ticks[~empty], column[~empty]) if empty.any() else Stream(ticks, column)
