"""`wls` under real meters' errors and redispatch, and with changes that come together, creep or return."""

import numpy as np
import pandapower.networks as networks
import pandas as pd
import pytest
from pandapower import to_json
from wls_runs import BASELINE, NOISE, event, found, ieee14, quiet_readings, replay, run, state_error

from gridsentry import Sentry, WlsMonitor
from gridsentry.cases import load_scenario, run_scenario
from gridsentry.controllers import grid_model

FIELD = {"meters": {"set": "scada", "quality": "field"}, "model_error": 0.03, "baseline_steps": 200, "max_delay": 5}


def named(result):
    return [(diagnosis, element) for _, diagnosis, element in found(result)]


def test_field_meters_and_a_wrong_model_raise_only_the_events():
    events = [
        event("line_trip", 300, 330, line=0),
        event("meter_bias", 380, 410, channel="line.6.p_to_mw", offset=5),
        event("load_step", 460, 490, bus=9, delta_p_mw=8),
        event("stealth_attack", 540, 570, bus=11, delta_va_degree=1),
    ]
    result = run(events, 640, **FIELD)
    detections = result.detections
    assert list(detections["verdict"]) == ["hit"] * 4 and (detections["diagnosed"] & detections["located"]).all()
    assert (detections["stop"] - result.truth["stop"]).abs().max() <= 3
    assert detections["probability"].between(0.9, 1).all()


def test_a_gross_outlier_passes_under_heavy_tails_and_the_same_error_is_found_when_it_stays():
    readings = run([], 300, meters={"set": "scada", "noise_tails": 4}, baseline_steps=200, monitors=[]).measurements
    readings.loc[230, "line.6.p_to_mw"] += 3
    readings.loc[260:, "line.6.p_to_mw"] += 3
    ((start, *finding),) = found(replay(readings, baseline_steps=200))
    assert 260 < start < 265 and finding == ["bad_data", "line.6.p_to_mw"]


@pytest.mark.parametrize(
    "events, expected",
    [
        (
            [("line_trip", {"line": 8}), ("line_trip", {"line": 9})],
            {("line_trip", "line.8"), ("line_trip", "line.9")},
        ),
        (
            [("stealth_attack", {"bus": bus, "delta_va_degree": 0.5}) for bus in (5, 11, 12)],
            {("stealth_attack", "bus.5+bus.11+bus.12")},
        ),
        (
            [
                ("line_fault", {"line": 2, "position": 0.3, "p_mw": 10}),
                ("meter_bias", {"channel": "line.2.q_to_mvar", "offset": 4}),
            ],
            {("line_fault", "line.2"), ("bad_data", "line.2.q_to_mvar")},
        ),
    ],
)
def test_changes_that_come_together_are_all_named_and_closed(events, expected):
    result = run([event(kind, 110, 125, **sizes) for kind, sizes in events], 150)
    assert sorted(named(result)) == sorted(expected) and set(result.detections["stop"]) == {125}


def test_units_that_trade_are_normal_though_they_never_did_and_a_trip_is_not(tmp_path):
    steps = np.arange(170)
    swap = 40.0 * (steps >= 110) - 70.0 * (steps >= 130)
    pd.DataFrame({"gen.1.p_mw": 650 + swap, "gen.5.p_mw": 560 - swap}).to_csv(tmp_path / "units.csv", index=False)
    background = {"profile": str(tmp_path / "units.csv"), "load_noise": 0.01, "load_noise_memory": 0.95}
    result = run([event("generator_trip", 150, gen=0)], 170, grid="case39", background=background)
    assert found(result) == [(150, "generator_trip", "gen.0")]


def test_a_slow_drift_on_a_sparse_feeder_is_found_and_not_adopted():
    drift = event("meter_drift", 320, channel="bus.17.vm_pu", per_step=3e-5)
    result = run_scenario(load_scenario("feeder-8-meters", {"steps": 800, "events": [drift]}))
    ((start, diagnosis, element),) = found(result)
    assert start < 520 and diagnosis == "bad_data" and element.startswith("bus.17.vm_pu")
    assert result.detections["size"][0] == pytest.approx(480 * 3e-5, rel=0.15)
    assert state_error(result)["bus.17.vm_pu"].iloc[-50:].max() < 0.002


def test_a_dead_station_that_reads_zero_is_an_outage_and_no_bad_meter():
    events = [event("line_trip", 120, 140, line=29)]
    scenario = load_scenario("feeder-8-meters", {"steps": 160, "baseline_steps": 100, "events": events, "monitors": []})
    readings = run_scenario(scenario).measurements.fillna(0)
    result = replay(readings, grid=grid_model(networks.case33bw()), noise=None)
    ((start, diagnosis, element),) = found(result)
    assert (start, diagnosis, result.detections["stop"][0]) == (120, "line_trip", 140)
    assert "line.29" in element.split("|")


def test_a_load_that_had_become_normal_is_cleared_when_it_goes_again():
    detection = run([event("load_step", 110, 180, bus=9, delta_p_mw=6)], 200).detections.squeeze()
    assert (detection["stop"], detection["outcome"]) == (180, "cleared") and detection["alarm_off"] < 160


def test_a_lasting_fault_is_the_new_normal_after_hold_steps_and_stays_in_the_model():
    result = run([event("line_fault", 110, line=2, position=0.3, p_mw=10)], 170, hold_steps=30)
    detection = result.detections.squeeze()
    assert (detection["stop"], detection["outcome"]) == (140, "new_normal")
    assert state_error(result).max(axis=None) < 0.002


def test_a_large_event_in_the_place_of_a_small_one_is_reported():
    events = [event("load_step", 110, 150, bus=9, delta_p_mw=2), event("load_step", 125, 150, bus=9, delta_p_mw=20)]
    result = run(events, 170)
    assert found(result) == [(110, "load_change", "bus.9"), (125, "load_change", "bus.9")]
    assert result.detections["stop"].notna().all()


def test_skipped_steps_raise_no_alarm_and_hide_no_bad_meter():
    readings = quiet_readings().drop(index=[*range(120, 170), *range(190, 230)])
    readings.loc[200:, "line.3.p_to_mw"] += 5
    sentry = Sentry([WlsMonitor()], list(readings), baseline_steps=BASELINE, grid=ieee14(), noise=NOISE)
    for step, values in readings.iterrows():
        sentry.update(step, values)
    assert found(sentry.result()) == [(230, "bad_data", "line.3.p_to_mw")]


def test_a_unit_on_a_spur_trips_and_not_its_transformer():
    events = [event("generator_trip", 50, 60, gen=2), event("load_step", 50, 60, bus=7, delta_p_mw=-80)]
    result = run(events, 70, grid="case39", **FIELD | {"baseline_steps": 40})
    assert sorted(named(result)) == [("generator_trip", "gen.2"), ("load_change", "bus.7")]


def test_a_jump_of_all_loads_is_normal_and_hides_no_later_event():
    background = {"profile": "regimes", "levels": [1.0, 0.7], "dwell_steps": 110, "load_noise": 0.01}
    result = run([event("load_step", 120, bus=9, delta_p_mw=5)], 130, background=background)
    assert found(result) == [(120, "load_change", "bus.9")]


def test_deadbanded_meters_at_rest_or_on_a_dead_line_are_not_frozen():
    result = run([event("line_trip", 60, 150, line=4)], 160, **FIELD | {"baseline_steps": 20})
    assert found(result) == [(60, "line_trip", "line.4")]


def test_a_stuck_meter_is_one_detection_though_it_is_known_for_frozen_only_later():
    result = run([event("meter_stuck", 220, 380, channel="line.0.p_from_mw")], 390, **FIELD, seed=1)
    assert named(result) == [("bad_data", "line.0.p_from_mw")] and result.detections["stop"][0] == 380


def test_the_uncertainty_of_a_position_includes_the_error_of_the_model():
    faults = [
        event("line_fault", 110 + 15 * turn, 118 + 15 * turn, line=line, position=0.3, p_mw=30)
        for turn, line in enumerate((0, 2, 3, 5, 7, 9))
    ]
    exact, wrong = (run(faults, 200, model_error=error).detections for error in (0, 0.05))
    for found_ in (exact, wrong):
        assert len(found_) == 6 and ((found_["position"] - 0.3).abs() < 3 * found_["position_sigma"]).all()
    assert (wrong["position_sigma"] > 2 * exact["position_sigma"]).all()


def test_the_response_of_a_distributed_slack_is_no_further_event(tmp_path):
    net = networks.case14()
    net.gen["slack_weight"] = [0.0, 1.0, 2.0, 0.0]
    to_json(net, path := str(tmp_path / "net.json"))
    events = [event("load_step", 40, 45, bus=8, delta_p_mw=30), event("generator_trip", 52, 57, gen=0)]
    settings = {"background": {"load_noise": 0.01}, "power_flow": {"distributed_slack": True}}
    result = run(events, 62, grid=path, baseline_steps=35, **settings)
    assert named(result) == [("load_change", "bus.8"), ("generator_trip", "gen.0")]
    assert result.detections["size"].tolist() == pytest.approx([30, 40], rel=0.05)


def test_a_line_that_is_left_to_feed_an_empty_bus_has_not_tripped():
    result = run([event("line_trip", 50, line=line) for line in (22, 24)], 56, grid="case_ieee30", baseline_steps=40)
    assert sorted(named(result)) == [("line_trip", "line.22"), ("line_trip", "line.24")]


def test_units_that_reach_and_leave_their_reactive_limits_raise_no_alarm():
    result = run([], 290, grid="case_ieee30", power_flow={"enforce_q_lims": True})
    voltages = result.tables["true_state"].loc[BASELINE:, ["bus.1.vm_pu", "bus.4.vm_pu"]]
    assert (np.ptp(voltages, axis=0) > 0.005).all() and found(result) == []


def test_an_event_that_drives_units_to_their_limits_is_one_detection_and_a_limited_unit_may_trip():
    events = [
        event("load_step", 50, 56, bus=13, delta_p_mw=20, delta_q_mvar=25),
        event("line_trip", 62, 68, line=2),
        event("generator_trip", 74, 80, gen=1),
    ]
    result = run(events, 90, baseline_steps=40, background={"load_noise": 0.01}, power_flow={"enforce_q_lims": True})
    voltages = result.tables["true_state"]
    assert voltages.loc[52, "bus.5.vm_pu"] < 1.06 and voltages.loc[64, "bus.2.vm_pu"] < 1
    assert named(result) == [("load_change", "bus.13"), ("line_trip", "line.2"), ("generator_trip", "gen.1")]
    assert result.detections["stop"].tolist() == [56, 68, 80]
