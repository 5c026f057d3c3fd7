"""A small study for the tests of sweeps: a scenario with its own grid, profile, factors and monitor."""

from functools import cache

import numpy as np
import pandapower as pp
import pandas as pd
from toys import grid

from gridsentry.cases import Sweep

PLUGIN = '''
import contextlib
import os
from pathlib import Path

import numpy as np


class Z:
    """Raises while a file named `broken` is there, and its process dies on removing one named `fatal`."""

    kind = "z"

    def __init__(self, broken: str = "", fatal: str = "", fatal_fit: int = 1):
        self.broken, self.fatal, self.fatal_fit = broken, fatal, fatal_fit

    def prepare(self, context):
        assert not hasattr(self, "mean"), "a monitor was used twice"
        self.run = os.urandom(8)

    def fit(self, baseline):
        # A dry run prepares its monitors too, but never fits them.
        Z.runs = getattr(Z, "runs", frozenset()) | {self.run}
        if self.fatal and len(Z.runs) >= self.fatal_fit:
            with contextlib.suppress(FileNotFoundError):
                os.remove(self.fatal)
                os.kill(os.getpid(), 9)
        if self.broken and Path(self.broken).exists():
            raise RuntimeError("out of order")
        self.mean, self.deviation = baseline.mean().to_numpy(), baseline.std().to_numpy()

    def score(self, values):
        return float(np.abs((values - self.mean) / self.deviation).max())
'''
SCENARIO = """
grid = "case9"
steps = 150
baseline_steps = 100
grace_steps = 10
events = [{ kind = "load_step", bus = 4, delta_p_mw = 150, start = 110, stop = 120 }]
monitors = [{ kind = "z" }]
"""
OWN_FILES = {"grid": "grid.json", "background.profile": "profile.csv", "factors.file": "weather.csv"}


@cache
def _grid_json():
    return pp.to_json(grid("case9"))


def write_study(folder):
    folder.mkdir(exist_ok=True)
    steps = np.arange(150)
    (folder / "z.py").write_text(PLUGIN)
    (folder / "study.toml").write_text(SCENARIO)
    (folder / "grid.json").write_text(_grid_json())
    pd.DataFrame({"load.0.p_mw": 90 + np.sin(steps / 5)}).to_csv(folder / "profile.csv", index=False)
    pd.DataFrame({"wind": 5 + np.cos(steps / 7)}).to_csv(folder / "weather.csv", index=False)
    return folder


def assert_same_sweeps(one, other):
    """Everything but the time taken."""
    one, other = Sweep(one), Sweep(other)
    pd.testing.assert_frame_equal(*(sweep.table.drop(columns="ms_per_step") for sweep in (one, other)))
    assert (one.table["status"] == "ok").all()
    for (_, first), (_, second) in zip(one.results(), other.results(), strict=True):
        assert first.scenario == second.scenario
        for name in ("measurements", "scores", "detections", "truth"):
            pd.testing.assert_frame_equal(getattr(first, name), getattr(second, name), check_exact=True)
