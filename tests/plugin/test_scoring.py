import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score
from toys import ZScore, watch

from gridsentry import Episode, Finding
from gridsentry.base.logs import StepRecord
from gridsentry.results.scoring import Scorer, average_precision


def judged(truth, episodes, steps=1000, baseline=100, elements=None):
    record = StepRecord()
    for step in range(steps):
        record.add(step)
    scorer = Scorer(pd.DataFrame(truth), record, baseline, 20, 40, elements or {})
    return scorer.judge(episodes, pd.DataFrame({"score": np.zeros(steps)}), 900)


def episode(start, stop=None, **finding):
    return Episode("m", start, 1.0, 0.5, stop=stop, finding=Finding(**finding))


@pytest.mark.parametrize(
    ("start", "verdict"),
    [(299, "false_alarm"), (300, "hit"), (319, "hit"), (320, "excused"), (389, "excused"), (390, "false_alarm")],
)
def test_the_edges_of_the_rules(start, verdict):
    (one,), figures = judged([{"start": 300, "stop": 350}], [episode(start)])
    assert one.verdict == verdict
    assert figures["quiet_steps"] == 900 - 90


def test_a_permanent_event_hides_no_later_false_alarm():
    verdicts, figures = judged([{"start": 300}], [episode(300, 310), episode(305, 306), episode(340, 350)])
    assert [one.verdict for one in verdicts] == ["hit", "excused", "false_alarm"]
    assert figures["false_alarms_per_day"] == pytest.approx(96 / 860)
    assert figures["quiet_time_in_alarm"] == pytest.approx(10 / 860)


def test_one_detection_takes_one_event_and_prefers_the_one_it_names():
    truth = [{"start": 300, "element": "bus.1"}, {"start": 302, "element": "bus.2", "kind": "load_ramp"}]
    (one,), figures = judged(truth, [episode(305, element="bus.2", diagnosis="load_change")])
    assert (one.event, one.delay) == (1, 3)
    assert [figures[name] for name in ("detected", "located", "diagnosed")] == [1, 1, 1]


def test_a_tolerance_credits_an_alarm_before_a_late_logbook():
    (one,), _ = judged([{"start": 300, "tolerance": 10}], [episode(292)])
    assert (one.verdict, one.delay) == ("hit", -8)


@pytest.mark.parametrize(
    ("blamed", "true", "located"),
    [
        ("load.97.p_mw", "bus.116", True),
        ("bus.3", "bus.3.vm_pu", True),
        ("bus.3.p_mw", "bus.3.vm_pu", False),
        ("bus.2|bus.3", "bus.3", True),
        ("bus.31", "bus.3", False),
        (None, "bus.3", False),
    ],
)
def test_what_counts_as_the_right_element(blamed, true, located):
    (one,), _ = judged(
        [{"start": 300, "element": true}], [episode(300, element=blamed)], elements={"load.97": "bus.116"}
    )
    assert one.located is located


spans = st.lists(st.tuples(st.integers(0, 320), st.integers(1, 80)), max_size=6)


@given(spans, spans)
def test_quiet_steps_and_time_in_alarm_equal_a_count_by_hand(events, alarms):
    quiet, in_alarm = np.arange(300) >= 100, np.zeros(300, bool)
    for start, length in events:
        quiet[start : start + length + 40] = False
    alarms = sorted((start, length) for start, length in alarms if 100 <= start < 300)
    for start, length in alarms:
        in_alarm[start : start + length] = True
    truth = [{"start": start, "stop": start + length} for start, length in events]
    _, figures = judged(truth, [episode(start, start + length) for start, length in alarms], steps=300)
    assert figures["quiet_steps"] == quiet.sum()
    assert figures["false_alarms"] == sum(quiet[start] for start, _ in alarms)
    assert figures["quiet_time_in_alarm"] == (pytest.approx(in_alarm[quiet].mean()) if quiet.any() else None)


@given(st.lists(st.integers(0, 9), min_size=1), st.lists(st.integers(0, 9), min_size=1))
def test_average_precision_equals_scikit_learns(positives, negatives):
    expected = average_precision_score([1] * len(positives) + [0] * len(negatives), positives + negatives)
    assert average_precision(np.array(positives), np.array(negatives)) == pytest.approx(expected)


class Constant:
    alarm_rule = 0.5

    def __init__(self, level):
        self.level = level

    def fit(self, baseline):
        pass

    def score(self, values):
        return self.level


class Random:
    def __init__(self, alarm_rule):
        self.alarm_rule = alarm_rule

    def fit(self, baseline):
        self.random = np.random.default_rng(1)

    def score(self, values):
        return self.random.random()


def test_always_on_never_on_and_random_monitors_score_badly():
    rows = np.random.default_rng(0).normal(size=(6500, 3))
    starts = np.arange(700, 6500, 300)
    for start in starts:
        rows[start : start + 30, 0] += 10
    monitors = {
        "good": ZScore(),
        "always": Constant(1),
        "never": Constant(0),
        "random": Random("calibrated"),
        "eager": Random(0.9),
    }
    figures = watch(monitors, rows).result(pd.DataFrame({"start": starts, "stop": starts + 30})).figures
    assert figures.loc["good", "detected"] == 20
    assert figures.loc["good", "average_precision"] > 0.95
    assert figures.loc[["always", "never"], "detected"].tolist() == [0, 0]
    assert figures.loc["always", "quiet_time_in_alarm"] == 1
    assert figures.loc["random", "detected"] <= 2
    assert figures.loc["eager", "false_alarms_per_1000"] > 15
    assert (figures["average_precision"].drop("good") < 0.25).all()
