"""The second paper's cases, on a few seeds. `gridsentry validate fcm-paper` has the full figures."""

import pandas as pd
import pytest

from gridsentry.cases import Sweep, load_scenario, run_scenario
from gridsentry.cases.validation.fcm_paper import forecast_errors

pytestmark = pytest.mark.usefixtures("without_pictures")


def run(case, **overrides):
    return run_scenario(load_scenario(case, overrides))


@pytest.mark.parametrize("noise", [None, "0.5 dB"])
def test_a_hot_line_is_named_at_once_and_has_no_position(noise):
    (found,) = run("fcm-overheating-14", meters={"set": "pmu", "noise": noise}).detections.itertuples()
    assert (found.start, found.diagnosis, found.element) == (70, "line_overheating", "line.0")
    assert pd.isna(found.position) and pd.isna(found.stop)


@pytest.mark.parametrize("metres", [2, 7.3])
def test_a_discharge_is_placed_within_five_centimetres(metres):
    (found,) = run("fcm-discharge-30", **{"events.0.position": metres / 12}).detections.itertuples()
    assert (found.start, found.diagnosis, found.element) == (70, "line_fault", "line.29")
    assert 12 * found.position == pytest.approx(metres, abs=0.05)


def test_the_position_is_the_same_with_one_cluster_and_a_league_says_whose_it_is(command, tmp_path):
    monitors = "monitors=[{kind='fcm', clusters=3}, {kind='fcm', name='one', clusters=1}]"
    printed = command("sweep", "fcm-discharge-30", "--seeds", 1, "--set", monitors, "--out", "out").stdout
    ((_, result),) = Sweep(tmp_path / "out").results()
    three, one = result.detections.query("start == 70")["position"]
    assert three == pytest.approx(one, abs=1e-6)
    for text in (printed, (tmp_path / "out" / "report.html").read_text("utf-8")):
        assert text.count("come from the shared state estimator") == 2


def test_voltages_alone_blame_a_bus():
    (found,) = run("fcm-discharge-30", meters={"set": "voltage"}).detections.itertuples()
    assert found.start == 70 and pd.isna(found.diagnosis)
    assert found.element in ("bus.26", "bus.28", "bus.29")


def test_the_forecast_halves_the_error_of_the_last_reading():
    ours, last = forecast_errors(run("fcm-overheating-14", events=[]))
    assert ours < min(1, last / 2)


def test_a_fault_is_diagnosed_beside_one_that_stands():
    heat = {"kind": "line_overheating", "line": 0, "resistance_factor": 2, "start": 70}
    fault = {"kind": "line_fault", "line": 9, "position": 0.3, "p_mw": 5, "start": 85}
    assert run("fcm-overheating-14", events=[heat, fault]).detections["element"].tolist() == ["line.0", "line.9"]


def test_clusters_earn_their_place_where_the_baseline_shows_one_switch():
    found = run("fcm-regimes", **{"steps": 700, "events.0.start": 650, "events.0.stop": 670}).detections
    starts = found.groupby("monitor")["start"].agg(set)
    assert 650 in starts["fcm"]
    assert 600 in starts["one-cluster"] - starts["fcm"]
