"""Evidence of what no step shows: a level or a variance that has left its usual range."""

import numpy as np
from scipy.linalg.blas import dasum

from gridsentry.base.arrays import Floats, Integers
from gridsentry.normal.forecaster import Forecaster
from gridsentry.normal.model import split

# It is brought up to date once in so many steps.
BLOCK_STEPS = 16
# The range of the levels leaves out the latest steps, so that a slide cannot excuse itself.
LATEST_STEPS = 400
# A level scores `AT_MARGIN` when it lies this share of the range beyond it, and more for a level that has had
# time for only a few independent values.
MARGIN, FEW_VALUES, AT_MARGIN = 0.4, 3.0, 5.0
# A holiday in the history must not excuse the next one. The range ends this many times as far from the median as
# all but this share of the levels lie, which is where a normal law's would. It always holds its newest level.
RARE_REACH, RARE_SHARE = 2.0, 0.05
# The variance is a running mean over each of these numbers of blocks.
VARIANCE_BLOCKS = np.array([[1.5], [6.0]])
# A step counts as at most this many deviations there: a larger one is a step.
MAX_DEVIATIONS = 4.0
# The usual variance, and the record of the rises over it, are known from this many blocks ago and fade at this rate.
RECORD_DELAY, FADING = 24, 0.998
# A rise scores `AT_MARGIN` at this many deviations of chance, and at this many times the record.
RISE_DEVIATIONS, RISE_RECORDS = 5.5, 1.5

_BLOCK_MEAN = np.full(BLOCK_STEPS, 1 / BLOCK_STEPS)
# The variance of the logarithm of each running mean, on Gaussian noise.
_CHANCE = 2 / (BLOCK_STEPS * (2 * VARIANCE_BLOCKS - 1))


class LevelRange:
    """For each channel, and each series of the model: the range of its mean over a block, at any time of the cycle."""

    def __init__(self, forecaster: Forecaster) -> None:
        self._model, self._cycle = model, cycle = forecaster.model, forecaster.cycle
        # Operations may take the readings anywhere in their own directions. Recurring jumps get a range for each.
        familiar = len(forecaster.familiar.directions)
        known = (
            np.reshape([*forecaster.familiar.directions, *forecaster.operated], (-1, len(model.noise))) / model.noise
        )
        self._operated = np.linalg.qr(known.T)[0]
        self._familiar = self._operated[:, :familiar]
        reach = np.linalg.norm(known[:familiar] @ self._familiar, axis=0)
        switched = slice(len(model.noise) + len(model.deviation), None)
        until = max(forecaster.history.now - LATEST_STEPS, forecaster.trusted_until)
        rows = cycle.deviations[: max(np.searchsorted(cycle.times, until, side="right"), len(cycle.times) // 4, 1)]
        steps = min(BLOCK_STEPS // 2, len(rows))
        halves = rows[len(rows) % steps :].reshape(-1, steps, rows.shape[1]).mean(axis=1)
        levels = self._columns((halves[1:] + halves[:-1]) / 2 if len(halves) > 1 else halves)
        ranks = np.round(np.array([0, RARE_SHARE, 0.5, 1 - RARE_SHARE, 1]) * (len(levels) - 1)).astype(int)
        least, lower, middle, upper, most = np.sort(levels.T)[:, ranks].T
        low = np.clip(middle - RARE_REACH * (middle - lower), least, levels[-1])
        high = np.clip(middle + RARE_REACH * (upper - middle), levels[-1], most)
        low[switched], high[switched] = least[switched], most[switched]
        # A level that wanders moves little from one block to the next, for its variance.
        moves = np.mean((levels[2:] - levels[:-2]) ** 2, axis=0) if len(levels) > 2 else 0
        values = 1 + len(levels) / 2 * np.minimum(moves / (4 * levels.var(axis=0) + 1e-300), 1)
        # A mean over a block has a part of the noise, but may rest a whole digit away.
        digits = np.tile(forecaster.profile.digit * forecaster.profile.repeats / model.noise, 2)
        least = 2 * np.concatenate([np.ones(len(model.noise)), model.deviation, np.ones(len(reach))]) / BLOCK_STEPS**0.5
        least[: len(digits)] = np.maximum(least[: len(digits)], digits)
        self._centre, self._half = (low + high) / 2, np.maximum((high - low) / 2, least)
        chances = np.log(2 + len(model.noise))
        self._margin = 2 * self._half * (MARGIN + FEW_VALUES * chances / values)
        if familiar:
            # The fewer jumps it has seen, the further the next may go.
            course = (rows + cycle.at(cycle.times[: len(rows)])) / model.noise @ self._familiar
            jumps = (np.abs(np.diff(course, axis=0)) > reach / 2).sum(axis=0)
            self._margin[switched] += reach * FEW_VALUES * chances / (1 + jumps)

    def evidence(self, rows: Floats, times: Integers, changes: Floats, dormant: Floats) -> float:
        """A level is out of range if it is so as it is, without the open `changes`, and without `dormant` ones too."""
        rows = rows - self._cycle.at(times)
        if (plain := self._excess(self._columns(rows.sum(axis=0) / len(rows)))) < AT_MARGIN / 2:
            return plain
        rows = self._columns(rows)
        # Without the extremes, a spike moves no level. Each series loses its own, or tied channels would come apart.
        levels = (rows.sum(axis=0) - rows.max(axis=0) - rows.min(axis=0)) / (len(rows) - 2)
        return min(map(self._excess, levels - self._columns(np.array([0 * changes, changes, changes + dormant]))))

    def _excess(self, levels: Floats) -> float:
        return AT_MARGIN * _largest((np.abs(levels - self._centre) - self._half) / self._margin)

    def _columns(self, levels: Floats) -> Floats:
        scaled = levels / self._model.noise
        switched = scaled.dot(self._familiar)
        if self._operated.size:
            scaled -= scaled @ self._operated @ self._operated.T
        return np.concatenate([scaled, split(scaled, self._model.loadings), switched], axis=-1)


class VarianceRise:
    """For each remainder, the largest factor's square and the mean of all series: oscillation and growing noise."""

    def __init__(self, channels: int) -> None:
        self._channels = channels
        self._usual, self._count = np.ones(channels + 2), 2.0
        self._means = np.ones((len(VARIANCE_BLOCKS), channels + 2))
        self._records = np.zeros_like(self._means)
        self._waiting: list[tuple[Floats, Floats]] = []
        self._weigh()

    def evidence(self, innovations: Floats, trusted: bool) -> float:
        """Take a block, and write in it. Once it is old, or if it is `trusted`, it counts as usual."""
        innovations *= innovations
        each = _BLOCK_MEAN.dot(np.minimum(innovations, MAX_DEVIATIONS**2, out=innovations))
        squares = np.empty(self._channels + 2)
        squares[:-2], squares[-2] = each[: self._channels], max(each[self._channels :].tolist(), default=1)
        squares[-1] = dasum(each) / len(each)
        means, usual = self._means, self._usual
        means += (squares - means) / VARIANCE_BLOCKS
        # A rise that is over must not linger in the longer mean.
        np.minimum(means[1], np.maximum(3.0 * (means[0] - usual), 0.0) + usual, out=means[1])
        rises = np.log(means / np.maximum(usual, 1.0)) * self._weights
        limits = np.maximum(RISE_RECORDS * self._records, RISE_DEVIATIONS)
        self._waiting.append((squares, rises))
        while len(self._waiting) > (0 if trusted else RECORD_DELAY):
            self._learn(*self._waiting.pop(0))
        return AT_MARGIN * (3 * _largest(rises / limits) - 2)

    def start_again(self) -> None:
        self._means[:] = self._usual

    def forget_latest(self) -> None:
        self._waiting.clear()

    def _weigh(self) -> None:
        """From the logarithm of a rise to its deviations."""
        self._weights = np.ones(self._channels + 2) / np.sqrt(_CHANCE + 2 / (BLOCK_STEPS * self._count))
        self._weights[:, -1] *= min(self._channels, 16) ** 0.5

    def _learn(self, squares: Floats, rises: Floats) -> None:
        if self._count < 1 / (1 - FADING) / 4:
            self._count += 1
            self._weigh()
        self._usual += (squares - self._usual) / self._count
        self._records *= FADING
        if _largest(rises) > RISE_DEVIATIONS / RISE_RECORDS:
            shared = np.sort(rises)[:, -1 - self._channels // 10, None]
            self._records = np.maximum(np.maximum(self._records, rises), shared)


def _largest(values: Floats) -> float:
    """Three times as fast as `max` on so few."""
    return values.item(values.argmax())
