"""`Simulation`, and what the frameworks' adapters add to the manual's examples."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import helics
import mosaik
import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from awkward_grid import read, solve
from toys import grid

from gridsentry import InputError, Result
from gridsentry.cases import Simulation, run_scenario
from gridsentry.cases.cosim.helics import run_federate
from gridsentry.cases.cosim.members import Grid, Monitors

EVENT = {"kind": "load_step", "bus": 13, "delta_p_mw": 30, "start": 44, "stop": 47}
STUDY = {"grid": "case14", "steps": 50, "baseline_steps": 40, "step_seconds": 2, "events": [EVENT]}
OTHER = {"name": "other", "force_new_core": True}
each_engine = pytest.mark.parametrize("engine", ["block", "timeseries"])


@each_engine
def test_without_set_points_a_simulation_is_the_scenarios_run(engine):
    table = STUDY | {"background": {"profile": "daily", "load_noise": 0.01}, "meters": {"noise": "0.1%"}}
    whole, simulation = run_scenario(table), Simulation(table | {"power_flow": {"engine": engine}})
    steps = [(simulation.step(), simulation.detections, simulation.events) for _ in range(50)]
    stepped = simulation.result()
    for readings in (pd.DataFrame([step[0] for step in steps]), stepped.measurements):
        pd.testing.assert_frame_equal(readings, whole.measurements, atol=1e-8, check_names=False)
    assert stepped.truth.equals(whole.truth)
    assert [one.start for _, opened, _ in steps for one in opened] == whole.detections["start"].tolist() == [44]
    assert [number for number, step in enumerate(steps) if step[2]] == [44, 45, 46]
    with pytest.raises(InputError, match="All 50 steps"):
        simulation.step()


@each_engine
def test_set_points_are_held_and_a_refused_one_changes_nothing(engine):
    table = STUDY | {"meters": {"set": "scada", "noise": 0}, "power_flow": {"engine": engine}}
    simulation, net = Simulation(table), grid("case14")
    simulation.step({"load.6.p_mw": 25, "line.3.in_service": False})
    for wrong, message in (
        ({"load.66.p_mw": 1}, "Did you mean 10"),
        ({"load.1.p_mw": np.nan}, "finite"),
        ({"shunt.0.step": 2}, "at most 1"),
        ({"shunt.0.step": 0.5}, "whole number"),
        ({"trafo.3.tap_pos": 1}, "would change nothing"),
        ({"line.3.in_service": 0.5}, "true or false"),
        ({"line.3.length_km": 0}, "above 0"),
        ({"gen.0.vm_set_pu": -1}, "above 0"),
        ([1], "name"),
    ):
        with pytest.raises(InputError, match=message):
            simulation.step({"load.0.p_mw": 0, **wrong} if isinstance(wrong, dict) else wrong)
    assert simulation.step({"load.5.p_mw": 1e5}).isna().all()
    readings = simulation.step(pd.Series({"load.5.p_mw": 3, "gen.0.vm_set_pu": 1.03, "shunt.0.step": 0}))
    net.load.loc[[5, 6], "p_mw"], net.line.loc[3, "in_service"] = (3, 25), False
    net.gen.loc[0, "vm_pu"], net.shunt["step"] = 1.03, 0
    assert readings.name == 2
    assert readings.to_numpy() == pytest.approx(read(solve(net), readings.index), abs=1e-5)
    assert simulation.result().measurements.iloc[:, len(readings) :].dropna().to_dict("list") == {
        "shunt.0.step": [1, 0]
    }


def test_a_member_tells_its_alarm_and_its_truth_and_saves_a_run_that_was_cut_short(tmp_path):
    member = Grid(STUDY, out=tmp_path / "run", report=False)
    with pytest.raises(InputError):
        Grid(STUDY, out=tmp_path / "run")
    before, first, second = [member.step({}) for _ in range(46)][-3:]
    assert (before["alarm"], before["element"], before["events"]) == (False, "", "[]")
    assert (second["alarm"], second["element"], second["detections"]) == (True, "bus.13", "[]")
    assert json.loads(first["events"]) == [{"kind": "load_step", "element": "bus.13", "start": 44}]
    assert json.loads(first["detections"])[0]["start"] == 44
    member.close()
    assert {key: Result.load(tmp_path / "run").summary[key] for key in ("steps", "complete")} == {
        "steps": 46,
        "complete": False,
    }


def test_mosaik_is_refused_a_clock_that_does_not_fit():
    simulators = {"ours": {"python": "gridsentry.cases.cosim.mosaik:Simulator"}}
    with mosaik.World(simulators, skip_greetings=True) as world:
        with pytest.raises(InputError, match="no whole multiple"):
            world.start("ours", channels=["a"], step_seconds=0.5)
        world.start("ours", scenario=STUDY).Grid()
        with pytest.raises(InputError, match="end at time 100"):
            world.run(until=101, print_progress=False)


def test_a_helics_grid_obeys_what_was_published_before_its_step():
    broker = helics.helicsCreateBroker("inproc", "obeying", "--federates=2")
    config = {"core_type": "inproc", "broker": "obeying"}
    member = Grid(STUDY | {"meters": {"set": ["load.0.p_mw"], "noise": 0}})
    with ThreadPoolExecutor() as threads:
        run = threads.submit(run_federate, member, "grid", {"load.0.p_mw": "other/p"}, steps=4, config=config)
        other = helics.helicsCreateValueFederateFromConfig(json.dumps(config | OTHER))
        power = other.register_publication("p", "double")
        other.enter_executing_mode()
        other.request_time(2)
        power.publish(7.0)
        other.disconnect()
    assert run.result().measurements["load.0.p_mw"].tolist() == [21.7, 21.7, 7, 7]
    broker.wait_for_disconnect()


def test_a_helics_federate_stays_out_of_a_core_that_another_has_opened():
    brokers = [helics.helicsCreateBroker("inproc", name, "--federates=1") for name in ("theirs", "ours")]
    other = helics.helicsCreateValueFederateFromConfig(json.dumps(OTHER | {"core_type": "inproc", "broker": "theirs"}))
    with ThreadPoolExecutor() as threads:
        config = {"core_type": "inproc", "broker": "ours"}
        run = threads.submit(run_federate, Grid(STUDY), "grid", steps=3, config=config)
        try:
            assert len(run.result(timeout=20).measurements) == 3
        finally:
            other.disconnect()
    for broker in brokers:
        broker.disconnect()


@pytest.mark.parametrize("key", ["core_name", "coreName"])
def test_a_helics_federate_joins_the_core_that_its_config_names(key):
    broker = helics.helicsCreateBroker("inproc", f"{key}-broker", "--federates=1")
    core = helics.helicsCreateCore("inproc", key, f"--broker={key}-broker")
    result = run_federate(Grid(STUDY), "grid", steps=3, config={"core_type": "inproc", key: key})
    assert len(result.measurements) == 3
    assert core.wait_for_disconnect(5000) and broker.wait_for_disconnect(5000)


def test_a_helics_input_that_nothing_feeds_is_an_error():
    broker = helics.helicsCreateBroker("inproc", "alone", "--federates=1")
    config = {"core_type": "inproc", "broker": "alone"}
    with pytest.raises(InputError, match="Did you mean 'volts'"):
        run_federate(Monitors(["volts"], 1), "watch", {"volt": "grid/v"}, steps=3, config=config)
    with pytest.raises(InputError, match="watch/volts is required"):
        run_federate(Monitors(["volts"], 1), "watch", {"volts": "grid/v"}, steps=3, config=config)
    broker.disconnect()


@pytest.mark.parametrize(("framework", "module"), [("mosaik", "mosaik_api_v3"), ("helics", "helics")])
def test_a_missing_framework_names_its_extra(framework, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, f"gridsentry.cases.cosim.{framework}", raising=False)
    with pytest.raises(InputError, match=r'pip install "gridsentry\[cosim\]"'):
        import_module(f"gridsentry.cases.cosim.{framework}")


def test_a_set_point_that_a_controller_would_undo_is_refused():
    controllers = [{"trafo": 0, "vm_lower_pu": 0.9, "vm_upper_pu": 1.1}]
    simulation = Simulation({"grid": "example_simple", "steps": 1, "monitors": [], "tap_controllers": controllers})
    for give in (simulation.step, simulation.check):
        with pytest.raises(InputError, match="DiscreteTapControl writes"):
            give({"trafo.0.tap_pos": 1})
    simulation.step({"load.0.p_mw": 1})
    assert simulation.steps_done == 1


@each_engine
def test_a_blackout_is_a_gap_after_which_the_run_goes_on(engine):
    simulation = Simulation(STUDY | {"meters": {"noise": 0}, "power_flow": {"engine": engine}})
    before, during, after = (simulation.step({"ext_grid.0.in_service": on}) for on in (True, False, True))
    assert during.filter(like="vm_pu").isna().all()
    assert after.to_numpy() == pytest.approx(before.to_numpy())


def test_a_tap_that_pandapower_would_ignore_is_refused(tmp_path):
    net = grid("case14")
    net.trafo["tap_changer_type"] = None
    pp.to_json(net, tmp_path / "net.json")
    with pytest.raises(InputError, match="no `tap_changer_type`"):
        Simulation(STUDY | {"grid": str(tmp_path / "net.json")}).step({"trafo.0.tap_pos": 1})


@pytest.mark.parametrize("engine", ["block", "timeseries"])
@pytest.mark.parametrize(("closes_again", "stop"), [(False, 3), (True, 7)])
def test_a_fault_ends_in_the_truth_when_a_relay_opens_its_line_for_good(engine, closes_again, stop):
    fault = {"kind": "line_fault", "line": 4, "position": 0.3, "p_mw": 10, "start": 1, "stop": 7}
    table = {"grid": "case14", "steps": 8, "monitors": [], "events": [fault], "power_flow": {"engine": engine}}
    simulation, acting = Simulation(table), []
    for step in range(8):
        simulation.step({"line.4.in_service": step < 3 or (closes_again and step >= 5)})
        acting += [(step, one["diagnosis"]) for one in simulation.events]
    assert acting == [(step, "line_fault") for step in [1, 2, *[5, 6] * closes_again]]
    assert simulation.result().truth.loc[0, ["start", "stop", "last_change"]].tolist() == [1, stop, stop]
