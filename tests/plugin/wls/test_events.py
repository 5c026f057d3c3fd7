import numpy as np
import pytest
from matplotlib import pyplot
from wls_runs import event, found, run, state_error

from gridsentry import Result
from gridsentry.cases import load_scenario, run_scenario
from gridsentry.cases.validation.faults import macro_f1, outcomes, right_elements
from gridsentry.plots import wls as plots

SINGLES = [
    ("meter_bias", {"channel": "line.3.q_to_mvar", "offset": 2.0}),
    ("load_step", {"bus": 8, "delta_p_mw": 8}),
    ("load_step", {"bus": 6, "delta_p_mw": 5}),
    ("load_step", {"bus": 1, "delta_p_mw": 25}),
    ("generator_trip", {"gen": 0}),
    ("line_trip", {"line": 4}),
    ("line_fault", {"line": 2, "position": 0.3, "p_mw": 15}),
    ("line_overheating", {"line": 0, "resistance_factor": 1.8}),
    ("stealth_attack", {"bus": 9, "delta_va_degree": 0.5}),
    ("stealth_attack", {"bus": 4, "delta_vm_pu": -0.01}),
    ("meter_dropout", {"channel": "bus.4.vm_pu"}),
    ("meter_stuck", {"channel": "line.7.p_from_mw"}),
]


def singles(**overrides):
    events = [event(kind, 110 + 30 * n, 125 + 30 * n, **sizes) for n, (kind, sizes) in enumerate(SINGLES)]
    return run(events, 110 + 30 * len(events), max_delay=5, **overrides)


@pytest.fixture(scope="module")
def plain():
    return singles(monitors=[{"kind": "wls", "keep_residuals": True}])


def assert_all_named(result):
    detections = result.detections
    assert list(detections["verdict"]) == ["hit"] * len(result.truth)
    assert detections["diagnosed"].all() and detections["located"].all()


def test_each_kind_is_named_once_and_closed(plain):
    assert_all_named(plain)
    assert not plain.detections["element"].str.contains("|", regex=False).any()
    assert (plain.detections["stop"] - plain.truth["stop"]).between(0, 5).all()
    table = outcomes([plain], "wls")
    assert macro_f1(table) == right_elements(table) == 1
    table.loc[table["kind"] == "line_trip", "diagnosis"] = "line_fault"
    assert macro_f1(table) == pytest.approx((5 + 0 + 2 / 3) / 7)


def test_sizes_are_those_of_the_events(plain):
    sized = plain.truth["size"].notna()
    assert sized.sum() == 9 and plain.detections["unit"][sized].tolist() == plain.truth["unit"][sized].tolist()
    assert plain.detections["size"][sized].tolist() == pytest.approx(plain.truth["size"][sized].tolist(), rel=0.15)
    assert plain.detections.query("diagnosis == 'line_trip'")["size"].isna().all()
    assert set(plain.detections["outcome"]) == {"cleared"}


def test_the_position_is_within_its_uncertainty(plain):
    fault = plain.detections.dropna(subset="position").squeeze()
    assert abs(fault["position"] - 0.3) < 3 * fault["position_sigma"] < 0.05


def test_state_and_statistics_hold_through_the_events(plain):
    assert state_error(plain).max(axis=None) < 0.002 and state_error(plain, "va_degree").max(axis=None) < 0.15
    ratio = plain.scores["wls.chi_squared"] / plain.scores["wls.degrees_of_freedom"]
    assert ratio.notna().all() and ratio.mean() == pytest.approx(1, abs=0.05)
    assert plain.tables["wls.normalised_residuals"].stack().std() == pytest.approx(1, abs=0.05)


def test_plots_work_from_a_saved_run(plain, tmp_path):
    saved = Result.load(plain.save(tmp_path / "run", report=False))
    for plot in plots.PANELS.values():
        ax = plot(saved, "wls")
        assert len(ax.lines) >= 2 and ax.get_ylabel()
    pyplot.close("all")


@pytest.mark.parametrize("overrides", [{"model_error": 0.03}, {"meters": {"set": "pmu", "noise": "0.2%"}}])
def test_a_wrong_model_or_other_meters(overrides):
    result = singles(**overrides)
    hits = result.detections.query("verdict == 'hit'")
    assert len(hits) == len(SINGLES) and hits["diagnosed"].all() and hits["located"].all()
    assert result.summary["monitors"]["wls"]["false_alarms"] == 0


def test_an_attack_that_shows_a_wrong_impedance_sets_off_no_false_alarms():
    # Its false flow runs through line.43, which carries too little in the baseline to be calibrated.
    result = run_scenario(load_scenario("faults-118", {"seed": 608886784, "steps": 620, "model_error": 0.03}))
    figures = result.summary["monitors"]["wls"]
    assert (figures["diagnosed"], figures["false_alarms"]) == (figures["events"], 0)


def test_ramps_oscillations_and_drifts_are_one_episode_each():
    events = [
        event("load_ramp", 110, 170, bus=9, delta_p_mw=10, ramp_steps=40),
        event("load_oscillation", 190, 230, bus=12, amplitude_mw=3, period_steps=10),
        event("meter_drift", 250, 300, channel="line.3.p_from_mw", per_step=0.1),
    ]
    result = run(events, 320)
    assert_all_named(result)
    assert result.detections["size"].abs().tolist() == pytest.approx([10, 3, 5], rel=0.25)


def test_events_during_permanent_ones():
    events = [
        event("line_trip", 110, line=4),
        event("load_step", 110, bus=11, delta_p_mw=6),
        event("line_fault", 120, line=2, position=0.7, p_mw=10),
        event("generator_trip", 130, gen=0),
        event("stealth_attack", 140, 160, bus=12, delta_va_degree=1),
        event("meter_bias", 145, channel="bus.12.p_mw", offset=3),
    ]
    result = run(events, 260)
    assert_all_named(result)
    # A new load becomes normal; what is broken stays in alarm.
    still_open = result.detections[result.detections["stop"].isna()]
    assert set(still_open["diagnosis"]) == {"line_trip", "line_fault", "generator_trip", "bad_data"}
    outcome = result.detections.set_index("diagnosis")["outcome"]
    assert (outcome["load_change"], outcome["stealth_attack"]) == ("new_normal", "cleared")


def test_no_noise_at_all():
    events = [event("line_fault", 30, 40, line=2, position=0.3, p_mw=5)]
    result = run(events, 60, baseline_steps=20, background={}, meters={"set": "scada", "noise": 0.0})
    assert_all_named(result)
    assert result.detections["position"][0] == pytest.approx(0.3, abs=1e-4)
    assert state_error(result).max(axis=None) < 1e-6


def test_a_feeder_with_eight_meters_gives_groups():
    result = run_scenario("feeder-8-meters")
    assert_all_named(result)
    group = result.detections["element"][0].split("|")
    assert "bus.13" in group and 2 <= len(group) <= 8
    errors = state_error(result)
    assert errors.mean(axis=None) < 3e-4
    # The trip islands two buses: they have no estimate, and their silent meter is no second alarm.
    assert np.isnan(result.tables["wls.state"].loc[620, "bus.24.vm_pu"])


def test_voltage_meters_alone():
    result = run([event("load_step", 120, 140, bus=13, delta_p_mw=25)], 160, meters={"set": "voltage"})
    assert [(start, diagnosis) for start, diagnosis, _ in found(result)] == [(120, "load_change")]
    assert result.detections["located"].all()


def test_a_lightly_loaded_spur_shows_its_trip_by_silence():
    # Voltage meters this coarse cannot feel the loss of two small loads.
    meters = {"set": "voltage", "noise": {"vm_pu": 0.01}}
    result = run([event("line_trip", 50, 60, line=19)], 70, grid="case33bw", baseline_steps=40, meters=meters)
    ((start, diagnosis, element),) = found(result)
    assert (start, diagnosis, element.split("|")[0]) == (50, "line_trip", "line.19")


@pytest.mark.parametrize("noise", [0.01, 0.0003])
def test_one_silent_voltage_is_a_trip_or_a_lost_meter_as_far_as_the_others_can_tell(noise):
    events = [event("line_trip", 50, 60, line=20), event("meter_dropout", 80, 90, channel="bus.21.vm_pu")]
    result = run(events, 100, grid="case33bw", baseline_steps=40, meters={"set": "voltage", "noise": {"vm_pu": noise}})
    detections = result.detections
    assert list(detections["verdict"]) == ["hit", "hit"] and detections["located"].all()
    if noise < 0.001:
        assert detections["diagnosed"].all() and detections["element"][0] == "line.20"
    else:
        assert [set(names.split("|")) for names in detections["element"]] == [{"line.20", "bus.21.vm_pu"}] * 2
        assert detections["probability"].max() < 0.95
