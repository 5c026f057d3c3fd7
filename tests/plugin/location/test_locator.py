"""Findings from signatures, by each way in."""

import pickle
from copy import deepcopy

import numpy as np
import pandapower as pp
import pytest
from toys import ZScore, grid

from gridsentry import InputError, ScanMonitor, Sentry
from gridsentry.cases import replay, run_scenario, three_phase_responses
from gridsentry.controllers import LineFault, LoadNoise, Observer, grid_model, simulate
from gridsentry.location.model_response import ModelResponses
from gridsentry.location.places import PlaceNames
from gridsentry.protocol import Finding

BACKGROUND = {"profile": "daily", "load_noise": 0.01, "load_noise_memory": 0.9}
CIGRE = "create_cigre_network_mv"
SPARSE = ["line.0.?_from_*", "line.10.?_from_*", "bus.6.vm_pu", "bus.11.vm_pu", "bus.14.vm_pu"]


def run(name, meters, *events, **more):
    timed = [{"start": 150 + 60 * turn, "stop": 175 + 60 * turn} | event for turn, event in enumerate(events)]
    meters = meters if isinstance(meters, dict) else {"set": meters}
    table = {"grid": name, "steps": 150 + 60 * len(events), "baseline_steps": 140, "background": BACKGROUND}
    return run_scenario(table | {"locate": True, "meters": meters, "events": timed} | more)


def hits(result):
    return result.detections.iloc[result.hits.drop_duplicates("event")["detection"]].reset_index()


def fault(line, p_mw, **more):
    return {"kind": "line_fault", "line": line, "position": 0.3, "p_mw": p_mw} | more


@pytest.mark.parametrize("quality", ["ideal", "field"])
def test_each_kind_gets_its_element_and_size(quality):
    events = [
        fault(3, 20),
        {"kind": "load_step", "bus": 8, "delta_p_mw": -12},
        {"kind": "line_trip", "line": 5},
        {"kind": "generator_trip", "gen": 0},
        {"kind": "meter_bias", "channel": "line.2.q_to_mvar", "offset": 6},
        {"kind": "load_oscillation", "bus": 13, "amplitude_mw": 10, "period_steps": 12},
    ]
    result = run("case14", {"set": "scada", "quality": quality}, *events, model_error=0.03)
    found, truth = hits(result), result.truth
    assert found["diagnosis"].tolist() == truth["diagnosis"].tolist()
    assert found["element"].str.split("|").str[0].tolist() == truth["element"].tolist()
    np.testing.assert_allclose(found["size"][:5], truth["size"][:5], rtol=0.15)
    assert found["position"][0] == pytest.approx(0.3, abs=0.1)
    assert found["probability"].min() > 0.9


def test_what_no_signature_fits_is_unknown():
    attack = {"kind": "stealth_attack", "bus": 8, "delta_va_degree": 2}
    three = [fault(line, 20, start=210, stop=235) for line in (3, 11, 7)]
    assert hits(run("case14", "scada", attack, *three))["diagnosis"].tolist() == ["unknown"] * 4


@pytest.mark.parametrize("quality", ["ideal", "field"])
def test_two_events_in_one_step_are_both_named(quality):
    load = {"kind": "load_step", "bus": 13, "delta_p_mw": 10, "start": 210, "stop": 235}
    events = fault(3, 20), {"kind": "line_trip", "line": 5}, fault(11, 20, start=150, stop=175), load
    result = run("case14", {"set": "scada", "quality": quality}, *events, model_error=0.03, steps=250)
    found = result.detections.query("verdict == 'hit'")
    pairs = [set(names.split("|")[0].split("+")) for names in found["element"]]
    assert pairs == [{"line.3", "line.11"}, {"line.5", "bus.13"}]
    assert found["diagnosis"].tolist() == ["line_fault", "line_trip"]
    assert found["size"].iloc[0] == pytest.approx(20, rel=0.15) and found["place"].str.contains("; and ").all()


def test_few_meters_give_a_group_on_the_right_feeder_and_not_the_head_meter():
    meters = {"set": SPARSE, "noise": {"vm_pu": 3e-4}}
    events = fault(8, 1.5), fault(11, 1.5), {"kind": "line_trip", "line": 3}
    found, plain = (hits(run(CIGRE, meters, *events, locate=locate)) for locate in (True, False))
    assert found["narrowed"].all() and not plain["narrowed"].any()
    assert found["group_size"].median() < 5
    assert [place[:9] for place in found["place"]] == ["feeder 1,", "feeder 2,", "feeder 1,"]
    assert found[["start", "stop", "peak_score"]].equals(plain[["start", "stop", "peak_score"]])


def test_a_resistive_load_and_a_fault_that_fit_alike_are_not_told_apart_with_confidence():
    load = {"kind": "load_step", "bus": 14, "delta_p_mw": 2.5}
    found = hits(run(CIGRE, {"set": SPARSE, "noise": {"vm_pu": 3e-4}}, load, load | {"bus": 6}))
    assert found["narrowed"].tolist() == [True, True] and found["probability"].max() < 0.6


def test_a_hot_line_is_named_and_is_in_the_group_of_the_only_meter_that_shows_it():
    heat = {"kind": "line_overheating", "line": 9, "resistance_factor": 4}
    in_mesh = hits(run("case14", "scada", heat | {"line": 2})).iloc[0]
    assert in_mesh[["diagnosis", "element"]].tolist() == ["line_overheating", "line.2"]
    assert hits(run(CIGRE, {"set": SPARSE, "noise": {"vm_pu": 3e-4}}, heat))["narrowed"].tolist() == [True]


def test_silent_voltages_are_a_trip_only_where_one_line_supplies_them():
    cut_off = {"kind": "line_trip", "line": 6}
    lost = {"kind": "meter_dropout", "channel": "bus.8.vm_pu"}
    found = hits(run(CIGRE, {"set": "voltage", "noise": 0.01}, cut_off, lost))
    assert found[["diagnosis", "element"]].values.tolist() == [["line_trip", "line.6"], ["bad_data", "bus.8.vm_pu"]]


def test_a_large_fault_is_no_load_although_it_draws_reactive_power():
    found = hits(run(CIGRE, {"set": SPARSE, "noise": {"vm_pu": 3e-4}}, fault(11, 15)))
    assert found.loc[0, ["diagnosis", "narrowed"]].tolist() == ["line_fault", True]


def test_a_large_grid_is_searched_by_regions(monkeypatch):
    monkeypatch.setattr("gridsentry.location.atlas.MOST_CELLS", 1)
    monkeypatch.setattr("gridsentry.location.atlas.REGION_CELLS", 1)
    found = hits(run("case118", "scada", fault(20, 40), {"kind": "line_trip", "line": 150}))
    assert found["element"].tolist() == ["line.20", "line.150"]


def test_phases_are_named_on_an_opendss_feeder_and_a_sentry_finds_the_same():
    meters = {
        "set": ["line.t1.?_?_from_*", "bus.ridge.vm_?_pu", "bus.solar.vm_?_pu", "bus.pear.vm_?_pu"],
        "noise": {"vm_pu": 3e-4},
    }
    events = (
        fault("t5", 0.35, phases="b"),
        fault("north2", 0.5, phases="ac"),
        {"kind": "line_trip", "line": "t6", "phases": "a"},
    )
    result = run("orchard", meters, *events, background={"load_noise": 0.01})
    found = hits(result)
    assert found["phase"].tolist() == ["b", "ac", "a"]
    assert found["located"].all()
    readings = result.measurements
    # The regulators answer the first fault in its own step.
    assert readings.filter(like="tap_pos").diff().loc[150].any()
    again = replay(readings, baseline_steps=140, grid="orchard", noise=result.tables["noise"]["sigma"].to_dict())
    assert again.detections.set_index("start").loc[150, "phase"] == "b"
    sentry = Sentry(None, readings.columns, baseline_steps=140, locate=three_phase_responses("orchard"))
    for step, row in enumerate(readings.to_numpy()[:260]):
        sentry = pickle.loads(pickle.dumps(sentry)) if step == 200 else sentry
        sentry.update(step, row)
    assert (sentry.episodes[-1].finding.phase, sentry.episodes[-1].element[:11]) == ("ac", "line.north2")


class Opinionated(ZScore):
    def explain(self, episode):
        return Finding("line.0", "line_overheating")


def test_any_monitor_is_located_unless_it_has_a_diagnosis_of_its_own():
    net = grid("case14")
    LoadNoise(net, sigma=0.01, seed=1)
    LineFault(net, 3, 0.3, 30, start=110, stop=125)
    monitors = {"plain": ZScore(), "own": Opinionated(), "scan": ScanMonitor()}
    observer = Observer(net, monitors, "scada", baseline_steps=100, locate=True)
    simulate(net, range(135))
    result = observer.result()
    found = result.detections.query("verdict == 'hit'").set_index("monitor")
    assert found["element"].to_dict() == {"plain": "line.3", "own": "line.0", "scan": "line.3"}
    assert found["place"]["own"] == "between bus.0 and bus.1"
    again = replay(result.measurements, baseline_steps=100, grid=grid("case14"))
    assert "line.3" in again.detections["element"].tolist()
    off = replay(result.measurements, baseline_steps=100, grid=grid("case14"), overrides={"locate": False})
    assert off.detections["diagnosis"].isna().all()
    assert pp.from_json_string(pp.to_json(deepcopy(net))).controller["object"].iloc[-1].locate is True


def test_a_sentry_cannot_locate_without_a_grid():
    with pytest.raises(InputError, match="`locate` needs the `grid`"):
        Sentry(None, ["bus.0.vm_pu"], grid=grid("case9"), locate=True)
    with pytest.raises(InputError, match="True or False"):
        Sentry(None, ["bus.0.vm_pu"], locate="case9")


@pytest.mark.parametrize(
    ("elements", "words"),
    [
        (["line.3"], "feeder 1, between Mill Road and Church Lane"),
        (["bus.5", "line.3", "line.4"], "feeder 1, between Mill Road and Bus 6"),
        (["bus.13.vm_pu"], "feeder 2, at Bus 13"),
        (["line.3", "line.2", "line.9"], "feeder 1, between Bus 3 and Church Lane, or on the lateral to Bus 8"),
        (["line.3", "line.11"], "feeder 1, between Mill Road and Church Lane; or feeder 2, between Bus 13 and Bus 14"),
        (["trafo.1"], "the transformer at Bus 12"),
        (["Tag 7"], None),
    ],
)
def test_a_group_is_put_in_an_engineers_words(elements, words):
    net = grid(CIGRE)
    net.bus.loc[[4, 5], "name"] = "Mill Road", "Church Lane"
    assert PlaceNames(ModelResponses(grid_model(net)).of([], {}).outline).describe(elements) == words


def with_solar_farm():
    net = grid(CIGRE)
    pp.create_sgen(net, 14, 3.0)
    return net


def saved(net, folder):
    pp.to_json(net, path := str(folder / "net.json"))
    return path


def test_a_trip_is_on_no_branch_that_still_carries_power():
    meters = ["line.0.[pq]_from_*", "trafo.0.p_lv_mw", "bus.1.vm_pu", "bus.6.vm_pu"]
    found = hits(run(CIGRE, meters, *({"kind": "line_trip", "line": line} for line in (2, 4))))
    assert found["element"].str.split("|").str[0].tolist() == ["line.2", "line.4"]
    assert not found["element"].str.contains(r"trafo|line\.[01]\b").any()


def test_the_meters_of_loads_and_generators_show_their_trips(tmp_path):
    events = {"kind": "line_trip", "line": 3}, {"kind": "generator_trip", "sgen": 0}
    found = hits(run(saved(with_solar_farm(), tmp_path), ["load.*.p_mw", "sgen.0.p_mw", "line.10.p_from_mw"], *events))
    assert found["diagnosis"].tolist() == ["line_trip", "generator_trip"] and found["located"].all()


def test_a_current_that_may_have_reversed_does_not_mislead(tmp_path):
    meters = {"set": ["line.1[01].i_from_ka", "line.10.[pq]_from_*", "bus.14.vm_pu"], "noise": {"vm_pu": 3e-4}}
    found = hits(run(saved(with_solar_farm(), tmp_path), meters, fault(11, 4.5))).iloc[0]
    assert found["narrowed"] and found["size"] == pytest.approx(4.5, rel=0.15)


def test_readings_in_other_units_are_not_located_and_that_is_said():
    readings = run(CIGRE, SPARSE, fault(8, 1.5), monitors=[]).measurements
    readings[readings.filter(regex="_mw|_mvar").columns] *= 1000
    result = replay(readings, baseline_steps=140, grid=CIGRE)
    assert len(result.detections) and result.detections["diagnosis"].isna().all()
    assert any("times those of the grid's model" in warning for warning in result.summary["warnings"])
