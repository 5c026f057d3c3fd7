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


def judged(truth, episodes, steps=1000, baseline=100, elements=None, channels=()):
    record = StepRecord()
    for step in range(steps):
        record.add(step)
    scorer = Scorer(pd.DataFrame(truth), record, baseline, 20, 40, elements or {}, channels)
    return scorer.judge(episodes, pd.DataFrame({"score": np.zeros(steps)}), 900)


def episode(start, stop=None, off=None, **finding):
    return Episode("m", start, 1.0, 0.5, stop=stop, alarm_off=off or stop, finding=Finding(**finding))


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


BUSES = [f"bus.{number}" for number in range(44)]


@pytest.mark.parametrize("separator", "|+")
@pytest.mark.parametrize(("true", "located", "narrowed"), [("bus.2", 1, 1), ("bus.3", 0, 1), ("line.0", 0, 0)])
def test_only_the_first_three_names_locate(separator, true, located, narrowed):
    _, figures = judged([{"start": 300, "element": true}], [episode(300, element=separator.join(BUSES))])
    assert [figures[name] for name in ("located", "narrowed", "median_group_size")] == [located, narrowed, 44]


def test_one_detection_finds_each_event_that_it_names_as_struck_together():
    truth = [{"start": 300 + number, "element": bus} for number, bus in enumerate(BUSES[:6])]
    (one,), figures = judged(truth, [episode(304, element="+".join(BUSES[1:6]))])
    # The last begins after the alarm, and its name is the only wrong one.
    assert [(hit.event, hit.delay, hit.located) for hit in one.hits] == [(n, 4 - n, True) for n in (1, 2, 3, 4)]
    assert (figures["median_group_size"], figures["excused"], figures["detections_per_event"]) == (2, 0, 1)


def test_naming_everything_as_struck_together_finds_no_more():
    truth = [{"start": 300 + number, "element": BUSES[10 * number + 9]} for number in range(3)]
    _, figures = judged(truth, [episode(305, element="+".join(BUSES))])
    assert (figures["detected"], figures["located"]) == (1, 0)


@pytest.mark.parametrize(
    ("episodes", "hits"),
    [
        ([episode(301)], [(0, 1, False), (1, 1, False)]),
        ([episode(301, element="line.9")], [(0, 1, False), (1, 1, True)]),
        ([episode(301, element="line.9+line.8")], [(0, 1, True), (1, 1, True)]),
        ([episode(301, element="line.9"), episode(305, element="line.8")], [(0, 5, True), (1, 1, True)]),
    ],
)
def test_events_that_start_together_may_share_an_alarm(episodes, hits):
    verdicts, _ = judged([{"start": 300, "element": "line.8"}, {"start": 300, "element": "line.9"}], episodes)
    assert sorted(hit[:3] for one in verdicts for hit in one.hits) == hits


@pytest.mark.parametrize(
    ("blamed", "true", "located", "size"),
    [("P+", "P+", True, 1), ("P+", "P", False, 1), ("a|b|c|P+", "P+", False, 4), ("L1+L2|P+", "P+", True, 2)],
)
def test_a_channels_name_may_hold_a_separator(blamed, true, located, size):
    (one,), _ = judged([{"start": 300, "element": true}], [episode(300, element=blamed)], channels=["P+", "L1+L2"])
    assert (one.located, one.group_size) == (located, size)


@pytest.mark.parametrize(("off", "stuck", "steps"), [(390, 0, 0), (391, 1, 1), (None, 1, 610)])
def test_an_alarm_is_stuck_as_it_was_live_whatever_its_stop(off, stuck, steps):
    _, figures = judged([{"start": 300, "stop": 350}], [episode(300, off and 352, off)])
    assert (figures["stuck_alarms"], figures["quiet_time_in_alarm"]) == (stuck, steps / 810)
    assert figures["median_stop_error"] == (2 if off else 650)


@pytest.mark.parametrize("start", [300, 330])
@pytest.mark.parametrize("stop", [None, 5000])
def test_an_alarm_whose_own_event_still_acts_is_neither_stuck_nor_quiet_time(start, stop):
    truth = [{"start": 300, "stop": stop, "last_change": 300}]
    _, figures = judged(truth, [episode(start), episode(600, 610)])
    assert [figures[name] for name in ("stuck_alarms", "false_alarms", "median_stop_error")] == [0, 1, None]
    assert figures["quiet_time_in_alarm"] == 10 / 860


def test_another_events_acting_is_no_excuse_for_staying_on():
    truth = [{"start": 200, "element": "bus.1"}, {"start": 210, "stop": 220, "element": "bus.2"}]
    verdicts, _ = judged(truth, [episode(200), episode(210), episode(215, element="bus.1"), episode(216)])
    assert [one.stuck for one in verdicts] == [False, True, False, True]


def test_further_alarms_count_for_their_event_and_a_short_one_is_not_stuck():
    truth = [{"start": 300, "stop": 350}, {"start": 600, "stop": 610}, {"start": 800, "stop": 810}]
    episodes = [episode(300, 310), episode(350, 360), episode(385, 395), episode(500, 510), episode(600, 614)]
    _, figures = judged(truth, episodes)
    assert [figures[name] for name in ("detections_per_event", "median_stop_error", "stuck_alarms")] == [2, 22, 0]


@pytest.mark.parametrize("seed", range(5))
def test_chance_hits_are_those_of_an_event_at_each_quiet_step(seed):
    quiet = np.r_[100:300, 390:700, 760:1000]
    alarms = np.sort(np.random.default_rng(seed).choice(quiet, 1 + 10 * seed, replace=False))
    truth = [{"start": 300, "stop": 350}, {"start": 705, "stop": 720, "tolerance": 5}]
    _, figures = judged(truth, [episode(start, start + 1) for start in alarms.tolist()])
    raised = np.isin(quiet, alarms)
    shares = [np.mean([np.roll(raised, -at)[:window].any() for at in range(len(quiet))]) for window in (20, 25)]
    assert figures["chance_hits"] == pytest.approx(sum(shares))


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
    assert figures.loc["never", "detected"] == 0 and figures.loc["always", "detected"] <= 1
    # Its one false alarm lasts until it is the new normal.
    assert figures.loc["always", "false_alarms"] == 1 and figures.loc["always", "quiet_time_in_alarm"] > 0.09
    assert figures.loc["random", "detected"] <= 2
    assert figures.loc["eager", "false_alarms_per_1000"] > 15
    assert figures.loc["eager", "chance_hits"] == pytest.approx(figures.loc["eager", "detected"], abs=4)
    assert figures.loc["good", "chance_hits"] < 1
    assert (figures["average_precision"].drop("good") < 0.25).all()
