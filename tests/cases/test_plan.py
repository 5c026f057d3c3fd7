"""`gridsentry plan`, against runs of its own scenario."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import expit, logit

from gridsentry import InputError
from gridsentry.cases import load_scenario, plan, run_scenario, sweep
from gridsentry.cases.plans.check import PLACED, STRONG, WEAK, failed_trials
from gridsentry.cases.plans.plots import plot_coverage, plot_gains
from gridsentry.cases.plans.sensitivity import sensitivity_of
from gridsentry.location.coverage import Detectability, Events, Normal
from gridsentry.location.placement import proposals
from gridsentry.normal.covariance import Covariance

# The second feeder has no meter.
TODAY = {
    "grid": "create_cigre_network_mv",
    "steps": 500,
    "baseline_steps": 200,
    "background": {"load_noise": 0.02, "load_noise_memory": 0.9},
    "meters": {"set": ["trafo.0.?_lv_m*", "bus.1.vm_pu"]},
}


@pytest.fixture(scope="module")
def planned():
    return plan(TODAY, add=3)


def test_blind_spots_go_first_and_then_the_groups_shrink(planned):
    placement, before = planned.placement, planned.summary["before"]
    assert placement["element"][0] in ("bus.0", "bus.12", "bus.13", "bus.14")
    assert before["blind_spots"] >= 5 and placement["blind_spots"].max() <= 1
    assert placement["group_size_gain"].min() > 0
    assert placement["mean_group_size"].iloc[-1] < before["mean_group_size"] / 2
    assert placement["mean_group_size"].iloc[-1] == pytest.approx(planned.coverage["group_size"].mean(), abs=0.01)


def test_the_coverage_has_each_bus_and_line_with_its_group(planned):
    coverage = planned.coverage
    assert coverage["kind"].value_counts().to_dict() == {"load_step": 15, "line_fault": 12, "line_trip": 12}
    groups = coverage["group"].str.split("|")
    assert groups.str[0].equals(coverage["element"]) and groups.str.len().equals(coverage["group_size"])
    at_slack = coverage.iloc[0]
    assert (at_slack["element"], at_slack["found"]) == ("bus.0", False) and np.isnan(at_slack["smallest_mw"])


def test_the_check_and_runs_of_the_written_scenario_bear_the_sizes_out(planned):
    found = planned.check.groupby("trial")["found"].mean()
    assert found[STRONG] >= 0.8 and found[WEAK] <= 0.5
    assert planned.check.groupby("trial")["in_group"].mean()[PLACED] > 0.9
    sizes = planned.coverage.query("kind == 'load_step'").set_index("element")["smallest_mw"]
    outcomes = {0.25: [], 2: []}
    for seed, bus in enumerate((3, 6, 10, 14)):
        for factor, own in outcomes.items():
            step = {"kind": "load_step", "bus": bus, "delta_p_mw": factor * sizes[f"bus.{bus}"], "start": 230}
            result = run_scenario(load_scenario(planned.scenario, {"events": [step], "steps": 250, "seed": 50 + seed}))
            own.append(len(result.hits))
    assert outcomes == {0.25: [0] * 4, 2: [1] * 4}


def test_a_plan_from_no_meters_takes_loads_own_and_says_when_the_candidates_run_out():
    made = plan(TODAY | {"steps": 300}, 3, ["load.5.p_mw", "Bus 13"], overrides={"meters.set": []})
    assert made.summary["before"]["blind_spots"] == 27 and set(made.placement["element"]) == {"load.5", "bus.13"}
    found = made.coverage.set_index(["kind", "element"])["found"]
    assert found["load_step", "bus.8"] and found["line_trip", "line.9"] and not found["load_step", "bus.5"]
    assert "The candidates ran out after 2." in made.summary["warnings"]


def test_a_step_at_the_power_factor_of_the_loads_must_be_larger_than_a_resistive_one(planned):
    sizes = planned.coverage.query("kind == 'load_step'").set_index("element").loc["bus.1"]
    assert sizes["smallest_with_q_mw"] > 1.25 * sizes["smallest_mw"]
    found = []
    for size in (sizes["smallest_with_q_mw"] / 3, 2 * sizes["smallest_with_q_mw"]):
        step = {"kind": "load_step", "bus": 1, "delta_p_mw": size, "delta_q_mvar": 0.234 * size, "start": 230}
        found.append(len(run_scenario(load_scenario(planned.scenario, {"events": [step], "steps": 250})).hits))
    assert found == [0, 1]


def test_trips_are_judged_over_the_whole_run_and_a_collapse_is_found():
    background = {"profile": "daily", "swing": 0.3, "load_noise": 0.02, "load_noise_memory": 0.9}
    made = plan({"grid": "case57", "steps": 500, "baseline_steps": 290, "background": background})
    found = made.coverage.query("kind == 'line_trip'").set_index("element")["found"]
    # The first hardly shows at the nominal loads, and the second leaves no solution. The last carries little.
    assert found[["line.49", "line.39", "line.10"]].tolist() == [True, True, False]


def test_a_check_fails_only_beyond_chance():
    check = pd.DataFrame({"trial": [STRONG] * 30 + [WEAK] * 20, "found": [True] * 22 + [False] * 8 + [True] * 20})
    assert list(failed_trials(check)) == [WEAK]


def test_the_plots_show_blind_spots_proposals_and_gains(planned):
    for kind in ("load_step", "line_trip"):
        ax = plot_coverage(planned, kind, ax=Figure().subplots())
        assert {"metered", "proposed"} <= {text.get_text() for text in ax.get_legend().get_texts()}
    assert plot_gains(planned, Figure().subplots()).lines[0].get_ydata()[0] == 100


def test_the_command_plans_three_phases_and_writes_a_scenario_that_runs(command, tmp_path):
    (tmp_path / "today.toml").write_text(
        'grid = "orchard"\nsteps = 200\nbackground.load_noise = 0.02\n'
        'meters = {set = ["line.t1.?_?_from_m*"], quality = "field", noise = {vm_pu = 3e-4}}'
    )
    done = command("plan", "today.toml", "--add", 2, "--candidates", "bus.*.vm_?_pu", "--out", "plan")
    assert done.exit_code == 0 and "Meters to add" in done.stdout
    placement, coverage = (pd.read_csv(f"plan/{name}.csv") for name in ("placement", "coverage"))
    added = [name for names in placement["channels"] for name in names.split("|")]
    assert all(".vm_" in name for name in added) and placement["group_size_gain"].min() > 0
    assert coverage.query("kind == 'line_fault'")["smallest_one_phase_mw"].notna().all()
    assert set(added) < set(run_scenario("plan/scenario.toml").measurements)
    page = (tmp_path / "plan/report.html").read_text()
    assert page.count("<img") == 5 and "could not be drawn" not in page
    assert "written only with it" in command("report", "plan").stderr
    assert "already holds a plan" in command("plan", "today.toml", "--out", "plan").stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"add": -1}, "add"),
        ({"add": 1000}, "Too many meters to add"),
        ({"candidates": ["bus.*"]}, "how many with `add`"),
        ({"add": 1, "candidates": ["bus.99"]}, "bus.99"),
        ({"add": 1, "candidates": ["bus.1.vm_pu"]}, "hold all the candidates already"),
        ({"add": 1, "candidates": ["Buss 13"]}, "Did you mean 'Bus 13'"),
        ({"size_mw": 0}, "size_mw"),
        ({"size_mw": 1000}, "above the grid's whole load"),
        ({"overrides": {"meters.set": []}}, "no meters"),
        ({"overrides": {"monitors": []}}, "first monitor"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        plan(TODAY, **arguments)


def test_trials_find_the_limit_and_the_measure_of_a_known_monitor():
    random = np.random.default_rng(1)
    strengths = np.exp(random.normal(0, 1, (200, 3)))

    def is_found(_, row, size):
        return random.random() < expit(6 * np.log(size * strengths[row, 1] / 25) + logit(0.8))

    found = sensitivity_of(strengths, np.full(200, np.inf), is_found, 200, random)
    np.testing.assert_allclose(found.smallest(strengths), 25 / strengths[:, 1], rtol=0.15)


@pytest.mark.parametrize("seed", range(3))
def test_a_proposal_removes_as_many_blind_spots_as_any_other(seed):
    """Each offer is also judged from scratch, with the whole covariance."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"kind": "load_step", "phases": "", "all": True, "fewest": True}, range(60))
    moves = random.normal(size=(60, 12)) * (random.random((60, 12)) < 0.3)
    events = Events(table, moves, np.zeros(12), 0 * moves, moves[:0])
    normal = Normal(Covariance(random.uniform(0.5, 2, 12), 3 * random.normal(size=(12, 2))), np.ones(12))
    present, offers = np.arange(3), list(map(np.array, combinations(range(3, 12), 2)))
    sets = [np.append(present, offer) for offer in offers]
    seen = [np.sum(Detectability(events, one, normal.of(one)).strengths[:, 0] >= 0.7) for one in sets]
    assert seen[next(proposals(events, normal, present, offers, np.ones(60), 0.7**2))] == max(seen)


def test_a_sweeps_map_is_the_same_however_densely_the_steps_are_packed(tmp_path):
    steps = [{"kind": "load_step", "bus": 8, "delta_p_mw": [0.1, 1.6]}]
    scenario = TODAY | {"steps": 1400, "campaign": {"duration_steps": 20, "gap_steps": 10, "events": steps}}
    study = sweep(scenario, tmp_path / "packed", seeds=1, jobs=1, report=False)
    ((_, result),) = study.results()
    alone, truth = result.tables["found_alone"].set_index("event")["found"], result.truth
    assert alone.sum() > len(result.hits) + 5
    assert study.smallest_steps()["smallest_mw"][0] < 1.3
    for event in truth.iloc[[15, 25, 35]].itertuples():
        step = steps[0] | {"delta_p_mw": event.size, "start": int(event.start)}
        assert len(run_scenario(TODAY | {"steps": int(event.stop), "events": [step]}).hits) == alone[event.event]
