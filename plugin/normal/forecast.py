"""One-step forecasts of many series at once, each a weighted sum of its own exponential means."""

from functools import lru_cache

import numpy as np
from scipy.fft import irfft, next_fast_len, prev_fast_len, rfft

from gridsentry.base.arrays import Complexes, Floats, Integers

# Time constants of the means. The first is the last value; close short ones let a forecast follow a slope.
MEMORY_STEPS = np.array([1.0, 2, 4, 10, 32, 128, 512])
DECAY = 1 - 1 / MEMORY_STEPS
# Share of a series that fades in and out before its spectrum is taken, against leakage into slow frequencies.
TAPER_SHARE = 0.05
# The prior, noise on a slowly wandering level, is worth this many steps of data.
PRIOR_STEPS = 6
PRIOR_WANDER = 0.1
# The covariance of the errors of the means, for a random walk with unit steps.
WANDER_COVARIANCE = 1 / (1 - np.outer(DECAY, DECAY))

_FADING = DECAY[:, None] ** np.arange(4 * MEMORY_STEPS[-1])[::-1]


def exponential_means(series: Floats) -> Floats:
    """The means after the last row of `series`: a row per time constant."""
    series = series[-_FADING.shape[1] :]
    weights = _FADING[:, -len(series) :]
    return (weights / weights.sum(axis=1, keepdims=True)) @ series


@lru_cache(maxsize=8)
def _responses(length: int) -> tuple[Complexes, Floats, Floats]:
    """For each frequency: the gains from moves to "value less mean", their products, and the prior's spectrum."""
    lag = np.exp(-2j * np.pi * np.arange(length // 2 + 1) / length)[:, None]
    gains = 1 / (1 - DECAY * lag)
    products = (gains[:, :, None] * gains[:, None, :].conj()).real.reshape(len(lag), -1)
    return gains, products / len(lag), np.abs(1 - lag[:, 0]) ** 2 + PRIOR_WANDER / np.sqrt(length)


class Spectra:
    """Of the moves of many series, a column each. It writes in them."""

    def __init__(self, moves: Floats) -> None:
        moves = moves[-prev_fast_len(len(moves), real=True) :]
        self._count = count = len(moves)
        ramp = np.minimum(np.arange(count) + 0.5, np.arange(count)[::-1] + 0.5) / max(TAPER_SHARE * count, 2)
        taper = np.sin(np.pi / 2 * np.minimum(ramp, 1)) ** 2
        self._length = next_fast_len(max(count, 256), real=True)
        moves *= (taper / np.linalg.norm(taper)).astype(moves.dtype)[:, None]
        self._values = rfft(moves, self._length, axis=0, overwrite_x=True)
        self._power = np.square(np.abs(self._values), dtype=float)

    def error_covariances(self) -> Floats:
        """For each series, the covariance of the errors made by forecasting with each mean alone (Whittle)."""
        return (self._power.T @ _responses(self._length)[1]).reshape(-1, len(DECAY), len(DECAY))

    def innovations(self, weights: Floats) -> Floats:
        """The errors that forecasts with these weights would have made, in no particular unit."""
        gains = _responses(self._length)[0].astype(self._values.dtype) @ weights.astype(self._values.dtype)
        gains *= self._values
        return irfft(gains, self._length, axis=0, overwrite_x=True)[: self._count]

    def variogram(self, lags: Integers) -> Floats:
        """The variance of each series' move over each of these lags, a row per lag."""
        half_turns = np.pi * np.maximum(np.arange(len(self._power)), 1e-9) / self._length
        gains = (np.sin(np.outer(lags, half_turns)) / np.sin(half_turns)) ** 2
        return gains @ self._power / len(self._power)


def best_weights(covariances: Floats, steps: int) -> tuple[Floats, Floats]:
    """The weights, summing to one, with the least error (a column per series), and that error's variance."""
    _, products, spectrum = _responses(next_fast_len(max(steps, 256), real=True))
    prior = (spectrum @ products).reshape(covariances.shape[1:])
    # The prior has the size of the roughest part of each series, and at least that of the noise.
    rough = np.maximum(covariances[:, 0, 0] - 2 * covariances[:, 0, 1] + covariances[:, 1, 1], 0)
    share = PRIOR_STEPS / steps
    blended = covariances + (share + 1e-6 * rough)[:, None, None] * prior
    solved = np.linalg.solve(blended, np.ones((len(covariances), len(DECAY), 1)))[..., 0]
    total = solved.sum(axis=1)
    return (solved / total[:, None]).T, 1 / total


def step_response(weights: Floats, steps: int) -> Floats:
    """How much of a unit step is still in the forecast error, by its age."""
    return DECAY ** np.arange(steps)[:, None] @ weights


def slope_errors(weights: Floats, steps: int) -> Floats:
    """For each number of steps unseen: the variance of the error in the next move, in units of the innovation's."""
    means, level, moves = np.zeros(weights.shape), np.ones(weights.shape[1]), [np.zeros(weights.shape[1])]
    for _ in range(1, steps):
        means += (1 - DECAY[:, None]) * (level - means)
        moves.append(np.einsum("ms,ms->s", weights, means) - level)
        level = level + moves[-1]
    # That noise falls back at once is no slope.
    moves[1] = np.maximum(moves[1], 0)
    return np.cumsum(np.square(moves), axis=0)
