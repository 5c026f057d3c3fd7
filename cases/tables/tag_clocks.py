"""Tables in which each tag, or each group of tags, has a time column of its own."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from gridsentry.base.errors import InputError
from gridsentry.cases.tables.cells import Cells, is_text, mask, plain
from gridsentry.cases.tables.long import is_tag_name
from gridsentry.cases.tables.options import TableOptions
from gridsentry.cases.tables.table import listed
from gridsentry.cases.tables.time_column import is_counter_name, names_a_time
from gridsentry.cases.tables.times import dates_from_numbers, holds_times

_COPY = re.compile(r" \(\d+\)$|(?<=\D)[._ ]?\d{1,4}$")
_TIME_WORD = re.compile(r"(?i)^(date)?time(stamp)?|(date)?time(stamp)?$|^zeit(stempel)?|zeit(stempel)?$")
_CLOCK_WORD = re.compile(r"(?i)(?<![a-z])((date)?time(stamp)?|zeit(stempel)?)(?![a-z])")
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
    positions = {name: position for position, name in enumerate(cells.columns) if name not in ignored}
    clocks: list[list[str]] = []
    for name in positions:
        if holds_times(cells.columns[name]) or _is_named_as_clock(name):
            last = clocks[-1] if clocks else []
            beside = len(last) == 1 and positions[name] == positions[last[0]] + 1
            if beside and {_form(cells, last), _form(cells, [name])} == {"day", "hour"}:
                last.append(name)
            else:
                clocks.append([name])
    if len(clocks) < 2 or _are_named_alike(clocks):
        return clocks
    first, *others = [clock for clock in clocks if _form(cells, clock) != "number"] or clocks
    others = [clock for clock in others if _form(cells, clock) == _form(cells, first)]
    if others and _by_name(cells, [first, *others]):
        return [first, *others]
    if _form(cells, first) == "number":
        return [clock for clock in (first, *others) if _numbers_are_times(cells, clock[0])]
    return [first] + [clock for clock in others if _moves_on(cells, clock) and _senses(clock) == _senses(first)]


def _senses(clock: list[str]) -> set[str]:
    """Words that tell a row's times apart. One that both clocks have, such as UTC, does not."""
    return {word for name in clock for word in _SAME_ROWS.findall(plain(name))}


def _is_named_as_clock(name: str) -> bool:
    stem = _COPY.sub("", name)
    return _CLOCK_WORD.search(stem) is not None or ("time" in stem.lower() and names_a_time(stem))


def _numbers_are_times(cells: Cells, name: str) -> bool:
    """`pump time` may be a meter of running hours, unless it holds epochs."""
    if names_a_time(_COPY.sub("", name)):
        return True
    numbers = pd.to_numeric(cells.columns[name][:_TELLING_ROWS].to_pandas(), errors="coerce").astype(float)
    return dates_from_numbers(numbers[np.isfinite(numbers)], serial=False) is not None


def _form(cells: Cells, clock: list[str]) -> str:
    """Whether a clock is written as a `number`, a `day`, an `hour`, or a `moment` that has both."""
    column = cells.columns[clock[0]]
    if not holds_times(column):
        return "number"
    head = " ".join(map(str, column[:_TELLING_ROWS].drop_null()[:10].to_pylist()))
    if len(clock) == 1 and ":" not in re.sub(r"(?<=-\d\d) 00:00:00", "", head):
        return "day"
    return "hour" if len(clock) == 1 and re.match(r"\d+:", head) else "moment"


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
    part = replace(cells, columns=columns, notes=list(cells.notes), gap_words={})
    # A spreadsheet pads the shorter columns with nothing, or with words such as #N/A.
    filled = [pc.match_substring_regex(one, r"\d") if is_text(one) else one.is_valid() for one in columns.values()]
    part.drop_rows(~np.any(list(map(mask, filled)), axis=0))
    return part
