"""Sweeps: two cores against one, a hundred monitored runs against stock pandapower, and the coordinator's memory.

Times are those of the whole command, report included. The last row is by the clock, and needs two idle cores.
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandapower.networks
import pandas as pd
from pandapower.control import ConstControl
from pandapower.timeseries import DFData, OutputWriter, run_timeseries

from benchmarks.harness import RSS_PER_MIB, Row, Usage, run_process

# `quickstart` is IEEE 118 with `scan`, for this many steps.
STEPS = 1000
RUNS, STOCK_RUNS = 100, 6
# Stock pandapower takes the same time for every step, so it is timed on fewer.
STOCK_STEPS = 300
# The sweep that compares one core with two takes about a minute on one.
LONG_RUNS = 300
FEW_RUNS, MANY_RUNS = 100, 600
TINY = """
grid = "case9"
steps = 40
baseline_steps = 20
grace_steps = 5
events = [{ kind = "load_step", bus = 4, delta_p_mw = 100, start = 25, stop = 30 }]
"""
# The system would count the workers' peaks too, so the coordinator writes down its own.
COORDINATOR = """
import pathlib, resource, sys
from gridsentry.cases.launcher import main
main(sys.argv[1:], standalone_mode=False)
pathlib.Path("peak").write_text(str(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))
"""


def measure(case: str, runs: int, jobs: int) -> tuple[Usage, float, float]:
    """The command's usage, the coordinator's own peak in MiB, and the MiB on disk."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "tiny.toml").write_text(TINY)
        arguments = f"sweep {case} --seeds {runs} --jobs {jobs} --out out".split()
        usage = run_process([sys.executable, "-c", COORDINATOR, *arguments], folder)
        written = sum(path.stat().st_size for path in (folder / "out").rglob("*") if path.is_file())
        return usage, int((folder / "peak").read_text()) / RSS_PER_MIB, written / 2**20


def stock_seconds_per_step() -> float:
    """`run_timeseries` with `runpp`, one load profile and no monitor, after a few steps that compile its code."""
    net = pandapower.networks.case118()
    curve = 1 + 0.15 * np.sin(2 * np.pi * np.arange(STOCK_STEPS) / 288)
    profile = pd.DataFrame(np.outer(curve, net.load["p_mw"]), columns=net.load.index)
    ConstControl(net, "load", "p_mw", net.load.index, net.load.index, DFData(profile))
    # With its default results to log, pandapower would go into batch mode, in which it sees no events.
    OutputWriter(net, log_variables=[])
    net.controller["recycle"] = False
    run_timeseries(net, range(5), verbose=False)
    start = time.process_time()
    run_timeseries(net, range(STOCK_STEPS), verbose=False)
    return (time.process_time() - start) / STOCK_STEPS


def rows() -> Iterator[Row]:
    hundred, _, written = measure("quickstart", RUNS, jobs=2)
    yield Row(
        f"sweep of {RUNS} runs of {STEPS:,} steps, IEEE 118 with `scan`",
        hundred.cpu_seconds,
        "s",
        peer=f"{STOCK_RUNS} stock pandapower runs without a monitor, scaled from {STOCK_STEPS} steps",
        peer_figure=STOCK_RUNS * STEPS * stock_seconds_per_step(),
        ratio_at_least=1,
    )
    yield Row("one such run, on disk", written / RUNS, "MiB")
    yield Row("a worker's peak memory for such runs", hundred.peak_mib, "MiB")
    few, many = (measure("tiny.toml", count, jobs=2)[1] for count in (FEW_RUNS, MANY_RUNS))
    yield Row(
        f"the coordinator's peak memory, {MANY_RUNS:,} short runs and their report",
        many,
        "MiB",
        peer=f"{FEW_RUNS} runs",
        peer_figure=few,
        ratio_at_least=0.95,
    )
    one, two = (measure("quickstart", LONG_RUNS, jobs)[0].wall_seconds for jobs in (1, 2))
    yield Row(f"sweep of {LONG_RUNS} runs on two cores", two, "s", "one core", one, ratio_at_least=1.7)
