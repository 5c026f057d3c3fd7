import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.integrate import quad

from gridsentry import InputError
from gridsentry.monitors import ring
from gridsentry.monitors.ring.areas import split_areas
from gridsentry.monitors.ring.closed_form import Spectrum
from gridsentry.monitors.ring.falls import LEAST_DEVIATION, QuietRing
from gridsentry.monitors.ring.rings import AUGMENTED, Ring, RingRecipe


def window(rows, steps, size=0.0, seed=0):
    """Noise, with a step of about `size` deviations in half of the rows."""
    random = np.random.default_rng(seed)
    pattern = random.normal(size=rows) * (np.arange(rows) % 2)
    return random.normal(size=(rows, steps)) + size * np.outer(pattern, np.arange(steps) > 0.6 * steps)


def test_standardise_matches_scipy_and_leaves_a_constant_row_at_zero():
    rows = 1e6 + window(4, 30)
    rows[2] = 0.1
    standard = ring.standardise(rows)
    np.testing.assert_allclose(standard[[0, 1, 3]], stats.zscore(rows[[0, 1, 3]], axis=1, ddof=1), atol=1e-8)
    assert not standard[2].any()


def test_the_equivalent_is_square_with_the_same_singular_values():
    matrix = window(20, 50)
    equivalent = ring.singular_value_equivalent(matrix, np.random.default_rng(0))
    np.testing.assert_allclose(equivalent @ equivalent.conj().T, matrix @ matrix.T, atol=1e-9)


def test_the_covariance_of_the_standard_product_is_the_correlation_matrix():
    matrix = window(20, 50, size=3)
    product = ring.standard_product([matrix], np.random.default_rng(0))
    np.testing.assert_allclose(product @ product.conj().T, np.corrcoef(matrix), atol=1e-9)
    np.testing.assert_allclose(ring.covariance_eigenvalues(matrix), np.linalg.eigvalsh(np.corrcoef(matrix)))


@pytest.mark.parametrize("products", [1, 2, 5])
def test_noise_fills_the_ring_that_the_law_predicts(products):
    windows = [window(120, 240, seed=seed) for seed in range(products)]
    radii = np.abs(ring.ring_eigenvalues(windows, np.random.default_rng(0)))
    inner = ring.inner_radius(0.5, products)
    assert np.mean((radii > 0.9 * inner) & (radii < 1.05)) > 0.97
    assert radii.mean() == pytest.approx(ring.expected_msr(0.5, products), abs=0.012)
    for power, moment in ((1, 1), (2, ring.expected_msr(0.5, products))):
        area = quad(lambda r, k=power: 2 * np.pi * r**k * ring.ring_density(r, 0.5, products), inner, 1)[0]
        assert area == pytest.approx(moment)


def test_the_papers_inner_radii():
    assert ring.inner_radius(118 / 240) == pytest.approx(0.7130, abs=1e-4)
    assert ring.inner_radius(177 / 240) == pytest.approx(0.5123, abs=1e-4)


def test_the_spectrum_of_noise_follows_marchenko_and_pastur():
    points = np.linspace(0, 3.5, 3000)
    law = ring.marchenko_pastur_density(points, 0.4)
    assert np.trapezoid(law, points) == pytest.approx(1, abs=1e-3)
    eigenvalues = ring.covariance_eigenvalues(window(200, 500))
    assert np.trapezoid(np.abs(ring.kernel_density(eigenvalues, points, 0.05) - law), points) < 0.08
    oracle = stats.gaussian_kde(eigenvalues, 0.05 / eigenvalues.std(ddof=1))
    np.testing.assert_allclose(ring.kernel_density(eigenvalues, points, 0.05), oracle(points), atol=1e-9)


def test_linear_eigenvalue_statistics():
    matrix = window(10, 40, size=2)
    correlation, eigenvalues = np.corrcoef(matrix), ring.covariance_eigenvalues(matrix)
    statistic = ring.linear_eigenvalue_statistic
    assert statistic(eigenvalues, "log-determinant") == pytest.approx(np.linalg.slogdet(correlation)[1])
    assert statistic(eigenvalues, np.square) == pytest.approx(np.sum(correlation**2))
    assert all(np.isfinite(statistic(np.array([0.0, 2.0]), name)) for name in ring.TEST_FUNCTIONS)
    with pytest.raises(InputError, match="Did you mean 'entropy'"):
        statistic(eigenvalues, "entropie")


@pytest.mark.parametrize(("rows", "steps"), [(30, 60), (60, 240), (118, 240), (100, 110)])
@pytest.mark.parametrize("size", [0, 3, 300])
def test_the_closed_form_matches_the_literal_algorithm(rows, steps, size):
    matrix, random = window(rows, steps, size), np.random.default_rng(1)
    rings = [ring.ring_eigenvalues([matrix], random) for _ in range(3)]
    spectrum = Ring(matrix).spectrum
    # The closed form is the limit of many rows, and a strong signal leaves few that are independent.
    assert spectrum.msr == pytest.approx(
        np.mean([ring.mean_spectral_radius(one) for one in rings]), abs=(0.6 if size > 3 else 0.4) / rows
    )
    vsr = np.mean([ring.variance_of_spectral_radius(one) for one in rings])
    assert spectrum.vsr() == pytest.approx(vsr, abs=1.2 / rows)
    np.testing.assert_allclose(spectrum.eigenvalues(), ring.covariance_eigenvalues(matrix), atol=1e-9)


@pytest.mark.parametrize("rows", [60, 100])
@pytest.mark.parametrize("calibrated", [True, False])
def test_the_augmented_closed_form_matches_the_literal_algorithm(rows, calibrated):
    """With 100 rows, the augmented matrix has more rows than steps."""
    steps, random = np.arange(120), np.random.default_rng(2)
    status = window(rows, 120, size=5)
    factors = np.array([20 + 100 * (steps > 72), 113 + 20 * (steps > 20), 0 * steps + 7.0, 0.0 * steps])
    recipe, (area,) = RingRecipe(120, 1, 500, calibrated, None), split_areas(list(map(str, range(rows))), 120, None)
    literal = [
        ring.mean_spectral_radius(ring.ring_eigenvalues(recipe.matrices(area, status, factor, random), random))
        for factor in factors
    ]
    closed = recipe.figures(area, Ring(status), status, factors, random)[AUGMENTED:]
    np.testing.assert_allclose(closed, literal, atol=0.012)


@pytest.mark.parametrize("size", [1.5, 5, 30])
def test_a_fall_is_the_difference_of_two_windows(size):
    def msr(matrix):
        scatter = matrix @ matrix.T
        return Spectrum(scatter / scatter.diagonal().mean()).msr

    matrix = 1.01 * ring.standardise(window(12, 60, size=2)) * np.linspace(1.01, 1.5, 12)[:, None]
    columns = 2 * size * np.random.default_rng(1).normal(size=(3, 12))
    expected = [msr(matrix) - msr(np.column_stack([matrix, column])) for column in columns]
    assert QuietRing(matrix.T).falls(columns) == pytest.approx(expected, abs=1e-3, rel=0.01)


def test_on_noise_falls_scatter_as_the_ring_law_says_and_a_still_step_is_no_fall():
    random = np.random.default_rng(0)
    quiet = QuietRing(random.normal(size=(240, 60)))
    falls = quiet.falls(random.normal(size=(500, 60)))
    assert falls.std() == pytest.approx(2 * LEAST_DEVIATION / 240**1.5, rel=0.25)
    assert quiet.falls(np.zeros((1, 60)))[0] == pytest.approx(np.median(falls), abs=falls.std())


def test_signal_areas_and_their_durations():
    msr = pd.Series(0.86, pd.RangeIndex(1000, 2000))
    msr.loc[:1010], msr.loc[1100:1248], msr.loc[1400:1498], msr.loc[1600:1610], msr.loc[1950:] = (
        0.5,
        0.6,
        0.7,
        0.83,
        0.5,
    )
    areas = ring.signal_areas(msr, window_steps=100, edge=0.84, reach=0.82)
    assert areas[["start", "stop", "duration"]].fillna(-1).to_numpy().tolist() == [
        [1000, 1011, -1],
        [1100, 1249, 50],
        [1400, 1499, 0],
        [1950, -1, -1],
    ]
