"""Each meter's error over time: a level, noise with memory, and outliers. A bad meter is an outlier that persists."""

from collections import deque

import numpy as np

from gridsentry.base.arrays import Flags, Floats
from gridsentry.base.gaussian import MAD_TO_DEVIATION
from gridsentry.conditioning.profile import column_quantiles
from gridsentry.diagnosis.layout import Layout
from gridsentry.diagnosis.least_squares import Noise
from gridsentry.diagnosis.tails import Tails, loss, trust
from gridsentry.grid.equations import Quantity

# The steps over which a level is followed, and over which the innovations' scales are.
LEVEL_STEPS, SCALE_STEPS = 16, 500
# The longest run of innovations that is tested for a bias.
PERSISTENCE_STEPS = 6
# An innovation counts in a scale for at most this many deviations.
LARGEST = 8.0
# A step whose χ² is this many times the median holds an event, and is not learnt from.
OUTLYING = 4.0
LEAST_REDUNDANCY, LONGEST_MEMORY = 1e-3, 0.9


class MeterFilter:
    """Turns residuals into normal scores of their AR(1) innovations, and those back into residuals without outliers.

    Residuals are counted from the baseline's mean.
    """

    def __init__(self, layout: Layout, noise: Floats) -> None:
        self._layout, self.noise, self.tails = layout, noise, Tails()
        # An innovation's variance is its meter's `variances` times its redundancy.
        self.memory, self.variances, self.redundancies, self.steps = 0 * noise, noise**2, np.ones(layout.count), 0
        self._readings = np.full(layout.count, np.nan)
        is_power = layout.equations.quantities[: layout.count] > Quantity.MAGNITUDE
        places = 2 * layout.equations.nodes[: layout.count] + is_power
        _, self._places, self._counts = np.unique(places, return_inverse=True, return_counts=True)
        self._scales = np.full(layout.size, np.inf)
        self.restart(np.zeros(layout.count))

    def restart(self, levels: Floats) -> None:
        self._levels, self._cleaned, self._outliers = levels.copy(), levels.copy(), np.zeros(len(levels))
        self._sums: deque[Floats] = deque([np.zeros(len(levels))], maxlen=PERSISTENCE_STEPS + 1)

    def predict(self, readings: Floats) -> tuple[Floats, Noise]:
        """The residuals that these readings should have, with what is left of earlier outliers; and their noise."""
        meters = slice(len(readings))
        np.copyto(self._readings, readings, where=np.isnan(self._readings))
        self._moves = np.nan_to_num(readings - self._readings)
        own = self._layout.lasting_variances(self._moves)
        # A fit spreads each meter's lasting error over its neighbours.
        self._lasting = own + (1 - self.redundancies) * (np.bincount(self._places, own) / self._counts)[self._places]
        self.centres = self._levels + self.memory * (self._cleaned - self._levels)
        self._scales[meters] = np.sqrt(self.noise**2 * (1 - self.memory**2) + self._lasting)
        return self.centres + self.memory * self._outliers, Noise(self.tails.degrees, self._scales)

    def update(self, innovations: Floats, explained: Floats, present: Flags) -> Floats:
        """Take what a fit left of the last prediction's errors, and return the residuals without outliers.

        The state has `explained` so much of the prediction itself.
        """
        meters, degrees, innovations = slice(len(present)), self.tails.degrees, innovations * present
        # As they would have been if each meter had kept its whole weight.
        kept = trust((innovations / self._scales[meters]) ** 2, degrees)
        self._plain = innovations * (self.redundancies + (1 - self.redundancies) * kept)
        variances = self._floored() * self.redundancies + self.redundancies**2 * self._lasting
        self._standard, self._present = self._plain / np.sqrt(variances), present
        squares = self._standard**2 + 1e-300
        shares = np.sqrt(loss(squares, degrees) / squares) if np.isfinite(degrees) else 1.0
        self._sums.append(self._sums[-1] + shares * self._standard)
        self._outliers = self.memory * self._outliers + (1 - shares) * innovations
        self._cleaned = self.centres - explained + shares * innovations
        self._levels += (self._cleaned - self._levels) / LEVEL_STEPS
        self._readings += self._moves / LEVEL_STEPS
        return self._cleaned

    def learn(self) -> None:
        """From the last update."""
        self.steps += 1
        squares = np.minimum(self._plain**2 / self.redundancies, LARGEST**2 * self._floored())
        self.variances = self.variances + self._present * (squares - self.variances) / min(self.steps, SCALE_STEPS)
        self.tails.add(self._standard[self._present])

    def fit(self, residuals: Floats) -> None:
        """Learn the memory, scales and tails from plain residuals: a row for each step, NaN where missing."""
        levels, errors = np.nan_to_num(column_quantiles(residuals[:LEVEL_STEPS], 0.5)), np.empty_like(residuals)
        spread = np.nan_to_num(column_quantiles(np.abs(residuals - column_quantiles(residuals, 0.5)), 0.5))
        limit = LARGEST * np.maximum(MAD_TO_DEVIATION * spread, self.noise * self.redundancies)
        for step, row in enumerate(residuals):
            errors[step] = row - levels
            levels += np.nan_to_num(np.clip(errors[step], -limit, limit)) / LEVEL_STEPS
        clipped = np.nan_to_num(np.clip(errors / limit, -0.5, 0.5))
        sizes = (clipped**2).sum(axis=1)
        usual = sizes <= OUTLYING * np.median(sizes) + 1 / 2
        usual = usual[1:] & usual[:-1]
        lagged, own = ((clipped[:-1] * other)[usual].sum(axis=0) for other in (clipped[1:], clipped[:-1]))
        pooled, each = lagged.sum() / (own.sum() + 1e-9), lagged / (own + 1e-9)
        # Each meter has the memory of all, but for what its own shows beyond chance.
        chance = np.sqrt((1 - pooled**2) / (usual.sum() + 1))
        self.memory = np.clip(each - np.clip(each - pooled, -chance, chance), 0, LONGEST_MEMORY)
        innovations = (errors[1:] - self.memory * errors[:-1])[usual] / np.sqrt(self.redundancies)
        self.steps, counts = len(innovations), np.isfinite(innovations).sum(axis=0)
        squares = np.nansum(np.minimum(innovations**2, limit**2 / self.redundancies), axis=0)
        self.variances = (squares + LEVEL_STEPS * self.noise**2 * (1 - self.memory**2)) / (counts + LEVEL_STEPS)
        standard = innovations / np.sqrt(self._floored())
        self.tails.add(standard[np.isfinite(standard)])
        self.tails.refit()

    def refit(self, redundancies: Floats) -> None:
        self.redundancies = np.maximum(redundancies[: len(self.noise)], LEAST_REDUNDANCY)
        self.tails.refit()

    def persistence(self) -> Floats:
        """Each meter's score for a bias since each of the latest steps: a row for one step, for two, and so on."""
        sums = np.array(self._sums)
        return np.abs(sums[-1] - sums[-2::-1]) / np.sqrt(np.arange(1, len(sums)))[:, None]

    def _floored(self) -> Floats:
        return np.maximum(self.variances, self.noise**2 * (1 - self.memory**2))
