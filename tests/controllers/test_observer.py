import json
import logging
import pickle
from copy import deepcopy

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from pandapower.control import ConstControl, DiscreteTapControl
from pandapower.timeseries import DFData, OutputWriter, run_timeseries
from toys import Hook, ZScore, grid

from gridsentry import InputError, RingMonitor
from gridsentry.controllers import (
    LineFault,
    LoadNoise,
    LoadProfile,
    LoadStep,
    MeterBias,
    Meters,
    Observer,
    TableProfile,
    fast_power_flow,
    simulate,
)


def observer_of(net):
    return next(controller for controller in net.controller["object"] if isinstance(controller, Observer))


def readings(net, steps):
    simulate(net, range(steps) if isinstance(steps, int) else steps)
    return observer_of(net).result().measurements


@pytest.mark.parametrize("company", ["nothing", "a profile", "an initial run"])
def test_there_is_one_solve_per_step(company):
    net, solves = grid("case9"), []
    if company == "a profile":
        ConstControl(net, "load", "p_mw", 0, 0, DFData(pd.DataFrame([90.0] * 5)))
    elif company == "an initial run":
        net.controller.loc[Hook(net, "never", None).index, "initial_run"] = True
    LoadNoise(net)
    LoadStep(net, bus=3, delta_p_mw=5, start=2)
    Observer(net, [])
    simulate(net, range(5), run=lambda net, **options: solves.append(fast_power_flow(net, **options)))
    assert len(solves) == 5


def test_a_second_run_a_copy_a_pickle_and_a_saved_net_all_give_the_same_result():
    net = grid("case14")
    TableProfile(net, pd.DataFrame({"load.0.p_mw": np.linspace(20, 25, 80)}))
    LoadProfile(net, [1, 1.001, 1.002])
    LoadNoise(net, 0.001, memory=0.5, seed=2)
    LoadStep(net, bus=13, delta_p_mw=30, start=70)
    LineFault(net, line=2, position=0.4, p_mw=5, start=72, stop=75)
    MeterBias(net, "bus.2.vm_pu", 0.01, start=75)
    ring = RingMonitor(window_steps=30, factors=["load.10.p_mw"])
    wind = pd.DataFrame({"wind": [3.0, np.nan, 5.0]}, [0, 10, 20])
    observer = Observer(net, [ring], Meters(noise={"vm_pu": "0.01%"}), baseline_steps=60, seed=4, factors=wind)
    run_timeseries(net, range(80), run=fast_power_flow, verbose=False)
    first = observer.result()
    assert len(first.detections)
    saved = pp.to_json(net)
    assert "gridsentry.controllers." not in saved
    for other in (deepcopy(net), pickle.loads(pickle.dumps(net)), pp.from_json_string(saved), net):
        simulate(other, range(80))
        again = observer_of(other).result()
        for table in ("measurements", "scores", "truth", "detections"):
            pd.testing.assert_frame_equal(getattr(again, table), getattr(first, table), atol=1e-6)


def test_saving_leaves_out_unknown_monitors_and_callbacks_with_a_warning(caplog):
    net = grid("case9")
    observer = Observer(net, [ZScore(), RingMonitor(name="mine")], on_detection=print)
    with caplog.at_level(logging.WARNING):
        assert [one["name"] for one in json.loads(observer.to_json())["monitors"]] == ["mine"]
    assert "'z' and the callback" in caplog.text


def test_an_interrupted_run_keeps_its_steps_and_leaves_the_net_clean():
    def interrupt(net, step):
        if step == 6:
            raise KeyboardInterrupt

    net = grid("case9")
    LoadStep(net, bus=4, delta_p_mw=10, start=2)
    LineFault(net, line=1, position=0.5, p_mw=3, start=2)
    observer = Observer(net, [ZScore()], Meters(noise="1%"))
    Hook(net, "control_step", interrupt)
    with pytest.raises(KeyboardInterrupt):
        simulate(net, range(30))
    result = observer.result()
    assert len(result.measurements) == 6
    assert not result.summary["complete"]
    assert (net.load.p_mw[0], len(net.impedance), net.line.in_service.all()) == (90, 0, True)


@pytest.mark.parametrize(
    ("labels", "steps"),
    [
        ([10, 20, 25], [10, 20, 25]),
        ([0, 1, 1], [0, 1, 2]),
        ([0.5, 1.0, 1.5], [0, 1, 2]),
        (["a", "b", "c"], [0, 1, 2]),
        (list(pd.date_range("2024-03-01", periods=3, freq="15min")), [0, 1, 2]),
    ],
)
def test_steps_are_pandapowers_where_those_increase_and_else_count_from_zero(labels, steps):
    net = grid("case9")
    LoadStep(net, bus=4, delta_p_mw=10, start=steps[2])
    observer = Observer(net, [], Meters(["bus.4.p_mw"], noise=0))
    for _ in range(2):
        assert readings(net, labels)["bus.4.p_mw"].to_dict() == dict(zip(steps, [90, 90, 100], strict=True))
    time = observer.result().time
    assert time is None if labels == steps else time.tolist() == labels


def test_noise_touches_only_the_observed_copy_and_is_the_same_in_every_set():
    net = grid("case14")
    writer = OutputWriter(net, log_variables=[("res_bus", "vm_pu")])
    voltage, scada = Observer(net, [], "voltage", seed=1), Observer(net, [], "scada", seed=1)
    simulate(net, range(300))
    true = writer.output["res_bus.vm_pu"].to_numpy()
    few, many = voltage.result().measurements, scada.result().measurements
    assert np.ptp(true, axis=0).max() < 1e-8
    assert (few.to_numpy() - true).std() == pytest.approx(0.001, rel=0.05)
    pd.testing.assert_frame_equal(many[few.columns], few)
    assert many.shape[1] == 3 * 14 + 4 * 20
    assert many.filter(like="_mw").std().mean() == pytest.approx(0.2, rel=0.05)


def test_noise_can_be_relative_or_a_signal_to_noise_ratio():
    net = grid("case9")
    LoadProfile(net, 1 + 0.1 * np.sin(np.arange(400) / 5))
    names = ["bus.4.p_mw", "bus.6.p_mw", "bus.8.p_mw"]
    noisy = Observer(net, [], Meters(names, {"p_mw": 0, "bus.4.*": "2%", "bus.6.p_mw": "20 dB"}))
    exact = Observer(net, [], Meters(names, 0))
    simulate(net, range(400))
    true = exact.result().measurements
    errors = (noisy.result().measurements - true).std()
    assert errors.tolist() == pytest.approx([0.02 * 90, 0.1 * true["bus.6.p_mw"].std(), 0], rel=0.1)


def test_factors_are_exact_sampled_held_and_hidden_from_other_monitors():
    net, monitor = grid("case9"), ZScore()
    LoadStep(net, bus=4, delta_p_mw=10, start=12)
    wind = pd.DataFrame({"wind": np.arange(20.0)})
    Observer(net, [monitor], Meters(noise=0.01, factors=["load.0.p_mw"], factor_every=5), factors=wind)
    seen = readings(net, 20)
    assert seen["load.0.p_mw"].tolist() == [90] * 15 + [100] * 5
    assert seen["wind"].tolist() == list(np.repeat([0, 5, 10, 15], 5))
    assert len(monitor.mean) == 9


def test_the_taps_that_a_controller_moves_become_statuses():
    net = grid("mv_oberrhein")
    DiscreteTapControl(net, 114, 0.99, 1.01)
    Observer(net, [])
    assert readings(net, 2)["trafo.114.tap_pos"].tolist() == [net.trafo.tap_pos[114]] * 2


def test_a_callback_may_edit_the_load_that_an_event_acts_on():
    def shed(detection):
        net.load.loc[0, "p_mw"] -= 40

    net = grid("case9")
    LoadStep(net, bus=4, delta_p_mw=40, start=60)
    Observer(net, [ZScore()], Meters(["bus.4.p_mw"], 0.1), baseline_steps=58, on_detection=shed)
    assert readings(net, 63)["bus.4.p_mw"].loc[59:].round().tolist() == [90, 130, 90, 90]


def test_mistakes_are_refused_before_the_first_solve():
    net = grid("case9")
    with pytest.raises(InputError, match="Did you mean 'scada'"):
        Meters("skada")
    with pytest.raises(InputError, match=r"Did you mean 'bus\.3\.vm_pu'"):
        Observer(net, [], ["bus.3.vm_p"])
    with pytest.raises(InputError, match="Did you mean 'vm_pu'"):
        Observer(net, [], Meters(noise={"vm": 0.1}))
    observer = Observer(net, [])
    with pytest.raises(InputError, match="no step yet"):
        observer.result()
    with pytest.raises(InputError, match="AC power flow"):
        simulate(net, range(2), run=pp.rundcpp)
    MeterBias(net, "bus.3.p_mw", 1, start=1)
    with pytest.raises(InputError, match="Unknown meter"):
        simulate(net, range(2))
