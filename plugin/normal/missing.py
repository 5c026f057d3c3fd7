"""Missing readings: what the other channels say they would have been, and channels that come back."""

import numpy as np

from gridsentry.base.arrays import Flags, Floats
from gridsentry.normal.filter import Filter, Inflation
from gridsentry.normal.model import Model

# A channel that was away for this many steps may have wandered from its forecast in good faith.
AWAY_STEPS = 3
# It is allowed this many times its usual wander's variance, since that is a mean over calm and lively hours.
WANDER_MARGIN = 6.0
GUESS_DEVIATIONS = 6.0
# A model knows a channel from this many readings of the baseline. One that comes later waits for more.
LEAST_READINGS, FIRST_READINGS = 5, 48


class Missing:
    """`unknown` marks the channels that the model has no readings of. They count as missing."""

    def __init__(self, rows: Floats) -> None:
        self.unknown: Flags = np.count_nonzero(~np.isnan(rows), axis=0) < LEAST_READINGS
        self._away, self._counts = np.zeros((2, rows.shape[1]), int)
        self._last = np.zeros(rows.shape[1])
        self._first = np.zeros((FIRST_READINGS, rows.shape[1] * self.unknown.any()))
        # Whether even a step without gaps must pass through `fill`.
        self.watchful = bool(self.unknown.any())

    @property
    def arrived(self) -> Flags:
        return self.unknown & (self._counts >= FIRST_READINGS)

    def first_readings(self, arrived: Flags) -> Floats:
        """The latest readings of these channels, which are known from now on."""
        self.unknown, self._away[arrived] = self.unknown & ~arrived, 0
        order = (np.arange(FIRST_READINGS)[:, None] + self._counts[arrived]) % FIRST_READINGS
        return np.take_along_axis(self._first[:, arrived], order, axis=0)

    def fill(self, values: Floats, follower: Filter, blind_steps: int) -> tuple[Floats, Flags, Inflation | None]:
        """The step without gaps, which readings are made up, and the allowance for those that were away."""
        model, absent = follower.model, np.isnan(values)
        if self.watchful and (new := np.flatnonzero(self.unknown & ~absent)).size:
            self._first[self._counts[new] % FIRST_READINGS, new] = values[new]
            self._counts[new] += 1
        missing, away = absent | self.unknown, self._away + blind_steps
        back = ~missing & (away >= (1 if blind_steps else AWAY_STEPS))
        self._away, self.watchful = (away + 1) * missing, bool(np.count_nonzero(missing))
        if self.watchful:
            forecast, values = follower.forecast(), values.copy()
            guess = forecast[missing] + model.innovation_covariance.fill(values - forecast, missing)
            # Guesses feed on each other, so they are held to how far a channel can have gone.
            self._last = np.where(away == blind_steps, forecast, self._last)
            last, reach = self._last[missing], GUESS_DEVIATIONS * model.wander_of_channels(self._away.max())[missing]
            values[missing] = np.minimum(np.maximum(guess, last - reach), last + reach)
        return values, missing, _allowance(model, back, int(away[back].max())) if np.count_nonzero(back) else None


def _allowance(model: Model, back: Flags, steps: int) -> Inflation:
    """Each series may have wandered as far as it depends on the channels that are back."""
    squares = model.loadings**2
    factors = back @ squares
    shares = np.append(np.maximum(back, squares @ factors), factors)
    wander = np.maximum(model.wander_over(steps + 1) - model.wander_over(1), 0)
    return Inflation(WANDER_MARGIN * shares * wander / model.deviation**2, round(steps * back.mean()))


def interpolated(rows: Floats, noise: Floats, random: np.random.Generator) -> Floats:
    """A first guess at the gaps of a baseline: straight lines, with some of the channel's noise."""
    rows, steps = rows.copy(), np.arange(len(rows))
    for column in np.flatnonzero(np.isnan(rows).any(axis=0)):
        gaps = np.isnan(rows[:, column])
        line = 0 if gaps.all() else np.interp(steps[gaps], steps[~gaps], rows[~gaps, column])
        rows[gaps, column] = line + noise[column] * random.standard_normal(gaps.sum())
    return rows
