import inspect
import tomllib

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
import simbench
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import grid

from gridsentry import InputError
from gridsentry.cases import bundled_cases, load_scenario, run_scenario
from gridsentry.cases.runner import Study
from gridsentry.simulation.events.kinds import EVENT_KINDS

STEP = {"kind": "load_step", "bus": 4, "delta_p_mw": 30, "start": 70}
SMALL = {"grid": "case9", "steps": 100, "events": [STEP]}
RECORDING = {
    "grid": "case9",
    "steps": 12,
    "monitors": [],
    "meters": {"set": ["load.*.p_mw", "load.0.q_mvar"], "noise": 0},
}


def run(table, **overrides):
    return run_scenario(load_scenario(table, {key.replace("__", "."): value for key, value in overrides.items()}))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("step", 5, "Unknown key 'step'. Did you mean 'steps'"),
        ("meters.nois", 1, "meters: Unknown key 'nois'. Did you mean 'noise'"),
        ("steps", "many", "steps: 'many' should be a valid integer"),
        ("steps", 10**9, "Too many steps"),
        ("meters.noise.vm_pu", [1], r"meters.noise.vm_pu: \[1\] should be a valid number or a valid string"),
        ("meters.noise.vm_pu", -1, "0 or more"),
        ("meters.set", "pnu", "Did you mean 'pmu'"),
        ("baseline_steps", 100, "leaves none"),
        ("grid", "case119", "Did you mean 'case118'"),
        ("background.profile", "dayly", "Did you mean 'daily'"),
        ("background.profile", "simbench", "Only SimBench"),
        ("background.swing", 0.2, "'flat' has no `swing`"),
        ("power_flow.enforce_q_lim", True, "Did you mean 'enforce_q_lims'"),
        ("events.0.kind", "loadstep", "events.0: Unknown event kind 'loadstep'. Did you mean 'load_step'"),
        ("events.0.bus", 9, "events.0: Unknown bus 9. Did you mean 8"),
        ("events.0.bus", "4", "`bus`: '4' should be a valid integer"),
        ("events.0.delta_mw", 1, "Did you mean 'delta_p_mw'"),
        ("events.0.start", 100, "outside the run.*nearest valid start is 99"),
        ("events.0.start", 10, "inside the baseline.*earliest start is 50"),
        ("events.0", {"kind": "line_trip", "start": 60}, "'line' is missing"),
        ("events.0", {"kind": "meter_stuck", "channel": "bus.4.vm", "start": 60}, "Did you mean 'bus.4.vm_pu'"),
        ("events.2.start", 60, "no entry '2'"),
        ("monitors.0.kind", "rng", "Did you mean 'ring'"),
        ("monitors.0.kind", "os.system", "Unknown monitor kind"),
        ("monitors.0", {"kind": "ring", "window": 9}, "Did you mean 'window_steps'"),
        ("monitors.0", {"kind": "ring", "window_steps": 80}, "window_steps.*50"),
        ("monitors", [{"kind": "scan", "name": "a"}] * 2, "Two monitors are named 'a'"),
        ("campaign", {"count": 9, "events": [{"kind": "line_trip"}]}, "events fit"),
        ("format", 3, "Upgrade"),
    ],
)
def test_a_mistake_is_refused_by_name_with_the_nearest_choice(key, value, message):
    with pytest.raises(InputError, match=message):
        run_scenario(load_scenario(SMALL, {key: value}))


def test_the_saved_scenario_repeats_the_run():
    first = run(SMALL, seed=5, background={"profile": "daily", "load_noise": 0.01})
    again = run(tomllib.loads(first.scenario))
    assert again.scenario == first.scenario
    pd.testing.assert_frame_equal(again.scores, first.scores)
    assert not run(SMALL, seed=6).measurements.equals(run(SMALL, seed=5).measurements)


def test_adding_an_event_or_a_monitor_changes_no_other_random_stream():
    noisy = SMALL | {"background": {"load_noise": 0.02}}
    plain = run(noisy)
    more = run(noisy, events__1=STEP | {"start": 90}, monitors=[{"kind": "ring"}, {"kind": "scan"}])
    pd.testing.assert_frame_equal(more.measurements[:90], plain.measurements[:90])
    pd.testing.assert_series_equal(more.scores["scan.score"][:90], plain.scores["scan.score"][:90])


def test_under_a_curve_gens_follow_the_load():
    meters = {"set": ["load.0.p_mw", "load.0.q_mvar", "gen.0.p_mw"], "noise": 0}
    loads = [{"bus_name": 5, "p_mw": 50}]
    seen = run(RECORDING, meters=meters, loads=loads, step_seconds=7200, background__profile="daily").measurements
    curve = 1 + 0.15 * np.sin(2 * np.pi * np.arange(12) / 12)
    assert seen.to_numpy() == pytest.approx(np.outer(curve, [50, 30, 163]))


def test_simbench_profiles_equal_simbenchs_own_values():
    table = RECORDING | {"grid": "1-LV-rural1--1-sw", "background": {"first_row": 16_000}}
    study = Study(
        load_scenario(table, {"meters.set": ["load.*.p_mw", "load.*.q_mvar", "sgen.*.p_mw", "storage.*.p_mw"]})
    )
    expected = simbench.get_absolute_values(study.grid, profiles_instead_of_study_cases=True)
    study.run()
    result = study.result()
    for name, seen in result.measurements.items():
        element, index, column = name.split(".")
        assert seen.to_numpy() == pytest.approx(expected[element, column][int(index)][16_000:16_012].to_numpy()), name
    assert result.time[0] == pd.Timestamp("2016-06-15 17:00")
    assert result.summary["step_seconds"] == 900


def test_a_users_profile_and_factors_are_found_beside_the_scenario(tmp_path):
    (tmp_path / "p.csv").write_text("Time;Load.0.P_MW\n2024-01-01 00:00;30\n2024-01-01 01:00;\n2024-01-01 02:00;60,0\n")
    (tmp_path / "w.csv").write_text("time,wind,sun\n2024-01-01 00:00,3,0\n2024-01-01 01:30,4,0\n")
    (tmp_path / "s.toml").write_text(
        '\ufeffgrid = "case9"\nsteps = 5\nstep_seconds = 1800\nmonitors = []\nbackground.profile = "p.csv"\n'
        'factors = { file = "w.csv", columns = ["wind"] }\nmeters = { set = ["load.0.*"], noise = 0 }\n',
        encoding="utf-8",
    )
    seen = run(tmp_path / "s.toml").measurements
    assert seen["load.0.p_mw"].tolist() == [30, 37.5, 45, 52.5, 60]
    assert (seen["load.0.q_mvar"] / seen["load.0.p_mw"]).tolist() == pytest.approx([1 / 3] * 5)
    assert seen["wind"].tolist() == [3, 3, 3, 4, 4]
    with pytest.raises(InputError, match="Set `steps` to 5 at most"):
        run(tmp_path / "s.toml", steps=6)


def test_asymmetric_loads_serve_a_profile_a_campaign_and_the_default_noise_as_loads_do(tmp_path):
    net = grid("case9")
    net.load = net.load.iloc[:0]
    pp.create_asymmetric_load(net, 4, p_a_mw=2.0, q_a_mvar=1.0, p_b_mw=2.0)
    pp.to_json(net, str(tmp_path / "grid.json"))
    (tmp_path / "p.csv").write_text("asymmetric_load.0.p_a_mw\n" + "4\n" * 12)
    scenario = RECORDING | {"grid": str(tmp_path / "grid.json"), "background": {"profile": str(tmp_path / "p.csv")}}
    scenario["meters"] = {"set": ["bus.4.p_mw", "bus.4.q_mvar"], "noise": {"q_mvar": 0}}
    scenario["campaign"] = {"start": 8, "duration_steps": 2, "events": [{"kind": "load_step", "delta_p_mw": 1}]}
    result = run(scenario)
    assert result.measurements["bus.4.q_mvar"].tolist() == pytest.approx([2] * 12)
    assert result.tables["noise"].at["bus.4.p_mw", "sigma"] == pytest.approx(0.025 * 4)
    assert result.truth["element"].tolist() == ["bus.4"]


def test_a_trip_of_an_idle_unit_is_refused():
    trip = {"kind": "generator_trip", "sgen": 0, "start": 4}
    with pytest.raises(InputError, match=r"sgen\.0 is idle at step 4"):
        run(RECORDING, grid="1-LV-rural1--1-sw", events=[trip])


def test_a_grid_that_never_solves_is_refused():
    with pytest.raises(InputError, match="solved no step"):
        run(RECORDING, steps=2, loads=[{"load": 0, "p_mw": 1e5}])


def test_a_campaign_keeps_its_kinds_sizes_and_spacing():
    templates = [
        {"kind": "load_step", "delta_p_mw": [5, 30], "either_sign": True},
        {"kind": "line_trip"},
        {"kind": "generator_trip"},
        {"kind": "line_overheating", "resistance_factor": 1.5, "min_loss_mw": 1},
        {"kind": "meter_bias", "offset_sigmas": [8, 30], "channel": "bus.1*"},
    ]
    campaign = {"count": 20, "duration_steps": 2, "gap_steps": [1, 3], "events": templates}
    table = {"grid": "case14", "steps": 120, "baseline_steps": 10, "monitors": [], "campaign": campaign}
    result = run(table)
    truth = result.truth.set_index("kind")
    assert truth.index.value_counts().tolist() == [4] * 5
    assert set(truth["stop"] - truth["start"]) == {2}
    assert set(truth["start"].to_numpy()[1:] - truth["stop"].to_numpy()[:-1]) == {1, 2, 3}
    assert truth.loc["load_step", "size"].abs().between(5, 30).all()
    assert truth.loc["meter_bias", "size"].between(0.008, 0.03).all()
    assert set(truth.loc["generator_trip", "element"]) == {"gen.0"}
    assert set(truth.loc["line_overheating", "element"]) <= {"line.0", "line.1", "line.2"}
    assert result.measurements.notna().all().all()
    assert not run(table, seed=1).truth.equals(result.truth)


@pytest.mark.parametrize("name", bundled_cases())
def test_a_bundled_case_is_valid(name):
    scenario = load_scenario(name)
    assert load_scenario(tomllib.loads(scenario.to_toml())) == scenario


odd_values = st.one_of(
    st.integers(-3, 70),
    st.sampled_from([0.0, -1.5, 0.3, 1e300, float("nan"), float("inf"), 2**63, True, "", "x", "bus.1.vm_pu", [], {}]),
    st.lists(st.integers(-1, 9), max_size=3),
)
EVENT_KEYS = {
    "load": {"bus": 4, "delta_p_mw": 9, "ramp_steps": 3, "amplitude_mw": 9, "period_steps": 5},
    "other": {"gen": 0, "line": 2, "position": 0.5, "p_mw": 9, "resistance_factor": 2, "delta_vm_pu": 0.02},
    "meter": {"channel": "bus.4.vm_pu", "offset": 0.1, "per_step": 0.01, "lag_steps": 9, "offset_us": 50},
}
KEYS = ["seed", "baseline_steps", "alarm_budget_per_1000", "max_delay", "grace_steps", "keep_steps", "step_seconds"]
KEYS += ["model_error", "meters.noise", "meters.set", "meters.absent", "meters.factors", "meters.factor_every"]
KEYS += [f"background.{key}" for key in ("swing", "period_steps", "load_noise", "load_noise_memory", "first_row")]


@st.composite
def scenarios(draw):

    usual = {key: value for keys in EVENT_KEYS.values() for key, value in keys.items()}
    events = []
    for kind in draw(st.lists(st.sampled_from(list(EVENT_KINDS)), max_size=3)):
        keys = inspect.signature(EVENT_KINDS[kind]).parameters
        events.append({"kind": kind, "start": draw(st.integers(50, 58))} | {k: usual[k] for k in keys if k in usual})
        events[-1] |= {"buses": [4, 6]} if kind == "load_redistribution" else {}
    sets = ["pmu"] if any(event["kind"] == "clock_shift" for event in events) else ["voltage", "pmu"]
    monitor = {"kind": draw(st.sampled_from(["scan", "ring", "wls", "fcm"]))}
    table = {"grid": "case9", "steps": 60, "baseline_steps": 50, "events": events, "monitors": [monitor]}
    table |= {"background": {"profile": "daily"}, "meters": {"set": draw(st.sampled_from(sets))}}
    keys = KEYS + [f"events.{number}.{key}" for number, event in enumerate(events) for key in (*event, "stop")]
    return table, draw(st.dictionaries(st.sampled_from(keys), odd_values, max_size=1))


@settings(max_examples=40)
@given(scenarios())
def test_any_scenario_gives_a_result_or_a_clear_error(drawn):
    try:
        result = run_scenario(load_scenario(*drawn))
    except InputError as error:
        assert drawn[1], error
        return
    ((name, figures),) = result.summary["monitors"].items()
    assert figures["error"] is None
    assert np.isfinite(result.scores[f"{name}.score"].loc[result.summary["baseline_steps"] :]).all()
