"""A move of the readings, and how much of it known directions leave unexplained."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gridsentry.base.arrays import Flags, Floats
from gridsentry.normal.covariance import Covariance
from gridsentry.normal.model import Model
from gridsentry.normal.steps import FACTOR_DISCOUNT

# The same cause moves each channel by up to this share more or less at another operating point.
VARIATION = 0.07
# A mixture of directions counts towards that with weights up to this many deviations.
MAX_WEIGHT = 3.0
# A familiar jump has this deviation in each of its directions, as a share of the largest that the baseline showed.
FAMILIAR_SHARE, MAX_FAMILIAR = 0.7, 64
# Until many are seen, their sizes are taken to scatter as if this many had been off by half of the largest.
PRIOR_JUMPS = 2


class Allowance(NamedTuple):
    """What a known cause may add to a move: any mixture of these directions, and these variances in the channels."""

    directions: Sequence[Floats] = ()
    variances: Floats | float = 0.0

    def share(self, solved: Floats) -> Floats:
        """Its likeliest part of a move, given Σ⁻¹ times that move under a covariance Σ that includes it."""
        return self.variances * solved + sum((direction @ solved) * direction for direction in self.directions)


class Move:
    """A step's estimate in the series, with its variances. Evidence is measured in units of `spread`."""

    def __init__(
        self, model: Model, series: Floats, variances: Floats, spread: Floats | float = 1, missing: Flags | None = None
    ) -> None:
        self.model, self.series, self.variances = model, series, variances
        self.size, self.covariance = model.join(series), model.covariance(variances)
        # How far each channel that was not read may have moved unseen.
        self.unseen = np.zeros(len(self.size))
        if missing is not None and missing.any():
            self.unseen = missing * model.noise * np.abs(self.size / model.noise).max()
            self.covariance = self.covariance.inflated(self.unseen**2)
        self._averaging = np.maximum(model.deviation / np.sqrt(variances), 1)
        self._discount = spread * np.where(np.arange(len(series)) < len(self.size), 1, FACTOR_DISCOUNT)
        self.strongest = float(self.evidence(self.size, self.covariance).max())

    def evidence(self, size: Floats, covariance: Covariance) -> Floats:
        """For each channel and factor, in Gaussian deviations."""
        parts = covariance.channel_evidence(size), covariance.evidence(size, self.model.factor_patterns)
        per_step = np.abs(np.concatenate(parts)) / self._averaging
        return self.model.as_gaussian(per_step) * self._averaging / self._discount

    def explained_by(self, causes: Sequence[Allowance]) -> tuple[Floats, list[Floats]]:
        """The evidence that is left, and each cause's share of the move."""
        every = [direction for cause in causes for direction in cause.directions]
        first = self.covariance.inflated(sum(cause.variances for cause in causes), every).solve(self.size)
        variances = [
            cause.variances
            + sum((VARIATION * min(abs(float(one @ first)), MAX_WEIGHT) * one) ** 2 for one in cause.directions)
            for cause in causes
        ]
        covariance = self.covariance.inflated(sum(variances), every)
        solved = covariance.solve(self.size)
        shares = [Allowance(cause.directions, own).share(solved) for cause, own in zip(causes, variances, strict=True)]
        return self.evidence(self.size, covariance), shares

    def left_by_return(self, change: Floats) -> float:
        """The strongest evidence that is left, if the move undoes this change."""
        covariance = self.covariance.inflated(
            (VARIATION * change) ** 2 + self.covariance.variances / 2, [2 * VARIATION * change]
        )
        return float(self.evidence(self.size + change, covariance).max())

    def deviations_of(self, share: Floats) -> float:
        return float(np.sqrt(max(float(share @ self.covariance.solve(share)), 0)))


def familiar_jumps(jumps: Floats, model: Model) -> Allowance:
    """The directions in which these jumps, a row each, stand out from the noise of their estimates."""
    weights, sizes, directions = np.linalg.svd(jumps / model.noise, full_matrices=False)
    clear = np.flatnonzero(sizes > 2 * np.sqrt(jumps.shape).sum())[:MAX_FAMILIAR]
    reach = FAMILIAR_SHARE * sizes[clear] * np.abs(weights[:, clear]).max(axis=0, initial=0)
    return Allowance(list(reach[:, None] * directions[clear] * model.noise))


def spread_of_sizes(jumps: Floats) -> float:
    """The deviation of the sizes of these jumps, a row each, as a share of the largest."""
    sizes = np.linalg.norm(jumps, axis=1)
    squares = len(sizes) * np.var(sizes / (sizes.max() or 1))
    return float(np.sqrt((squares + PRIOR_JUMPS / 4) / (len(sizes) + PRIOR_JUMPS)))
