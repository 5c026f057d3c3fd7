"""Least squares on the meters and the set points, for the state, the common moves and the changes' parameters."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse

from gridsentry.base.arrays import Floats
from gridsentry.diagnosis.changed_grid import ChangedGrid
from gridsentry.diagnosis.changes import Sizes
from gridsentry.diagnosis.tails import loss, trust
from gridsentry.grid.gain import Gain, trusted_share

# Iterations stop when one gains less χ² than this, and relinearise when one gains over SLOW of the last.
SETTLED, SLOW = 0.5, 0.1
MAX_ITERATIONS = 25
# Outliers are looked for once an iteration has gained less than this for each row.
NEAR = 10.0
# No voltage at all fits meters that all read zero. A state with a magnitude under this is no fit.
COLLAPSED = 0.1
# A pattern of which the other unknowns mimic all but this share of the energy is invisible: the rest is round-off.
INVISIBLE = 1e-9


class Covariance(NamedTuple):
    """Each row's own variance, infinite for one that is missing; and the common factors, with theirs."""

    variances: Floats
    # A column for each factor.
    factors: Floats
    factor_variances: Floats


class Projection:
    """The linear problem at one point. The dense unknowns, the common moves and then θ, form a Schur complement."""

    def __init__(
        self, jacobian: sparse.csr_array, weights: Floats, covariance: Covariance, columns: Floats | None = None
    ) -> None:
        self.gain, self.weights, self.common = Gain(jacobian, weights), weights, len(covariance.factor_variances)
        self._transposed = jacobian.T.tocsr()
        self.columns = covariance.factors if columns is None else np.hstack([covariance.factors, columns])
        self._moves = self.gain.fit(self.columns)
        self._left = self.columns - jacobian @ self._moves
        priors = INVISIBLE * (weights @ self.columns**2) + 1e-12
        priors[: self.common] = 1 / covariance.factor_variances
        self.covariance = np.linalg.inv((self._left.T * weights) @ self._left + np.diag(priors))

    def solve(self, pulls: Floats, dense_pulls: Floats | float = 0.0) -> tuple[Floats, Floats]:
        """The steps of the state and of the dense unknowns, for weighted residuals or each column of them."""
        dense = self.covariance @ (self._left.T @ pulls + dense_pulls)
        return self.gain.solve(self._transposed @ pulls) - self._moves @ dense, dense

    def explained(self, step: Floats, dense: Floats) -> Floats:
        return self.gain.jacobian @ step + self.columns @ dense

    def split(self, residuals: Floats) -> tuple[Floats, Floats]:
        """W r, for the part r of these residuals, or of each column, that no unknown explains; and the dense ones."""
        weights = self.weights if residuals.ndim == 1 else self.weights[:, None]
        step, dense = self.solve(weights * residuals)
        return weights * (residuals - self.explained(step, dense)), dense

    def evidence(self, residuals: Floats) -> Floats:
        return self.split(residuals)[0]

    def information(self, patterns: sparse.csr_array) -> Floats:
        """The covariance of the evidence for these patterns, which are rows."""
        weighted = sparse.csr_array(patterns.multiply(self.weights))
        pulls, dense = weighted @ self.gain.jacobian, weighted @ self._left
        own = (weighted @ patterns.T).toarray()
        information = own - pulls @ self.gain.solve(pulls.T.toarray()) - dense @ self.covariance @ dense.T
        is_visible = information.diagonal() > INVISIBLE * own.diagonal()
        return information * np.outer(is_visible, is_visible)


class Noise(NamedTuple):
    """Rows whose errors follow Student's t. A scale of infinity marks a normal row."""

    degrees: float
    scales: Floats

    def squares(self, residuals: Floats) -> Floats:
        return (residuals / self.scales) ** 2

    def losses(self, residuals: Floats, weights: Floats) -> Floats:
        """Each row's share of χ², where the scales are those of the weights."""
        squares = self.squares(residuals) * (weights > 0)
        return np.where(squares > 0, loss(squares, self.degrees), weights * residuals**2)


class Fit(NamedTuple):
    grid: ChangedGrid
    state: Floats
    parameters: Floats
    common_moves: Floats
    residuals: Floats
    # χ², with each heavy-tailed row at its loss. It is infinite where no state fits.
    cost: float
    projection: Projection

    @property
    def sizes(self) -> Sizes:
        return self.grid.sizes(self.parameters)

    @property
    def covariance(self) -> Floats:
        """Of the parameters."""
        return self.projection.covariance[self.projection.common :, self.projection.common :]


def minimise(
    grid: ChangedGrid,
    targets: Floats,
    covariance: Covariance,
    noise: Noise,
    state: Floats,
    parameters: Floats,
    projection: Projection | None = None,
) -> Fit:
    """Gauss-Newton, reweighted for heavy tails. A `projection` from nearby is kept for as long as that pays."""
    weights = grid.live / covariance.variances
    common, is_robust = len(covariance.factor_variances), np.isfinite(noise.degrees)
    dense, priors = np.zeros((2, common + len(parameters)))
    dense[common:], priors[:common] = parameters, 1 / covariance.factor_variances
    values = grid.values(state, parameters)
    targets = np.where(weights > 0, targets, values)
    last_gain, kept, is_near = np.inf, weights, False
    for iteration in range(MAX_ITERATIONS):
        residuals = grid.healthy.difference(targets, values) - covariance.factors @ dense[:common]
        pulls = weights * residuals
        # Until the state has moved, all meters may be far off together.
        is_near |= last_gain < NEAR * (len(weights) + 100)
        if is_robust and is_near:
            kept = weights * trust(noise.squares(residuals), noise.degrees)
            pulls = kept * residuals
        if projection is None:
            columns = grid.columns(state, dense[common:])
            projection = Projection(grid.jacobian(state, dense[common:]), kept, covariance, columns)
        step, dense_step = projection.solve(pulls, -priors * dense)
        moved = projection.explained(step, dense_step)
        gain, share = float(kept @ moved**2), trusted_share(step)
        state, dense, residuals = state + share * step, dense + share * dense_step, residuals - share * moved
        if not gain > SETTLED + 1e-4 * (pulls @ residuals) and (is_near or not is_robust):
            break
        if gain > SLOW * last_gain and (gain > last_gain or iteration % 2 == 0) and iteration < MAX_ITERATIONS - 1:
            projection = None
        last_gain, values = gain, grid.values(state, dense[common:])
    assert projection
    losses = noise.losses(residuals, weights).sum() if is_robust else weights @ residuals**2
    cost = float(priors @ dense**2 + losses)
    if not state[len(grid.supplied) :][grid.supplied].min(initial=1) > COLLAPSED or np.isnan(cost):
        cost = np.inf
    return Fit(grid, state, dense[common:], dense[:common], residuals, cost, projection)
