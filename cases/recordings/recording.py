"""From a user's files to the one table that is replayed."""

from collections.abc import Collection, Sequence

from gridsentry.base.errors import InputError, unknown
from gridsentry.cases.recordings.joining import join_tables
from gridsentry.cases.recordings.resampling import period_of, resample
from gridsentry.cases.recordings.tag_map import apply_map, read_map
from gridsentry.cases.tables.options import TableOptions
from gridsentry.cases.tables.read import Source, is_match, read_table, without_columns
from gridsentry.cases.tables.table import Table
from gridsentry.channels import is_status


def read_recording(
    sources: Sequence[Source],
    options: TableOptions,
    *,
    ignore: Collection[str] = (),
    factors: Collection[str] = (),
    tag_map: Source | None = None,
    resample_every: str | None = None,
) -> Table:
    """Read, join, map and resample. `ignore` takes a column's name from before or after the map."""
    if not sources:
        raise InputError("There is nothing to replay. Give a file or a DataFrame.")
    period = None if resample_every is None else period_of(resample_every)
    tags = {} if tag_map is None else read_map(tag_map, options)
    # A true/false column is worth keeping as a status or as a possible cause.
    flags = [*factors, *(tag for tag, mapped in tags.items() if is_status(mapped.channel))]
    tables = [read_table(source, options, ignore=ignore, keep=flags, period=period) for source in sources]
    table = join_tables(tables, thinned=period is not None)
    del tables
    if tags:
        table = without_columns(apply_map(table, tags, factors), ignore)
    columns = [*table.values.columns, *table.left_out]
    for pattern in ignore:
        if not any(is_match(name, pattern) for name in columns):
            raise unknown("column to ignore", pattern, columns)
    return table if period is None else resample(table, period)
