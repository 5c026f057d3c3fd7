"""The figures of one area's window: MSR, VSR and the augmented MSRs."""

from dataclasses import dataclass

import numpy as np

from gridsentry.base.arrays import Flags, Floats
from gridsentry.monitors.ring import literal
from gridsentry.monitors.ring.areas import Area
from gridsentry.monitors.ring.closed_form import Spectrum
from gridsentry.monitors.ring.laws import inner_radius

# Places in a row of figures. From `AUGMENTED` on there is an MSR per factor.
MSR, VSR, LES, AUGMENTED = range(4)
# Variation under this share of a factor's level is round-off.
ROUND_OFF = 1e-9
_TINY = np.finfo(float).tiny


def unit_rows(window: Floats) -> Floats:
    """Rows without their mean and of length 1, so that their products are correlations."""
    rows = window - (window @ np.full(window.shape[1], 1 / window.shape[1]))[:, None]
    rows *= 1 / np.sqrt(np.einsum("rt,rt->r", rows, rows) + _TINY)[:, None]
    return rows


def moving(factors: Floats) -> Flags:
    """Which factors move by more than round-off."""
    return factors.max(axis=1) - factors.min(axis=1) > ROUND_OFF * np.abs(factors[:, 0])


class Ring:
    """The closed form of one status matrix."""

    def __init__(self, matrix: Floats) -> None:
        self.rows = unit_rows(matrix)
        self.spectrum = Spectrum(self.rows @ self.rows.T)


@dataclass(frozen=True)
class RingRecipe:
    """How a monitor turns windows into rings.

    Under the `calibrated` rule a factor is standardised before it gets its noise, so that its unit is no matter.
    """

    window_steps: int
    products: int
    signal_to_noise: float
    calibrated: bool
    test_function: str | None

    @property
    def span(self) -> int:
        """The steps of the paper's L windows in a row."""
        return self.window_steps * self.products

    def inner_radius(self, area: Area, augmented: bool = False) -> float:
        rows = area.rows + (literal.factor_copies(area.rows) if augmented else 0)
        return inner_radius(rows / (self.window_steps - area.copies + 1), self.products)

    def matrices(self, area: Area, meters: Floats, factor: Floats | None, random: np.random.Generator) -> list[Floats]:
        """The paper's L data matrices; with a factor, augmented."""
        matrices = [area.matrix(part) for part in np.hsplit(meters, self.products)]
        if factor is None:
            return matrices
        shape = literal.factor_copies(area.rows), matrices[0].shape[1]
        parts = self._as_appended(factor.reshape(self.products, -1)[:, -shape[1] :])
        return [
            literal.augment(status, part, random.normal(size=shape), self.signal_to_noise)
            for status, part in zip(matrices, parts, strict=True)
        ]

    def figures(
        self, area: Area, ring: Ring, meters: Floats, factors: Floats, random: np.random.Generator
    ) -> list[float]:
        """A row of figures. `meters` and `factors` hold a span, and `ring` is that of its latest window."""
        spectrum, les = ring.spectrum, np.nan
        if self.test_function:
            les = literal.linear_eigenvalue_statistic(spectrum.eigenvalues(), self.test_function)
        if self.products == 1:
            return [spectrum.msr, spectrum.vsr(), les, *self._augmented(spectrum, ring.rows, factors)]
        rings = [
            literal.ring_eigenvalues(self.matrices(area, meters, factor, random), random) for factor in (None, *factors)
        ]
        msr, *augmented = map(literal.mean_spectral_radius, rings)
        return [msr, literal.variance_of_spectral_radius(rings[0]), les, *augmented]

    def _as_appended(self, factors: Floats) -> Floats:
        return unit_rows(factors) * moving(factors)[:, None] if self.calibrated else factors

    def _augmented(self, spectrum: Spectrum, rows: Floats, factors: Floats) -> Floats:
        if not len(factors):
            return np.empty(0)
        steps = rows.shape[1]
        factors = self._as_appended(factors[:, -steps:])
        shapes = unit_rows(factors)
        variance = np.einsum("ft,ft->f", shapes, factors - factors[:, :1]) ** 2 / steps
        shares = variance / (variance + literal.noise_magnitude(factors, self.signal_to_noise) ** 2 + _TINY)
        return spectrum.augmented_msr(shapes @ rows.T, shares, literal.factor_copies(len(rows)), steps)
