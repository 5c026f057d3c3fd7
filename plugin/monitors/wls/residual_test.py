"""The textbook statistics of the meters alone, under the model as diagnosed."""

from typing import Any

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.diagnosis.layout import Layout
from gridsentry.diagnosis.least_squares import Fit
from gridsentry.grid.estimator import normalised
from gridsentry.grid.gain import Gain

# What is left of the forecast's weight: enough to fix a state that the meters do not.
TRACE = 1e-6


class ResidualTest:
    """Frees the tracked state of its forecast by one linear step, which leaves the plain estimate's residuals."""

    def __init__(self) -> None:
        self._tracked: Gain | None = None
        self._redundancy: Floats | None = None

    def figures(self, layout: Layout, fit: Fit | None, with_residuals: bool) -> dict[str, Any]:
        figures: dict[str, Any] = {"chi_squared": np.nan, "degrees_of_freedom": np.nan}
        if with_residuals:
            figures["normalised_residuals"] = np.full(len(layout.meters.channels), np.nan)
        if fit is None:
            return figures
        self._prepare(layout, fit)
        meters = slice(layout.count)
        residuals = fit.residuals.copy()
        residuals[layout.count :] = 0
        residuals, weights = self._gain.unexplained(residuals)[meters], self._gain.weights[meters]
        if with_residuals:
            self._redundancy = self._gain.redundancy()[meters] if self._redundancy is None else self._redundancy
            matrix = layout.meters.matrix
            by_row = normalised(residuals, weights, self._redundancy)
            figures["normalised_residuals"][matrix.indices] = np.sign(matrix.data) * np.repeat(
                by_row, np.diff(matrix.indptr)
            )
        return figures | {"chi_squared": float(weights @ residuals**2), "degrees_of_freedom": self._freedom}

    def _prepare(self, layout: Layout, fit: Fit) -> None:
        tracked = fit.projection.gain
        if tracked is not self._tracked:
            weights = fit.projection.weights.copy()
            weights[layout.count :] *= TRACE
            self._tracked, self._gain, self._redundancy = tracked, Gain(tracked.jacobian, weights), None
            has_angles = (layout.equations.angle_rows < layout.count).any()
            states = 2 * fit.grid.supplied.sum() - (not has_angles)
            self._freedom = float(max(np.count_nonzero(weights[: layout.count]) - states, 0))
