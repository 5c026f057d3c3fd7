"""What users stored with the first release opens, whole, in every later one. Never regenerate these files."""

import json
import shutil
from pathlib import Path

import pandapower as pp
import pandas as pd
import pytest

from gridsentry import InputError, Result
from gridsentry.cases import Sweep, load_grid, load_labelled, load_scenario, run_scenario, sweep
from gridsentry.controllers import simulate
from gridsentry.report import report_html

STORED = Path(__file__).parent / "format_1"


@pytest.fixture(scope="module")
def stored():
    return Result.load(STORED / "run")


def assert_repeats(result, stored):
    """Monitors may get better; what was injected and what the meters read may not change."""
    pd.testing.assert_frame_equal(result.truth, stored.truth)
    pd.testing.assert_frame_equal(result.measurements, stored.measurements, atol=1e-5, check_index_type=False)
    assert list(result.summary["monitors"]) == list(stored.summary["monitors"])
    assert not any(figures["error"] for figures in result.summary["monitors"].values())


def test_the_run_folder_opens_whole(stored):
    assert stored.summary["format"] == 1
    assert stored.scores.shape[0] == stored.measurements.shape[0] == stored.summary["steps"] == 100
    assert len(stored.truth) == 12
    assert stored.detections["monitor"].value_counts().to_dict() == stored.figures["detections"].to_dict()
    assert stored.factors["factor"].tolist() == ["load.0.p_mw"]
    assert "could not be drawn" not in report_html(stored)


@pytest.mark.parametrize("path", ["scenario.toml", "run/scenario.toml"])
def test_the_scenario_repeats_its_run(stored, path):
    assert_repeats(run_scenario(STORED / path), stored)


@pytest.mark.parametrize("load", [pp.from_json, load_grid])
def test_the_saved_net_repeats_the_run(stored, load):
    net = load(str(STORED / "net.json"))
    simulate(net, range(100))
    (observer,) = [controller for controller in net.controller["object"] if hasattr(controller, "result")]
    assert_repeats(observer.result(), stored)


@pytest.mark.parametrize("run", ["run", "sweep/runs/seed-1"])
def test_stored_figures_stay_and_new_ones_are_unknown(run, tmp_path):
    written = json.loads((STORED / run / "summary.json").read_text())["monitors"]
    detections = pd.read_csv(STORED / run / "detections.csv")
    loaded = Result.load(STORED / run)
    for result in (loaded, Result.load(loaded.save(tmp_path / "again", report=False))):
        for name, figures in result.summary["monitors"].items():
            assert {key: figures[key] for key in written[name]} == written[name]
            new = {key: value for key, value in figures.items() if key not in written[name] and value is not None}
            assert new == {"narrowed": written[name]["located"]}
        for column in ("start", "stop", "event", "located"):
            assert result.detections[column].dropna().tolist() == detections[column].dropna().tolist()
        assert result.detections["alarm_off"].equals(result.detections["stop"])
        assert result.hits["monitor"].value_counts().to_dict() == result.figures["detected"].to_dict()
        assert "rules of format 1" in repr(result)


def test_a_large_group_of_format_1_does_not_pass_as_located(without_pictures):
    result = Result.load(STORED / "sweep/runs/seed-1")
    hits = result.hits.query("monitor == 'wls'")
    assert hits["group_size"].tolist() == [19, 3] and hits["located"].isna().tolist() == [True, False]
    page = report_html(result)
    assert "2 of 2 events found and 2 narrowed to a group" in page and "one of 19 named" in page
    assert "Located" not in page and "unknown" in page


@pytest.fixture
def old_sweep(tmp_path):
    return shutil.copytree(STORED / "sweep", tmp_path / "sweep")


def test_the_sweep_opens_whole(old_sweep, caplog):
    study, written = Sweep(old_sweep), pd.read_csv(old_sweep / "sweep.csv", float_precision="round_trip")
    numbers = written.select_dtypes("number").columns.drop("error")
    pd.testing.assert_frame_equal(study.table[numbers], written[numbers])
    assert study.table["stuck_alarms"].isna().all() and study.table["narrowed"].equals(written["located"])
    league = study.league().set_index("monitor")
    # As the first release printed them.
    assert league.loc["wls", ["detected", "located", "narrowed", "diagnosed"]].tolist() == [1, 1, 1, 0.75]
    assert league["quiet_time_in_alarm"].round(2).to_dict() == {"wls": 0.61, "scan": 0.5}
    assert league[["stuck_alarms", "chance_hits", "detections_per_event"]].isna().all(axis=None)
    assert "rules of format 1" in caplog.text
    page = study.write_report().read_text("utf-8")
    assert ">narrowed</th>" in page and ">located</th>" not in page and "could not be drawn" not in page
    assert load_labelled(study).measurements.shape == (180, 9)


def test_an_old_sweep_is_never_mixed_with_new_runs(old_sweep):
    scenario = shutil.copy(old_sweep / "runs/seed-0/scenario.toml", old_sweep.parent)
    shutil.rmtree(old_sweep / "runs/seed-1")
    with pytest.raises(InputError, match="scored it, by other rules"):
        sweep(scenario, old_sweep, seeds=2)
    new = run_scenario(load_scenario(scenario, {"monitors": [{"kind": "scan"}]}))
    new.save(old_sweep.parent / "new", report=False).rename(old_sweep / "runs/seed-1")
    with pytest.raises(InputError, match="do not add up"):
        Sweep(old_sweep).league()


def test_a_scenario_keeps_its_format_and_a_later_one_is_refused_as_such(tmp_path):
    assert load_scenario(STORED / "run/scenario.toml").to_toml().startswith("format = 1\n")
    (tmp_path / "later.toml").write_text('format = 99\ngrid = "case9"\nsteps = 50\nnew_key = 1')
    with pytest.raises(InputError, match="Upgrade"):
        load_scenario(tmp_path / "later.toml")


def test_a_saved_net_of_a_later_format_is_refused():
    net = pp.from_json(str(STORED / "net.json"))
    net.controller["object"].iloc[-1].format = 99
    with pytest.raises(InputError, match="Upgrade"):
        simulate(net, range(3))
