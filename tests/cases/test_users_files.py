"""Grids, plugins and labels that are broken, or unusual."""

import sys
from pathlib import Path

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from pandapower.control import ConstControl
from pandapower.timeseries import DFData
from toys import grid

from gridsentry import InputError, Result
from gridsentry.cases import replay, run_scenario

MONITOR = "class Mine:\n    def fit(self, baseline): pass\n    def score(self, values): return values[4]\n"


def scenario(net, folder, **keys):
    pp.to_json(net, str(folder / "net.json"))
    return {"grid": str(folder / "net.json"), "steps": 12, "monitors": [], **keys}


def data(value):
    return DFData(pd.DataFrame({"a": [value] * 12}))


def test_a_line_to_no_bus_is_refused(tmp_path):
    net = grid("case9")
    net.line.loc[0, "to_bus"] = 99
    with pytest.raises(InputError, match=r"cannot solve the grid .*99"):
        run_scenario(scenario(net, tmp_path, monitors=[{"kind": "wls"}]))


def test_a_saved_controller_that_raises_is_explained(tmp_path):
    net = grid("case9")
    ConstControl(net, "load", "p_mw", 0, "absent", data(1.0))
    with pytest.raises(InputError, match=r"KeyError: 'absent'.*controllers saved"):
        run_scenario(scenario(net, tmp_path))


def test_a_unit_that_a_saved_controller_drives_can_trip(tmp_path):
    net = grid("case9")
    ConstControl(net, "sgen", "p_mw", pp.create_sgen(net, 4, 0), "a", data(7.0))
    result = run_scenario(scenario(net, tmp_path, events=[{"kind": "generator_trip", "sgen": 0, "start": 5}]))
    assert result.truth["size"].tolist() == [7]


def test_an_event_without_supply_is_refused(tmp_path):
    net = grid("case9")
    step = {"kind": "load_step", "bus": int(pp.create_bus(net, 345)), "delta_p_mw": 1, "start": 5}
    with pytest.raises(InputError, match=r"events\.0: bus\.9 has no supply"):
        run_scenario(scenario(net, tmp_path, events=[step]))


def test_labels_for_each_step_are_not_taken_for_events():
    recording = pd.DataFrame({"u": np.random.default_rng(0).normal(size=40)})
    with pytest.raises(InputError, match="a row per event"):
        replay(recording, truth=pd.DataFrame({"step": range(40), "label": 0}))


@pytest.fixture
def run_plugin(command, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def run(code):
        Path("mine.py").write_text(code)
        Path("s.toml").write_text('grid = "case9"\nsteps = 30\nmonitors = [{kind = "Mine"}, {kind = "scan"}]')
        return command("run", "s.toml", "--plugin", "mine.py", "--out", "out", "--no-report")

    return run


def test_a_plugin_imports_its_neighbour_and_may_use_the_name_factors(run_plugin):
    Path("neighbour_of_mine.py").write_text("COUNT = 3")
    assert run_plugin(f"from neighbour_of_mine import COUNT\n{MONITOR}    factors = COUNT").exit_code == 0


def test_a_plugin_that_exits_is_no_success(run_plugin):
    outcome = run_plugin(f"{MONITOR}raise SystemExit(0)")
    assert outcome.exit_code == 1
    assert "could not be run: SystemExit" in outcome.stderr


def test_a_monitor_that_raises_in_prepare_leaves_the_others(run_plugin):
    outcome = run_plugin(f"{MONITOR}    def prepare(self, context): 1 / 0")
    assert "'Mine' raised ZeroDivisionError" in outcome.stderr
    assert Result.load("out").scores["scan.score"].notna().any()


def test_a_profile_for_a_unit_that_is_scaled_to_nothing_is_refused(tmp_path):
    net = grid("case9")
    pp.create_sgen(net, 4, 1, scaling=0)
    pd.DataFrame({"sgen.0.p_mw": np.linspace(1, 2, 12)}).to_csv(tmp_path / "sun.csv", index=False)
    with pytest.raises(InputError, match=r"sgen\.0 a `scaling` of 0"):
        run_scenario(scenario(net, tmp_path, background={"profile": str(tmp_path / "sun.csv")}))
