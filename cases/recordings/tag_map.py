"""A map from a recording's tags to channels, with the scale and sign that bring each to its unit."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError, unknown
from gridsentry.cases.tables.cells import Cells, text_of, tidy_name
from gridsentry.cases.tables.numbers import required_numbers
from gridsentry.cases.tables.options import TableOptions
from gridsentry.cases.tables.read import Source, read_cells
from gridsentry.cases.tables.table import Table, listed
from gridsentry.channels import parse_channel
from gridsentry.results.csv_files import unguarded
from gridsentry.results.places import TAGS, Unit

_TAG_NAMES = ("tag", "tag name", "column", "point", "signal", "name")
_SCALE_NAMES = ("scale", "scaling", "factor", "multiplier")
_ONE = r"1([.,]0+)?"
_SIGN = re.compile(rf"\+?({_ONE})?|(?P<minus>[-−–]({_ONE})?|{_ONE}-|\({_ONE}\))")
_NOT_GIVEN = ("", "-", "--", "na", "n/a", "none", "null")


class Mapped(NamedTuple):
    """The channel reads `gain` times the tag's value, plus `offset`. A tag with an empty channel is left out."""

    channel: str
    gain: float = 1.0
    offset: float = 0.0
    # Each value belongs so many rows earlier.
    late_steps: int = 0


def read_map(source: Source, options: TableOptions) -> dict[str, Mapped]:
    """Read the columns `tag` and `channel`, and `scale`, `sign`, `offset` and `late_steps` if given."""
    cells = read_cells(source, options, (*_TAG_NAMES, "channel", "sign", *_SCALE_NAMES))
    tag, channel = cells.require(_TAG_NAMES), cells.require(["channel"])
    gains = _numbers(cells, _SCALE_NAMES, 1, options) * _signs(cells)
    offsets = _numbers(cells, ["offset"], 0, options)
    lags = _numbers(cells, ["late_steps", "late steps"], 0, options)
    cells.refuse_misspelt(("scale", "sign", "offset", "late_steps"))
    dropped: dict[str, Mapped] = {}
    tag_map: dict[str, Mapped] = {}
    channels = set()
    for row, (name, target) in enumerate(
        zip(text_of(cells.columns[tag]), text_of(cells.columns[channel]), strict=True)
    ):
        if target is None:
            if name is not None and parse_channel(tidy_name(name)):
                dropped[tidy_name(name)] = Mapped("")
            continue
        if name is None:
            raise cells.error(row, tag, "names no tag. Fill it in, or remove the row.")
        name, target = tidy_name(str(unguarded(name))), tidy_name(str(unguarded(target)))
        for column, repeated in ((tag, name in tag_map), (channel, target in channels)):
            if repeated:
                raise cells.error(row, column, "comes a second time. Keep one of the rows.")
        if not gains[row]:
            raise cells.error(row, tag, "has a scale of 0, which leaves nothing to watch. Correct it.")
        if not float(lags[row]).is_integer():
            raise cells.error(row, tag, "is late by no whole number of steps. Round its `late_steps`.")
        tag_map[name] = Mapped(target, gains[row], offsets[row], int(lags[row]))
        channels.add(target)
    if not tag_map:
        raise InputError(f"{cells.source} maps no tag. Give it a row of tag and channel for each meter.")
    return dropped | tag_map


def apply_map(table: Table, tag_map: Mapping[str, Mapped], kept: Collection[str]) -> Table:
    """Rename and scale. Other columns are left out, unless they are named like channels or are to be `kept`."""
    by_spelling = {name.casefold(): name for name in table.values.columns}
    found = {
        name: mapped
        for tag, mapped in tag_map.items()
        if (name := tag if tag in table.values else by_spelling.get(tag.casefold()))
    }
    if not found:
        raise unknown("tag in the map", next(iter(tag_map)), table.values.columns)
    targets = {mapped.channel for mapped in found.values()}
    columns, left_out = {}, dict(table.left_out)
    for name, values in table.values.items():
        if (mapped := found.get(name)) and mapped.channel:
            lag = np.clip(mapped.late_steps, -len(values), len(values))
            columns[mapped.channel] = values.shift(-lag) * mapped.gain + mapped.offset
        elif name not in targets and ((parse_channel(name) and not mapped) or name in kept):
            columns[name] = values
        else:
            left_out[name] = "not in the map"
    absent = [tag for tag in tag_map if tag.casefold() not in by_spelling and tag not in left_out]
    notes = [f"In the map, but not in the recording: {listed(absent)}."] if absent else []
    tags = {mapped.channel: name for name, mapped in found.items() if mapped.channel not in ("", name)}
    units = {name: unit for name, unit in table.units.items() if name not in found and name not in targets}
    for name in found.keys() & table.units.keys():
        units[found[name].channel] = Unit(table.units[name].name, found[name].gain, found[name].offset)
    notes = [*table.notes, *notes]
    return replace(table, values=pd.DataFrame(columns), left_out=left_out, notes=tuple(notes), tags=tags, units=units)


def tag_tables(recording: Table) -> dict[str, pd.DataFrame]:
    """For a result's `tables`, so that its report can give each channel the user's own tag and unit."""
    tags, units = recording.tags, recording.units
    known = {*tags, *units}
    rows = [(name, tags.get(name, name), *units.get(name, Unit(""))) for name in recording.names if name in known]
    table = pd.DataFrame(rows, columns=["channel", "tag", "unit", "gain", "offset"])
    return {TAGS: table if units else table[["channel", "tag"]]} if rows else {}


def _numbers(cells: Cells, names: Collection[str], default: float, options: TableOptions) -> Floats:
    name = cells.find(names)
    if name is None:
        return np.full(len(cells.lines), default, dtype=float)
    numbers = required_numbers(cells, name, options)
    for row, text in enumerate(text_of(cells.columns[name])):
        # A formula that failed does not mean the default.
        if np.isnan(numbers[row]) and (text or "").lower() not in _NOT_GIVEN:
            raise cells.error(row, name, f"is not a number. Correct it, or empty the cell for {default}.")
    return np.nan_to_num(numbers, nan=default)


def _signs(cells: Cells) -> Floats:
    name = cells.find(["sign"])
    if name is None:
        return np.ones(len(cells.lines))
    signs = [_SIGN.fullmatch(text or "") for text in text_of(cells.columns[name])]
    if None in signs:
        raise cells.error(signs.index(None), name, "is not a sign. Write 1 or -1.")
    return np.array([-1 if sign and sign["minus"] else 1 for sign in signs], dtype=float)
