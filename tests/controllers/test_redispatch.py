import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from pandapower.control import ConstControl
from pandapower.timeseries import DFData
from toys import Hook, grid

from gridsentry import InputError, ScanMonitor, WlsMonitor
from gridsentry.cases import load_scenario, replay, run_scenario
from gridsentry.channels import is_status
from gridsentry.controllers import (
    GeneratorTrip,
    LoadNoise,
    LoadProfile,
    Meters,
    Observer,
    Redispatch,
    TableProfile,
    simulate,
)
from gridsentry.controllers.event import Event

CURVE = 1 + 0.15 * np.sin(np.arange(60) / 60 * 2 * np.pi)


def exact_readings(net, steps, channels, statuses=(), **options):
    observer = Observer(net, [], Meters(channels, 0, statuses=statuses))
    simulate(net, range(steps), **options)
    return observer.result().measurements


@pytest.mark.parametrize(("name", "p_mw"), [("case14", 10), ("case_ieee30", 10), ("case39", 50), ("case118", 50)])
def test_units_deliver_their_set_points_within_their_limits(name, p_mw):
    net = grid(name)
    Redispatch(net, p_mw, every=3)
    LoadProfile(net, CURVE)
    seen = exact_readings(net, 60, ["gen.*.p_mw", "bus.*.va_degree"], ["gen.*.p_mw"])
    outputs, set_points = (seen.filter(regex=f"{quantity}$").to_numpy() for quantity in ("p_mw", "p_set_mw"))
    planned = CURVE[:, None] * net.gen.p_mw.to_numpy()
    assert outputs == pytest.approx(set_points)
    assert ((set_points >= net.gen.min_p_mw.to_numpy()) & (set_points <= net.gen.max_p_mw.to_numpy())).all()
    assert np.array_equal(set_points != 0, planned != 0)
    assert np.abs(outputs - planned).max() >= p_mw - 1e-6
    if np.count_nonzero(net.gen.p_mw) > 1:
        assert outputs.sum(axis=1) == pytest.approx(np.minimum(planned.sum(axis=1), net.gen.max_p_mw.sum()))
    by_hand = grid(name)
    pd.testing.assert_frame_equal(net.gen, by_hand.gen)
    by_hand.gen["p_mw"], by_hand.load["scaling"] = set_points[40], CURVE[40]
    pp.runpp(by_hand)
    assert seen.filter(like="va_degree").loc[40].tolist() == pytest.approx(by_hand.res_bus.va_degree.tolist(), abs=1e-5)


def test_a_set_point_shows_the_plan_and_no_event_or_noise():
    class FalseOrder(Event):
        kind = "false_order"

        def act(self, net, edits, elapsed):
            edits.column(net, "gen", "p_mw")[1] += 9
            edits.column(net, "gen", "vm_pu")[1] += 0.01
            return True

    def run(disturbed):
        net = grid("case9")
        pp.create_sgen(net, 4, 40, 8, scaling=0.5)
        ConstControl(net, "gen", "vm_pu", 0, 0, DFData(pd.DataFrame(np.linspace(1, 1.02, 20))))
        LoadProfile(net, CURVE)
        Redispatch(net, 5, every=2, units=["gen.*", "sgen.0"])
        if disturbed:
            LoadNoise(net, 0.1, element="sgen")
            GeneratorTrip(net, gen=0, start=10)
            FalseOrder(net, "bus.2", 5, None)
        observer = Observer(net, [], Meters("scada", quality="field", statuses=["*_set_*"]))
        simulate(net, range(20))
        result = observer.result()
        return result.measurements[list(filter(is_status, result.measurements))], result.truth

    (quiet, _), (disturbed, truth) = run(False), run(True)
    pd.testing.assert_frame_equal(disturbed, quiet)
    assert quiet["gen.0.vm_set_pu"].tolist() == np.linspace(1, 1.02, 20).tolist()
    assert (quiet["sgen.0.q_set_mvar"] == 4).all()
    assert quiet["sgen.0.p_set_mw"].nunique() > 1
    assert truth.set_index("kind").at["generator_trip", "size"] == quiet.at[10, "gen.0.p_set_mw"]


def test_a_unit_that_the_user_switches_off_or_removes_takes_no_part():
    def operate(net, step):
        if step == 5:
            net.gen.loc[4, "in_service"] = False
            net.gen = net.gen.drop(10)

    net = grid("case118")
    Hook(net, "time_step", operate)
    Redispatch(net, 30, every=1, units=["gen.4", "gen.10", "gen.11", "gen.27"])
    seen = exact_readings(net, 20, ["gen.4.p_mw", "gen.11.p_mw", "gen.27.p_mw"]).loc[5:]
    assert seen.sum(axis=1).to_numpy() == pytest.approx(314 + 391)
    assert seen["gen.11.p_mw"].nunique() > 1


def test_a_saved_net_swaps_alike_and_so_does_runpp():
    net = grid("case39")
    Redispatch(net, [20, 50], every=[1, 3], schedule_steps=2, seed=3)
    LoadProfile(net, [0.85, 0.9, 0.95])
    saved = pp.from_json_string(pp.to_json(net))
    stock = exact_readings(saved, 8, ["gen.*.p_mw"], run=pp.runpp, enforce_p_lims=True)
    pd.testing.assert_frame_equal(stock, exact_readings(net, 8, ["gen.*.p_mw"]))


def test_set_points_are_metered_only_where_they_are_asked_for():
    net = grid("case9")
    TableProfile(net, pd.DataFrame({"gen.0.p_mw": [150.0, 160], "gen.1.p_set_mw": [80.0, 70]}))
    seen = exact_readings(net, 2, ["gen.*"])
    assert seen.filter(like="_set_").to_dict("list") == {"gen.1.p_set_mw": [80, 70]}
    assert seen["gen.1.p_mw"].tolist() == [80, 70]


def swapping_table(steps):
    swaps = 20.0 * (np.arange(steps) // 25 % 3)
    return pd.DataFrame({"gen.0.p_mw": 163 - swaps, "gen.1.p_mw": 85 + swaps})


def test_a_swap_in_a_profile_or_a_recording_is_a_known_operation_and_a_load_step_is_still_found(tmp_path):
    table = swapping_table(300)
    table.loc[:149] = table.loc[0].to_numpy()
    table.to_csv(tmp_path / "units.csv", index=False)
    scenario = {
        "grid": "case9",
        "steps": 300,
        "background": {"profile": str(tmp_path / "units.csv")},
        "meters": {"set": "scada", "statuses": ["gen.*.p_mw"]},
        "events": [{"kind": "load_step", "bus": 4, "delta_p_mw": 10, "start": 290}],
    }
    known, unknown = run_scenario(scenario), run_scenario(load_scenario(scenario, {"meters.statuses": []}))
    jumps = {*range(175, 300, 25), 290}
    assert jumps & {*known.detections["start"]} == {290}
    assert 175 in {*unknown.detections["start"]}

    tags = {name: f"TAG{number}" for number, name in enumerate(known.measurements)}
    tag_map = pd.DataFrame({"tag": tags.values(), "channel": tags.keys()})
    replayed = replay(known.measurements.rename(columns=tags), baseline_steps=150, tag_map=tag_map, grid="case9")
    assert jumps & {*replayed.detections["start"]} == {290}


def test_the_estimator_follows_set_points_that_move_at_every_step():
    net = grid("case9")
    LoadProfile(net, 1 + 0.0003 * np.arange(100))
    GeneratorTrip(net, gen=1, start=90)
    meters = Meters("scada", statuses=["gen.*.p_set_mw", "gen.*.vm_set_pu"])
    observer = Observer(net, [WlsMonitor(), ScanMonitor()], meters, baseline_steps=80)
    simulate(net, range(100))
    result = observer.result()
    assert not any(figures["error"] for figures in result.summary["monitors"].values())
    first = result.detections.query("monitor == 'wls'").iloc[0]
    assert (first["start"], first["diagnosis"], first["element"]) == (90, "generator_trip", "gen.1")


def test_a_scenario_redispatches_in_the_baseline_too_and_a_size_of_zero_turns_it_off():
    background = {"redispatch_mw": 10, "redispatch_every": 4}
    meters = {"set": ["gen.0.p_mw"], "noise": 0}
    scenario = {"grid": "case14", "steps": 30, "monitors": [], "background": background, "meters": meters}
    moves = run_scenario(scenario).measurements["gen.0.p_mw"].diff().abs().round(6)
    assert moves[moves > 0].to_dict() == dict.fromkeys(range(4, 30, 4), 10)
    assert (run_scenario(load_scenario(scenario, {"background.redispatch_mw": 0})).measurements == 40).all(axis=None)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda net: Redispatch(net, -5), "at least 0"),
        (lambda net: Redispatch(net, [1, 2, 3]), "a number, or a range"),
        (lambda net: Redispatch(net, 5, every=0.5), "`every` must be at least 1"),
        (lambda net: Redispatch(net, 5, units="gen.7"), "Unknown unit to redispatch 'gen.7'"),
        (lambda net: Redispatch(net, 5, units=[]), "is empty"),
        (lambda net: Redispatch(grid("case33bw"), 5), "no `gen` to redispatch"),
        (lambda net: Observer(net, [], Meters(statuses="gen.0.p_setpoint_mw")), "Did you mean 'gen.0.p_set_mw'"),
        (lambda net: TableProfile(net, pd.DataFrame({"gen.0.p_mw": [1], "gen.0.p_set_mw": [2]})), "the same cell"),
        (lambda net: run_scenario({"grid": "case9", "steps": 99, "background": {"redispatch_every": 9}}), "missing"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake(grid("case9"))
