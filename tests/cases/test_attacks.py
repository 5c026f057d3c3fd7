"""The attacks of the literature, against `runpp`, the estimator and closed forms."""

from copy import deepcopy

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from awkward_grid import read, solve
from toys import grid

from gridsentry import Finding, InputError, Result, Sentry, StateEstimator
from gridsentry.cases import run_scenario
from gridsentry.controllers import grid_model


def run(*events, steps=4, **settings):
    table = {"grid": "case14", "steps": steps, "monitors": [], "meters": {"set": "pmu", "noise": 0}}
    return run_scenario(table | {"events": [{"start": 1, **event} for event in events]} | settings)


def test_a_ramping_attack_on_several_buses_shows_the_false_state_and_leaves_no_residual():
    attack = {"buses": [3, 8, 9], "delta_va_degree": [1, -2, 0], "delta_vm_pu": 0.01, "ramp_steps": 2}
    result = run({"kind": "stealth_attack", **attack})
    readings = result.measurements
    moved = readings - readings.loc[0]
    assert moved[["bus.3.va_degree", "bus.8.va_degree", "bus.9.vm_pu", "bus.4.vm_pu"]].to_numpy() == pytest.approx(
        np.outer([0, 0.5, 1, 1], [1, -2, 0.01, 0]), abs=1e-7
    )
    estimator = StateEstimator(grid_model(grid("case14")), list(readings))
    assert max(estimator.estimate(row).chi_squared for row in readings.to_numpy()) < 1e-8
    assert result.truth.loc[0, ["element", "size", "last_change"]].tolist() == ["bus.3+bus.8+bus.9", -2, 3]


def test_a_load_redistribution_shows_the_flow_with_the_load_moved_and_leaves_the_grid_alone():
    meters = {"set": "scada", "noise": 0, "factors": ["ext_grid.0.p_mw"]}
    result = run({"kind": "load_redistribution", "buses": [3, 8, 13], "delta_p_mw": 6, "stop": 3}, meters=meters)
    shown, slack = result.measurements.iloc[:, :-1], result.measurements.iloc[:, -1]
    false = deepcopy(true := grid("case14"))
    false.load["p_mw"] += false.load["bus"].map({3: -6, 8: 3, 13: 3}).fillna(0)
    for step, net in ((2, false), (3, true)):
        assert shown.loc[step].to_numpy() == pytest.approx(read(solve(net), shown), abs=1e-5)
    assert np.ptp(slack) < 1e-5
    assert result.truth.loc[0, ["size", "diagnosis"]].tolist() == [6, "stealth_attack"]


def test_a_replay_loops_its_recording_and_hides_an_event():
    step, settings = {"kind": "load_step", "bus": 13, "delta_p_mw": 20, "start": 6}, {"steps": 14, "meters": {}}
    replay = {"kind": "replay_attack", "channels": "bus.1[23].*", "lag_steps": 3, "start": 5, "stop": 12}
    expected, result = run(step, **settings).measurements, run(step, replay, **settings)
    struck = ["bus.12.vm_pu", "bus.13.vm_pu"]
    expected.loc[5:11, struck] = expected.loc[[2, 3, 4, 2, 3, 4, 2], struck].to_numpy()
    pd.testing.assert_frame_equal(result.measurements, expected, atol=1e-8)
    assert result.truth["element"].tolist() == ["bus.13", "bus.12+bus.13"]


def test_a_shifted_clock_turns_the_angles_of_its_bus_alone():
    meters = {"set": ["bus.*", "line.*", "gen.*"], "noise": 0}
    moved = run({"kind": "clock_shift", "bus": 2, "offset_us": 100}, meters=meters).measurements.diff().loc[1]
    turned = ["bus.2.va_degree", "line.2.va_to_degree", "line.5.va_from_degree", "gen.1.va_degree"]
    assert moved[moved.abs() > 1e-5].to_dict() == pytest.approx(dict.fromkeys(turned, 360 * 60 * 100e-6))


def test_a_unit_obeys_a_false_set_point_that_its_status_does_not_show():
    meters = {"set": "scada", "noise": 0, "statuses": ["gen.0.p_set_mw", "gen.0.vm_set_pu"]}
    event = {"kind": "false_set_point", "gen": 0, "delta_p_mw": -15, "delta_vm_pu": 0.01}
    readings, net = run(event, meters=meters).measurements.loc[2], grid("case14")
    assert readings.iloc[-2:].tolist() == net.gen.loc[0, ["p_mw", "vm_pu"]].tolist()
    net.gen.loc[0, ["p_mw", "vm_pu"]] += -15, 0.01
    assert readings.iloc[:-2].to_numpy() == pytest.approx(read(solve(net), readings.index[:-2]), abs=1e-5)


def test_a_campaign_draws_them_and_the_run_is_saved_and_reported(tmp_path):
    events = [
        {"kind": "stealth_attack", "buses": 3, "delta_va_degree": [1, 2], "ramp_steps": [2, 4], "either_sign": True},
        {"kind": "load_redistribution", "delta_p_mw": [4, 6]},
        {"kind": "replay_attack", "lag_steps": [5, 9]},
        {"kind": "clock_shift", "offset_us": [50, 90]},
        {"kind": "false_set_point", "delta_p_mw": [5, 9]},
    ]
    campaign = {"events": events, "start": 10, "duration_steps": 2, "gap_steps": 1, "count": 10}
    result = run(steps=40, campaign=campaign)
    pd.testing.assert_frame_equal(Result.load(result.save(tmp_path / "run")).truth, result.truth)
    elements, net = result.truth.groupby("kind")["element"].agg(list), grid("case14")
    assert elements.map(len).tolist() == [2] * 5
    assert all(element.count("bus.") == 3 for element in elements["stealth_attack"])
    loaded = {f"bus.{bus}" for bus in net.load["bus"][net.load["p_mw"] >= 8]}
    assert all(loaded.issuperset(element.split("+")) for element in elements["load_redistribution"])


def test_naming_any_of_an_attacks_buses_locates_it():
    class Blaming:
        def fit(self, baseline): ...

        def score(self, values):
            return abs(values[0])

        def explain(self, episode):
            return Finding("bus.8", "stealth_attack")

    sentry = Sentry([Blaming()], ["a"], baseline_steps=50)
    for step, value in enumerate(np.random.default_rng(0).normal(size=60)):
        sentry.update(step, [value + 99 * (step >= 55)])
    for element, located in (("bus.3+bus.8", 1), ("bus.3+bus.4", 0)):
        truth = pd.DataFrame({"start": [55], "element": element, "kind": "mine", "diagnosis": "stealth_attack"})
        assert sentry.result(truth).figures[["located", "diagnosed"]].to_numpy().tolist() == [[located, 1]]


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ({"kind": "stealth_attack", "buses": [3, 3], "delta_vm_pu": 0.01}, "different buses"),
        ({"kind": "stealth_attack", "buses": [3, 4], "delta_vm_pu": [0.01]}, "1 values, but `buses` has 2"),
        ({"kind": "load_redistribution", "buses": [3, 4], "delta_p_mw": [1, 2]}, "adds up to 3"),
        ({"kind": "load_redistribution", "buses": [3, 6], "delta_p_mw": 1}, "bus.6 has no load"),
        ({"kind": "replay_attack", "lag_steps": 2}, "can be 1 at most"),
        ({"kind": "replay_attack", "lag_steps": 1, "channels": ["bus.1.*", "bus.99.*"]}, "Unknown meter 'bus.99"),
        ({"kind": "clock_shift", "bus": 3, "offset_us": 9}, "No angle is metered"),
        ({"kind": "false_set_point", "gen": 0, "delta_q_mvar": 1}, "Give `delta_vm_pu`"),
    ],
)
def test_an_attack_that_cannot_be_is_refused(event, message):
    with pytest.raises(InputError, match=f"events.0: .*{message}"):
        run(event, meters={})


@pytest.mark.parametrize("engine", ["block", "timeseries"])
@pytest.mark.parametrize(
    ("event", "channel", "size"),
    [
        ({"kind": "false_set_point", "gen": 0, "delta_p_mw": 30}, "gen.0.p_mw", 10),
        ({"kind": "false_set_point", "sgen": 0, "delta_q_mvar": -9}, "sgen.0.q_mvar", -2),
        ({"kind": "false_set_point", "sgen": 0, "delta_p_mw": 1}, "sgen.0.p_mw", 0),
        ({"kind": "generator_trip", "sgen": 0}, "sgen.0.p_mw", -5),
    ],
)
def test_the_truth_of_a_unit_at_its_limit_is_what_its_meter_shows(tmp_path, engine, event, channel, size):
    net = grid("case14")
    net.gen.loc[0, "max_p_mw"] = net.gen.at[0, "p_mw"] + 10
    pp.create_sgen(net, 13, 8, max_p_mw=5, min_q_mvar=-2)
    pp.to_json(net, tmp_path / "net.json")
    flow = {"engine": engine, "enforce_p_lims": True, "enforce_q_lims": True}
    result = run(
        event, steps=2, grid=str(tmp_path / "net.json"), power_flow=flow, meters={"set": [channel], "noise": 0}
    )
    assert result.measurements[channel].diff()[1] == pytest.approx(size)
    sign = -1 if event["kind"] == "generator_trip" else 1
    assert result.truth["size"].tolist() == pytest.approx([sign * size] if size else [])
