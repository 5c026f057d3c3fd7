"""Each stage of the second paper's method, against an independent oracle."""

import numpy as np
import pytest
import skfuzzy
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel

from gridsentry.monitors.fcm import cmeans, forecast, grasshopper, limit, lssvm, pca, region
from gridsentry.monitors.fcm.history import History, Row
from gridsentry.monitors.fcm.swarm import particle_swarm


def factors(random, steps, channels, strengths):
    return random.normal(size=(steps, len(strengths))) * strengths @ random.normal(size=(len(strengths), channels))


def blobs(random, count, each=60):
    angles = 2 * np.pi * np.arange(count) / count
    centres = 30 * np.column_stack([np.cos(angles), np.sin(angles)])
    return np.repeat(centres, each, axis=0) + random.normal(size=(count * each, 2)), centres


def sphere(points):
    return ((points - [1.0, -2.0]) ** 2).sum(axis=1)


def rastrigin(points):
    return (points**2 + 10 - 10 * np.cos(2 * np.pi * points)).sum(axis=1)


BOX = np.full(2, -5.12), np.full(2, 5.12)


@pytest.mark.parametrize("shape", [(200, 12), (60, 150)])
@pytest.mark.parametrize("contribution", [0.5, 0.9, 0.99])
def test_components_are_scikit_learns(shape, contribution):
    random = np.random.default_rng(1)
    unit = random.uniform(0.1, 10, shape[1])
    scaled = factors(random, *shape, [80, 50, 30, 20]) + random.normal(size=shape)
    ours, theirs = pca.fit_components(5 + scaled * unit, unit, contribution), PCA(contribution).fit(scaled)
    assert ours.shares == pytest.approx(theirs.explained_variance_ratio_)
    rebuilt = ours.mean + ours.expand(ours.project(5 + scaled * unit))
    assert (rebuilt - 5) / unit == pytest.approx(theirs.inverse_transform(theirs.transform(scaled)))


def test_noise_gives_no_component():
    random = np.random.default_rng(2)
    readings = factors(random, 300, 40, [9, 3]) + random.normal(size=(300, 40))
    assert len(pca.fit_components(readings, np.ones(40), 1.0).axes) == 2


def test_gaps_are_filled_from_the_other_channels():
    random = np.random.default_rng(3)
    clean = factors(random, 200, 20, [50, 20])
    readings = clean + random.normal(size=clean.shape)
    readings[50:150, 4] = np.nan
    filled = pca.complete(readings, np.ones(20), 0.9999)
    assert np.std(filled[50:150, 4] - clean[50:150, 4]) < 1
    missing = np.arange(20) < 3
    components = pca.fit_components(filled, np.ones(20), 0.9999)
    assert components.fill(clean[0], missing) == pytest.approx(clean[0, :3], abs=1)


def bordered_prediction(inputs, targets, new, penalty, width):
    """The LS-SVM's system as the textbook writes it."""
    gamma, ones = 0.5 / width**2, np.ones((len(inputs), 1))
    kernel = rbf_kernel(inputs, gamma=gamma) + np.eye(len(inputs)) / penalty
    solution = np.linalg.solve(np.block([[0, ones.T], [ones, kernel]]), np.append(0, targets))
    return rbf_kernel(new, inputs, gamma=gamma) @ solution[1:] + solution[0]


@pytest.mark.parametrize(("penalty", "width"), [(0.1, 0.5), (30.0, 2.0), (1e4, 20.0)])
def test_lssvm_against_its_system_and_kernel_ridge(penalty, width):
    random = np.random.default_rng(5)
    inputs, new = random.normal(size=(25, 3)), random.normal(size=(6, 3))
    targets = 4 + np.sin(inputs[:, 0]) + inputs[:, 1]
    model = lssvm.fit_lssvm(inputs[None], targets[None], np.array([penalty]), np.array([width]))
    predicted = model.predict(new[None])[0]
    assert predicted == pytest.approx(bordered_prediction(inputs, targets, new, penalty, width))
    ridge = KernelRidge(alpha=1 / penalty, kernel="rbf", gamma=0.5 / width**2).fit(inputs, targets - model.bias)
    assert predicted == pytest.approx(ridge.predict(new) + model.bias)
    assert model.predict_one(new[:1]) == pytest.approx(predicted[:1])

    def error(known, case):
        return targets[case] - bordered_prediction(inputs[known], targets[known], inputs[[case]], penalty, width)[0]

    cases = np.arange(25)
    assert model.left_out_errors[0] == pytest.approx([error(cases != case, case) for case in cases], abs=1e-7)
    walked = lssvm.walk_forward_errors(lssvm.squared_distances(inputs, inputs), targets, penalty, width)
    assert walked == pytest.approx([error(cases < case, case) for case in cases[1:]], abs=1e-7)


def test_the_forecast_follows_a_level_that_it_has_never_seen():
    random, steps = np.random.default_rng(6), np.arange(200)
    clean = 4 * steps + 100 * np.sin(2 * np.pi * steps / 24)
    increments = np.diff(clean + random.normal(size=200))[:, None]
    (swarm,) = forecast.tune_forecaster(increments[:120], 8, 100, random)
    fitted = forecast.fit_forecaster(increments[:120], 8, 100, swarm.best[None])
    errors = [increments[step] - fitted.next_increment(increments[step - 8 : step]) for step in range(120, 199)]
    assert np.std(errors) < 2 < np.std(increments) / 5


def test_a_given_setting_is_not_searched():
    random = np.random.default_rng(7)
    (swarm,) = forecast.tune_forecaster(random.normal(size=(60, 1)), 4, 50, random, penalty=10)
    assert swarm.best[0] == 1


@pytest.mark.parametrize(("search", "tolerance"), [(particle_swarm, 1e-3), (grasshopper.grasshopper_search, 0.05)])
@pytest.mark.parametrize("seed", range(4))
def test_searches_find_known_optima(search, tolerance, seed):
    found = search(sphere, *BOX, np.random.default_rng(seed), 30, 80)
    assert found.best == pytest.approx([1, -2], abs=tolerance)
    assert found.costs[-1] == sphere(found.best[None])
    assert (np.diff(found.costs) <= 0).all()
    # Of about a hundred basins, the best five have costs of 0 and 1.
    assert search(rastrigin, *BOX, np.random.default_rng(seed), 60, 80).costs[-1] < 2.1
    walled = search(sphere, np.array([2.0, 0.0]), np.array([3.0, 1.0]), np.random.default_rng(seed), 30, 80)
    assert walled.best == pytest.approx([2, 0], abs=tolerance)


def test_opposition_keeps_the_better_half():
    start = grasshopper.opposition_start(sphere, np.array([[-1.0, 2.0], [2.0, -2.0]]), *BOX)
    assert start.tolist() == [[1, -2], [2, -2]]


def test_the_cauchy_decline_has_the_linear_ones_ends():
    progress = np.linspace(0, 1, 11)
    cauchy, linear = grasshopper.cauchy_decline(progress), grasshopper.linear_decline(progress)
    assert cauchy[[0, -1]] == pytest.approx([1, 4e-5]) == linear[[0, -1]]
    density = stats.cauchy(scale=0.3).pdf(progress)
    assert np.corrcoef(cauchy, density)[0, 1] == pytest.approx(1)


@pytest.mark.parametrize("count", [2, 3, 5])
def test_fuzzy_c_means_is_scikit_fuzzys(count):
    random = np.random.default_rng(count)
    points = random.normal(size=(120, 3)) * [5, 2, 1]
    start = points[:count] + 0.1
    centres = cmeans.fuzzy_c_means(points, start, tolerance=0, rounds=2000)
    first = cmeans.memberships(points, start).T
    theirs, shares, _, _, costs, *_ = skfuzzy.cmeans(points.T, count, 2, 1e-10, 2000, init=first)
    assert centres == pytest.approx(theirs, abs=1e-4)
    assert cmeans.memberships(points, centres) == pytest.approx(shares.T, abs=1e-4)
    assert cmeans.objective(points, np.array([centres, start]))[0] == pytest.approx(costs[-1])
    assert cmeans.memberships(centres, centres) == pytest.approx(np.eye(count))


@pytest.mark.parametrize("count", [2, 3, 4, 5])
def test_the_search_finds_the_count_and_the_centres(count):
    random = np.random.default_rng(count)
    points, centres = blobs(random, count)
    found = cmeans.find_clusters(points, range(1, 10), random).centres
    assert len(found) == count
    assert np.linalg.norm(found[:, None] - centres, axis=2).min(axis=0).max() < 0.6


def test_the_region_learns_each_clusters_own_width():
    random = np.random.default_rng(8)
    level, noise = np.repeat([[100.0, 3.0], [-100.0, 1.0]], 1000, axis=0).T[..., None]
    readings = level + noise * random.normal(size=(2000, 50))
    components = pca.fit_components(readings, np.ones(50), 0.9)
    centres = components.project(level[[0, -1]] * np.ones(50))
    usable, floor = np.ones(readings.shape, bool), np.full(50, 0.1)
    regimes, seams = np.ones(2, bool), np.arange(2000) == 1000
    fitted, _ = region.fit_region(components, centres, regimes, readings, np.zeros((2000, 1)), usable, seams, floor)
    for centre, deviation in zip(centres, (3, 1), strict=True):
        errors = np.zeros((2, 50))
        errors[0, 7] = 12
        shares, _, variances, excess = fitted.identify(centre, errors, np.zeros((2, 50)))
        assert shares == pytest.approx(skfuzzy.cmeans_predict(centre[:, None], centres, 2, 1e-9, 5)[0][:, 0])
        assert np.sqrt(variances.mean()) == pytest.approx(deviation, rel=0.1)
        assert excess == pytest.approx(12 / deviation, rel=0.15)


def test_the_limit_shares_the_budget_among_the_bands():
    assert 2 * 2 * 136 * stats.t(59).sf(limit.student_limit(60, 136, 1, 1.0)) == pytest.approx(1e-3)


def test_the_offset_is_fast_only_where_a_channel_wanders():
    noise = np.random.default_rng(9).normal(size=(1000, 2))
    values = np.column_stack([noise[:, 0], noise[:, 1].cumsum()])
    assert region.best_gains(values, np.ones(values.shape, bool), np.zeros(1000, bool)).tolist() == [0.02, 0.9]


def test_the_history_bridges_short_gaps_and_breaks_at_long_ones():
    baseline = np.arange(16.0)[:, None]
    baseline[[2, 3, 7, 8, 9, 10, 11]] = np.nan
    history = History(baseline, np.arange(16) == 5)
    history.add(14, Row(baseline[14], jumped=True))
    samples = history.samples()
    assert samples.steps.tolist() == [0, 1, 2, 3, 4, 5, 6, 12, 13, 14, 15]
    np.testing.assert_array_equal(samples.readings, baseline[samples.steps])
    assert samples.steps[samples.after_break].tolist() == [5, 12]
    assert samples.steps[samples.seams].tolist() == [5, 12, 14]
