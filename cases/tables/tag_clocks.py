"""Tables in which each tag, or each group of tags, has a time column of its own."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from gridsentry.base.errors import InputError
from gridsentry.cases.tables.cells import Cells, Column, drop_empty_rows, is_text, plain
from gridsentry.cases.tables.long import is_tag_name
from gridsentry.cases.tables.options import TableOptions
from gridsentry.cases.tables.table import listed
from gridsentry.cases.tables.time_column import is_counter_name, names_a_time
from gridsentry.cases.tables.times import holds_times

_COPY = re.compile(r" \(\d+\)$|(?<=\D)[._ ]?\d{1,4}$")
_TIME_WORD = re.compile(r"(?i)^(date)?time(stamp)?|(date)?time(stamp)?$|^zeit(stempel)?|zeit(stempel)?$")
# The same rows' time once more: in another zone, at the end of their period, or as they were stored.
_SAME_ROWS = re.compile(r"utc|gmt|local|end$|^end|stop|receiv|creat|updat|modif|insert|server|export|min$|max$")
_TELLING_ROWS = 1000


def split_by_clock(cells: Cells, options: TableOptions, ignored: Collection[str]) -> list[Cells]:
    """The cells that each time column times; just `cells` where one column times all."""
    clocks = [] if options.time_column is not None else _clocks(cells, ignored)
    if len(clocks) < 2 or _all_agree(cells, clocks):
        return [cells]
    groups = _by_name(cells, clocks) or _by_position(cells, clocks)
    if groups:
        return [part for names in groups if len((part := _part(cells, names)).lines)]
    if _are_named_alike(clocks):
        raise InputError(
            f"{cells.source} has time columns that differ, {listed([clock[0] for clock in clocks])}, and does not "
            "show which readings belong to each. Put each before its readings, or take one for all with "
            "--set tables.time_column=NAME."
        )
    return [cells]


def _clocks(cells: Cells, ignored: Collection[str]) -> list[list[str]]:
    """Each clock's columns: one, or a day's beside a time of day's."""
    names = list(cells.columns)
    timed = [name for name in names if holds_times(cells.columns[name]) or _is_numeric_clock(name, names)]
    clocks: list[list[str]] = []
    for name in (name for name in timed if name not in ignored):
        last = clocks[-1] if clocks else []
        beside = len(last) == 1 and names.index(name) == names.index(last[0]) + 1
        if beside and _are_day_and_hour(cells.columns[last[0]], cells.columns[name]):
            last.append(name)
        else:
            clocks.append([name])
    if len(clocks) < 2 or _are_named_alike(clocks) or _by_name(cells, clocks):
        return clocks
    return clocks[:1] + [
        clock
        for clock in clocks[1:]
        if _moves_on(cells, clock) and not any(_SAME_ROWS.search(plain(name)) for name in clock + clocks[0])
    ]


def _is_numeric_clock(name: str, names: list[str]) -> bool:
    """Plain numbers are a clock by their name only: `time (2)`, `time_1`, or `U time` beside `U`."""
    stem = _COPY.sub("", name)
    if "time" not in plain(stem) and "zeit" not in plain(stem):
        return False
    return names_a_time(stem) or _tag_of(name) in map(_tag_of, (other for other in names if other != name))


def _are_day_and_hour(*columns: Column) -> bool:
    heads = (" ".join(map(str, column[:10].drop_null().to_pylist())) for column in columns)
    return all(map(holds_times, columns)) and sum(":" in head.replace(" 00:00:00", "") for head in heads) == 1


def _moves_on(cells: Cells, clock: list[str]) -> bool:
    """As a clock does, and the date of a meter's last calibration does not."""
    head = cells.columns[clock[-1]][:_TELLING_ROWS].drop_null()
    return len(clock) > 1 or len(head.unique()) > len(head) / 2


def _are_named_alike(clocks: list[list[str]]) -> bool:
    return len({_COPY.sub("", clock[0]) for clock in clocks}) == 1


def _all_agree(cells: Cells, clocks: list[list[str]]) -> bool:
    """Unless its groups are long tables side by side, such a table is an ordinary one."""
    first, *others = ([cells.columns[name] for name in clock] for clock in clocks)
    tag_columns = sum(is_tag_name(_COPY.sub("", name)) and is_text(column) for name, column in cells.columns.items())
    return tag_columns < len(clocks) and all(columns == first for columns in others)


def _tag_of(name: str) -> str:
    return _TIME_WORD.sub("", plain(name)).removesuffix("value").strip(".:/()[]")


def _by_name(cells: Cells, clocks: list[list[str]]) -> list[list[str]] | None:
    """Groups such as `U time` and `U`, in any order, if every column of numbers is in one."""
    groups = {_tag_of(clock[0]): list(clock) for clock in clocks}
    if len(groups) < len(clocks):
        return None
    timing = {name for clock in clocks for name in clock}
    for name in cells.columns:
        if name not in timing:
            tag = _tag_of(name)
            owner = tag if tag in groups else max(filter(tag.startswith, groups), key=len, default=None)
            if owner is None and _holds_readings(cells, name):
                return None
            groups[next(iter(groups)) if owner is None else owner].append(name)
    return list(groups.values()) if _each_has_readings(cells, list(groups.values()), clocks) else None


def _by_position(cells: Cells, clocks: list[list[str]]) -> list[list[str]] | None:
    """Groups that each start with their clock, or blocks that repeat one order, such as tag, value, time."""
    names = list(cells.columns)
    starts = np.array([names.index(clock[0]) for clock in clocks])
    if _are_named_alike(clocks) and (np.diff(starts) == len(names) / len(clocks)).all():
        starts -= starts[0]
    groups = [names[start:end] for start, end in zip([0, *starts[1:]], [*starts[1:], None], strict=True)]
    return groups if _each_has_readings(cells, groups, clocks) else None


def _each_has_readings(cells: Cells, groups: list[list[str]], clocks: list[list[str]]) -> bool:
    return all(
        any(name not in clock and _holds_readings(cells, name) for name in group)
        for group, clock in zip(groups, clocks, strict=True)
    )


def _holds_readings(cells: Cells, name: str) -> bool:
    """Anything but a tag, a count of rows, or an empty column between the groups."""
    stem, column = _COPY.sub("", name), cells.columns[name]
    is_spacer = stem == "column" and column.null_count == len(column)
    return not (is_tag_name(stem) or is_counter_name(name) or is_spacer)


def _part(cells: Cells, names: list[str]) -> Cells:
    """A group as a table of its own, without the rows below its last. Only readings keep a second copy's `(2)`."""
    stems = [_COPY.sub("", name) for name in names]
    is_long = any(is_tag_name(stem) and is_text(cells.columns[name]) for stem, name in zip(stems, names, strict=True))
    columns = {
        stem if (is_long or names_a_time(stem)) and stems.count(stem) == 1 else name: cells.columns[name]
        for stem, name in zip(stems, names, strict=True)
    }
    part = replace(cells, columns=columns, notes=list(cells.notes))
    drop_empty_rows(part)
    return part
