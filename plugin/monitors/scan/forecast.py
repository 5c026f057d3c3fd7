"""One-step forecasts of many series at once, each a weighted sum of its own exponential means."""

from functools import lru_cache

import numpy as np
from scipy.fft import next_fast_len, prev_fast_len, rfft

from gridsentry.base.arrays import Floats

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
def _responses(length: int) -> tuple[Floats, Floats]:
    """For each frequency: products of the gains from moves to "value less mean"; and the prior's spectrum."""
    lag = np.exp(-2j * np.pi * np.arange(length // 2 + 1) / length)[:, None]
    gains = 1 / (1 - DECAY * lag)
    products = (gains[:, :, None] * gains[:, None, :].conj()).real.reshape(len(lag), -1)
    return products / len(lag), np.abs(1 - lag[:, 0]) ** 2 + PRIOR_WANDER / np.sqrt(length)


def error_covariances(moves: Floats) -> Floats:
    """For each series, the covariance of the errors made by forecasting with each mean alone (Whittle)."""
    moves = moves[-prev_fast_len(len(moves), real=True) :]
    count = len(moves)
    ramp = np.minimum(np.arange(count) + 0.5, np.arange(count)[::-1] + 0.5) / max(TAPER_SHARE * count, 2)
    taper = np.sin(np.pi / 2 * np.minimum(ramp, 1)) ** 2
    length = next_fast_len(max(count, 256), real=True)
    spectrum = rfft(
        moves * (taper / np.linalg.norm(taper)).astype(moves.dtype)[:, None], length, axis=0, overwrite_x=True
    )
    products, _ = _responses(length)
    power = (np.square(spectrum.real) + np.square(spectrum.imag)).astype(float)
    return (power.T @ products).reshape(-1, len(DECAY), len(DECAY))


def best_weights(covariances: Floats, steps: int) -> tuple[Floats, Floats]:
    """The weights, summing to one, with the least error (a column per series), and that error's variance."""
    products, spectrum = _responses(next_fast_len(max(steps, 256), real=True))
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
