"""What each part of `scan` is worth: it is switched off, on streams that call for it."""

from collections.abc import Callable, Iterator
from functools import partial
from math import inf
from unittest.mock import patch

import numpy as np

from benchmarks.field import families, simulated
from benchmarks.field.stream import Stream, figures_of
from benchmarks.harness import Row
from gridsentry import ScanMonitor
from gridsentry.cases.validation.small_steps import small_step_scenario
from gridsentry.normal.filter import AGES

SEED, DRAWS, EVENTS = 4242, 10, 20


def rows() -> Iterator[Row]:
    steps = [simulated.simulated(small_step_scenario("daily", 1e-3, 10, EVENTS, SEED))]
    found, only_age_0 = partial(_found, steps), np.where(np.arange(AGES)[:, None], 1e9, 1)
    slides, jumps = partial(_right, families.slow_slide), partial(_right, families.jumps_recur)
    outages = partial(_right, families.outage_in_baseline)
    parts = (
        ("common factors: small steps found", found, "normal.factors.MAX_FACTORS", 0),
        ("evidence summed over steps: small steps found", found, "normal.steps._AGE_DISCOUNTS", only_age_0),
        ("range of the level: slow slides right", slides, "monitors.scan.slow.MARGIN", inf),
        ("recurring jumps: draws right", jumps, "normal.baseline.HABIT", inf),
        ("outages left out: draws right", outages, "conditioning.conditioner.find_outages", _no_outages),
    )
    for name, measure, target, value in parts:
        with patch(f"gridsentry.{target}", value):
            without = measure()
        yield Row(name, measure(), "%", "without", without, higher_is_better=True)


def _no_outages(rows: np.ndarray, *_: object) -> np.ndarray:
    return np.zeros(rows.shape, bool)


def _found(streams: list[Stream]) -> float:
    figures = [figures_of(stream.watch(ScanMonitor())) for stream in streams]
    return 100 * sum(one["detected"] for one in figures) / sum(one["events"] for one in figures)


def _right(family: Callable[[np.random.Generator], Stream]) -> float:
    streams = families.draws(family, SEED, DRAWS)
    return 100 * sum(not families.mistake(stream, stream.watch(ScanMonitor())) for stream in streams) / DRAWS
