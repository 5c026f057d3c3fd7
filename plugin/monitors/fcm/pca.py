"""Principal components of channels scaled by their noise, kept by cumulative contribution."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from gridsentry.base.arrays import Flags, Floats
from gridsentry.base.gaussian import marchenko_pastur_edges

# A component just above the edge of the noise spectrum points in a mostly random direction.
EDGE_MARGIN = 2.0
# Each component costs a forecaster, and needs a few readings to be learnt from.
MAX_COMPONENTS, STEPS_PER_COMPONENT = 24, 5
# Keeps a component that only missing channels show at its forecast.
RIDGE = 1e-3
# A channel with gaps counts by this power of its share of readings, so long gaps shape no component.
GAP_DISCOUNT = 8


@dataclass(frozen=True)
class Components:
    """`axes` has a row per component, orthonormal in units of the noise. `shares` are their contributions."""

    mean: Floats
    unit: Floats
    axes: Floats
    shares: Floats

    def project(self, readings: Floats) -> Floats:
        return (readings - self.mean) / self.unit @ self.axes.T

    def expand(self, scores: Floats) -> Floats:
        """The part of the readings that these scores stand for, without the mean."""
        return scores @ self.axes * self.unit

    def remainder(self, moves: Floats) -> Floats:
        """The part of a move of the readings that no component stands for."""
        return moves - self.expand(moves / self.unit @ self.axes.T)

    def fill(self, errors: Floats, missing: Flags) -> Floats:
        """What the components say of the `missing` entries of a vector of errors, given the others."""
        absent = self.axes[:, missing]
        seen = (1 + RIDGE) * np.eye(len(absent)) - absent @ absent.T
        scores = np.linalg.solve(seen, self.axes @ np.where(missing, 0, errors / self.unit))
        return scores @ absent * self.unit[missing]


def fit_components(readings: Floats, unit: Floats, contribution: float) -> Components:
    """Keep the fewest components that reach `contribution`, but none that noise alone would give."""
    steps, channels = readings.shape
    mean = readings.mean(axis=0)
    scaled = (readings - mean) / unit
    most = max(1, min(MAX_COMPONENTS, steps // STEPS_PER_COMPONENT, channels))
    variances, axes = _leading_axes(scaled, most)
    shares = variances / max(np.vdot(scaled, scaled) / steps, np.finfo(float).tiny)
    needed = np.searchsorted(shares.cumsum(), contribution) + 1
    real = np.count_nonzero(variances > EDGE_MARGIN * marchenko_pastur_edges(channels / steps)[1])
    count = max(1, min(needed, real))
    # An axis has no sign of its own; a fixed one keeps the clusters in order from one fit to the next.
    signs = np.where(axes[:count] @ (mean / unit) < 0, -1.0, 1.0)
    return Components(mean, unit, axes[:count] * signs[:, None], shares[:count])


def complete(readings: Floats, unit: Floats, contribution: float) -> Floats:
    """Fill each channel's gaps from its regression on the components of the fuller channels."""
    present = ~np.isnan(readings)
    gappy = np.flatnonzero(~present.all(axis=0) & present.any(axis=0))
    filled, steps = np.nan_to_num(readings), np.arange(len(readings))
    for channel in gappy:
        seen = present[:, channel]
        filled[:, channel] = np.interp(steps, steps[seen], readings[seen, channel])
    observed = present.any(axis=1)
    partial = gappy[~present[observed][:, gappy].all(axis=0)]
    if not len(partial):
        return filled
    share = present.mean(axis=0)
    weights = np.maximum(share / share.max(), RIDGE) ** GAP_DISCOUNT
    scores = fit_components(filled, unit / weights, contribution).project(filled)
    design = np.column_stack([scores, np.ones(len(scores))])
    for channel in partial:
        seen = present[:, channel]
        known, level = design[seen], readings[seen, channel].mean()
        normal = known.T @ known + RIDGE * np.eye(design.shape[1])
        slopes = np.linalg.solve(normal, (readings[seen, channel] - level) @ known)
        filled[~seen, channel] = level + design[~seen] @ slopes
    return filled


def _leading_axes(scaled: Floats, count: int) -> tuple[Floats, Floats]:
    """Variances and axes, largest first, from the smaller of the two Gram matrices."""
    steps, channels = scaled.shape
    gram = scaled.T @ scaled if channels <= steps else scaled @ scaled.T
    values, vectors = eigh(gram, subset_by_index=(len(gram) - count, len(gram) - 1))
    axes = vectors.T[::-1] if channels <= steps else vectors.T[::-1] @ scaled
    lengths = np.maximum(np.linalg.norm(axes, axis=1, keepdims=True), np.finfo(float).tiny)
    return values[::-1] / steps, axes / lengths
