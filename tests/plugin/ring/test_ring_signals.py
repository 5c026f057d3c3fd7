import numpy as np
import pandas as pd
import pytest

from gridsentry import RingMonitor, Sentry

STEPS, WINDOW = np.arange(430), 80


def pulse(start, stop=None):
    return 1.0 * ((start <= STEPS) & ((stop or np.inf) > STEPS))


def signals(causes, factors, seed=0):
    """Each cause moves its own meters. Only those among `factors` are known to the monitor."""
    readings = 1 + 1e-3 * np.random.default_rng(seed).normal(size=(len(STEPS), 20))
    for number, cause in enumerate(causes):
        readings[:, 6 * number : 6 * number + 8] += 0.05 * cause[:, None]
    table = pd.DataFrame(readings).add_prefix("meter").assign(**factors)
    sentry = Sentry([RingMonitor(WINDOW, factors=list(factors))], table, baseline_steps=150)
    for step, values in enumerate(table.to_numpy()):
        sentry.update(step, values)
    found = sentry.result().tables["ring.signals"][["factor", "start", "duration"]]
    return [tuple(None if pd.isna(cell) else cell for cell in row) for row in found.itertuples(index=False)]


STAIRS = sum(pulse(start) for start in range(170, 311, 20)) / 2


@pytest.mark.parametrize("seed", range(4))
def test_a_signal_inside_another_has_its_own_area_and_duration(seed):
    start, length = np.random.default_rng(seed).integers([195, 5], [270, 30]).tolist()
    peak = pulse(start, start + length)
    found = signals([STAIRS, peak], {"stairs": STAIRS, "peak": peak, "still": pulse(0)}, seed)
    assert [name for name, *_ in found] == ["stairs", "peak"]
    np.testing.assert_allclose([numbers for _, *numbers in found], [(170, 140), (start, length)], atol=1)


def test_signals_that_only_overlap_are_told_apart():
    first, second = pulse(200), pulse(250)
    assert signals([first, second], {"a": first, "b": second}) == [("a", 200, 0), ("b", 250, 0)]


@pytest.mark.parametrize("seed", range(4))
def test_factors_that_only_move_in_the_same_window_have_no_signal(seed):
    moments = 220 + np.random.default_rng(seed).choice(np.r_[-40:-3, 4:40], 5)
    decoys = {f"decoy{number}": pulse(moment) for number, moment in enumerate(moments)}
    assert signals([pulse(220)], decoys | {"cause": pulse(220)}, seed) == [("cause", 220, 0)]


def test_factors_of_one_shape_share_a_signal():
    assert set(signals([pulse(200)], {"p": pulse(200), "q": -3 * pulse(200)})) == {("p", 200, 0), ("q", 200, 0)}


def test_a_factor_that_is_sampled_late_gets_the_edges_of_the_meters():
    assert signals([pulse(200)], {"late": pulse(210)}) == [("late", 200, 0)]


def test_what_no_factor_explains_is_a_signal_without_one():
    assert signals([pulse(200)], {"still": pulse(0)}) == [(None, 200, 0)]
    assert signals([pulse(200), pulse(260)], {"b": pulse(260)}) == [(None, 200, 60), ("b", 260, 0)]


def test_a_signal_that_outlasts_the_run_has_no_duration_and_a_quiet_run_has_none():
    assert signals([pulse(400)], {"a": pulse(400)}) == [("a", 400, None)]
    assert signals([], {"a": pulse(200)}) == []
