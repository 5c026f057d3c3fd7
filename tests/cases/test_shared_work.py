"""What runs in one process share, and what a command skips to save time, changes no result."""

import gc
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from toys import grid

from gridsentry import InputError
from gridsentry.cases import load_grid, run_scenario
from gridsentry.controllers.model import grid_model, shared_model
from gridsentry.location import atlas

STEP = {"kind": "load_step", "bus": 8, "delta_p_mw": 40, "start": 70, "stop": 80}
LOCATED = {"grid": "case14", "steps": 90, "baseline_steps": 60, "locate": True, "events": [STEP]}


def test_a_model_is_shared_only_for_the_same_content():
    net = grid("case14")
    first = shared_model(net, 0.0, 1, {})
    assert shared_model(net, 0.0, 2, {}) is first
    for error, seed, options in [(0.1, 1, {}), (0.1, 2, {}), (0.0, 1, {"trafo_model": "pi"}), (0.0, 1, {})]:
        for _ in range(2):
            ours, fresh = shared_model(net, error, seed, options), grid_model(net, error, seed, **options)
            np.testing.assert_array_equal(ours.branches.admittances, fresh.branches.admittances)
            net.line.loc[3, "length_km"] *= 1.1


@pytest.mark.parametrize("by_regions", [False, True])
def test_findings_do_not_depend_on_the_runs_before(by_regions, monkeypatch):
    if by_regions:
        for name, value in {"MOST_CELLS": 1, "REGION_CELLS": 1, "FEWEST_BUSES": 6}.items():
            monkeypatch.setattr(atlas, name, value)
    atlas._last_atlas.cache_clear()
    alone = run_scenario(LOCATED).detections
    assert "bus.8" in alone["element"][0]
    for other in ({"events": [STEP | {"bus": 9}], "seed": 1}, {"loads": [{"bus": 8, "p_mw": 60}]}):
        atlas._last_atlas.cache_clear()
        run_scenario(LOCATED | other)
        pd.testing.assert_frame_equal(run_scenario(LOCATED).detections, alone, check_exact=True)
    atlas._last_atlas.cache_clear()


def test_loading_leaves_the_collector_on():
    with pytest.raises(InputError):
        load_grid("absent.json")
    assert gc.isenabled()


def test_a_file_that_a_plugin_leaves_open_is_written(tmp_path):
    (tmp_path / "mine.py").write_text(
        "class Diary:\n"
        "    def fit(self, baseline):\n"
        "        self.file, self.cycle = open('diary.txt', 'w'), self\n"
        "        self.file.write('fitted')\n"
        "    def score(self, values):\n"
        "        return abs(values).max()\n"
        "    def __del__(self):\n"
        "        hasattr(self, 'file') and self.file.close()\n"
    )
    pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["a", "b"]).to_csv(
        tmp_path / "in.csv", index=False
    )
    arguments = ["replay", "in.csv", "--plugin", "mine.py", "--monitor", "Diary", "--no-report"]
    subprocess.run([sys.executable, "-m", "gridsentry.cases.launcher", *arguments], cwd=tmp_path, check=True)
    assert (tmp_path / "diary.txt").read_text() == "fitted"
