"""Several files, or the clocks of one file, as one recording."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gridsentry.base.errors import InputError
from gridsentry.base.limits import MAX_STEPS
from gridsentry.cases.tables.cells import check_size
from gridsentry.cases.tables.clock import Clock, Ticks, nanoseconds, steady_ticks
from gridsentry.cases.tables.readings import Part, Readings, Stream, as_table, streams_of
from gridsentry.cases.tables.table import Table, listed


@dataclass(frozen=True, eq=False)
class Feed:
    """Every tag's readings on one clock, with the account of how they were read that a `Table` has."""

    source: str
    streams: dict[str, Stream]
    clock: Clock
    left_out: dict[str, str]
    notes: tuple[str, ...]


def join_tables(parts: Sequence[Part]) -> Table:
    """Put parts in the order of their times, or else as given. Rows of different parts with one time are one."""
    tables = list(map(as_table, parts))
    if len(tables) == 1:
        return tables[0]
    _check_same_clock(tables)
    source, names, left_out, notes = _account(tables)
    if tables[0].time is None:
        rows, time = np.arange(sum(len(table.values) for table in tables)), None
    else:
        tables.sort(key=_start)
        rows, time = _shared_rows(*_shared_ticks(tables))
    check_size(source, int(rows.max()) + 1, len(names), MAX_STEPS)

    block = np.full((len(names), rows.max() + 1), np.nan)
    ends = np.cumsum([len(table.values) for table in tables])
    for table, own_rows in zip(tables, np.split(rows, ends[:-1]), strict=True):
        for name, column in zip(table.names, table.values.to_numpy().T, strict=True):
            joined = block[names.get_loc(name)]
            if (row := _first_conflict(joined[own_rows], column)) is not None:
                raise _conflict(table, name, _time(table)[row], column[row], joined[own_rows][row])
            joined[own_rows] = np.where(np.isnan(column), joined[own_rows], column)
    if (merged := len(rows) - block.shape[1]) and source != tables[0].source:
        notes += (f"{merged:,} rows share their time with a row of another file, and were merged with it.",)
    return Table(source, pd.DataFrame(block.T, columns=names, copy=False), time, left_out, notes)


def join_streams(parts: Sequence[Part]) -> Feed:
    """Put each tag's readings from all parts in time order."""
    _check_same_clock(parts)
    source, names, left_out, notes = _account(parts)
    parts = sorted(parts, key=_start) if len(parts) > 1 else parts
    ticks, clock = _shared_ticks(parts)
    pieces: dict[str, list[Stream]] = {name: [] for name in names}
    for part, own_ticks in zip(parts, ticks, strict=True):
        for name, stream in streams_of(part, own_ticks):
            for earlier in pieces[name]:
                _check_overlap(part, name, stream, earlier, clock)
            pieces[name].append(stream)
    return Feed(source, {name: _merged(own) for name, own in pieces.items()}, clock, left_out, notes)


def _account(parts: Sequence[Part]) -> tuple[str, pd.Index, dict[str, str], tuple[str, ...]]:
    """The whole's source, its channels, what is left out of it, and its notes."""
    files: dict[str, set[str]] = {}
    for part in parts:
        files.setdefault(part.source, set()).update(part.names)
    names = pd.Index(dict.fromkeys(name for part in parts for name in part.names).keys())
    left_out = {name: why for part in parts for name, why in part.left_out.items() if name not in names}
    notes = [f"{part.source}: {note}" if len(files) > 1 else note for part in parts for note in part.notes]
    if partial := [name for name in names if any(name not in own for own in files.values())]:
        notes.append(f"Not in every file: {listed(partial)}.")
    return parts[0].source if len(files) == 1 else f"{len(files)} files", names, left_out, tuple(dict.fromkeys(notes))


def _merged(pieces: list[Stream]) -> Stream:
    if len(pieces) == 1:
        return pieces[0]
    ticks, values = map(np.concatenate, zip(*pieces, strict=True))
    # Where files overlap, a value wins over a gap.
    order = slice(None) if (ticks[1:] > ticks[:-1]).all() else np.lexsort((~np.isnan(values), ticks))
    return Stream(ticks[order], values[order])


def _check_overlap(part: Part, name: str, stream: Stream, earlier: Stream, clock: Clock) -> None:
    if stream.ticks[0] > earlier.ticks[-1]:
        return
    shared = np.intersect1d(stream.ticks, earlier.ticks)
    new, old = (one.values[one.ticks.searchsorted(shared)] for one in (stream, earlier))
    if (row := _first_conflict(old, new)) is not None:
        raise _conflict(part, name, clock.times(shared)[row], new[row], old[row])


def _first_conflict(old: np.ndarray, new: np.ndarray) -> int | None:
    differs = ~np.isclose(old, new) & ~np.isnan(old + new)
    return int(differs.argmax()) if differs.any() else None


def _conflict(part: Part, name: str, time: object, new: float, old: float) -> InputError:
    return InputError(
        f"{part.source} and an earlier file both give {name!r} at {time}, as {new:g} and {old:g}. Remove the overlap, "
        "or rename the columns if the files come from different meters."
    )


def _time(part: Part) -> pd.Series:
    if (time := part.time) is None:
        raise InputError(
            f"Resampling needs times, and {part.source} has no time column. "
            "Name one with --set tables.time_column=NAME."
        )
    return time


def _start(part: Part) -> int:
    return int(nanoseconds(_time(part)[:1])[0])


def _clock_kind(part: Part) -> str:
    if (time := part.time) is None:
        return "no time column"
    if time.dtype.kind != "M":
        return "times without dates"
    return "dates without a zone" if time.dt.tz is None else "dates with a zone"


def _check_same_clock(parts: Sequence[Part]) -> None:
    for part in parts[1:]:
        if _clock_kind(part) != _clock_kind(parts[0]):
            first, other = (f"{one.source} has {_clock_kind(one)} for {one.names[0]!r}" for one in (parts[0], part))
            raise InputError(f"{first}, but {other}. Give all the same kind of time, or replay them one by one.")


def _shared_ticks(parts: Sequence[Part]) -> tuple[list[Ticks], Clock]:
    """The ticks of each part's rows, on one clock."""
    if len(parts) == 1 and isinstance(parts[0], Readings):
        return [parts[0].ticks], parts[0].clock
    times = list(map(_time, parts))
    if len({str(time.dtype) for time in times}) > 1 and times[0].dtype.kind == "M":
        times = [time.dt.tz_convert("UTC") for time in times]
    lengths = list(map(len, times))
    series = np.repeat(np.arange(len(parts)), lengths)
    ticks, clock = steady_ticks(pd.concat(times, ignore_index=True).rename(times[0].name), series)
    return np.split(ticks, np.cumsum(lengths)[:-1]), clock


def _shared_rows(parts: list[Ticks], clock: Clock) -> tuple[Ticks, pd.Series]:
    """The row of the joined table for each row of the parts in turn, and the joined table's time."""
    ticks = np.concatenate(parts)
    if (np.diff(ticks) > 0).all():
        return np.arange(len(ticks)), clock.times(ticks)
    keys = pd.DataFrame({"tick": ticks, "part": np.repeat(np.arange(len(parts)), list(map(len, parts)))})
    # Rows of one part that share a time stay apart.
    keys["repeat"] = keys.groupby(["part", "tick"]).cumcount()
    rows = keys.groupby(["tick", "repeat"]).ngroup().to_numpy()
    joined = np.empty(rows.max() + 1, dtype=np.int64)
    joined[rows] = ticks
    return rows, clock.times(joined)
