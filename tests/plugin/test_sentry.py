import logging
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toys import ZScore, watch

from gridsentry import Finding, InputError, Sentry
from gridsentry.base.logs import StepLog, StepRecord


def noise(steps, channels=4, seed=0):
    return np.random.default_rng(seed).normal(size=(steps, channels))


class Spy(ZScore):
    """Records what it is shown."""

    alarm_rule = 8.0

    def prepare(self, context):
        self.context, self.seen, self.verdicts = context, [], []

    def fit(self, baseline):
        self.baseline = baseline.copy()
        super().fit(baseline)

    def score(self, values):
        self.seen.append(values.copy())
        return super().score(np.nan_to_num(values))

    def learn(self, values, quiet):
        self.verdicts.append(quiet)

    def explain(self, episode):
        return Finding(element=f"age {episode.age}")

    def series(self):
        return {"first": self.seen[-1][0], "all": self.seen[-1]}


def test_an_alarm_opens_once_calls_back_and_refines_its_finding():
    rows, heard, spy = noise(200), [], Spy()
    rows[150:160, 1] += 20
    rows[20, 1] += 20
    sentry = Sentry([spy], list("abcd"), baseline_steps=100, on_detection=heard.append)
    opened = {step: new for step, values in enumerate(rows) if (new := sentry.update(step, values))}
    assert opened == {150: heard}
    result = sentry.result()
    detection = result.detections.iloc[0]
    assert (detection["start"], detection["verdict"]) == (150, None)
    assert detection["element"] != "age 0"
    assert result.scores["z.alarm"].sum() == detection["alarm_off"] - 150
    assert (detection["stop"], detection["outcome"]) == (160, "cleared")
    assert not any(spy.verdicts[50:60]) and all(spy.verdicts[:50])
    assert result.summary["monitors"]["z"]["false_alarms"] is None
    assert np.array_equal(result.scores["z.first"][100:], rows[100:, 0])
    assert np.array_equal(result.tables["z.all"][100:], rows[100:])


def test_gaps_are_filled_for_the_monitor_but_logged_as_gaps():
    rows, plain, raw = noise(60), Spy(), Spy()
    raw.reads_gaps = True
    rows[0, 0] = rows[55, 1] = rows[57] = np.nan
    rows[56, 2] = np.inf
    result = watch({"plain": plain, "raw": raw}, rows, baseline_steps=50).result()
    assert plain.baseline.iloc[0, 0] == rows[1, 0]
    assert (plain.seen[5][1], plain.seen[6][2]) == (rows[54, 1], rows[55, 2])
    assert np.isnan(raw.seen[5][1])
    assert result.measurements.isna().sum().sum() == 7
    assert result.summary["missing_steps"] == 1
    assert result.scores["plain.score"][50:].notna().all()


def test_only_monitors_that_ask_see_factors_and_statuses():
    plain, curious = Spy(), Spy()
    curious.factors, curious.reads_statuses = ["load.1.p_mw"], True
    channels = ["trafo.0.tap_pos", "load.1.p_mw", "wind", "load.2.p_mw"]
    settings = {"factors": ["wind"], "noise": {"p_mw": 0.5}, "elements": {"load.2": "bus.7"}}
    Sentry({"plain": plain, "curious": curious}, channels, **settings)
    assert plain.context.channels == ("load.2.p_mw",)
    assert curious.context.channels == ("load.2.p_mw", "load.1.p_mw", "wind", "trafo.0.tap_pos")
    assert (plain.context.elements, plain.context.noise.tolist()) == (("bus.7",), [0.5])


def test_a_monitor_that_raises_is_named_and_the_others_go_on(caplog):
    class Fragile(ZScore):
        kind = "fragile"

        def score(self, values):
            values[:] = 0  # and it must not spoil the others' readings
            return 1 / int(self.steps_left.pop())

        def fit(self, baseline):
            self.steps_left = [0] + [1] * 70

    rows = noise(300)
    rows[250:, 0] += 30
    with caplog.at_level(logging.ERROR):
        result = watch([Fragile(), ZScore()], rows, baseline_steps=100).result()
    assert "'fragile'" in caplog.text
    assert result.summary["monitors"]["fragile"]["error"].startswith("ZeroDivisionError at step 170")
    assert 250 in result.detections["start"].tolist()
    assert np.array_equal(result.measurements, rows)


def test_a_score_never_depends_on_the_future():
    rows = noise(300)
    short, long = (watch([ZScore()], rows[:steps], baseline_steps=100).result() for steps in (200, 300))
    pd.testing.assert_frame_equal(short.scores, long.scores[:200])


def test_keep_steps_bounds_the_logs_but_not_the_counts():
    rows = noise(3000)
    rows[600:620, 0] += 30
    truth = pd.DataFrame({"start": [600], "stop": [620]})
    whole, bounded = (watch([ZScore()], rows, keep_steps=keep).result(truth) for keep in (None, 300))
    pd.testing.assert_frame_equal(bounded.measurements, whole.measurements[-300:])
    pd.testing.assert_frame_equal(bounded.scores, whole.scores[-300:])
    exact = ["detected", "false_alarms", "quiet_steps", "quiet_time_in_alarm"]
    pd.testing.assert_frame_equal(bounded.figures[exact], whole.figures[exact])


def test_an_endless_feed_runs_in_bounded_memory():
    sentry, rows = Sentry([ZScore()], map(str, range(60)), baseline_steps=100, keep_steps=100), noise(1024, 60)
    tracemalloc.start()
    sizes = []
    for step in range(11 * len(rows)):
        sentry.update(step, rows[step % len(rows)])
        if step % len(rows) == 1000:
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    # By then the tracker's history is full, and a model has been fitted on all of it.
    assert sizes[-1] - sizes[6] < rows.nbytes / 4


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Sentry([ZScore], ["a"]), "Give an instance"),
        (lambda: Sentry([ZScore()], ["a", "a"]), "named twice"),
        (lambda: Sentry([ZScore()], []), "no channels"),
        (lambda: Sentry([ZScore()], ["switch.0.closed"]), "No channel is a meter"),
        (lambda: Sentry([ZScore()], ["a"], baseline_steps=3), "at least 10"),
        (lambda: Sentry([ZScore()], ["a"], alarm_budget_per_1000=0), "above 0"),
        (lambda: Sentry([ZScore()], ["wind"], factors=["Wind"]), "Did you mean 'wind'"),
        (lambda: Sentry([ZScore()], ["a"], noise=-1), "0 or more"),
        (lambda: Sentry([ZScore()], ["a"]).update(0, [1, 2]), "1 channels"),
        (lambda: Sentry([ZScore()], ["a"]).update(0, ["x"]), "no number"),
        (lambda: watch([], noise(5)).update(4, [0] * 4), "must increase"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()


@given(st.lists(st.integers(1, 3), min_size=1, max_size=30), st.integers(-5, 5))
def test_the_step_record_equals_a_plain_list(strides, first):
    steps, record = first + np.cumsum(strides), StepRecord()
    for step in steps:
        record.add(int(step))
    asked = np.arange(-10, 110)
    assert np.array_equal(record.rows_before(asked), np.searchsorted(steps, asked))
    assert np.array_equal(record.latest(7), steps[-7:])


@given(st.integers(1, 700), st.integers(1, 900))
def test_a_bounded_log_keeps_its_latest_rows(keep, count):
    log = StepLog(keep=keep)
    for row in range(count):
        log.write(row, row)
    rows = range(max(0, count - keep), count)
    assert log.read(rows).tolist() == list(rows)
