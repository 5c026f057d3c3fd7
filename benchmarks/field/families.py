"""Families of plain, large events on random backgrounds. Each draw is right or wrong."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from benchmarks.field.stream import Runs, Stream, events, figures_of
from gridsentry import Result
from gridsentry.base.arrays import Floats
from gridsentry.base.seeds import random_stream
from gridsentry.monitors.conformance.behaviours import STOP_STEPS

Random = np.random.Generator


@dataclass(frozen=True)
class Demands:
    """Beyond finding every event: the most detections, and what they must say."""

    most: int | None = None
    exact_stops: bool = False
    diagnosis: str | None = None
    # Steps at which no detection may open.
    silent: tuple[int, ...] = ()


def wander(random: Random, steps: int, count: int, memory: float) -> Floats:
    """Independent autoregressions of unit deviation."""
    noise = random.normal(size=(steps + 500, count))
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise, axis=0)[500:]


def background(random: Random, steps: int, channels: int) -> Floats:
    """Unit noise, which may have a memory, under common loads and perhaps a daily curve."""
    rows = wander(random, steps, channels, random.choice([0, 0, 0.5]))
    count = random.integers(0, 3)
    rows += wander(random, steps, count, random.uniform(0.8, 0.97)) @ random.normal(0, 1.5, (count, channels))
    curve = np.sin(2 * np.pi * (np.arange(steps) / random.choice([96, 288]) + random.random()))
    return rows + random.choice([0, 4]) * np.outer(curve, random.uniform(0.5, 1.5, channels))


def pattern(random: Random, channels: int, among: np.ndarray | None = None) -> Floats:
    """A change of unit size in one channel, and less in up to two more."""
    places = random.permutation(channels if among is None else among)[: random.integers(1, 4)]
    change = np.zeros(channels)
    change[places] = random.choice([-1, 1], len(places)) * [1, *random.uniform(0.1, 0.8, len(places) - 1)]
    return change


def _stream(random: Random, rows: Floats, baseline: int, truth: pd.DataFrame, demands: Demands, delay: int) -> Stream:
    """The rows in a random unit, with the digits that an export would keep."""
    unit = 10.0 ** random.integers(-3, 3)
    readings = pd.DataFrame(np.round(rows, 2) * unit).add_prefix("m")
    return Stream(readings, truth, baseline, scoring={"max_delay": delay, "grace_steps": 40}, labels=demands)


def _start(random: Random, least_channels: int = 1) -> tuple[Floats, int, int]:
    baseline, channels = int(random.integers(200, 600)), int(random.integers(least_channels, 25))
    return 2000 + background(random, baseline + 500, channels), baseline, baseline + int(random.integers(20, 100))


def collapse_after_small_alarm(random: Random) -> Stream:
    rows, baseline, blip = _start(random)
    collapse = blip + int(random.integers(2, 15))
    rows[blip : blip + random.integers(1, 3)] += random.uniform(8, 25)
    rows[collapse:] *= 0.001
    rows[collapse:] += random.normal(size=rows[collapse:].shape)
    return _stream(random, rows[: collapse + 100], baseline, events((collapse, None)), Demands(), 2)


def second_event_elsewhere(random: Random) -> Stream:
    rows, baseline, first = _start(random, 8)
    second, channels = first + int(random.integers(1, 6)), rows.shape[1]
    places = np.array_split(random.permutation(channels), 2)
    spans = [(start, start + int(random.choice([1, 1, 30]))) for start in (first, second)]
    for span, among, size in zip(spans, places, (10 ** random.uniform(2, 3.2), random.uniform(30, 100)), strict=True):
        rows[slice(*span)] += size * pattern(random, channels, among)
    return _stream(random, rows[: first + 150], baseline, events(*spans), Demands(2, exact_stops=True), 2)


def same_fault_again(random: Random) -> Stream:
    rows, baseline, start = _start(random, 2)
    change, spans = random.uniform(30, 200) * pattern(random, rows.shape[1]), []
    if random.random() < 0.5:
        rows[:, np.abs(change).argmax()] = 0
    for _ in range(3):
        spans.append((start, start + int(random.integers(5, 60))))
        rows[slice(*spans[-1])] += change * random.normal(1, 0.02, (spans[-1][1] - start, 1))
        start = spans[-1][1] + int(random.integers(10, 60))
    return _stream(random, rows, baseline, events(*spans), Demands(3, exact_stops=True), 3)


def fault_persists(random: Random) -> Stream:
    rows, baseline, start = _start(random, 4)
    stop = start + int(random.integers(100, 320))
    rows[start:stop] += random.uniform(12, 40) * pattern(random, rows.shape[1])
    return _stream(random, rows, baseline, events((start, stop)), Demands(1, exact_stops=True), 3)


def fault_with_ring_down(random: Random) -> Stream:
    rows, baseline, start = _start(random, 3)
    cleared, channels = start + int(random.integers(3, 10)), rows.shape[1]
    rows = 2000 + (rows - 2000) * random.choice([0, 1, 1])
    rows[start:cleared] -= 2000 * random.uniform(0.2, 0.9, channels)
    age = np.arange(len(rows) - cleared)
    for _ in range(random.integers(1, 4)):
        swing = np.sin(2 * np.pi * age / random.uniform(12, 60)) * np.exp(-age / random.uniform(20, 45))
        rows[cleared:] += np.outer(swing, random.normal(0, 30, channels))
    return _stream(random, rows, baseline, events((start, cleared + 350)), Demands(2), 2)


def meters_freeze_or_fall_silent(random: Random) -> Stream:
    rows, baseline, start = _start(random, 3)
    stop, struck = start + int(random.integers(20, 80)), slice(None) if random.random() < 0.5 else slice(1)
    rows[start:stop, struck] = rows[start - 1, struck] if random.random() < 0.5 else np.nan
    return _stream(random, rows[: stop + 100], baseline, events((start, stop)), Demands(1, True, "bad_data"), 15)


def meter_rests_at_night(random: Random) -> Stream:
    """Beside a deadbanded meter and a plain one, in which the event is."""
    day, steps = 96, 96 * 10
    sun = np.maximum(np.sin(2 * np.pi * np.arange(steps) / day) - random.uniform(-0.2, 0.3), 0)
    rows = 2000 + background(random, steps, 3)
    rows[:, 0] = 60 * sun * np.exp(0.1 * wander(random, steps, 1, 0.9)[:, 0])
    for step in range(1, steps):
        if abs(rows[step, 1] - rows[step - 1, 1]) < 3:
            rows[step, 1] = rows[step - 1, 1]
    start = int(random.integers(800, 880))
    rows[start : start + 20, 2] += 60
    return _stream(random, rows, 5 * day, events((start, start + 20)), Demands(1, diagnosis=""), 3)


def steps_are_skipped(random: Random) -> Stream:
    baseline, channels, stride = int(random.integers(300, 600)), int(random.integers(1, 15)), random.choice([1, 5])
    gap, skipped = baseline + int(random.integers(20, 100)), int(random.integers(30, 140))
    rows = 2000 + background(random, gap + skipped + 200, channels)
    rows += 40 * np.outer(np.sin(2 * np.pi * np.arange(len(rows)) / 288), random.uniform(0.5, 1.5, channels))
    back = gap + skipped
    rows[back + 60 : back + 80] += 80 * pattern(random, channels)
    truth, silent = events((back + 60, back + 80)) * stride, tuple(range(back * stride, (back + 5) * stride))
    stream = _stream(random, rows, baseline, truth, Demands(1, silent=silent), 3 * stride)
    stream.readings = stream.readings.drop(range(gap, back)).rename(lambda step: step * stride)
    stream.scoring["grace_steps"] *= stride
    return stream


def outage_in_baseline(random: Random) -> Stream:
    rows, baseline, start = _start(random)
    struck, wild = slice(None) if random.random() < 0.4 else slice(1), random.choice([0, 0, -9999, 3])
    for first in random.integers(0, baseline - 30, random.integers(1, 3)):
        stretch = rows[first : first + random.integers(1, 30), struck]
        stretch[:] = wild + (wild == 3) * random.normal(size=stretch.shape)
    rows[start : start + 30, 0] -= random.uniform(30, 200)
    return _stream(random, rows[: start + 120], baseline, events((start, start + 30)), Demands(1, True), 3)


def baseline_of_gaps(random: Random) -> Stream:
    baseline, channels = int(random.integers(300, 500)), int(random.integers(1, 5))
    rows = 2000 + wander(random, baseline + 350, channels, 0)
    read = np.arange(len(rows)) >= baseline + random.integers(0, 60)
    for first in random.integers(0, baseline - 20, 2):
        read[first : first + random.integers(12, 25)] = True
    rows[~read] = np.nan
    start = baseline + int(random.integers(150, 250))
    rows[start : start + 40, 0] += 30
    return _stream(random, rows, baseline, events((start, start + 40)), Demands(1, True), 5)


def slow_slide(random: Random) -> Stream:
    baseline, steps = int(random.integers(600, 1000)), int(random.integers(250, 450))
    start = baseline + int(random.integers(50, 200))
    rows = 20 * wander(random, start + steps, int(random.integers(1, 4)), random.uniform(0.95, 0.99))
    rows += random.normal(0, 2, rows.shape)
    rows[start:, 0] += random.choice([-10, 10]) * rows[:baseline, 0].std() * np.linspace(0, 1, steps)
    return _stream(random, 2000 + rows, baseline, events((start, None), last_change=len(rows)), Demands(2), steps)


def daily_peak_missing(random: Random) -> Stream:
    day, days = int(random.choice([24, 48, 96])), int(random.integers(7, 15))
    hours = np.arange((days + 7) * day) % day * 24 / day
    curve = np.interp(hours, [0, 4, 8, 13, 19, 24], random.normal([50, 15, 85, 78, 100, 50], 3))
    start = (days + int(random.integers(2, 4))) * day + day // 6
    curve[start : start + 2 * day] *= random.uniform(0.35, 0.55)
    rows = curve[:, None] * (1 + 0.02 * wander(random, len(curve), 1, 0.8))
    return _stream(random, rows, days * day, events((start, start + 2 * day)), Demands(2), day)


def frequency_falls(random: Random) -> Stream:
    baseline, channels = int(random.integers(120, 400)), int(random.integers(1, 25))
    start, rate = baseline + int(random.integers(20, 80)), random.choice([25, 30, 50])
    fall = random.uniform(0.025, 0.1) * np.clip((np.arange(start + 200) - start) / random.uniform(10, 70), 0, 1)
    hertz = random.uniform(-0.04, 0.04) + 0.001 * wander(random, len(fall), 1, 0.98)[:, 0] - fall
    angles = 2 * np.pi * (hertz.cumsum()[:, None] / rate + random.random(channels))
    angles = np.angle(np.exp(1j * (angles + random.normal(0, 3e-4, angles.shape))))
    readings = pd.DataFrame(angles).add_prefix("u").add_suffix("_rad")
    if random.random() < 0.5:
        readings = pd.DataFrame(np.degrees(angles) % 360).add_prefix("Angle ")
    return Stream(
        readings, events((start, None), last_change=len(fall)), baseline, {}, {"max_delay": 100}, labels=Demands(2)
    )


def jumps_recur(random: Random) -> Stream:
    """Two directions jump in the baseline and after it. A bias of one meter is smaller than their jumps."""
    rows, baseline, start = _start(random, 8)
    every, channels = int(random.integers(20, 40)), rows.shape[1]
    levels = np.repeat(random.choice([-1, 0, 1], (len(rows) // every + 1, 2)), every, axis=0)[: len(rows)]
    rows += levels @ random.normal(0, 150, (2, channels))
    start += 100 + ((start + 100) % every == 0)
    rows[start : start + 25, 0] += 50
    jumps = tuple(step for step in range(every, len(rows), every) if not 0 <= step - start < 3)
    return _stream(random, rows, baseline, events((start, start + 25)), Demands(1, silent=jumps), 3)


FAMILIES: tuple[Callable[[Random], Stream], ...] = (
    collapse_after_small_alarm,
    second_event_elsewhere,
    same_fault_again,
    fault_persists,
    fault_with_ring_down,
    meters_freeze_or_fall_silent,
    meter_rests_at_night,
    steps_are_skipped,
    outage_in_baseline,
    baseline_of_gaps,
    slow_slide,
    daily_peak_missing,
    frequency_falls,
    jumps_recur,
)


def draws(family: Callable[[Random], Stream], seed: int, count: int) -> list[Stream]:
    return [family(random_stream(seed, family.__name__, number)) for number in range(count)]


def mistake(stream: Stream, result: Result) -> str | None:
    """What is wrong with a result, if anything. A false alarm by chance is counted elsewhere."""
    demands, figures, found = stream.labels, figures_of(result), result.detections
    hits, truth = found[found["verdict"] == "hit"], result.truth
    during = pd.Series(False, found.index)
    for start, stop in zip(truth["start"], truth["last_change"], strict=True):
        during |= found["start"].between(start, stop + STOP_STEPS)
    stop_errors = np.abs(
        hits["stop"].to_numpy(float, na_value=np.inf) - truth["stop"][hits["event"]].to_numpy(float, na_value=np.nan)
    )
    checks = {
        f"it raised {figures['error']}": figures["error"],
        "an event was missed": figures["detected"] < len(truth),
        "an event gave too many detections": demands.most and during.sum() > demands.most,
        "a stop is off": demands.exact_stops and (stop_errors > STOP_STEPS).any(),
        "an alarm stayed on": figures["stuck_alarms"],
        "a known jump raised an alarm": found["start"].isin(demands.silent).any(),
        "lost readings were not called bad data": demands.diagnosis and (hits["diagnosis"] != demands.diagnosis).any(),
        "good readings were called bad data": demands.diagnosis == "" and (found["diagnosis"] == "bad_data").any(),
    }
    return next((text for text, failed in checks.items() if failed), None)


def share_right(runs: Runs) -> str:
    return f"right in {sum(mistake(*run) is None for run in runs)} of {len(runs)}"
