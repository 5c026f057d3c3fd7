"""One step of forecast-aided least squares, on a grid with or without changes."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gridsentry.base.arrays import Flags, Floats
from gridsentry.diagnosis.changed_grid import ChangedGrid
from gridsentry.diagnosis.changes import Change, Kind
from gridsentry.diagnosis.forecast import Forecast
from gridsentry.diagnosis.records import Belief, Border, Fit, Frame, Linearisation
from gridsentry.grid.estimator import live_rows
from gridsentry.grid.gain import Gain, trusted_share

# Iterations stop when one gains less χ² than this, and refactorise when one gains over SLOW of the last.
SETTLED, SLOW = 0.5, 0.05
MAX_ITERATIONS = 20
# A χ² of this much a row is no fit at all: the linear picture of it is then the more telling one.
GROSS = 20.0
# A reading further off than this many deviations is as wrong as can be, and would swamp the arithmetic.
WILDEST = 1e8
# No voltage at all fits meters that all read zero. A state with a magnitude under this is no fit.
COLLAPSED = 0.1
# What is left of a forecast's weight when it is given up for a step.
RELEASED = 1e-4
# Keeps the extras' matrix regular where the rows cannot tell two of them apart.
RIDGE = 1e-11


class _Point(NamedTuple):
    state: Floats
    extras: Floats
    residuals: Floats
    cost: float
    border: Border
    information: Floats
    columns: Floats
    linear: Linearisation


def advance(forecast: Forecast, belief: Belief, frame: Frame) -> Fit:
    """Fit the state, the common factors' move and the changes' parameters to a frame and the forecast."""
    problem = _Problem(forecast, belief, frame)
    return problem.conclude(*problem.minimise())


class _Problem:
    """The unknowns beside the state, `extras`, are the common move and then θ. A Schur complement finds them."""

    def __init__(self, forecast: Forecast, belief: Belief, frame: Frame) -> None:
        self.forecast, self.belief, self.frame = forecast, belief, frame
        self.meters, self.common = len(frame.readings), len(forecast.factor_variances)
        self.grid = ChangedGrid(frame.equations, self.meters, belief.changes, belief.supplied)
        self.targets = np.concatenate([frame.readings, belief.set_points])
        self.weights = row_weights(forecast, belief, frame)
        self.prior = np.concatenate([np.zeros(self.common), belief.parameters])
        self.information = np.zeros((len(self.prior),) * 2)
        self.information[: self.common, : self.common] = forecast.factor_information / frame.gap**2
        # How the forecast moves with the extras.
        self.drive = np.zeros((len(belief.set_points), len(self.prior)))
        self.drive[:, : self.common] = forecast.factors
        for change, part in zip(belief.changes, self.grid.slices, strict=True):
            own = slice(self.common + part.start, self.common + part.stop)
            self.information[own, own] = change.information()
            if change.echo is not None and not change.free:
                self.drive[:, own] = change.echo

    def minimise(self) -> tuple[_Point, bool]:
        belief, weights = self.belief, self.weights
        linear = belief.linear
        if linear and (
            linear.equations is not self.frame.equations or not np.array_equal(linear.gain.weights, weights)
        ):
            linear = None
        state, extras = belief.state, self.prior
        is_fresh = any(change.free_steps and not change.rows for change in belief.changes)
        points: list[_Point] = []
        innovation = self.targets
        last_gain, gross = np.inf, GROSS * (len(weights) + 100)
        for _ in range(MAX_ITERATIONS):
            values = self.grid.values(state, extras[self.common :])
            residuals = self._residuals(values, extras, clip=not points)
            innovation = innovation if points else residuals
            if linear is None or not points or is_fresh:
                columns = self.grid.columns(state, extras[self.common :], values)
                linear = linear or self._linearise(state, extras)
                border = self._border(linear, columns)
                information = (border.left.T * weights) @ border.left + self.information
                information.flat[:: len(information) + 1] *= 1 + RIDGE
            pull = border.left.T @ (weights * residuals) + self.information @ (self.prior - extras)
            extra_step, own_step = np.linalg.solve(information, pull), linear.gain.fit(residuals)
            left = residuals - linear.gain.jacobian @ own_step - border.left @ extra_step
            step = own_step - border.moves @ extra_step
            cost = self._cost(left, extras + extra_step)
            share = trusted_share(step)
            gained = weights @ (residuals - left) ** 2
            state, extras = state + share * step, extras + share * extra_step
            points.append(_Point(state, extras, left, cost, border, information, columns, linear))
            if gained < SETTLED + 1e-4 * cost or not np.isfinite(cost):
                break
            if len(points) > 2 and cost > gross and cost > points[-2].cost / 2:
                break
            if gained > SLOW * last_gain or len(points) % 4 == 0:
                linear = None
            last_gain = gained
        if is_collapsed(state, belief.supplied):
            return points[0]._replace(
                state=state, residuals=innovation, cost=max(float(weights @ innovation**2), gross)
            ), True
        is_gross = not points[-1].cost < gross
        return points[0 if is_gross and not points[-1].cost < points[0].cost / 4 else -1], is_gross

    def _residuals(self, values: Floats, extras: Floats, clip: bool) -> Floats:
        if clip:
            reach = WILDEST / np.sqrt(np.maximum(self.weights, 1))
            self.targets = np.clip(self.targets, values - reach, values + reach)
        values = values.copy()
        values[self.meters :] -= self.drive @ (extras - self.prior)
        return self.frame.equations.difference(self.targets, values)

    def _cost(self, residuals: Floats, extras: Floats) -> float:
        away = extras - self.prior
        return float(self.weights @ residuals**2 + away @ self.information @ away)

    def _linearise(self, state: Floats, extras: Floats) -> Linearisation:
        gain = Gain(self.grid.jacobian(state, extras[self.common :]), self.weights)
        return Linearisation(gain, Border.of(gain, factor_columns(self.forecast, self.meters)), self.frame.equations)

    def _border(self, linear: Linearisation, columns: Floats) -> Border:
        if not columns.size:
            return linear.factors
        felt = columns.copy()
        felt[self.meters :] -= self.drive[:, self.common :]
        return Border(*map(np.hstack, zip(linear.factors, Border.of(linear.gain, felt), strict=True)))

    def conclude(self, point: _Point, gross: bool) -> Fit:
        belief, common, meters = self.belief, self.common, self.meters
        kept = self.forecast.persistence
        kept = np.maximum(kept, self.forecast.loose) if belief.released else kept
        kept = kept * (self.weights[meters:] > 0)
        set_points = belief.set_points + self.drive @ (point.extras - self.prior) - kept * point.residuals[meters:]
        changes = self._updated_changes(point, kept) if len(self.prior) > common else belief.changes
        after = Belief(point.state, set_points, belief.supplied, changes, point.linear)
        # A parameter that is fitted afresh takes one off χ² by chance alone.
        cost = np.nan_to_num(point.cost, nan=np.inf) + sum(
            change.free * len(change.values) for change in belief.changes
        )
        return Fit(after, float(cost), point.residuals, self.weights, point.extras[:common], point.columns, gross)

    def _updated_changes(self, point: _Point, kept: Floats) -> tuple[Change, ...]:
        common, information = self.common, point.information
        covariance = np.linalg.inv(information)[common:, common:]
        # The forecast's dependence on θ, carried on as in Friedland's two-stage filter.
        followed = -np.linalg.solve(information[:common, :common], information[:common, common:])
        felt = self.drive + kept[:, None] * point.border.left[self.meters :]
        echo = felt[:, common:] + felt[:, :common] @ followed
        return tuple(
            replace(change, values=point.extras[common:][part], covariance=covariance[part, part], echo=echo[:, part])
            for change, part in zip(self.belief.changes, self.grid.slices, strict=True)
        )


def is_collapsed(state: Floats, supplied: Flags) -> bool:
    return not state[len(supplied) :][supplied].min(initial=1) > COLLAPSED


def factor_columns(forecast: Forecast, meter_count: int) -> Floats:
    return np.vstack([np.zeros((meter_count, forecast.factors.shape[1])), -forecast.factors])


def row_weights(forecast: Forecast, belief: Belief, frame: Frame) -> Floats:
    """The frame's weights, less the rows that mean nothing under this belief."""
    weights = frame.weights.copy()
    if not belief.supplied.all():
        weights *= live_rows(frame.equations, belief.supplied)
    if belief.released:
        weights[len(frame.readings) :][forecast.loose] *= RELEASED
    if belief.unseen is not None:
        weights[len(frame.readings) :] /= 1 + belief.unseen * forecast.loose
    for change in belief.changes:
        if change.kind == Kind.UNEXPLAINED:
            weights[list(change.rows)] = 0
    return weights
