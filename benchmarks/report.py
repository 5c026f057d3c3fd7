"""The report of a long run: its size, time and memory. The readings are synthetic, with an event every 1000 steps."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Row, run_process
from gridsentry import Result, ScanMonitor, Sentry

STEPS, CHANNELS = 100_000, 118
EVENT_EVERY, EVENT_STEPS = 1000, 30
NOISE_PU, EVENT_PU = 0.001, 0.02


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = long_run().save(Path(scratch) / "run", report=False)
        usage = run_process([sys.executable, "-m", "gridsentry.cases.launcher", "report", folder])
        size = (folder / "report.html").stat().st_size
    work = f"report of {STEPS:,} steps on {CHANNELS} channels"
    yield Row(f"{work}: size", size / 2**20, "MiB", at_most=10)
    yield Row(f"{work}: `gridsentry report`, start to end", usage.cpu_seconds, "s")
    yield Row(f"{work}: peak memory", usage.peak_mib, "MiB", at_most=1024)


def long_run(seed: int = 1) -> Result:
    random = np.random.default_rng(seed)
    readings = random.normal(1, NOISE_PU, (STEPS, CHANNELS))
    starts = np.arange(EVENT_EVERY, STEPS, EVENT_EVERY)
    buses = random.integers(CHANNELS, size=len(starts))
    for start, bus in zip(starts, buses, strict=True):
        readings[start : start + EVENT_STEPS, bus] -= EVENT_PU
    sentry = Sentry([ScanMonitor()], [f"bus.{bus}.vm_pu" for bus in range(CHANNELS)], seed=seed)
    for step, time in enumerate(pd.date_range("2024-01-01", periods=STEPS, freq="5min")):
        sentry.update(step, readings[step], time)
    elements = [f"bus.{bus}" for bus in buses]
    return sentry.result(
        pd.DataFrame({"kind": "load_step", "element": elements, "start": starts, "stop": starts + EVENT_STEPS})
    )
