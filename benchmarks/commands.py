"""Each command and its Python function, from the start of Python to the last file written: CPU time and peak memory.

With FIRST_RELEASE_PYTHON set, version 0.1.0 does the same work in turn with this one, where it can. Give both
environments the same packages, as `make demo` does: pandapower imports numba and lightsim2grid wherever it finds them.
And leave PYTHONDONTWRITEBYTECODE unset, or an editable install compiles its source at every start.
"""

import shlex
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from shutil import rmtree
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pandas as pd

from benchmarks.harness import FIRST_RELEASE_PYTHON, Row, Usage, run_process
from gridsentry.base.limits import MAX_CASE_NUMBERS
from gridsentry.cases import run_scenario

REPEATS = 2
# Longer work is not repeated.
LONG_SECONDS = 8
# SimBench's profiles cover the leap year 2016 in quarters of an hour.
YEAR_STEPS = 366 * 96
FEEDER = "1-MV-semiurb--0-sw"
# Each file's grid, meters, rows and seconds between them.
RECORDINGS = {
    "day.csv": ("case14", "voltage", 1440, 60),
    "month.csv": ("case_illinois200", "voltage", 30 * 1440, 60),
    "scada.csv": ("case30", "scada", 1440, 60),
    "feeder.csv": (FEEDER, "scada", 14 * 96, 900),
}
LARGE = """
grid = "case2869pegase"
steps = 1000
background = { profile = "daily", swing = 0.05, load_noise = 0.01 }
events = [
    { kind = "load_step", bus = 900, delta_p_mw = 100, start = 600, stop = 660 },
    { kind = "line_trip", line = 200, start = 800, stop = 860 },
]
"""


class Work(NamedTuple):
    """The arguments of `gridsentry`, or a call of a function of `gridsentry.cases`."""

    text: str
    is_new: bool = False
    # A command that makes its input, and is not timed.
    before: str = ""
    refusal: str = ""
    ratio_at_least: float = 1

    @property
    def is_call(self) -> bool:
        return self.text.endswith(")")

    @property
    def title(self) -> str:
        return f"`{'' if self.is_call else 'gridsentry '}{self.text}`" + (", refused" if self.refusal else "")

    def arguments(self) -> list[str]:
        if self.is_call:
            return ["-c", f"from gridsentry.cases import {self.text.partition('(')[0]}; {self.text}"]
        return ["-m", "gridsentry.cases.launcher", *shlex.split(self.text)]


WORKS = (
    Work("--help"),
    Work("list"),
    Work("show quickstart"),
    Work("run quickstart"),
    Work('run_scenario("quickstart")'),
    Work("run rmt-case-1"),
    Work("run faults-30"),
    Work("run fcm-regimes"),
    Work("run tap-feeder"),
    Work("run simbench-mv-rural"),
    Work(f"run simbench-mv-rural --set steps={YEAR_STEPS}"),
    Work(f'load_grid("{FEEDER}")'),
    Work("run quickstart --set steps=100000"),
    Work("run large.toml"),
    Work("run large.toml --set locate=true", is_new=True),
    Work("replay day.csv"),
    Work('replay("day.csv")'),
    Work("replay month.csv"),
    Work('replay("month.csv")'),
    Work("replay scada.csv --grid case30 --monitor wls"),
    Work("replay scada.csv --grid case30 --monitor fcm"),
    Work(f"replay feeder.csv --grid {FEEDER} --monitor wls"),
    Work(f"replay feeder.csv --grid {FEEDER} --monitor fcm"),
    Work("report out", before="run quickstart --no-report --out out"),
    Work("sweep quickstart --seeds 100", ratio_at_least=2.5),
    Work('sweep("rmt-case-1", "out", seeds=8)'),
    Work("validate rmt-paper"),
    Work("audit scada.csv --grid case30", is_new=True),
    Work('audit("scada.csv", "case30")', is_new=True),
    Work(f"audit feeder.csv --grid {FEEDER}", is_new=True),
    Work("plan feeder-8-meters --add 3", is_new=True),
    Work('plan("feeder-8-meters", add=3)', is_new=True),
    Work("plan simbench-mv-rural --add 3", is_new=True),
    Work("watch day.csv --state out --once", is_new=True),
    Work('watch("day.csv", "out", once=True)', is_new=True),
    Work("watch month.csv --state out --once", is_new=True),
    Work("run quickstart --set steps=20000000", refusal="Too many steps"),
    Work("run quickstart --set steps=10000000", refusal="Too many readings"),
    Work("sweep quickstart --seeds 2000000", refusal="Too many runs"),
    Work("run quickstart --set grid=huge.m", refusal="Too many numbers", is_new=True),
)


def rows() -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        write_inputs(Path(folder))
        for work in WORKS:
            pythons = [sys.executable, *([FIRST_RELEASE_PYTHON] if FIRST_RELEASE_PYTHON and not work.is_new else [])]
            ours, *first = in_turn(work, pythons, Path(folder))
            row = Row(work.title, ours.cpu_seconds, "s", peak_mib=ours.peak_mib)
            if first:
                peer = {"peer_figure": first[0].cpu_seconds, "peer_peak_mib": first[0].peak_mib}
                row = replace(row, peer="0.1.0", ratio_at_least=work.ratio_at_least, **peer)
            yield row


def in_turn(work: Work, pythons: Sequence[str], folder: Path) -> list[Usage]:
    """Each interpreter's fastest run."""
    turns = [[run_once(work, python, folder) for python in pythons]]
    if turns[0][0].cpu_seconds < LONG_SECONDS:
        turns += [[run_once(work, python, folder) for python in pythons] for _ in range(REPEATS - 1)]
    return [min(usages, key=lambda usage: usage.cpu_seconds) for usages in zip(*turns, strict=True)]


def measure(arguments: str, repeats: int) -> Usage:
    """The fastest of a few runs of a command, in a folder of their own."""
    with TemporaryDirectory() as folder:
        usages = [run_once(Work(arguments), sys.executable, Path(folder)) for _ in range(repeats)]
    return min(usages, key=lambda usage: usage.cpu_seconds)


def run_once(work: Work, python: str, folder: Path) -> Usage:
    for written in ("out", "runs"):
        rmtree(folder / written, ignore_errors=True)
    if work.before:
        run_process([python, *Work(work.before).arguments()], folder)
    return run_process([python, *work.arguments()], folder, work.refusal)


def write_inputs(folder: Path) -> None:
    """Recordings with a load step near their end, a large scenario, and a MATPOWER case just past its limit."""
    (folder / "large.toml").write_text(LARGE)
    for name, (grid, meters, steps, seconds) in RECORDINGS.items():
        scenario = {
            "grid": grid,
            "steps": steps,
            "step_seconds": seconds,
            "seed": 9002,
            "background": {"profile": "simbench" if grid == FEEDER else "daily", "load_noise": 0.01},
            "meters": {"set": meters},
            "events": [
                {"kind": "load_step", "bus": 9, "delta_p_mw": 1 if grid == FEEDER else 20}
                | {"start": steps - 200, "stop": steps - 150}
            ],
            "monitors": [],
        }
        time = pd.date_range("2024-01-01", periods=steps, freq=f"{seconds}s", name="time")
        run_scenario(scenario).measurements.set_axis(time).round(6).to_csv(folder / name)
    row = "\t1\t1\t21.7\t12.7\t0\t0\t1\t1.02\t-4.98\t138\t1\t1.06\t0.94;\n"
    (folder / "huge.m").write_text(f"mpc.bus = [\n{row * (MAX_CASE_NUMBERS // 13 + 1)}];\n")
