"""What random matrix theory predicts for a window of pure noise. `ratio` is the paper's c, rows over steps."""

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.base.gaussian import marchenko_pastur_edges


def inner_radius(ratio: float, products: int = 1) -> float:
    """The ring's inner edge for a product of L matrices; the outer edge is 1. With c >= 1 it has no hole."""
    return float(max(1 - ratio, 0) ** (products / 2))


def ring_density(radii: Floats, ratio: float, products: int = 1) -> Floats:
    """The ring law: eigenvalues per unit area of the complex plane, at these radii (equation 25)."""
    radii = np.asarray(radii, float)
    inside = (radii >= inner_radius(ratio, products)) & (radii > 0) & (radii <= 1)
    return np.where(inside, np.where(inside, radii, 1) ** (2 / products - 2) / (np.pi * ratio * products), 0)


def expected_msr(ratio: float, products: int = 1) -> float:
    """The mean radius under the ring law."""
    power = products / 2 + 1
    return float((1 - max(1 - ratio, 0) ** power) / (ratio * power))


def marchenko_pastur_density(eigenvalues: Floats, ratio: float, variance: float = 1.0) -> Floats:
    """The density of the covariance's eigenvalues (equation 30)."""
    eigenvalues = np.asarray(eigenvalues, float)
    low, high = marchenko_pastur_edges(ratio, variance)
    height = np.sqrt(np.maximum((high - eigenvalues) * (eigenvalues - low), 0))
    return height / (2 * np.pi * ratio * variance * np.where(height > 0, eigenvalues, 1))
