"""What is known of the healthy grid in one layout: its rows, their weights, the forecast and the tests."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gridsentry.base.arrays import Flags, Floats
from gridsentry.diagnosis.changed_grid import ChangedGrid
from gridsentry.diagnosis.changes import Change, tripped_branches
from gridsentry.diagnosis.forecast import first_forecast
from gridsentry.diagnosis.lifetimes import with_changes
from gridsentry.diagnosis.offsets import Offsets
from gridsentry.diagnosis.records import Belief, Fit, Frame
from gridsentry.diagnosis.scan import Scan
from gridsentry.diagnosis.signatures import Signatures
from gridsentry.diagnosis.tracker import advance, row_weights
from gridsentry.grid.equations import Quantity
from gridsentry.grid.estimator import StateEstimator
from gridsentry.grid.network import connect

# A meter that has been silent for this many steps is left out of the tests, and its nodes' forecast goes stale.
SILENT_STEPS = 3
# With fewer meters than this for each state, every one of them matters to the whole forecast.
SPARSE = 1.0


class GridFilter:
    """Turns readings into frames, and fits into evidence. Taps may move; other statuses need a new filter."""

    def __init__(self, estimator: StateEstimator, statuses: Mapping[str, float], model_error: float) -> None:
        self.estimator, self.model_error = estimator, model_error
        self.network, self.meters, self.equations = estimator.network, estimator.meters, estimator.equations
        self.meter_count = len(self.meters.rows)
        self.forecast = first_forecast(self.estimator.set_points)
        self.offsets = Offsets(self.estimator.sigmas[: self.meter_count])
        powers = self.offsets.sigmas[self.equations.quantities[: self.meter_count] > Quantity.MAGNITUDE]
        self.power_sigma = float(np.median(powers)) if len(powers) else self.network.typical_power
        self.silence = np.zeros(self.meter_count, int)
        points = estimator.set_points
        self._is_sparse = self.meter_count < SPARSE * 2 * self.network.size
        self._metered = points.metered(self.meters.rows, self.silence == 0) | (not self._is_sparse)
        self._statuses = dict(statuses)
        self._links = abs(self.equations.jacobian(self.network.flat_state())[: self.meter_count])
        self._links.data[:] = 1
        self.reweigh()
        self.signatures: Signatures
        self.scan: Scan

    @property
    def wandering(self) -> Flags:
        """The set points that caution applies to: powers that are not zero."""
        return self.estimator.set_points.is_power & (self.forecast.persistence > 0)

    def reweigh(self) -> None:
        """Put the forecast's variances, as they now are, into the frames that follow."""
        forecast = self.forecast
        # Caution widens the whole error of a forecast, of which a node's own meter makes a part.
        widening = (forecast.caution - 1) * (forecast.variances + self._metered * self.power_sigma**2 / 2)
        variances = forecast.variances + widening * self.wandering
        self._weights = 1 / np.concatenate([self.offsets.sigmas**2, variances])

    def frame(self, values: Floats, statuses: Mapping[str, float]) -> Frame | None:
        """The next step; None if no meter was read."""
        readings = self.meters.readings(values) - self.offsets.applied
        present = np.isfinite(readings)
        returning = self.silence * present
        self.silence = (self.silence + 1) * ~present
        if not present.any():
            return None
        if statuses != self._statuses:
            self._statuses = dict(statuses)
            self.equations = self.equations.with_admittances(connect(self.network.model, statuses).admittances)
        if present.all() and not returning.any():
            return Frame(readings, self._weights, self.equations)
        weights = self._weights.copy()
        weights[: self.meter_count] *= present
        gap, staleness = self._staleness(returning, present)
        weights[self.meter_count :] /= np.where(self.forecast.persistence > 0, staleness, 1)
        return Frame(np.where(present, readings, 0), weights, self.equations, gap)

    def _staleness(self, returning: np.ndarray, present: np.ndarray) -> tuple[float, Floats]:
        """For how many steps the common factors, and each set point, have gone unwatched."""
        gap = 1.0 + (returning.max() if self._is_sparse else np.median(returning[present]))
        staleness = np.full(2 * self.network.size, gap)
        if returning.max() >= SILENT_STEPS:
            near = ((returning >= SILENT_STEPS) @ self._links).reshape(2, -1).any(axis=0)
            staleness[np.tile(near, 2)] = 1.0 + returning.max()
        return gap, staleness

    def went_dark(self) -> bool:
        """Whether several voltages, and no powers, have just gone missing, as they do when buses are cut off."""
        quantities = self.equations.quantities[: self.meter_count][self.silence == 1]
        if len(quantities) < 2:
            return False
        counts = np.bincount(quantities, minlength=len(Quantity))
        return bool(counts[Quantity.MAGNITUDE] > 1 and not counts[Quantity.ACTIVE] + counts[Quantity.REACTIVE])

    def start(self, frame: Frame, changes: tuple[Change, ...] = ()) -> Fit:
        """Fit a first frame, with the nominal set points for a forecast."""
        points = self.estimator.set_points
        sigmas = np.where(points.is_reference, 1.0, self.estimator.sigmas[self.meter_count :])
        sigmas = np.where(points.is_zero & (self.forecast.persistence > 0), self.network.typical_power, sigmas)
        vague = replace(
            first_forecast(points), factor_variances=np.ones(2), persistence=1.0 * (self.forecast.persistence > 0)
        )
        readings = np.where(frame.weights[: self.meter_count] > 0, frame.readings, np.nan)
        state = self.estimator.estimate_rows(readings).state
        belief = with_changes(Belief(state, points.nominal, self.network.supplied), frame, changes)
        weights = np.concatenate([frame.weights[: self.meter_count], sigmas**-2])
        fit = advance(vague, belief, frame._replace(weights=weights))
        found, held = fit.belief.set_points, self.forecast.held
        set_points = np.where(np.abs(found - held) < self.forecast.held_margins, held, found)
        return fit._replace(belief=replace(fit.belief, set_points=set_points, linear=None))

    def changed(self, belief: Belief) -> ChangedGrid:
        return ChangedGrid(self.equations, self.meter_count, belief.changes, belief.supplied)

    def tested_weights(self, belief: Belief) -> Floats:
        """The weights that the tests should assume from here on."""
        weights = self._weights.copy()
        weights[: self.meter_count] *= self.silence < SILENT_STEPS
        frame = Frame(self.offsets.applied, weights, self.equations)
        return row_weights(self.forecast, replace(belief, released=False, unseen=None), frame)

    def refresh(self, belief: Belief) -> None:
        """Work the signatures out afresh, at this belief's operating point."""
        self.reweigh()
        grid = self.changed(belief)
        self.signatures = Signatures(
            grid.equations(belief.parameters), belief.state, self.tested_weights(belief), self.forecast
        )
        self.tripped = tripped_branches(belief.changes)
        if not hasattr(self, "scan"):
            self.scan = Scan(self.signatures, self.wandering)
        self.scan.rescale(self.forecast.caution)

    def evidence(self, fit: Fit, frame: Frame) -> Floats:
        """Every signature's evidence in a fit. A row that weighed less than the tests assume counts for less."""
        assumed = self.signatures.gain.weights
        surprise = fit.residuals * (fit.weights / np.maximum(assumed, np.maximum(fit.weights, 1e-300)))
        surprise[self.meter_count :] -= self.forecast.factors @ (fit.common_move / frame.gap)
        return self.signatures.evidence(surprise)
