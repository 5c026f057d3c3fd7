"""What users store with the second release opens, whole, in every later one. Never regenerate these files."""

import json
import shutil
from pathlib import Path

import pandapower as pp
import pandas as pd
import pytest

from gridsentry import Result
from gridsentry.cases import Sweep, load_grid, load_labelled, run_scenario
from gridsentry.controllers import simulate
from gridsentry.report import report_html

pytestmark = pytest.mark.usefixtures("without_pictures")
STORED = Path(__file__).parent / "format_2"


@pytest.mark.parametrize("run", ["run", "replay", "sweep/runs/seed-1"])
def test_a_run_folder_opens_whole(run):
    written, result = json.loads((STORED / run / "summary.json").read_text("utf-8")), Result.load(STORED / run)
    assert written["format"] == 2 and result.tables.keys() == written["tables"].keys()
    for key in written.keys() - {"kind", "files", "tables"}:
        assert result.summary[key] == written[key]
    detections = pd.read_csv(STORED / run / "detections.csv")
    assert len(detections) and len(result.measurements) == len(result.scores) == written["steps"]
    for column in detections.columns.drop("time", errors="ignore"):
        assert result.detections[column].dropna().tolist() == pytest.approx(detections[column].dropna().tolist())


def test_the_replay_keeps_its_clock_its_tags_its_switches_and_its_notes():
    result = Result.load(STORED / "replay")
    assert result.tables["switches"]["closed"].tolist().count(False) == 1
    page = report_html(result)
    for words in ("2024-03-31 06:30+02:00, for 2 h", "N/U1 at “bus 4”", "N/U2 read -499.95", "90 rows, 2 channels"):
        assert words in page


@pytest.mark.parametrize("path", ["scenario.toml", "run/scenario.toml"])
def test_the_scenario_repeats_its_run(path):
    """Monitors may get better; what was injected and what the meters read may not change."""
    result, stored = run_scenario(STORED / path), Result.load(STORED / "run")
    pd.testing.assert_frame_equal(result.truth, stored.truth)
    pd.testing.assert_frame_equal(result.measurements, stored.measurements, atol=1e-5, check_index_type=False)
    assert len(stored.truth) == 5 and result.summary["monitors"]["scan"]["error"] is None


@pytest.mark.parametrize("load", [pp.from_json, load_grid])
def test_the_saved_net_repeats_its_readings(load):
    net, stored = load(str(STORED / "net.json")), pd.read_csv(STORED / "net_readings.csv", index_col="step")
    simulate(net, stored.index)
    (result,) = [controller.result() for controller in net.controller["object"] if hasattr(controller, "result")]
    pd.testing.assert_frame_equal(result.measurements, stored, atol=1e-5, check_index_type=False)
    assert result.summary["hold_steps"] == 30 and len(result.truth) == 2


def test_the_sweep_opens_whole(tmp_path):
    study = Sweep(shutil.copytree(STORED / "sweep", tmp_path / "sweep"))
    written = pd.read_csv(STORED / "sweep" / "sweep.csv", float_precision="round_trip")
    numbers = written.select_dtypes("number").columns.drop("error")
    pd.testing.assert_frame_equal(study.table[numbers], written[numbers], check_dtype=False)
    assert study.league()["detected"].tolist() == [1] and "2 runs" in study.write_report().read_text("utf-8")
    assert load_labelled(study).measurements.shape == (120, 9)
