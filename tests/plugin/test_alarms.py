import logging

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.signal import lfilter
from toys import ZScore, watch

from gridsentry.alarms.alarm import fit_threshold
from gridsentry.alarms.announced import AnnouncedAlarm
from gridsentry.alarms.levels import fit_levels, memory_steps
from gridsentry.protocol import HOLD_STEPS, Finding

BASELINE, LIVE = 500, 15_000


class Given:
    """Its score is its one channel."""

    def fit(self, baseline):
        pass

    def score(self, values):
        return values[0]


def judged(scores, budget=1, baseline=BASELINE, monitor=None):
    """The threshold alone: no tracker helps it with readings."""
    monitor, rows = monitor or Given(), np.asarray(scores, float)[:, None]
    alarm = AnnouncedAlarm("given", monitor, fit_threshold("given", monitor, pd.DataFrame(rows[:baseline]), budget), [])
    for step in range(baseline, len(rows)):
        alarm.judge(step, rows[step, 0], alarm.threshold)
    return alarm


def starts(alarm):
    return [episode.start for episode in alarm.episodes]


def normal(steps=BASELINE + LIVE, seed=0):
    return np.random.default_rng(seed).normal(size=steps)


LAWS = {
    "normal, negative": stats.norm(-50),
    "skewed": stats.lognorm(1),
    "chi-squared": stats.chi2(5),
    "bounded": stats.uniform(),
    "discrete": stats.poisson(2),
}


@pytest.mark.parametrize("budget", [0.2, 1, 5])
@pytest.mark.parametrize("name", LAWS)
def test_the_fitted_level_matches_the_true_quantile(name, budget):
    law = LAWS[name]
    rates = [1000 * law.sf(fit_levels(1.0 * law.rvs(8000, seed), budget).threshold) for seed in range(12)]
    # Near a bound, a level that is too high by a thousandth of the range passes nothing.
    least = budget / 10 if name == "bounded" and budget < 1 else budget / 3
    assert least < np.mean(rates) < 1.5 * budget


@pytest.mark.parametrize("budget", [0.2, 1, 5])
@pytest.mark.parametrize("window", [1, 20, 240])
def test_the_budget_counts_episodes(window, budget):
    scores = lfilter(np.ones(window), 1, normal(BASELINE + LIVE + window))[window:]
    scores[-1] += 12 * np.sqrt(window)
    alarm = judged(scores, budget)
    assert alarm.open[-1].peak_score == scores[-1]
    assert len(alarm.episodes) - 1 <= 2 * budget * LIVE / 1000


@pytest.mark.parametrize("window", [1, 20])
def test_the_budget_is_also_used(window):
    """A threshold that is too high keeps any budget, and misses small events."""
    scores = lfilter(np.ones(window), 1, normal(BASELINE + LIVE + window, seed=1))[window:]
    assert 0.5 < len(judged(scores, 5).episodes) / (5 * LIVE / 1000) < 1.2


def test_a_constant_score_alarms_only_when_it_changes():
    assert starts(judged(3 + (np.arange(1500) == 1200))) == [1200]


def test_slow_drift_is_followed():
    steps = np.arange(BASELINE + LIVE)
    alarm = judged(normal() + steps / 1500 + 10 * (steps == 12_000))
    assert 12_000 in starts(alarm) and len(alarm.episodes) - 1 <= 2 * LIVE / 1000
    assert 2.5 < alarm.threshold - (BASELINE + LIVE) / 1500 < 4.5


def test_a_fast_drift_is_not_learnt():
    found = starts(judged(normal(4000) + np.maximum(np.arange(4000) - 3000, 0) / 50, budget=0.2))
    assert any(3000 < start < 3200 for start in found)


def test_frequent_events_do_not_raise_the_threshold():
    scores, onsets = normal(), np.arange(600, BASELINE + LIVE - 10, 250)
    for onset in onsets:
        scores[onset : onset + 10] += 12
    alarm = judged(scores)
    assert set(onsets) <= {start + late for start in starts(alarm) for late in range(20)}
    assert alarm.threshold < 4.5


@pytest.mark.parametrize("every", [30, 80])
def test_events_of_all_large_sizes_never_raise_the_threshold(every):
    scores, onsets = normal(6000), np.arange(300, 6000, every)
    scores[onsets] += np.random.default_rng(1).permutation(np.geomspace(20, 1e6, len(onsets)))
    alarm = judged(scores)
    assert set(onsets[onsets > 1000]) <= {start + late for start in starts(alarm) for late in range(15)}
    assert alarm.threshold < 5


def test_a_score_between_zero_and_one_can_always_alarm():
    assert judged(np.random.default_rng(1).uniform(0.6, 0.97, 60), baseline=60).threshold < 1


def test_an_event_in_the_baseline_does_not_deafen():
    scores = normal(600)
    scores[400:403] = 1e6
    assert judged(scores).threshold < 8


def test_a_flickering_score_is_one_episode_and_a_much_larger_one_is_another():
    scores = normal(1000)
    scores[700:780:6] += 12
    scores[750:] += 200 * (np.arange(250) < 5)
    assert starts(judged(scores, 0.2)) == [700, 750]


def test_scores_that_are_not_finite_do_no_harm():
    scores = normal(1500)
    scores[250:400], scores[420], scores[900] = np.nan, -np.inf, np.inf
    assert starts(judged(scores, 0.1)) == [900]


def test_a_short_baseline_says_once_what_it_supports_and_is_cautious(caplog):
    with caplog.at_level(logging.WARNING):
        short, long = (judged(normal(baseline), baseline=baseline) for baseline in (40, 4000))
    assert ["supports about 5 false alarms" in message for message in caplog.messages] == [True]
    assert short.threshold > long.threshold > stats.norm.isf(2e-3)


@settings(max_examples=40)
@given(st.lists(st.floats(-1e6, 1e6, width=32) | st.integers(0, 2), min_size=3, max_size=80), st.floats(0.001, 1000))
def test_levels_are_finite_and_ordered_for_any_scores(scores, budget):
    levels = fit_levels(np.array(scores, float), budget)
    assert -np.inf < levels.centre <= levels.release <= levels.threshold < np.inf


def test_memory_of_an_autoregression():
    assert memory_steps(lfilter([1], [1, -0.9], normal(50_000))) == pytest.approx(1.9 / 0.1, rel=0.3)


def stepped(changes, monitor=None):
    rows = np.random.default_rng(5).normal(size=(2000, 6))
    for steps, channel, size in changes:
        rows[steps, channel] += size
    return watch([monitor or ZScore()], rows, alarm_budget_per_1000=0.1).result()


def test_a_two_method_monitor_recovers_from_a_permanent_change():
    detections = stepped([(np.s_[700:], 0, 50), (np.s_[1000:1030], 1, 15), (np.s_[1600:1630], 0, 9)]).detections
    assert detections["start"].tolist() == [700, 1000, 1600]
    assert detections["outcome"].tolist() == ["new_normal", "cleared", "cleared"]
    assert detections["stop"].tolist() == [700 + HOLD_STEPS, 1030, 1630]


def test_the_end_of_a_long_event_is_no_new_event():
    assert stepped([(np.s_[700:1000], 0, 50), (np.s_[1050:1060], 0, 12)]).detections["start"].tolist() == [700, 1050]


def test_recovery_waits_for_a_monitor_that_needs_many_steps():
    class Needy(ZScore):
        def fit(self, baseline):
            assert len(baseline) >= 150
            super().fit(baseline)

    result = stepped([(np.s_[700:], 0, 50), (np.s_[1700:1730], 1, 15)], Needy())
    assert result.summary["monitors"]["z"]["error"] is None
    assert result.detections["start"].tolist() == [700, 1700]


class Blind:
    """Its score runs away soon after the baseline, whatever the readings do."""

    def fit(self, baseline):
        self.random, self.calm_steps = np.random.default_rng(0), 50 if len(baseline) == BASELINE else np.inf

    def score(self, values):
        self.calm_steps -= 1
        return self.random.normal() + 1000 * (self.calm_steps < 0)


class Cusum(ZScore):
    def fit(self, baseline):
        super().fit(baseline)
        self.sums = np.zeros(len(self.mean))

    def score(self, values):
        self.sums = np.maximum(self.sums + np.abs(values - self.mean) / self.deviation - 1.5, 0)
        return self.sums.max()


def test_a_monitor_gets_no_credit_for_what_only_the_tracker_saw():
    starts = stepped([(np.s_[start : start + 20], 0, 50) for start in (650, 750, 850)], Blind()).detections["start"]
    assert starts[starts < 1000].tolist() == [550]


def test_a_score_that_stays_high_after_an_event_starts_afresh():
    result = stepped([(np.s_[700:720], 0, 5000), (np.s_[900:920], 1, 15)], Cusum())
    assert result.detections["start"].tolist() == [700, 900]
    assert result.scores.loc[730, "z.score"] > 1000 and result.scores.loc[850, "z.score"] < 10


def test_a_monitor_that_took_the_jump_out_keeps_its_first_finding():
    class Following(ZScore):
        def score(self, values):
            self.worst = np.abs(values - self.mean).argmax()
            return super().score(values)

        def jumped(self, jump, steps):
            self.mean = self.mean + jump

        def explain(self, episode):
            return Finding(f"meter {self.worst}")

    found = stepped([(np.s_[700 + 200 * meter : 730 + 200 * meter], meter, 15) for meter in range(6)], Following())
    assert found.detections["element"].tolist() == [f"meter {meter}" for meter in range(6)]


def test_a_fixed_rule_is_never_moved():
    monitor = Given()
    monitor.alarm_rule = 6
    alarm = judged(normal(2000) + 20 * (np.arange(2000) >= 700), monitor=monitor)
    assert alarm.threshold == 6 and starts(alarm) == [700] and alarm.open


def test_round_off_in_a_noise_free_stream_raises_nothing_and_holds_no_alarm_open():
    rows = np.tile([1.0123456789, 0.987654321, 0], (1000, 1))
    rows[660:] += 1e-9 * np.random.default_rng(1).normal(size=(340, 3))
    rows[600:660, 0] -= 0.01
    rows[900:940, 1] -= 1e-4
    result = watch([ZScore()], rows, ["bus.0.vm_pu", "bus.1.vm_pu", "bus.1.p_mw"]).result()
    assert result.detections[["start", "stop"]].to_numpy().tolist() == [[600, 660], [900, 940]]


def test_a_monitor_without_finite_scores_is_told_so(caplog):
    judged(np.full(BASELINE, np.nan))
    assert ["no finite scores" in message for message in caplog.messages] == [True]
