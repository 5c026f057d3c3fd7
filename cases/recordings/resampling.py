"""Holding irregular readings on a regular clock."""

import re

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Flags, Floats
from gridsentry.base.errors import InputError
from gridsentry.base.limits import MAX_STEPS
from gridsentry.cases.recordings.rhythm import end_of_warm_up
from gridsentry.cases.recordings.scans import steps_of_readings
from gridsentry.cases.recordings.silence import expiries, is_polled, silent_feed
from gridsentry.cases.tables.cells import check_size
from gridsentry.cases.tables.clock import HOUR, Ticks, is_local, nanoseconds, skips_an_hour
from gridsentry.cases.tables.joining import Feed
from gridsentry.cases.tables.table import Table
from gridsentry.cases.tables.times import SECOND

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


def resample(feed: Feed, period: int) -> Table:
    """A row at each multiple of `period` nanoseconds, with every tag's last reading that still holds."""
    # The columns of a wide table share their ticks, and so their steps.
    clocks = {id(stream.ticks): stream.ticks for stream in feed.streams.values()}
    ticks = list(clocks.values())
    warm_up = end_of_warm_up(ticks, period)
    steps = steps_of_readings(ticks, period, warm_up)
    first, last = min(int(own[0]) for own in steps), max(int(own[-1]) for own in steps)
    check_size(f"{feed.source} at this period", last - first + 1, len(feed.streams), MAX_STEPS)
    # From here on, only a tag's last reading in each step counts.
    counted = [np.append(own[1:] != own[:-1], True) for own in steps]
    heard = np.zeros(last - first + 1, dtype=bool)
    for tag, kept in enumerate(counted):
        steps[tag] = steps[tag][kept] - first
        heard[steps[tag]] = True
    warm_up_step, heard_before = warm_up // period - first, np.append(0, heard.cumsum())

    placed = dict(zip(clocks, zip(steps, counted, strict=True), strict=True))
    block = np.empty((len(feed.streams), len(heard)))
    for row, stream in zip(block, feed.streams.values(), strict=True):
        own, kept = placed[id(stream.ticks)]
        if len(own) == len(row):
            row[:] = stream.values[kept]
        else:
            expiry = expiries(own, is_polled(stream, warm_up)[kept], heard_before, warm_up_step)
            row[:] = _held(own, stream.values[kept], expiry, len(row))
    silent = silent_feed(steps, heard, warm_up_step)
    block[:, silent] = np.nan
    time = feed.clock.times(np.arange(first, last + 1) * period)
    notes = [f"Resampled: a step every {period / SECOND:g} s, with each channel's last reading."]
    if is_local(time) and (skipped := _skipped_hours(nanoseconds(time), heard, period)).any():
        block, silent, time = block[:, ~skipped], silent[~skipped], time[~skipped].reset_index(drop=True)
    if silent.any():
        notes.append(f"The whole feed is silent in {silent.sum():,} steps, first at {time[silent.argmax()]}: gaps.")
    values = pd.DataFrame(block.T, columns=list(feed.streams), copy=False)
    return Table(feed.source, values, time, feed.left_out, (*feed.notes, *notes))


def _skipped_hours(ticks: Ticks, heard: Flags, period: int) -> Flags:
    """The steps that a local clock never showed."""
    skipped, arrivals = np.zeros(len(ticks), bool), np.flatnonzero(heard)
    for place in np.flatnonzero(np.diff(arrivals) >= max(HOUR // period, 2)):
        before, after = arrivals[place : place + 2]
        if skips_an_hour(int(ticks[before]), int(ticks[after]), period):
            skipped[before + 1 : after] = ticks[before + 1 : after] < ticks[after] // HOUR * HOUR
    return skipped


def _held(steps: Ticks, values: Floats, expiry: Floats, length: int) -> Floats:
    """Each value from its step until the next one, or until its `expiry`."""
    spans = np.diff(steps, prepend=0, append=length)
    held = np.append(np.nan, values).repeat(spans)
    held[np.arange(length) >= np.append(0, expiry).repeat(spans)] = np.nan
    return held
