"""The model, the filter and the step evidence under scan, against textbook results and brute force."""

import numpy as np
import pytest
from scipy.signal import lfilter

from gridsentry.conditioning.profile import profile_of
from gridsentry.normal.filter import AGES, FRESH_START, Filter
from gridsentry.normal.forecast import DECAY, Spectra, best_weights, exponential_means
from gridsentry.normal.forecaster import Forecaster
from gridsentry.normal.history import History, joined
from gridsentry.normal.model import fit_model
from gridsentry.normal.steps import FACTOR_DISCOUNT, StepEvidence

STEPS = 4096


def factor_rows(factors, channels=40, steps=STEPS, seed=0):
    random = np.random.default_rng(seed)
    noise = random.uniform(0.5, 2, channels)
    common = lfilter([1], [1, -0.95], random.normal(size=(steps, factors)), axis=0)
    return common @ random.normal(size=(factors, channels)) + noise * random.normal(size=(steps, channels)), noise


def fitted(rows):
    return fit_model(rows, profile_of(rows, list(map(str, range(rows.shape[1])))), None)


def follower(rows):
    return Filter(fitted(rows), exponential_means(rows))


@pytest.mark.parametrize("wander", [0.01, 1, 100])
def test_forecasts_reach_the_kalman_filter_of_a_wandering_level(wander):
    random = np.random.default_rng(1)
    series = np.cumsum(random.normal(0, wander**0.5, (STEPS, 20)), axis=0) + random.normal(size=(STEPS, 20))
    _, variance = best_weights(Spectra(np.diff(series, axis=0)).error_covariances(), STEPS)
    assert variance.mean() == pytest.approx(1 + (wander + np.sqrt(wander**2 + 4 * wander)) / 2, rel=0.03)


@pytest.mark.parametrize(("factors", "channels", "steps"), [(0, 40, STEPS), (5, 40, STEPS), (5, 600, 500)])
def test_factors_are_counted_and_noise_is_measured(factors, channels, steps):
    rows, noise = factor_rows(factors, channels, steps)
    model = fitted(rows)
    # One more factor is the shift common to all channels, and noise may pass the edge now and then.
    assert model.loadings.shape[1] in range(factors + 1, factors + 5)
    assert np.abs(model.noise / noise - 1).mean() < 0.05


@pytest.mark.parametrize(
    ("channels", "steps", "count", "size"), [(600, 500, 100, 0.02), (600, 800, 100, 0.02), (120, 800, 30, 0.05)]
)
def test_innovations_of_new_steps_are_white_where_more_loads_wander_than_factors_are_kept(channels, steps, count, size):
    random = np.random.default_rng(0)
    loads = lfilter([size], [1, -0.95], random.normal(size=(steps + 320, count)), axis=0)
    rows = loads @ random.normal(size=(count, channels)) + random.normal(size=(len(loads), channels))
    ours = follower(rows[:steps])
    remainders = np.array([ours.advance(values)[:channels] for values in rows[steps:]])
    assert np.mean(remainders**2) == pytest.approx(1, abs=0.1)
    assert np.mean(remainders.reshape(-1, 16, channels).sum(axis=1) ** 2) / 16 == pytest.approx(1, abs=0.3)


def test_the_filter_gives_the_innovations_of_a_literal_kalman_filter():
    random = np.random.default_rng(2)
    rows = np.cumsum(random.normal(0, 0.3, (STEPS, 1)), axis=0) + random.normal(size=(STEPS, 1))
    level, variance, expected = 0.0, 1e6, []
    for reading in rows[:, 0]:
        variance += 0.3**2
        expected.append((reading - level) / np.sqrt(variance + 1))
        gain = variance / (variance + 1)
        level, variance = level + gain * (reading - level), (1 - gain) * variance
    ours = follower(rows[:-500])
    # A lone channel is all factor.
    innovations = [ours.advance(values)[-1] for values in rows[-500:]]
    assert np.std(np.subtract(innovations, expected[-500:])) < 0.1


def literal_innovations(model, past, rows):
    """Each series less the weighted sum of its exponential means, in its deviations."""
    means, innovations = model.split(exponential_means(past) - model.centre), []
    for series in model.split(rows - model.centre):
        innovations.append((series - (model.weights * means).sum(axis=0)) / model.deviation)
        means = DECAY[:, None] * means + (1 - DECAY[:, None]) * series
    return np.array(innovations)


def test_the_evidence_is_the_likelihood_ratio_of_a_step_by_brute_force():
    rows, _ = factor_rows(2, channels=8, steps=1100)
    past, live = rows[:1000], rows[1000:]
    ours = follower(past)
    scan, model = StepEvidence(ours), ours.model
    for values in live:
        ours.advance(values)
        scan.strongest()
    seen = literal_innovations(model, past, live)
    np.testing.assert_allclose([step.innovations for step in ours.steps], seen[-AGES:], atol=1e-9)
    for age in range(AGES):
        for factor, pattern in enumerate(model.factor_patterns.T, start=8):
            step = np.outer(np.arange(len(live)) >= len(live) - 1 - age, pattern)
            signature = literal_innovations(model, past, live + step) - seen
            ratio = (signature * model.as_gaussian(seen)).sum() / np.linalg.norm(signature)
            assert scan.evidence[age, factor] * scan.spread[age, 0] * FACTOR_DISCOUNT == pytest.approx(ratio, abs=1e-5)


def test_evidence_is_standard_normal_on_unseen_noise_and_measures_a_step():
    rows, _ = factor_rows(0, steps=2 * STEPS)
    ours = follower(rows[:STEPS])
    scan, seen = StepEvidence(ours), []
    rows[-10:, 3] += 100 * ours.model.noise[3]
    for values in rows[STEPS:]:
        ours.advance(values)
        _, age, column = scan.strongest()
        seen.append(scan.evidence[:, :40] * scan.spread)
    assert np.std(seen[20:-10], axis=(0, 2)) == pytest.approx(1, abs=0.06)
    assert (age, column) == (9, 3)
    assert ours.model.join(ours.move_at(age)[0])[3] / ours.model.noise[3] == pytest.approx(100, rel=0.02)


def test_errors_after_a_fresh_start_do_not_depend_on_the_jump():
    rows, _ = factor_rows(5, steps=1300)
    errors = []
    for jump in (0, 1e4 * np.arange(40)):
        ours = follower(rows[:1000])
        for values in rows[1000:1010] + jump:
            ours.advance(values)
        ours.restart(9)
        errors.append([step.innovations for step in ours.steps] + [ours.advance(row + jump) for row in rows[1010:]])
        assert np.abs(ours.model.join(ours.jump.total) - jump).max() < 20
    np.testing.assert_allclose(*errors, atol=1e-6)
    assert np.std(np.array(errors[0])[1:20, :40]) == pytest.approx(1, abs=0.1)


def test_a_second_jump_leaves_the_estimate_of_the_first_alone():
    rows, _ = factor_rows(5, steps=1031)
    ours = follower(rows[:1000])
    ours.advance(rows[1000], FRESH_START)
    for values in rows[1001:1030]:
        ours.advance(values)
    first = ours.jump.total
    ours.advance(rows[1030] + 1e6)
    ours.restart(0)
    assert np.array_equal(ours.steps[-1].jump.total, first)
    assert np.abs(ours.model.join(ours.jump.total - first) - 1e6).max() < 20


def test_history_wraps_leaves_out_and_joins():
    history = History(1)
    steps = history.capacity + 100
    for step in range(steps):
        history.add(np.array([1e9 if steps - 50 <= step < steps - 40 else 5.0 * (step >= steps - 20)]), 0, True, False)
        if step == steps - 41:
            history.leave_out(10)
    history.mark_jump(19)
    rows, times, seams = history.normal_rows()
    assert times[seams].tolist() == [steps - 40, steps - 20]
    assert rows.shape == (history.capacity - 10, 1) and (joined(rows, seams, None) == 5).all()


@pytest.mark.parametrize("jump", [0, 50])
def test_steps_that_waited_leave_the_forecast_as_if_they_had_not(jump):
    rows, _ = factor_rows(2, channels=8, steps=900)
    rows[700:, 3] += jump
    forecasts = []
    for may_wait in (False, True):
        none, names = np.zeros((500, 0)), list("abcdefgh")
        ours = Forecaster(rows[:500], none, np.zeros(500, int), names, [], np.full(8, np.nan))
        list(ours.walk_forward())
        ours.may_wait = may_wait
        for values in rows[500:]:
            ours.advance(values, none[0])
        ours.take_waiting()
        forecasts.append([ours.filter.forecast(), ours.move(5).size, ours.history.normal_rows()[0].mean(axis=0)])
    np.testing.assert_allclose(*forecasts, atol=1e-8)
