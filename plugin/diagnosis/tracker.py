"""Forecast-aided state estimation, step by step, on the grid with the changes that are in force."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.diagnosis.changed_grid import ChangedGrid
from gridsentry.diagnosis.changes import Change, Sizes
from gridsentry.diagnosis.history import SILENT_STEPS, History, Step
from gridsentry.diagnosis.layout import Frame
from gridsentry.diagnosis.least_squares import Covariance, Fit, Noise, Projection, minimise
from gridsentry.diagnosis.normal import Normal
from gridsentry.diagnosis.outliers import MeterFilter

# A χ² of this much a row is no fit at all.
GROSS = 100.0


class Belief(NamedTuple):
    """All that one step hands to the next. The changes' parameters are fitted afresh at each."""

    grid: ChangedGrid
    state: Floats
    parameters: Floats
    # What each row's residual should be: a meter's mean in the baseline, and a set point's last one.
    forecast: Floats

    @property
    def sizes(self) -> Sizes:
        return self.grid.sizes(self.parameters)

    def without(self, changes: Collection[Change]) -> Belief:
        grid = ChangedGrid(self.grid.healthy, [change for change in self.grid.changes if change not in changes])
        return Belief(grid, self.state, grid.parameters(self.sizes), self.forecast)


class Tracker:
    """Keeps the `belief`, and writes each step's residuals into the `history`."""

    def __init__(self, normal: Normal, meters: MeterFilter) -> None:
        self.normal, self.layout, self.meters = normal, normal.layout, meters
        self.history = History(self.layout.count, self.layout.size)
        self.belief: Belief
        # The latest step's fit; None if no state fitted it.
        self.fit: Fit | None = None
        self.refresh()

    def refresh(self) -> None:
        """Take up the variances as they now are, and linearise afresh."""
        normal, layout = self.normal, self.layout
        rows, factors, common = normal.of_horizon(0)
        rows = np.concatenate([normal.noise**2, (rows * np.where(normal.is_load, normal.inflation, 1))[layout.count :]])
        self.covariance = Covariance(rows, factors, common * normal.inflation)
        self._projection: Projection | None = None

    def start(self, frame: Frame, sizes: Sizes | None = None) -> None:
        """Fit a first frame, with the baseline's set points for a vague forecast."""
        layout, forecast = self.layout, self.normal.level.residuals
        grid = ChangedGrid(frame.equations, sizes or ())
        present = np.isfinite(frame.readings)
        variances = np.where(present, layout.estimator.sigmas**2, np.inf)
        variances[layout.of_set_points(layout.points.is_reference)] = 1
        covariance = Covariance(variances, self.normal.factors, np.ones(self.normal.factors.shape[1]))
        state = layout.estimator.estimate_rows(frame.readings[: layout.count]).state
        targets, noise = np.nan_to_num(frame.readings) - forecast, Noise(np.inf, np.ones(layout.size))
        fit = minimise(grid, targets, covariance, noise, state, grid.parameters(sizes or {}))
        self.believe(fit, frame.readings)
        self.meters.restart(np.zeros(layout.count))
        self.history.cut()

    def believe(self, fit: Fit, readings: Floats, forecast: Floats | None = None) -> None:
        """Go on from a fit of these readings."""
        forecast = self.normal.level.residuals if forecast is None else forecast
        residuals = readings - fit.grid.values(fit.state, fit.parameters)
        self.belief = Belief(fit.grid, fit.state, fit.parameters, self._followed(fit.grid, residuals, forecast))
        self._projection = None

    def advance(self, frame: Frame, lag: float = 1, is_new: bool = True) -> None:
        """Fit a frame that comes `lag` steps after the last."""
        before, meters = self.belief, slice(self.layout.count)
        grid, readings = before.grid, frame.readings.copy()
        if grid.healthy is not frame.equations:
            grid = ChangedGrid(frame.equations, grid.changes)
        # A dead bus reads zero on some feeds, and nothing on others.
        readings[grid.dark] = np.nan_to_num(readings[grid.dark])
        present, covariance = np.isfinite(readings), self.covariance
        if lag > 1 or not present.all():
            rows = covariance.variances * np.where(self.layout.is_meter | self.layout.is_zero, 1, lag)
            covariance = Covariance(np.where(present, rows, np.inf), covariance.factors, covariance[2] * lag**2)
        if is_new:
            was_silent = self.history.silence >= SILENT_STEPS
            self.history.count_silence(present[meters])
            if lag > 1 or (was_silent != (self.history.silence >= SILENT_STEPS)).any():
                self._projection = None
        expected, noise = self.meters.predict(readings[meters])
        targets, is_robust = readings - before.forecast, np.isfinite(noise.degrees)
        if is_robust:
            targets[meters] -= expected
        fit = minimise(grid, targets, covariance, noise, before.state, before.parameters, self._projection)
        if not fit.cost < GROSS * (len(readings) + 100):
            self.fit = self._projection = None
            self.history.append(Step(frame, before, np.zeros(meters.stop)), before.forecast, np.zeros(meters.stop))
            return
        centres, innovations = self.meters.centres, fit.residuals[meters]
        if is_robust:
            fit, explained = self._with_expected_noise(fit, centres * present[meters])
            fitted = readings[meters] - expected - innovations + centres
        else:
            fitted, innovations, explained = readings[meters] - innovations, innovations - centres, 0 * centres
        state, parameters, moves, residuals = fit.state, fit.parameters, fit.common_moves, fit.residuals
        residuals[meters] = self.meters.update(innovations, explained, present[meters])
        self.fit, self._projection = fit, fit.projection
        if not present.all():
            fitted = np.where(
                present[meters], fitted, (grid.values(state, parameters) + before.forecast)[meters] + residuals[meters]
            )
        residuals = (residuals + covariance.factors @ moves) * grid.live + before.forecast
        self.history.append(Step(frame, before, fitted), residuals, np.where(present[meters], readings[meters], fitted))
        self.belief = Belief(grid, state, parameters, self._followed(grid, residuals, before.forecast))
        if lag > 1:
            self._projection = None

    def _with_expected_noise(self, fit: Fit, centres: Floats) -> tuple[Fit, Floats]:
        """Outliers were judged on the innovations. The state must also answer for what was expected of the noise."""
        projection, pulls = fit.projection, np.zeros(self.layout.size)
        pulls[: len(centres)] = projection.weights[: len(centres)] * centres
        step, dense = projection.solve(pulls)
        explained, common = projection.explained(step, dense), projection.common
        moved = fit.state + step, fit.parameters + dense[common:], fit.common_moves + dense[:common]
        return Fit(fit.grid, *moved, fit.residuals - explained, fit.cost, projection), explained[: len(centres)]

    def drop(self, changes: Collection[Change], for_good: bool) -> None:
        """Take the latest step again without these changes. If they stay `for_good`, they pass into the level."""
        old, new, frame = self.belief, self.belief.without(changes), self.history.steps[-1].frame
        shift = (
            old.grid.values(old.state, old.parameters) - new.grid.values(new.state, new.parameters)
        ) * new.grid.live
        if for_good:
            self.normal.level = self.normal.level._replace(residuals=self.normal.level.residuals + shift)
            self.normal.occupy([row for change in changes for row in change.rows])
        forecast = old.forecast + shift
        self.belief = new._replace(forecast=forecast if for_good else self._followed(new.grid, forecast, old.forecast))
        self.refresh()
        self.history.cut()
        self.advance(frame, is_new=False)

    def _followed(self, grid: ChangedGrid, residuals: Floats, forecast: Floats) -> Floats:
        """Meters and zero injections keep their forecast. So do set points without supply."""
        return np.where(self.layout.is_meter | self.layout.is_zero | ~grid.live, forecast, residuals)
