"""Long tables, with a row per reading: time, tag and value."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError
from gridsentry.base.limits import MAX_STEPS
from gridsentry.cases.tables.cells import Cells, Column, check_size, column_names, is_text, mask, plain, tidy_name
from gridsentry.cases.tables.clock import nanoseconds, runs_backwards, steady_ticks
from gridsentry.cases.tables.numbers import flag_values, required_numbers, to_numbers
from gridsentry.cases.tables.options import TableOptions
from gridsentry.cases.tables.quality import QUALITY_NAMES, bad_readings
from gridsentry.cases.tables.readings import Readings
from gridsentry.cases.tables.time_column import is_counter
from gridsentry.cases.tables.times import holds_times
from gridsentry.channels import is_status
from gridsentry.results.places import Unit

Codes = NDArray[np.unsignedinteger]

_TAG_NAME = re.compile(
    r"(tag|point|signal|channel|variable|sensor|meter|measurement|series|item|bus|node|feeder|station)(name|id)?"
    r"|name|id|key"
)
_VALUE_NAMES = ("value", "val", "reading", "wert", "messwert")
_UNIT_NAMES = ("unit", "units", "uom", "engineering units", "einheit")
# Enough rows to see whether times repeat, and the share of them that may be duplicates in a sound table.
_TELLING_ROWS = 200_000
_DUPLICATE_SHARE = 0.1


def tag_columns(cells: Cells, time: pd.Series, options: TableOptions) -> list[str]:
    """The columns that say whose reading a row holds; none in a table with a column per channel."""
    if options.tag_column is not None:
        return [cells.chosen("tag column", options.tag_column)]
    named = [name for name in cells.columns if is_tag_name(name)]
    named = [name for name in named if len(cells.columns[name].unique()) < len(time)]
    texts = [name for name, column in cells.columns.items() if name not in named and _holds_labels(column)]
    steps = np.diff(nanoseconds(time))
    in_order = bool((steps >= 0).all() or (steps <= 0).all())
    by_name = named[:1] if cells.find(_VALUE_NAMES) else []
    if not by_name and len(cells.columns) - len(named + texts) == 1:
        by_name = [name for name in named + texts if _takes_turns(cells, name, in_order)][:1]
    if steps.all() if in_order else time.is_unique:
        return by_name
    rows = np.argsort(nanoseconds(time), kind="stable")[:_TELLING_ROWS]
    keys = pd.DataFrame({"": time.to_numpy()[rows]})
    chosen, repeats = [], keys.duplicated().mean()
    for name in named + texts:
        if repeats <= _DUPLICATE_SHARE:
            break
        keys[name] = cells.columns[name].take(rows).to_pandas()
        fewer = keys.duplicated().mean()
        if fewer < repeats:
            chosen.append(name)
        repeats = fewer
    return chosen if chosen and repeats < 0.5 else by_name


def steps_of_long_table(cells: Cells, options: TableOptions) -> pd.Series | None:
    """Where there is no time, a column of steps that repeat serves as one, and is removed from `cells`."""
    tags = [name for name in cells.columns if is_tag_name(name) and _holds_labels(cells.columns[name])]
    step = cells.find(["step", "time step"])
    if step and (steps := pd.Series(required_numbers(cells, step, options), name=step)).notna().all():
        if not steps.is_unique and tag_columns(cells, steps, options):
            cells.remove(step)
            return steps
    elif tags and cells.find(_VALUE_NAMES) and len(cells.columns[tags[0]].unique()) > 1:
        raise InputError(
            f"{cells.source} has tags and values, but no time column. Name it with --set tables.time_column=NAME."
        )
    return None


def long_readings(
    cells: Cells, time: pd.Series, tags: list[str], options: TableOptions, keep: Collection[str]
) -> Readings:
    """The readings in time order. With several columns of numbers, each makes a channel of each tag."""
    codes, labels = _tag_codes(cells, tags)
    columns, left_out = _readings(cells, tags, options)
    units = _units(cells, codes, labels) if len(columns) == 1 else {}
    reasons = {name: "true/false" for name in _flag_tags(cells, columns, codes, labels) if name not in keep}
    order: slice | np.ndarray = slice(None, None, -1 if runs_backwards(time) else 1)
    ticks, clock = steady_ticks(time[order], codes[order])
    if (ticks[1:] < ticks[:-1]).any():
        by_time = np.argsort(ticks, kind="stable")
        ticks, order = ticks[by_time], np.arange(len(ticks))[order][by_time]
    is_new = np.append(True, ticks[1:] != ticks[:-1])
    rows, codes = is_new.cumsum() - 1, codes[order]
    names = column_names([label if len(columns) == 1 else f"{label} {name}" for name in columns for label in labels])
    check_size(f"{cells.source} with a column per tag", 0, len(names), MAX_STEPS)
    values, *more = (column[order] for column in columns.values())
    if more:
        values, rows = np.column_stack([values, *more]).ravel(), rows.repeat(len(columns))
        codes = (codes[:, None] + len(labels) * np.arange(len(columns))).ravel().astype(np.min_scalar_type(len(names)))
    if np.isnan(values).any():
        counts = np.bincount(codes[~np.isnan(values)], minlength=len(names))
        reasons |= {name: "no numbers" for name, count in zip(names, counts, strict=True) if not count}
    notes = (*cells.notes, f"A long table: {len(time):,} readings of the tags in {' + '.join(tags)!r}.", *clock.notes())
    readings = Readings(cells.source, names, codes, rows, values, ticks[is_new], clock, left_out, notes, units)
    return readings.without(reasons)


def value_columns(cells: Cells, tags: list[str], options: TableOptions) -> list[str]:
    return list(_readings(cells, tags, options)[0])


def is_tag_name(name: str) -> bool:
    return _TAG_NAME.fullmatch(plain(name)) is not None


def _takes_turns(cells: Cells, name: str, in_order: bool) -> bool:
    """Whether the labels beside a single column of numbers change as tags do, and not as a state does."""
    if name == cells.find(QUALITY_NAMES):
        return False
    codes, labels = pd.factorize(cells.columns[name].to_pandas())
    changes = np.count_nonzero(np.diff(codes))
    repeated = codes.min() >= 0 and 1 < len(labels) <= len(codes) / 2
    return bool(repeated and (not in_order or changes > len(codes) / 3))


def _holds_labels(column: Column) -> bool:
    return (
        is_text(column) and pc.any(pc.match_substring_regex(column[:20], r"^\pL")).as_py() and not holds_times(column)
    )


def _tag_codes(cells: Cells, tags: list[str]) -> tuple[Codes, list[str]]:
    for name in tags:
        if cells.columns[name].null_count:
            raise cells.error(np.argmax(mask(cells.columns[name].is_null())), name, "names no tag. Fill it in.")
    parts = [cells.columns[name].cast(pa.string()) for name in tags]
    joined = pc.binary_join_element_wise(*parts, " ") if len(parts) > 1 else parts[0]
    encoded = joined.dictionary_encode().combine_chunks()
    numbers, labels = pd.factorize(np.array(list(map(tidy_name, encoded.dictionary.to_pylist())), dtype=object))
    # NumPy sorts small integers much faster.
    return numbers.astype(np.min_scalar_type(len(labels)))[encoded.indices.to_numpy()], list(labels)


def _readings(cells: Cells, tags: list[str], options: TableOptions) -> tuple[dict[str, Floats], dict[str, str]]:
    """The column named `value`, or else every column of numbers; and why the others are left out."""
    value = cells.find(_VALUE_NAMES)
    quality = cells.find(QUALITY_NAMES)
    bad = bad_readings(cells, quality) if quality else None
    readings = {}
    for name in [value] if value else [name for name in cells.columns if name not in (*tags, quality)]:
        numbers = to_numbers(cells, name, options)
        if numbers is not None and not is_counter(name, numbers, first=False):
            if is_text(cells.columns[name]) and np.isnan(numbers).any():
                numbers = np.where(np.isnan(numbers), flag_values(cells.columns[name]), numbers)
            readings[name] = numbers if bad is None else np.where(bad, np.nan, numbers)
    if not readings:
        raise InputError(f"{cells.source} has times and tags, but no column of numbers. Name it 'value'.")
    return readings, {name: "not a value" for name in cells.columns if name not in (*tags, *readings)}


def _units(cells: Cells, codes: Codes, labels: list[str]) -> dict[str, Unit]:
    """Each tag's, from its first row."""
    if not (name := cells.find(_UNIT_NAMES)) or not is_text(cells.columns[name]):
        return {}
    firsts = pd.Series(codes).drop_duplicates()
    written = cells.columns[name].take(firsts.index.to_numpy()).to_pylist()
    return {labels[code]: Unit(unit) for code, unit in zip(firsts, written, strict=True) if unit}


def _flag_tags(cells: Cells, readings: dict[str, Floats], codes: Codes, labels: list[str]) -> list[str]:
    """The tags that read only true and false, and are not named as statuses."""
    (name, values), *others = readings.items()
    if others or not is_text(cells.columns[name]):
        return []
    is_flag = ~np.isnan(flag_values(cells.columns[name]))
    only_flags = np.setdiff1d(codes[is_flag], codes[~is_flag & ~np.isnan(values)])
    return [name for name in (labels[code] for code in only_flags) if not is_status(name)]
