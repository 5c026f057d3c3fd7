"""The paper's algorithm, step by step. A window has a row per channel and a column per step.

Xu, He, Ai and Qiu, "A Correlation Analysis Method for Power Systems Based on Random Matrix Theory".
"""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from gridsentry.base.arrays import Complexes, Floats
from gridsentry.base.errors import unknown

# The paper's signal-to-noise ratio of a factor's copies.
SIGNAL_TO_NOISE = 500.0
# Eigenvalues below this are round-off, and would make a logarithm infinite.
LEAST_EIGENVALUE = 1e-12

TEST_FUNCTIONS: dict[str, Callable[[Floats], Floats]] = {
    "chebyshev-2": lambda x: 2 * x**2 - 1,
    "chebyshev-3": lambda x: 4 * x**3 - 3 * x,
    "entropy": lambda x: -x * np.log(x),
    "likelihood-ratio": lambda x: x - np.log(x) - 1,
    "log-determinant": np.log,
    "wasserstein": lambda x: (np.sqrt(x) - 1) ** 2,
}


def standardise(window: Floats) -> Floats:
    """Give each row mean 0 and deviation 1 (equation 1). A constant row becomes zeros."""
    # Taking the first reading off leaves a constant row exactly zero, whatever its mean rounds to.
    rows = np.subtract(window, window[..., :1], dtype=float)
    rows -= rows.mean(axis=-1, keepdims=True)
    deviation = np.sqrt(np.einsum("...t,...t->...", rows, rows) / (rows.shape[-1] - 1))
    rows *= 1 / np.where(deviation > 0, deviation, 1)[..., None]
    return rows


def haar_unitary(size: int, random: np.random.Generator) -> Complexes:
    """A unitary matrix drawn uniformly."""
    unitary, triangle = np.linalg.qr(random.normal(size=(size, size)) + 1j * random.normal(size=(size, size)))
    return unitary * np.exp(1j * np.angle(triangle.diagonal()))


def singular_value_equivalent(matrix: Floats, random: np.random.Generator) -> Complexes:
    """A square matrix with the same singular values, turned at random (equation 2)."""
    squares, vectors = np.linalg.eigh(matrix @ matrix.T)
    root = (vectors * np.sqrt(np.maximum(squares, 0))) @ vectors.T
    return root @ haar_unitary(len(matrix), random)


def standard_product(windows: Sequence[Floats], random: np.random.Generator) -> Complexes:
    """The product of the L windows' equivalents, each row rescaled to variance 1/N (equation 3)."""
    product = reduce(np.matmul, [singular_value_equivalent(standardise(window), random) for window in windows])
    lengths = np.linalg.norm(product, axis=1, keepdims=True)
    return product / np.where(lengths > 0, lengths, 1)


def ring_eigenvalues(windows: Sequence[Floats], random: np.random.Generator) -> Complexes:
    """The eigenvalues that fill the ring, for the product of these L windows."""
    return np.linalg.eigvals(standard_product(windows, random))


def covariance_eigenvalues(window: Floats) -> Floats:
    """The spectrum that Marchenko and Pastur predict (equation 4), in which the random turn cancels."""
    rows = standardise(window)
    return np.linalg.eigvalsh(rows @ rows.T / (rows.shape[1] - 1))


def linear_eigenvalue_statistic(eigenvalues: Floats, test_function: str | Callable[[Floats], Floats]) -> float:
    """The sum of a test function over the eigenvalues (equation 6): a callable, or a name in `TEST_FUNCTIONS`."""
    if callable(test_function):
        return float(np.sum(test_function(eigenvalues)))
    if test_function not in TEST_FUNCTIONS:
        raise unknown("test function", test_function, TEST_FUNCTIONS)
    return float(np.sum(TEST_FUNCTIONS[test_function](np.maximum(eigenvalues, LEAST_EIGENVALUE))))


def mean_spectral_radius(eigenvalues: Complexes) -> float:
    """MSR (equation 7)."""
    return float(np.abs(eigenvalues).mean())


def variance_of_spectral_radius(eigenvalues: Complexes) -> float:
    """VSR (equation 8)."""
    return float(np.abs(eigenvalues).var(ddof=1))


def kernel_density(eigenvalues: Floats, points: Floats, bandwidth: float | None = None) -> Floats:
    """The spectrum's density at `points`, with a Gaussian kernel (equation 9).

    The default bandwidth is Silverman's, on the quartiles: one eigenvalue of a signal would swamp the deviation.
    """
    if bandwidth is None:
        low, high = np.percentile(eigenvalues, [25, 75])
        bandwidth = max(0.9 * (high - low) / 1.34 * len(eigenvalues) ** -0.2, LEAST_EIGENVALUE)
    distances = np.subtract.outer(points, eigenvalues) / bandwidth
    return np.exp(-(distances**2) / 2).mean(axis=-1) / (bandwidth * np.sqrt(2 * np.pi))


def factor_copies(rows: int) -> int:
    """The paper's k: half as many copies of a factor as the status matrix has rows."""
    return max(rows // 2, 1)


def noise_magnitude(factor: Floats, signal_to_noise: float = SIGNAL_TO_NOISE) -> Floats:
    """The deviation of the noise on a factor's copies (equation 17). It grows with the factor's mean, too."""
    return np.sqrt(np.mean(np.square(factor), axis=-1) / signal_to_noise)


def augment(status: Floats, factor: Floats, noise: Floats, signal_to_noise: float = SIGNAL_TO_NOISE) -> Floats:
    """Append one noisy copy of the factor per row of `noise`, the paper's E (equations 14 to 20)."""
    magnitude = noise_magnitude(factor, signal_to_noise) or 1.0
    return np.vstack([status, factor + magnitude * noise / np.sqrt(np.mean(noise**2))])
