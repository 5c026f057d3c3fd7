"""Weighted least-squares state estimation, one snapshot at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gridsentry.base.arguments import real_number
from gridsentry.base.arrays import Flags, Floats
from gridsentry.base.errors import InputError
from gridsentry.channels import GROUP_SEPARATOR
from gridsentry.grid.equations import Equations, Place, Quantity
from gridsentry.grid.gain import Gain, limited
from gridsentry.grid.meters import MeterRows
from gridsentry.grid.model import GridModel
from gridsentry.grid.network import connect
from gridsentry.grid.observability import refuse, undetermined, unseen
from gridsentry.grid.set_points import SetPoints
from gridsentry.noise import NoiseSpec, stated_noise
from gridsentry.readings import ChannelOrder

LOAD_UNCERTAINTY = 0.3
# In per unit and radians: the longest last step, and the error that it may leave.
TOLERANCE, ERROR_LEFT = 3e-7, 5e-9
# An old factorisation is renewed when a step is more than this share of the one before.
SLOW = 0.15
# It is also renewed when the iterations beyond the usual ones have cost as much as a factorisation.
USUAL_ITERATIONS, FACTORISATION_ITERATIONS = 2, 12
MAX_ITERATIONS = 40
# In radians: so loose that any angle meter overrules it.
LOOSE_ANGLE_SIGMA = 3.0
# A meter whose residual holds less than this share of its noise is critical: its error cannot be seen.
CRITICAL = 1e-6


class StateEstimator:
    """Finds the voltages that minimise χ² = Σ ((reading - h(x)) / σ)², by Gauss-Newton.

    `noise` is as for `Sentry`, in the channels' units. Where the meters do not fix the state, zero injections
    complete them, and then nominal powers whose relative standard deviation is `load_uncertainty`; None
    forbids those. `statuses` sets switches and taps by channel. The slack keeps the model's angle, unless
    `fixed_reference` is False and there are angle meters. Each estimate starts from the last one.
    """

    def __init__(
        self,
        grid: GridModel,
        channels: Sequence[str],
        noise: NoiseSpec | Floats | None = None,
        *,
        load_uncertainty: float | None = LOAD_UNCERTAINTY,
        statuses: Mapping[str, float] | None = None,
        fixed_reference: bool = True,
    ) -> None:
        if not isinstance(grid, GridModel):
            raise InputError("`grid` must be a GridModel. Build one with gridsentry.controllers.grid_model(net).")
        if load_uncertainty is not None:
            real_number("load_uncertainty", load_uncertainty, above=0)
        self.network = connect(grid, statuses)
        self.meters = MeterRows(self.network, list(channels))
        self._order = ChannelOrder(self.meters.channels)
        self.set_points = SetPoints(self.network)
        self.equations = Equations(self.network, self.meters.rows + self.set_points.rows)
        sigmas = self.meters.sigmas(_absolute_noise(noise, self.meters.channels))
        self.sigmas = np.concatenate([sigmas, self.set_points.sigmas(load_uncertainty or LOAD_UNCERTAINTY)])
        if not fixed_reference and any(row.quantity == Quantity.ANGLE for row in self.meters.rows):
            self.sigmas[len(sigmas) :][self.set_points.is_reference] = LOOSE_ANGLE_SIGMA
        self._use_nominal = load_uncertainty is not None
        self._last: tuple[Floats, Floats] | None = None
        self._gain: Gain | None = None
        self._surplus = 0
        self._present = np.ones(len(self.meters.rows), bool)
        self._weights = self._complete(self._present)

    def check_coverage(self) -> None:
        """Refuse a grid with a part whose state would be nothing but assumptions."""
        remedy = "No meter depends on them. Add a power meter on a branch that feeds them, or a voltage meter there."
        refuse(self.network, unseen(self.network, self.meters.rows), remedy)

    def estimate(self, values: ArrayLike | Mapping[str, float]) -> Estimate:
        """Estimate from a reading per channel, in order or by name; NaN for one that is missing."""
        return self.estimate_rows(self.meters.readings(self._order.readings(values)))

    def estimate_rows(self, readings: Floats) -> Estimate:
        """The same from a per-unit reading for each of `meters.rows`."""
        present = np.isfinite(readings)
        if (present != self._present).any():
            self._weights, self._present, self._gain = self._complete(present), present, None
        targets = np.concatenate([np.where(present, readings, 0), self.set_points.nominal])
        solved = None
        if self._last is not None:
            # What the last estimate gave for each row is known, so a first step needs no evaluation.
            state, fitted = self._last
            step = self._gain.fit(self.equations.difference(targets, fitted)) if self._gain else 0 * state
            solved = self._minimise(state + limited(step), targets, self._weights)
        if solved is None or not solved[2]:
            solved = self._minimise(self._cold_start(targets), targets, self._weights)
        state, residuals, converged = solved
        self._last = (state, targets - residuals) if converged else None
        return Estimate(self, state, residuals, self._weights, converged)

    def _complete(self, present: Flags) -> Floats:
        """Weights for the meters that are present, and for as few assumptions as fix the state."""
        network, points = self.network, self.set_points
        unmetered = ~points.metered(self.meters.rows, present)
        star = np.tile([not buses for buses in network.buses_at], 2)
        stages = [star, points.is_zero & unmetered, unmetered][: 2 + self._use_nominal]
        for assumed in stages:
            used = np.concatenate([present, assumed | points.is_reference]) & live_rows(
                self.equations, network.supplied
            )
            free = undetermined(self.equations, used)
            if not free.any():
                break
        refuse(network, free, "Add meters there, or allow nominal loads with `load_uncertainty`.")
        return used / self.sigmas**2

    def _cold_start(self, targets: Floats) -> Floats:
        self._gain = None
        state = self.network.flat_state()
        currents = self.equations.quantities == Quantity.CURRENT
        if currents.any():
            # A current's magnitude does not say which way it flows, so the other meters go first.
            return self._minimise(state, targets, self._weights * ~currents, final=False)[0]
        return state

    def _minimise(
        self, state: Floats, targets: Floats, weights: Floats, final: bool = True
    ) -> tuple[Floats, Floats, bool]:
        """The gradient is always exact, so an old factorisation changes the path and not the minimum."""
        gain, previous = self._gain, np.inf
        for iteration in range(MAX_ITERATIONS):
            residuals, gradient = self.equations.descent(state, targets, weights)
            step = gain.solve(gradient) if gain else gradient
            length = np.abs(step).max()
            if not (gain and length <= SLOW * previous):
                gain, self._surplus = Gain(self.equations.jacobian(state), weights), -iteration
                step = gain.solve(gradient)
                length = np.abs(step).max()
            # The next step would be as much shorter than this one as this one is than the last.
            if length < ERROR_LEFT or (length < TOLERANCE and length**2 < ERROR_LEFT * previous):
                self._surplus += max(iteration + 1 - USUAL_ITERATIONS, 0)
                self._gain = gain if final and self._surplus < FACTORISATION_ITERATIONS else None
                return state + step, residuals - gain.jacobian @ step, True
            state, previous = state + (limited(step) if length > SLOW else step), length
        self._gain = None
        return state, residuals, False


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """One snapshot's estimate. The tables are made when first asked for."""

    estimator: StateEstimator
    # In per unit and radians, by node and by row of the estimator's equations.
    state: Floats
    row_residuals: Floats
    weights: Floats
    converged: bool

    @cached_property
    def buses(self) -> pd.DataFrame:
        """`vm_pu` and `va_degree` by bus; NaN where a bus is not supplied."""
        network = self.estimator.network
        voltages = network.bus_voltages(self.state, network.supplied).reshape(2, -1).T
        return pd.DataFrame(voltages, pd.Index(network.model.buses, name="bus"), ["vm_pu", "va_degree"])

    @property
    def chi_squared(self) -> float:
        return float(self.weights @ self.row_residuals**2)

    @property
    def degrees_of_freedom(self) -> int:
        return int(np.count_nonzero(self.weights) - 2 * self.estimator.network.supplied.sum())

    @cached_property
    def normalised_residuals(self) -> pd.Series:
        """Each meter's residual over its own standard deviation; NaN for a missing or a critical meter."""
        meters = self.estimator.meters
        rows = slice(len(meters.rows))
        share = Gain(self.estimator.equations.jacobian(self.state), self.weights).redundancy()[rows]
        signs = np.sign(meters.matrix.data[meters.matrix.indptr[:-1]])
        names = [GROUP_SEPARATOR.join(channels) for channels in meters.sources]
        return pd.Series(signs * normalised(self.row_residuals[rows], self.weights[rows], share), names)


def normalised(residuals: Floats, weights: Floats, redundancy: Floats) -> Floats:
    return residuals * np.sqrt(weights / np.where((redundancy < CRITICAL) | (weights == 0), np.nan, redundancy))


def live_rows(equations: Equations, supplied: Flags) -> Flags:
    """The rows that mean something: an unsupplied node has no voltage and no set points."""
    of_node = (equations.quantities <= Quantity.MAGNITUDE) | (equations.places == Place.DEVICES)
    return supplied[equations.nodes] | ~of_node


def _absolute_noise(noise: NoiseSpec | Floats | None, channels: Sequence[str]) -> Floats:
    stated = stated_noise(noise, channels)
    if stated.needs_baseline:
        raise InputError("One snapshot needs its noise as standard deviations in the channels' units, not as shares.")
    return stated.absolute
