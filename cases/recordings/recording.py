"""From a user's files to the one table that is replayed."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from gridsentry.base.errors import InputError, unknown
from gridsentry.cases.recordings.flags import kept_flags, with_checked_positions, without_flags
from gridsentry.cases.recordings.holes import describe_holes
from gridsentry.cases.recordings.resampling import period_of, resample
from gridsentry.cases.recordings.rhythm import count_between_scans, has_close_rows, period_of_torn_scans
from gridsentry.cases.recordings.tag_map import Mapped, apply_map, read_map
from gridsentry.cases.tables.clock import nanoseconds
from gridsentry.cases.tables.joining import join_streams, join_tables
from gridsentry.cases.tables.options import TableOptions
from gridsentry.cases.tables.read import Source, is_match, read_parts, without_columns
from gridsentry.cases.tables.readings import Part
from gridsentry.cases.tables.table import Table

_MOSTLY_FILLED = 0.8
_TELLING_ROWS = 1000


def read_recording(
    sources: Sequence[Source],
    options: TableOptions,
    *,
    ignore: Collection[str] = (),
    factors: Collection[str] = (),
    tag_map: Source | None = None,
    resample_every: str | None = None,
) -> Table:
    """Read, join, align and map. `ignore` takes a column's name from before or after the map."""
    if not sources:
        raise InputError("There is nothing to replay. Give a file or a DataFrame.")
    period = None if resample_every is None else period_of(resample_every)
    tags = {} if tag_map is None else read_map(tag_map, options)
    flags = kept_flags(tags, factors)
    parts = [part for one in sources for part in read_parts(one, options, ignore=ignore, keep=flags)]
    return mapped_table(in_rows(parts, period)[0], parts, tags, factors, ignore)


def mapped_table(
    table: Table, parts: Sequence[Part], tags: Mapping[str, Mapped], factors: Collection[str], ignore: Collection[str]
) -> Table:
    """`table` holds the `parts` in rows."""
    units = {name: unit for part in parts for name, unit in part.units.items()}
    table = replace(table, units=units, notes=(*table.notes, *describe_holes(table.time)))
    table = without_columns(apply_map(table, tags, factors), ignore) if tags else without_flags(table, parts, factors)
    table = with_checked_positions(table, tags)
    columns = [*table.values.columns, *table.left_out]
    for pattern in ignore:
        if not any(is_match(name, pattern) for name in columns):
            raise unknown("column to ignore", pattern, columns)
    return table


def in_rows(parts: list[Part], period: int | None) -> tuple[Table, int | None]:
    """A row for each period; without one, for each scan where the tags' stamps differ, or else for each time.

    With the table comes the period at which it was resampled, if any.
    """
    if period is not None:
        return resample(join_streams(parts), period), period
    if not _may_have_torn_scans(parts):
        return join_tables(parts), None
    feed = join_streams(parts)
    tags = [stream.ticks for stream in feed.streams.values()]
    if period := period_of_torn_scans(tags):
        note = "The tags are scanned together, and their stamps differ a little. Each scan is a row."
        if between := count_between_scans(tags, period):
            note += f" {between:,} readings came between scans, and get no row: a shorter --resample keeps them."
        return resample(replace(feed, notes=(*feed.notes, note)), period), period
    table = join_tables(parts)
    if _filled_share(table) < 0.5:
        note = "The tags are seldom read at the same time, so most cells are gaps. --resample holds their readings."
        return replace(table, notes=(*table.notes, note)), None
    return table, None


def _may_have_torn_scans(parts: list[Part]) -> bool:
    if any(isinstance(part, Table) and part.time is None for part in parts):
        return False
    return len({frozenset(part.names) for part in parts}) > 1 or any(map(_has_partial_rows, parts))


def _has_partial_rows(part: Part) -> bool:
    if _filled_share(part) < _MOSTLY_FILLED:
        return True
    return part.time is not None and has_close_rows(nanoseconds(part.time))


def _filled_share(part: Part) -> float:
    if isinstance(part, Table):
        return float(np.isfinite(part.values[:_TELLING_ROWS].to_numpy()).mean())
    return len(part.values) / len(part.ticks) / len(part.names)
