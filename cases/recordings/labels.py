"""The user's labels of what happened, by step or by time, as the truth that `Sentry` scores against."""

import re

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError
from gridsentry.base.limits import MAX_EVENTS, MAX_STEPS, check_limit
from gridsentry.cases.recordings.resampling import duration_of
from gridsentry.cases.recordings.timeline import Timeline
from gridsentry.cases.tables.cells import Cells, text_of
from gridsentry.cases.tables.numbers import GAP_WORDS, required_numbers
from gridsentry.cases.tables.options import TableOptions
from gridsentry.cases.tables.read import Source, read_cells
from gridsentry.cases.tables.table import Table
from gridsentry.cases.tables.time_column import time_of
from gridsentry.cases.tables.times import dates_from_numbers, holds_times, to_times
from gridsentry.results.csv_files import unguarded

_START_NAMES = ("start", "start step", "start time", "start date", "begin", "onset", "from")
_OTHER_START_NAMES = ("timestamp", "datetime", "time", "step", "date")
_STOP_NAMES = ("stop", "stop step", "stop time", "end", "end step", "end time", "end date", "until", "to")
_TOLERANCE = re.compile(r"tolerance[\W_]*(?:steps|rows|(s|seconds|min|minutes|h|hours))?\W*", re.IGNORECASE)
_TEXT_COLUMNS = ("kind", "element", "unit")
_NUMBER_COLUMNS = ("position", "size")


def read_truth(source: Source, recording: Table, options: TableOptions) -> tuple[pd.DataFrame, list[str]]:
    """A row per event within the recording, in steps; and notes on what was read."""
    names = (*_START_NAMES, *_OTHER_START_NAMES)
    cells = read_cells(source, options, (*names, *_STOP_NAMES, *_TEXT_COLUMNS, "tolerance"))
    cells.refuse_misspelt(("start", "stop", "tolerance", "element"))
    start = cells.require(names)
    check_limit(f"events in {cells.source}", len(cells.lines), MAX_EVENTS, "Give a row per event, not per step.")
    if not len(cells.lines):
        return pd.DataFrame({"start": []}), [f"{cells.source} lists no event, so every detection is false."]
    if (duration := cells.find(["duration", "length"])) and not cells.find(_STOP_NAMES):
        raise InputError(f"{cells.source} has a column {duration!r}. Give each event's `stop` in its place.")
    truth = _Labels(cells, recording, options).spans(start)
    for column in _TEXT_COLUMNS:
        if name := cells.find([column]):
            truth[column] = [unguarded(text) for text in text_of(cells.columns[name])]
    for column in _NUMBER_COLUMNS:
        if name := cells.find([column]):
            truth[column] = required_numbers(cells, name, options)

    steps, time = len(recording.values), recording.time
    inside = (truth["start"] >= 0) & (truth["start"] - truth["tolerance"] < steps)
    if not inside.any():
        span = f"steps 0 to {steps - 1}" + ("" if time is None else f", {time.iloc[0]} to {time.iloc[-1]}")
        raise cells.error(0, start, f"is outside the recording ({span}), like every start. Correct them.")
    if truth["start"][inside].nunique() > steps / 2:
        raise InputError(
            f"{cells.source} has a row for most steps, and each would count as an event. "
            "Give a row per event, with its start and stop."
        )
    notes = [f"Read {cells.source}: {inside.sum():,} events.", *cells.notes]
    if not inside.all():
        first = f"{cells.line_word} {cells.lines[inside.argmin()]}"
        notes.append(f"Events outside the recording are left out: {(~inside).sum():,}, from {first}.")
    return truth[inside], notes


class _Labels:
    """The columns of a truth file that say when."""

    def __init__(self, cells: Cells, recording: Table, options: TableOptions) -> None:
        self._cells, self._options, self._rows = cells, options, len(recording.values)
        self._timeline = None if recording.time is None else Timeline(recording.time)

    def spans(self, start: str) -> pd.DataFrame:
        cells = self._cells
        starts = self._steps(start)
        if np.isnan(starts).any():
            raise cells.error(np.isnan(starts).argmax(), start, "is no start. Give a step or a time.")
        steps, durations = self._tolerances()
        if durations.any():
            steps = np.where(durations > 0, starts - self._steps(start, durations), steps)
        truth = pd.DataFrame({"start": starts, "tolerance": np.minimum(steps, starts).clip(min=0)})
        # An event shorter than a step still takes one.
        for column, names, least in (("stop", _STOP_NAMES, 1), ("last_change", ["last_change"], 0)):
            if name := cells.find(names):
                ends = self._steps(name)
                if (ends < starts).any():
                    raise cells.error((ends < starts).argmax(), name, "is before the start. Correct it.")
                truth[column] = np.maximum(ends, starts + least)
        return truth

    def _steps(self, name: str, earlier: Floats | None = None) -> Floats:
        """A column's steps, NaN where it is empty; with `earlier`, those so many nanoseconds before."""
        cells, times = self._cells, self._times(name)
        if times is not None:
            if self._timeline is None:
                raise cells.error(
                    times.notna().argmax(), name, "is a time, but the recording has none. Give steps, from 0."
                )
            return self._timeline.steps_at(
                times, lambda row, problem: cells.error(row, name, problem), 0 if earlier is None else earlier
            )
        steps = required_numbers(cells, name, self._options)
        if (wrong := (steps % 1 > 0) | (steps < 0)).any():
            remedy = "Give a row's number, from 0; a column of plain times is called start_time or stop_time."
            raise cells.error(wrong.argmax(), name, f"is not a step. {remedy}")
        if earlier is not None and self._timeline:
            return self._timeline.steps_before(steps, earlier)
        return np.minimum(steps, MAX_STEPS)

    def _times(self, name: str) -> pd.Series | None:
        """A column's times; None if it holds steps."""
        cells, options = self._cells, self._options
        if holds_times(cells.columns[name]):
            times = to_times(cells, name, options)
            for row, text in enumerate(text_of(cells.columns[name])):
                if pd.isna(times[row]) and re.search(r"\d", text or ""):
                    raise cells.error(row, name, "is not a time like the others. Use only times, or only steps.")
            date = cells.find(["date", "day"])
            if times.dtype.kind == "m" and date and date != name and holds_times(cells.columns[date]):
                return to_times(cells, date, options) + times
            return times
        numbers = pd.Series(required_numbers(cells, name, options))
        if self._timeline is None or numbers.isna().all():
            return None
        if not self._timeline.has_dates:
            return time_of(cells, name, options) if "time" in name.lower() else None
        if numbers.min() < self._rows and not (numbers % 1).any():
            return None
        exact = time_of(cells, name, options)
        return exact if exact is not None and exact.dtype.kind == "M" else dates_from_numbers(numbers, serial=True)

    def _tolerances(self) -> tuple[Floats, Floats]:
        """By how much each onset may precede its start: in steps, or else in nanoseconds."""
        steps, durations = np.zeros((2, len(self._cells.lines)))
        named = next(filter(None, map(_TOLERANCE.fullmatch, self._cells.columns)), None)
        if named is None:
            return steps, durations
        for row, text in enumerate(text_of(self._cells.columns[named[0]])):
            if text is None or text in GAP_WORDS:
                continue
            if not named[1] and (count := re.fullmatch(r"(\d{1,9})([.,]00?)?( ?(steps?|rows?))?", text)):
                steps[row] = int(count[1])
            elif self._timeline and (duration := duration_of(text + (named[1] or ""))) is not None:
                durations[row] = duration
            else:
                also = ", or a duration such as 10min" if self._timeline else ""
                raise self._cells.error(row, named[0], f"is no tolerance. Give a whole number of steps{also}.")
        return steps, durations
