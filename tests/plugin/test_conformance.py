import threading

import numpy as np
import pandas as pd
import pytest

import gridsentry
from gridsentry import InputError, check_monitor
from gridsentry.monitors.conformance import ConformanceError
from gridsentry.monitors.kinds import MONITOR_KINDS


class Good:
    def fit(self, baseline):
        self.mean, self.deviation = baseline.mean().to_numpy(), baseline.std().to_numpy() + 1e-9

    def score(self, values):
        return float(np.mean(np.abs(values - self.mean) / self.deviation))


def good_but(**members):
    return type("Broken", (Good,), members)()


def changing_its_input(self, values):
    values -= self.mean
    return float(np.mean(np.abs(values) / self.deviation))


def changing_its_baseline(self, baseline):
    Good.fit(self, baseline)
    baseline -= self.mean


def remembering(self, baseline):
    Good.fit(self, baseline)
    self.fits = getattr(self, "fits", 0) + 1
    self.deviation *= self.fits


def locking(self, baseline):
    Good.fit(self, baseline)
    self.lock = threading.Lock()


def without_a_floor(self, baseline):
    self.mean, self.deviation = baseline.mean().to_numpy(), np.ptp(baseline.to_numpy(), axis=0)


def dividing(self, values):
    with np.errstate(all="ignore"):
        return Good.score(self, values)


BROKEN = {
    "finite scalar scores": [
        {"score": lambda self, values: np.nan},
        {"score": lambda self, values: values},
        {"score": lambda self, values: None},
        {"score": lambda self, values: values[1000]},
    ],
    "leaves its inputs alone": [{"score": changing_its_input}, {"fit": changing_its_baseline}],
    "fit resets": [{"fit": remembering}],
    "deterministic": [{"score": lambda self, values: Good.score(self, values) + np.random.default_rng().random()}],
    "responds to a gross change": [
        {"score": lambda self, values: 1.0},
        {"score": lambda self, values: -Good.score(self, values)},
    ],
    "survives untidy streams": [{"fit": without_a_floor, "score": dividing}, {"reads_gaps": True}],
    "deep-copyable": [{"__init__": lambda self: setattr(self, "lock", threading.Lock())}, {"fit": locking}],
    "well-formed hooks": [
        {"explain": lambda self, episode: "bus.1"},
        {"series": lambda self: [1.0]},
        {"tables": lambda self, scores: scores},
        {"ended": lambda self, episode: None},
        {"learn": lambda self, values: None},
        {"prepare": lambda self: None},
        {"held_out_scores": lambda self: []},
        {"baseline_series": lambda self: {"short": np.zeros(3)}},
        {"held_out_score": lambda self: [1.0]},
        {"alarm_rule": "fixed"},
    ],
}


@pytest.mark.parametrize(("rule", "members"), [(rule, one) for rule, all_ in BROKEN.items() for one in all_])
def test_a_broken_monitor_is_told_the_rule(rule, members):
    with pytest.raises(ConformanceError, match=f"- {rule}: ") as raised:
        check_monitor(good_but(**members), baseline_steps=60)
    assert list(raised.value.broken) == [rule]


class Latching(Good):
    def ended(self, episode):
        return False


class Late(Good):
    def ended(self, episode):
        return episode.age > 22


class Tiring(Good):
    """Once it has raised an alarm, it scores every step as an ordinary one."""

    alarm_rule = 1.6

    def fit(self, baseline):
        super().fit(baseline)
        self.tired = False

    def score(self, values):
        return 0.8 if self.tired else super().score(values)

    def explain(self, episode):
        self.tired = True


@pytest.mark.parametrize(
    ("monitor", "rule"),
    [
        (Latching, "never stuck"),
        (Latching, "never deaf"),
        (Late, "one event, one detection"),
        (Tiring, "reports each return"),
    ],
)
def test_a_monitor_that_misbehaves_in_a_run_is_told_how(monitor, rule):
    with pytest.raises(ConformanceError, match=f"- {rule}: "):
        check_monitor(monitor(), baseline_steps=100)


def test_a_monitor_that_misses_the_plain_event_is_not_failed():
    assert check_monitor(type("Dull", (Latching,), {"alarm_rule": 1e6})(), baseline_steps=100) is None


def test_every_broken_rule_is_named():
    with pytest.raises(ConformanceError) as raised:
        check_monitor(good_but(score=changing_its_input, fit=remembering), baseline_steps=60)
    assert {"leaves its inputs alone", "fit resets"} == set(raised.value.broken)


def test_a_good_monitor_passes_and_is_left_as_it_was():
    monitor = Good()
    check_monitor(monitor)
    assert not vars(monitor)


@pytest.mark.parametrize("name", MONITOR_KINDS.values())
def test_our_monitors_pass(name):
    assert check_monitor(getattr(gridsentry, name)(), baseline_steps=100) is None


def test_a_monitor_gets_the_factors_and_channels_that_it_needs():
    check_monitor(gridsentry.RingMonitor(factors=["wind"]), baseline_steps=60)
    readings = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 8)), columns=list("abcdefgh"))
    monitor = gridsentry.RingMonitor(areas={"first": list("abcd")})
    check_monitor(monitor, baseline_steps=100, readings=readings)
    with pytest.raises(InputError, match="400 are needed"):
        check_monitor(monitor, readings=readings)


def test_what_is_no_monitor_is_refused():
    with pytest.raises(InputError, match="instance"):
        check_monitor(Good)
