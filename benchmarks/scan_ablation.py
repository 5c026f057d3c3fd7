"""What each part of `scan` is worth: it is switched off, on streams that call for it."""

from collections.abc import Callable, Iterator
from functools import partial
from math import inf
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.field import families, recordings, simulated
from benchmarks.field.stream import Stream, events, figures_of
from benchmarks.harness import Row
from gridsentry import ScanMonitor
from gridsentry.normal.filter import AGES

SEED, DRAWS, RUNS = 4242, 20, 4


def rows() -> Iterator[Row]:
    seeds = range(SEED, SEED + 10 * RUNS, 10)
    steps = [stream for seed in seeds for stream in simulated.small_steps(seed)]
    trials = [simulated.KEPT_BACK._replace(seed=seed) for seed in seeds]
    redispatch = partial(_calm, [stream for one in trials for stream in simulated.redispatched(one)])
    tails = {"meters.noise_tails": 4}
    once = partial(_once, [stream for one in trials for stream in simulated.alone(one, tails)])
    found, only_age_0 = partial(_found, steps), np.where(np.arange(AGES)[:, None], 1e9, 1)
    slides, jumps = partial(_right, families.slow_slide), partial(_right, families.jumps_recur)
    outages = partial(_right, families.outage_in_baseline)
    rings, calm = partial(_right, families.fault_with_ring_down), partial(_calm, _wandering())
    later = partial(_found_afresh, [_large_after_small(seed) for seed in range(SEED, SEED + 5 * DRAWS)])
    parts = (
        ("common factors: small steps found", found, "normal.factors.MAX_FACTORS", 0),
        ("evidence summed over steps: small steps found", found, "normal.steps._AGE_DISCOUNTS", only_age_0),
        ("range of the level: slow slides right", slides, "monitors.scan.slow.MARGIN", inf),
        ("recurring jumps: draws right", jumps, "normal.baseline.HABIT", inf),
        ("outages left out: draws right", outages, "conditioning.conditioner.find_outages", _no_outages),
        ("the highest peaks' height not learnt: small steps found", found, "alarms.levels.SUSPECT_RATE", 0),
        ("a jump's first readings may be outliers: first detections", once, "normal.filter.FIRST_STEPS", 0),
        ("cross-validated remainders: small steps found", found, "normal.factors.FOLDS", 1),
        ("a resting change may vary: ring-downs right", rings, "alarms.change.BREATHING", 0),
        ("a far larger move is another event: those found after a small one", later, "alarms.change.OUTGROWN", inf),
        ("a wider edge among wandering channels: quiet time without alarm", calm, "normal.factors.WANDERING", inf),
        ("jumps learnt after the baseline: quiet time without alarm", redispatch, "alarms.habits.Habits.match", _none),
    )
    if recordings.DATA.is_dir():
        sags = partial(_reported_once, recordings.sags())
        frozen, windows = partial(_found, recordings.inverter()), partial(_found, recordings.windows())
        parts += (
            ("a growing change may swell: LBNL sags reported once", sags, "alarms.change.SWELLING", 0),
            ("the first long run is a loss: frozen PV readings found", frozen, "conditioning.losses.FEW_RUNS", 0),
            ("rare levels do not widen the range: NAB windows found", windows, "monitors.scan.slow.RARE_REACH", 1e9),
        )
    full = {measure: measure() for measure in {part[1] for part in parts}}
    for name, measure, target, value in parts:
        with patch(f"gridsentry.{target}", value):
            without = measure()
        yield Row(name, full[measure], "%", "without", without, higher_is_better=True)


def _none(*_: object) -> None:
    return None


def _no_outages(rows: np.ndarray, *_: object) -> np.ndarray:
    return np.zeros(rows.shape, bool)


def _found(streams: list[Stream]) -> float:
    figures = [figures_of(stream.watch(ScanMonitor())) for stream in streams]
    return 100 * sum(one["detected"] for one in figures) / sum(one["events"] for one in figures)


def _calm(streams: list[Stream]) -> float:
    return 100 - 100 * np.mean([figures_of(stream.watch(ScanMonitor()))["quiet_time_in_alarm"] for stream in streams])


def _reported_once(streams: list[Stream]) -> float:
    return 100 * np.mean([figures_of(stream.watch(ScanMonitor()))["detections_per_event"] == 1 for stream in streams])


def _once(streams: list[Stream]) -> float:
    """Of the detections of events, the share that is an event's first."""
    return 100 / np.mean([figures_of(stream.watch(ScanMonitor()))["detections_per_event"] for stream in streams])


def _wandering() -> list[Stream]:
    rows = families.wander(np.random.default_rng(SEED), 3000, 100, 0.99)
    return [Stream(pd.DataFrame(rows).add_prefix("m"), events(), 300)]


def _large_after_small(seed: int) -> Stream:
    """Under Student's tails, a small change is followed within three steps by one five to nine times as large."""
    random = np.random.default_rng(seed)
    rows = random.standard_t(4, (780, random.integers(4, 31)))
    small, start = random.uniform(10, 16), 710 + int(random.integers(4))
    rows[700:710, 0] += small
    rows[start:740, 0] += random.choice([-1, 1]) * random.uniform(5, 9) * small
    return Stream(pd.DataFrame(rows).add_prefix("m"), events((start, 740)), 600)


def _found_afresh(streams: list[Stream]) -> float:
    """The share of the streams whose event opens a detection of its own within two steps."""
    delays = [stream.watch(ScanMonitor()).detections["start"] - stream.truth["start"].iloc[0] for stream in streams]
    return 100 * np.mean([one.between(0, 2).any() for one in delays])


def _right(family: Callable[[np.random.Generator], Stream]) -> float:
    streams = families.draws(family, SEED, DRAWS)
    return 100 * sum(not families.mistake(stream, stream.watch(ScanMonitor())) for stream in streams) / DRAWS
