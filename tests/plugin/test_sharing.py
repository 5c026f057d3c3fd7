"""Monitors that serve several runs, and runs that several threads look at."""

import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from toys import Hook, ZScore, grid, watch

from gridsentry import InputError, RingMonitor, ScanMonitor, Sentry
from gridsentry.controllers import LoadNoise, LoadStep, Meters, Observer, simulate


class Tabled(ZScore):
    """Its table and its labels belong to its latest run, and it overwrites them in place."""

    def __init__(self):
        self.count, self.series_labels = np.zeros(1), {}

    def prepare(self, context):
        self.count[:], self.draw = 0, context.random.random()
        self.series_labels["values"] = context.meters

    def score(self, values):
        self.count += 1
        self.values = values
        return super().score(values) + self.draw

    def series(self):
        return {"values": self.values}

    def tables(self, scores):
        return {"count": pd.DataFrame({"count": self.count}, copy=False)}


def stream(seed, channels=8, steps=160):
    rows = np.random.default_rng(seed).normal(size=(steps, channels))
    rows[130:, seed % channels] += 30
    return rows


def feed(sentry, rows, first=0):
    for step in range(first, len(rows)):
        sentry.update(step, rows[step])
    return sentry


def assert_same(result, expected):
    assert result.tables.keys() == expected.tables.keys()
    for name in ("detections", "scores", "measurements"):
        pd.testing.assert_frame_equal(getattr(result, name), getattr(expected, name))
    for name, table in expected.tables.items():
        pd.testing.assert_frame_equal(result.tables[name], table)


@pytest.fixture
def eager_threads():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def test_a_monitor_in_two_live_sentries_is_refused():
    monitor = ZScore()
    first, second = (Sentry({"shared": monitor}, ["a"]) for _ in range(2))
    first.update(0, [1])
    second.update(0, [2])
    with pytest.raises(InputError, match="'shared' has since been given to another Sentry"):
        first.update(1, [1])
    second.update(1, [2])
    assert (first.result().summary["steps"], second.result().summary["steps"]) == (1, 2)


@pytest.mark.parametrize("kind", [Tabled, ScanMonitor, RingMonitor])
@pytest.mark.parametrize("built_first", [False, True])
def test_runs_in_turn_may_share_a_monitor_and_each_keeps_its_result(kind, built_first):
    monitor, streams = kind(), [stream(1), stream(2, channels=10, steps=150)]
    sentries = (Sentry([monitor], map(str, range(rows.shape[1])), baseline_steps=100) for rows in streams)
    sentries = list(map(feed, list(sentries) if built_first else sentries, streams))
    for sentry, rows in zip(sentries, streams, strict=True):
        for table in sentry.result().tables.values():
            table.drop(table.index, inplace=True)
        assert_same(sentry.result(), watch([kind()], rows, sentry.channels, baseline_steps=100).result())
        assert sentry.result().detections["start"].between(130, 135).any()


@pytest.mark.parametrize("clone", [deepcopy, lambda sentry: pickle.loads(pickle.dumps(sentry))])
def test_a_copy_goes_on_with_monitors_of_its_own(clone):
    rows = stream(1)
    sentry = watch([ScanMonitor()], rows[:120], baseline_steps=100)
    twin = clone(sentry)
    assert_same(feed(twin, rows, 120).result(), feed(sentry, rows, 120).result())
    assert 130 in twin.result().detections["start"].tolist()
    Sentry(twin.monitors, ["a"])
    for ended in (twin, clone(twin)):
        with pytest.raises(InputError, match="another Sentry"):
            ended.update(160, rows[0])
    sentry.update(160, rows[0])


def test_a_monitor_whose_fit_was_interrupted_is_not_asked_for_its_tables():
    class Slow(Tabled):
        def fit(self, baseline):
            raise KeyboardInterrupt

    sentry = Sentry([Slow()], map(str, range(8)), baseline_steps=100)
    with pytest.raises(KeyboardInterrupt):
        feed(sentry, stream(1))
    assert "z.count" not in sentry.result().tables


def test_a_monitor_does_not_keep_its_sentry_alive():
    monitor = ZScore()
    sentry = weakref.ref(Sentry([monitor], ["a"]))
    assert sentry() is None


def observed_net(monitor, noise=None, bus=8, **settings):
    net = grid("case9")
    LoadNoise(net, seed=bus)
    LoadStep(net, bus=bus, delta_p_mw=40, start=40)
    return net, Observer(net, [monitor], Meters("voltage", noise), baseline_steps=30, **settings)


@pytest.mark.parametrize("noise", [None, "40 dB"])
def test_observers_share_a_monitor_in_turn_but_not_at_once(noise):
    monitor = Tabled()
    (net, observer), (other_net, _) = observed_net(monitor, noise), observed_net(monitor, noise, bus=4)
    simulate(net, range(50))
    before = deepcopy(observer.result())
    simulate(other_net, range(45))
    assert_same(observer.result(), before)
    Observer(net, [monitor], Meters("voltage", noise), baseline_steps=30)
    with pytest.raises(InputError, match="another Sentry or Observer"):
        simulate(net, range(50))


def test_the_result_of_a_run_cut_short_in_its_baseline_disturbs_no_later_run():
    monitor = Tabled()
    (net, observer), (other_net, other) = observed_net(monitor, "40 dB"), observed_net(monitor)
    simulate(net, range(20))
    Hook(other_net, "time_step", lambda _, step: step == 35 and observer.result())
    simulate(other_net, range(50))
    assert other.result().tables["z.count"].squeeze() == 20


@pytest.mark.usefixtures("eager_threads")
@pytest.mark.parametrize("through_observer", [False, True])
def test_a_result_from_another_thread_is_that_of_a_whole_number_of_steps(through_observer):
    if through_observer:
        net, source = observed_net(Tabled(), "40 dB", keep_steps=50)
        simulate(net, range(5))
    else:
        source = Sentry([Tabled()], map(str, range(8)), baseline_steps=30, keep_steps=50)
    results = []
    with ThreadPoolExecutor(1) as pool:
        work = (simulate, net, range(120)) if through_observer else (feed, source, stream(1, steps=1500))
        running = pool.submit(*work)
        while not running.done() and len(results) < 40:
            results.append(source.result())
        running.result()
    for result in [*results, source.result()]:
        steps = result.summary["steps"]
        assert result.measurements.index.tolist() == list(range(max(0, steps - 50), steps))
        assert result.scores["z.score"].loc[30:].notna().all()
        assert steps < 30 or result.tables["z.count"].squeeze() == steps - 30


def test_a_callback_may_wait_for_a_result_from_another_thread():
    seen = []
    with ThreadPoolExecutor(1) as pool:
        net, observer = observed_net(ZScore(), on_detection=lambda _: seen.append(pool.submit(ask).result(30)))

        def ask():
            return observer.result().summary["steps"]

        simulate(net, range(45))
    assert 41 in seen
