"""What normal operation does to the rows over each horizon, and for good."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.diagnosis.history import HORIZONS, Mean, reference_steps
from gridsentry.diagnosis.layout import NOMINAL_FACTORS, STATIONS, Layout
from gridsentry.diagnosis.least_squares import Covariance
from gridsentry.diagnosis.reactive_limits import ReactiveLimits
from gridsentry.diagnosis.variances import Variances
from gridsentry.grid.equations import Quantity

# The place, after those of the horizons, of the test of the longest one's mean against the baseline's.
LEVEL = len(HORIZONS)
# Before anything is learnt: each power's move over the shortest horizon, as a share, and a held voltage's.
FIRST_MOVE, FIRST_VOLTAGE_MOVE = 0.02, 1e-3
# No set point is taken for stiller than this share of that.
LEAST_MOVE_SHARE = 3e-3
# Loads will stray this many times as far from the baseline's mean as they did within it.
LEVEL_MARGIN = 3.0
# For good, common factors, dispatch and the slack's angle may go anywhere: so many nominal values, or radians.
ANYWHERE = 0.5
# A unit's move that was normal is so again up to this many of the variance's deviations.
USUAL_MOVE = 2.5


class Normal:
    """`least_noise` is for each meter row what no mean gets under, such as a coarse meter's rounding."""

    def __init__(self, layout: Layout, least_noise: Floats) -> None:
        self.layout, self.factors = layout, layout.nominal_factors()
        points, self.noise = layout.points, layout.estimator.sigmas[: layout.count]
        moves = np.where(points.is_power, points.sigmas(FIRST_MOVE), FIRST_VOLTAGE_MOVE) ** 2
        quantities = np.minimum(layout.equations.quantities[: layout.count], Quantity.ACTIVE)
        self._classes = np.concatenate([4 + quantities, ~points.is_zero * (1 + ~points.is_power + points.is_reference)])
        self.is_load = layout.of_set_points(points.is_power & ~points.is_zero)
        self.is_undispatched = self.is_load & ~np.isin(np.arange(layout.size), layout.count + layout.dispatchable)
        self._moves = np.concatenate([np.zeros(layout.count), moves])
        self._least_noise, self._usual_moves = least_noise, np.zeros(layout.size)
        self.variances = [self.first_variances(place) for place in range(LEVEL + 1)]
        # The baseline's mean, against which lasting changes are found.
        self.level: Mean
        # The set points' variances count this many times over, where their tails are heavier than a normal law's.
        self.inflation = 1.0
        # Which of the limited units' rows are free, since the unit may have switched between PV and PQ.
        self.limits = ReactiveLimits(layout)
        self.released = np.zeros(len(self.limits.rows), bool)

    def first_variances(self, place: int, shorter: Variances | None = None) -> Variances:
        """The prior for a horizon: white noise and random walks, scaled as the next `shorter` horizon turned out."""
        layout, steps = self.layout, HORIZONS[min(place, LEVEL - 1)]
        white = self.noise**2 * (1 / steps + (place < LEVEL) / reference_steps(steps))
        walk = np.where(layout.is_zero, 1, 4.0**place)
        priors = np.concatenate([white, np.zeros(layout.size - layout.count)]) + self._moves * walk
        floors = np.where(layout.is_zero, 1, LEAST_MOVE_SHARE**2 * walk) * self._moves
        floors = np.maximum(floors, self._usual_moves)
        floors[: layout.count] = np.maximum(white / 2, 2 * self._least_noise**2)
        factors = np.full(self.factors.shape[1], (steps * FIRST_MOVE) ** 2)
        if shorter:
            priors = shorter.learnt * np.where(layout.is_meter, 0.5, np.where(layout.is_zero, 1, 4))
            factors = 16 * shorter.factors
        return Variances(priors, floors, self._classes, factors)

    def as_learnt(self, place: int) -> Covariance:
        """A distributed slack is one more factor. It is not learnt, since it moves as far as any event makes it."""
        variances, layout = self.variances[place], self.layout
        if not (shares := layout.network.participation).any():
            return Covariance(variances.rows, self.factors, variances.factors)
        factors = np.column_stack([self.factors, layout.of_set_points(layout.points.of_power(shares))])
        widest = ANYWHERE * np.abs(layout.points.nominal * layout.points.is_power).sum()
        return Covariance(variances.rows, factors, np.append(variances.factors, widest**2))

    def of_horizon(self, place: int) -> Covariance:
        covariance = self.as_learnt(place)
        layout, units = self.layout, self.layout.count + self.layout.dispatchable
        if place < LEVEL:
            # Units share a common move as their dispatch has it, and not in proportion.
            rows = covariance.variances.copy()
            rows[units] += (place > 0) * self.factors[units, STATIONS] ** 2 * covariance.factor_variances[STATIONS]
            rows[self.limits.rows] += self.released * (ANYWHERE * self.limits.ranges) ** 2
            return covariance._replace(variances=rows)
        rows = covariance.variances * np.where(layout.is_meter | layout.is_zero, 1, LEVEL_MARGIN**2)
        rows = np.maximum(rows, self.variances[LEVEL - 1].rows * ~layout.is_meter)
        rows[units] += (ANYWHERE * layout.network.nominal("generator").real[layout.dispatchable]) ** 2
        rows[layout.of_set_points(layout.points.is_reference)] += ANYWHERE**2
        rows[self.limits.rows] += (ANYWHERE * self.limits.ranges) ** 2
        factors = LEVEL_MARGIN**2 * covariance.factor_variances
        factors[:NOMINAL_FACTORS] += ANYWHERE**2
        return Covariance(rows, covariance.factors, factors)

    def covariance(self, steps: int, reference: Mean, lag: int) -> Covariance:
        """Of the mean of `steps` less a `reference`, the first of them `lag` steps after its last."""
        is_level = reference is self.level
        meters = self._between(HORIZONS[-1] * 4 if is_level else min(steps, HORIZONS[-1])).variances
        loads = self._between(HORIZONS[-1] * 4 if is_level else steps + lag - 1)
        if is_level:
            meters = meters * max(HORIZONS[-1] / steps, 1)
        else:
            usual = min(steps, HORIZONS[-1])
            meters = meters * (1 / steps + 1 / reference.steps) / (1 / usual + 1 / reference_steps(usual))
        inflation = 1 if is_level else self.inflation
        rows = np.where(self.layout.is_meter, meters, loads.variances * np.where(self.is_load, inflation, 1))
        return Covariance(rows, loads.factors, loads.factor_variances * inflation)

    def allow_moves(self, nodes: np.ndarray, sizes: Floats) -> None:
        """The units at these nodes have moved so far at once in normal operation, and may do so again."""
        np.maximum.at(self._usual_moves, self.layout.count + nodes, (sizes / USUAL_MOVE) ** 2)
        for variances in self.variances:
            variances.floors = np.maximum(variances.floors, self._usual_moves)
            variances.rows = np.maximum(variances.rows, variances.floors)

    def occupy(self, rows: Sequence[int]) -> None:
        """A zero injection among these rows is one no more, and may move as a typical load does."""
        layout = self.layout
        empty = [row for row in rows if layout.is_zero[row]]
        if empty and self.is_load.any():
            for variances in self.variances:
                variances.priors[empty] = variances.rows[empty] = np.median(variances.rows[self.is_load])
            layout.is_zero[empty], self.is_load[empty] = False, True

    def inherit(self, old: Normal) -> None:
        """Take what was learnt in another layout, for the rows that are the same."""
        layout, keys = self.layout, (old.layout.row_keys(), self.layout.row_keys())
        learnt = old.factors.shape[1] - self.factors.shape[1]
        self.factors, self.inflation = (
            carried(*keys, old.factors, np.pad(self.factors, ((0, 0), (0, learnt)))),
            old.inflation,
        )
        for place, before in enumerate(old.variances):
            new = self.variances[place] = self.first_variances(place)
            new.rows = new.priors = new.estimates = carried(*keys, before.rows, new.rows)
            new.floors, new.factors = carried(*keys, before.floors, new.floors), before.factors
            new.factor_priors, new.values = before.factors, before.values
        # Unmetered loads that a switching has moved were known only by their nominal values.
        self.variances[LEVEL].rows = self.variances[LEVEL].rows + self.is_load * layout.estimator.sigmas**2
        residuals = carried(*keys, old.level.residuals, layout.of_set_points(-layout.points.nominal))
        readings = carried(old.layout.meters.sources, layout.meters.sources, old.level.readings, np.zeros(layout.count))
        self.level = Mean(residuals, readings, old.level.steps, np.ones(layout.count, bool))

    def _between(self, steps: int) -> Covariance:
        """Interpolated in logarithms. The level stands in for a horizon four times the longest."""
        place = float(np.interp(np.log(steps), np.log([*HORIZONS, 4 * HORIZONS[-1]]), range(LEVEL + 1)))
        lower, share = self.of_horizon(int(place)), place % 1
        if not share:
            return lower
        upper = self.of_horizon(int(place) + 1)
        rows, factors = (lower[part] ** (1 - share) * upper[part] ** share for part in (0, 2))
        return Covariance(rows, lower.factors, factors)


def carried(
    old_keys: Sequence[Hashable], new_keys: Sequence[Hashable], old: np.ndarray, default: np.ndarray
) -> np.ndarray:
    places = {key: place for place, key in enumerate(old_keys)}
    pairs = np.array([(new, places[key]) for new, key in enumerate(new_keys) if key in places], int).reshape(-1, 2)
    result = default.copy()
    result[pairs[:, 0]] = old[pairs[:, 1]]
    return result
