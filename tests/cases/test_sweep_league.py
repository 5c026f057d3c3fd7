"""What a sweep's runs add up to, against plain loops and textbook statistics."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from sweeping import write_study

from gridsentry import InputError, ScanMonitor, Sentry
from gridsentry.alarms.alarm import CALM_STEPS
from gridsentry.cases import Sweep, load_scenario, run_scenario, sweep
from gridsentry.cases.sweeps import tally as tallies
from gridsentry.cases.sweeps.bootstrap import Bootstrap, exact_bounds
from gridsentry.cases.sweeps.contenders import Contender
from gridsentry.cases.sweeps.league import best_within, standings
from gridsentry.cases.sweeps.plots import plot_sizes
from gridsentry.cases.sweeps.sizes import detection_by_size, smallest_steps
from gridsentry.cases.sweeps.tally import COUNTS, Event, Tally
from gridsentry.cases.sweeps.thresholds import AS_RUN, LEVELS, operating_points, relative_scores
from gridsentry.cases.sweeps.wording import applicable
from gridsentry.results.run_folder import read_summary

SIZE, BUS = "events.0.delta_p_mw", "events.0.bus"


def step_by_step(relative, lost, quiet, windows, level):
    below, undetected, false_alarms, delays = CALM_STEPS, list(map(tuple, windows)), 0, 0
    for row, score in enumerate(relative):
        if lost[row] or (score > level and below >= CALM_STEPS):
            if hit := next((window for window in undetected if window[0] <= row < window[1]), None):
                delays += (row - hit[0]) * undetected.count(hit)
                undetected = [window for window in undetected if window != hit]
            false_alarms += quiet[row] and not hit
        below = 0 if score > level else below + 1
    return len(windows) - len(undetected), false_alarms, delays + 20 * len(undetected)


@pytest.mark.parametrize("memory", [1, 5, 60])
def test_operating_points_match_a_loop_over_steps(memory):
    random = np.random.default_rng(memory)
    relative = np.convolve(random.normal(size=900), np.ones(memory), "same") / memory**0.5 * 0.6
    quiet, lost = random.random(900) < 0.8, random.random(900) < 0.01
    windows = np.sort(np.append(random.integers(0, 880, 25), [400, 400]))[:, None] + [0, 20]
    found = np.column_stack(operating_points(relative, lost, quiet, windows, 20))
    assert found[::4].tolist() == [list(step_by_step(relative, lost, quiet, windows, level)) for level in LEVELS[::4]]
    assert found.any(axis=0).all()


def test_derived_false_alarms_are_close_to_those_of_the_run():
    readings = 1 + 1e-3 * np.random.default_rng(0).standard_t(6, (1500, 6))
    sentry = Sentry([ScanMonitor()], list("abcdef"), baseline_steps=300, alarm_budget_per_1000=20)
    for step, values in enumerate(readings):
        sentry.update(step, values)
    result, quiet = sentry.result(), np.arange(1500) >= 300
    relative = relative_scores(*result.scores[["scan.score", "scan.threshold"]].to_numpy().T, quiet)
    _, derived, _ = operating_points(relative, np.zeros(1500, bool), quiet, np.zeros((0, 2), int), 20)
    assert len(result.detections) >= 10 and derived[AS_RUN] == pytest.approx(len(result.detections), rel=0.25)


def test_lost_readings_are_found_at_every_threshold(tmp_path):
    dropout = {"kind": "meter_dropout", "channel": "bus.4.vm_pu", "start": 110, "stop": 130}
    scenario = {"grid": "case14", "steps": 140, "baseline_steps": 100, "events": [dropout]}
    folder = run_scenario(load_scenario(scenario)).save(tmp_path / "run", report=False)
    counted = tally()
    tallies._Evidence(folder, read_summary(folder)).add(counted, 0, "scan")
    assert (counted.curve[0, 0] == 1).all()


def test_level_one_is_the_logged_threshold():
    score, threshold = np.array([1, 1, 1, 3, 5, 9, np.nan, 9]), np.array([5, 5, 5, 5, 5, 5, 5, np.inf])
    relative = relative_scores(score, threshold, np.arange(8) < 3)
    assert relative.tolist() == [0, 0, 0, 0.5, 1, 2, -np.inf, -np.inf]
    assert LEVELS[AS_RUN] == 1


def test_an_alarm_that_is_always_on_does_not_pass_as_one_false_alarm():
    detected, false_alarms = np.array([[1, 0.9, 0.5, 0.6, 0.1]]), np.array([[0.1, 9, 2, 1, 0.5]])
    assert best_within(detected, false_alarms, [0, 0.5, 2, 8, 9]).ravel().tolist() == [0, 0.1, 0.6, 0.6, 1]


def test_intervals_cover_the_truth_when_seeds_differ():
    random, bootstrap, covered = np.random.default_rng(0), Bootstrap(12), 0
    for _ in range(400):
        hits = random.binomial(20, random.beta(6, 4, 12))
        _, low, high = bootstrap.interval(bootstrap.ratios(hits, np.full(12, 20)))
        covered += low <= 0.6 <= high
    assert 0.92 <= covered / 400 <= 0.98


def test_two_seeds_that_nearly_agree_prove_little():
    bootstrap = Bootstrap(2)
    _, *bounds = bootstrap.share(bootstrap.ratios(np.array([10, 11]), np.array([32, 32])), 64)
    assert bounds == pytest.approx(list(stats.binomtest(21, 64).proportion_ci()))


@pytest.mark.parametrize("hits", [0, 7, 30])
def test_exact_bounds_leave_a_fortieth_in_each_tail(hits):
    low, high = exact_bounds(hits, 30)
    assert stats.binom.sf(hits - 1, 30, low) == pytest.approx(0.025) if hits else low == 0
    assert stats.binom.cdf(hits, 30, high) == pytest.approx(0.025) if hits < 30 else high == 1


def tally(seeds=1, counts=None, **counters):
    table = pd.DataFrame(counts or {}, range(seeds)).reindex(columns=COUNTS, fill_value=0).to_numpy(float)
    return Tally(table, np.zeros((seeds, 3, len(LEVELS))), 1.0, Path(), **counters)


def test_pairing_tells_apart_what_separate_intervals_cannot():
    hard_and_easy = np.arange(10, 90, 4)
    better = hard_and_easy + np.tile([2, 4], 10)
    rivals = [
        Contender({}, name, {}, tally(20, {"events": 100, "detected": hits, "quiet_steps": 500}))
        for name, hits in {"worse": hard_and_easy, "better": better}.items()
    ]
    (first, ahead), (_, behind) = standings(rivals, None)
    assert first.monitor == "better"
    assert behind["detected_high"] > ahead["detected_low"]
    assert 0.02 < behind["behind_best_low"] < 0.03 < behind["behind_best_high"] < 0.04
    # No false alarm in 10,000 steps is no proof of none.
    assert ahead["false_alarms_per_1000_high"] == pytest.approx(0.369, abs=0.001)


def test_one_lucky_hit_is_not_the_smallest_step():
    steps = {("bus.1", 1, True): 1, ("bus.1", 2, False): 5, ("bus.1", 4, True): 9, ("bus.1", 4, False): 1}
    table = smallest_steps(tally(steps=Counter(steps | {("bus.10", 8, False): 3})))
    assert table.fillna(-1).to_numpy().tolist() == [["bus.1", 16, 4, 1, 4], ["bus.10", 3, -1, 8, 8]]


def test_many_sizes_are_binned():
    events = Counter({(Event("load_step", "MW", size), size > 40): 1 for size in range(1, 81)})
    table = detection_by_size(tally(events=events))
    assert table["size"].tolist() == [5.5 + 10 * number for number in range(8)]
    assert table["detected"].tolist() == [0] * 4 + [1] * 4


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Bus 0 is the slack, so a step there changes no voltage."""
    study = write_study(tmp_path_factory.mktemp("league"))
    options = {"overrides": {"monitors.1.kind": "scan"}, "plugin_files": [study / "z.py"]}
    return sweep(study / "study.toml", study / "out", seeds=3, vary={BUS: [0, 4], SIZE: [1, 80]}, **options)


def test_the_league_adds_up_the_table(saved):
    sums = saved.table.groupby([SIZE, "monitor"])[["detected", "events", "false_alarms", "quiet_steps"]].sum()
    league = saved.league(by=[SIZE]).set_index([SIZE, "monitor"]).loc[sums.index]
    assert league["detected"].tolist() == pytest.approx((sums["detected"] / sums["events"]).tolist())
    rates = 1000 * sums["false_alarms"] / sums["quiet_steps"]
    assert league["false_alarms_per_1000"].tolist() == pytest.approx(rates.tolist())
    by_size = saved.detection_by_size().set_index(["size", "monitor"])["detected"]
    assert by_size.to_dict() == league["detected"].to_dict()
    assert saved.league()["events"].tolist() == [12, 12]


def test_derived_episodes_are_the_real_ones_at_the_real_threshold(saved):
    (plain,) = (one.tally for one in saved.groups()[0] if one.monitor == "z")
    assert plain["detected"].sum() > 0
    assert plain.curve[:, :2, AS_RUN].T.tolist() == [plain["detected"].tolist(), plain["false_alarms"].tolist()]
    strict, loose = (saved.league(false_alarms_per_1000=rate).set_index("monitor") for rate in (0, 100))
    assert (strict["false_alarms_per_1000"] == 0).all()
    assert loose.loc["z", "detected"] > strict.loc["z", "detected"]
    assert loose.loc["z", "mean_delay"] < strict.loc["z", "mean_delay"]
    hits = pd.concat(result.hits.query("monitor == 'z'") for _, result in saved.results())
    assert plain.curve[:, 2, AS_RUN].sum() == hits["delay"].sum() + 20 * (12 - len(hits))


def test_the_map_shows_a_blind_spot(saved):
    steps = saved.smallest_steps().set_index(["monitor", "bus"])["smallest_mw"]
    assert steps["z", "bus.4"] == 80
    assert np.isnan(steps["z", "bus.0"])
    page = (saved.folder / "report.html").read_text()
    assert page.count("<img") == 6
    assert "could not be drawn" not in page


def test_many_seeds_share_blocks(saved, monkeypatch):
    monkeypatch.setattr(tallies, "MAX_BLOCKS", 2)
    blocked = Sweep(saved.folder)
    assert len(blocked.groups()[0][0].tally.counts) == 2
    assert blocked.league()["detected"].tolist() == saved.league()["detected"].tolist()


def test_a_size_sweep_counts_its_quiet_steps_once_and_takes_further_seeds(tmp_path):
    home = write_study(tmp_path)

    def run(seeds):
        settings = {"vary": {SIZE: [100, 150, 200]}, "plugin_files": [home / "z.py"], "report": False}
        return sweep(home / "study.toml", home / "out", seeds=seeds, **settings)

    first = next(run(1).folder.glob("runs/*/summary.json"))
    written, study = first.stat().st_mtime_ns, run(2)
    assert len(study.table) == 6 and first.stat().st_mtime_ns == written
    with pytest.raises(InputError, match="has more seeds"):
        run(1)
    pooled, apart = (study.league(by=by)["false_alarms_per_1000_high"] for by in ([], [SIZE]))
    assert pooled[0] == pytest.approx(apart[0])
    (rivals,) = study.groups()
    assert np.isnan(applicable(rivals[0], study.league().iloc[0])["diagnosed"])
    ax = plot_sizes(rivals, ax=Figure().subplots())
    assert [label.get_text() for label in ax.get_xticklabels()] == ["100", "150", "200"]
