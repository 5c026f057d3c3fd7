"""Variance components: how far each row, and each common factor, moves over one horizon in normal operation."""

import numpy as np

from gridsentry.base.arrays import Floats, Integers
from gridsentry.diagnosis.layout import STATIONS
from gridsentry.diagnosis.signatures import Tests

# One value counts for at most this multiple of its variance: five deviations.
LARGEST_SQUARE = 25.0
# Estimates remember this many independent values. A class's prior counts as the second number of them.
MEMORY, PRIOR_VALUES = 400, 4.0
# A row is like its class unless it differs by this many standard errors.
AGREEMENT = 3.0
# A daily curve is steeper at some hours than on average, and the weather, behind all other factors, comes in gusts.
DAILY_MARGIN, WEATHER_MARGIN = 2.0, 10.0
# A factor's prior counts as this many values.
FACTOR_PRIOR_VALUES = 0.5
_NOTHING = 0, np.zeros(1), np.zeros(1)


class Variances:
    """The rows of one of the `classes` share a ratio to their `priors`. Class 0 is known, and is never learnt."""

    def __init__(self, priors: Floats, floors: Floats, classes: Integers, factor_priors: Floats) -> None:
        self.priors, self.floors, self._classes, self.factor_priors = priors, floors, classes, factor_priors
        self.rows, self.factors = np.maximum(priors, floors), factor_priors
        self.learnt, self.estimates = priors, self.rows
        self._factor_squares: Floats = np.zeros(len(factor_priors))
        # The independent values that the estimates rest on.
        self.values = 0.0
        self._noted: tuple[int, Floats, Floats] = _NOTHING

    def add_factors(self, count: int) -> None:
        """Of unit variance."""
        self.factors, self.factor_priors, self._factor_squares = (
            np.append(each, np.ones(count)) for each in (self.factors, self.factor_priors, self._factor_squares)
        )

    def note(self, evidence: Floats, common_moves: Floats) -> None:
        count, squares, common = self._noted
        self._noted = count + 1, squares + np.minimum(evidence**2, LARGEST_SQUARE), common + common_moves**2

    def learn_noted(self, tests: Tests, worth: float) -> None:
        """Each step that was noted is `worth` so many independent values."""
        (count, squares, common), self._noted = self._noted, _NOTHING
        if count:
            self.learn(tests, squares / count, common / count, count * worth)

    def learn(self, tests: Tests, squares: Floats, common_squares: Floats, values: float) -> None:
        """Take the mean squares of the rows' evidence and of the common moves, worth so many independent values.

        This is MacKay's update: a residual shows only its redundancy's share of a row's variance.
        """
        self.values = min(self.values + values, MEMORY)
        share, projection = min(values / self.values, 1), tests.projection
        variances = 1 / np.maximum(projection.weights, 1e-30)
        seen = tests.redundancies > 0
        self.estimates = self.estimates + share * seen * (variances * squares - self.estimates)
        shown = np.maximum(1 - projection.covariance.diagonal()[: len(self.factors)] / self.factors, 0.01)
        self._factor_squares += share * (common_squares / shown - self._factor_squares)
        margins = np.where(np.arange(len(shown)) > STATIONS, WEATHER_MARGIN, DAILY_MARGIN)
        self.factors = (margins * self.values * self._factor_squares + FACTOR_PRIOR_VALUES * self.factor_priors) / (
            self.values + FACTOR_PRIOR_VALUES
        )
        self.learnt = self._pooled(self.values * tests.redundancies)
        self.rows = np.maximum(self.learnt, self.floors)

    def _pooled(self, freedoms: Floats) -> Floats:
        ratios, pooled = np.maximum(self.estimates / self.priors, 1e-12), self.priors.copy()
        for number in np.unique(self._classes[self._classes > 0]):
            members = self._classes == number
            own, weights = ratios[members], freedoms[members]
            if weights.any():
                # A few lively rows must not widen all the others.
                usual = np.quantile(own, 0.75, weights=weights, method="inverted_cdf")
                total = weights @ np.minimum(own, 2 * usual) + PRIOR_VALUES * min(1, 4 * usual)
                pooled[members] *= total / (weights.sum() + PRIOR_VALUES)
        logs = np.log(ratios * self.priors / pooled)
        errors = AGREEMENT * np.sqrt(2 / np.maximum(freedoms, 1e-6))
        # Too small a variance cries wolf. So a larger one is believed as it is, and a smaller one only in part.
        own = np.where(logs > np.log1p(errors), logs, np.minimum(logs + errors, 0))
        return pooled * np.exp(own * (self._classes > 0))
