"""What is normal: the channels' noise, their common factors, and how well each part can be forecast.

Readings are split into *series*: a remainder per channel, two spare places, and the factors. Evidence has a
*column* for each series, and empty ones for factors that a later model may have.
The spare places hold what concerns all channels: a common shift, and a rise in variance.
"""

from dataclasses import dataclass

import numpy as np

from gridsentry.base.arrays import Flags, Floats
from gridsentry.monitors.scan.factors import (
    band_pass,
    common_factors,
    freedom,
    most_factors,
    remaining_noise,
    with_common_shift,
)
from gridsentry.monitors.scan.forecast import WANDER_COVARIANCE, best_weights, error_covariances

SPARE = 2
# Noise and factors depend on each other. A first fit alternates between them; a refit starts from the last.
FIRST_ROUNDS = 5
NOISE_STEPS = 768
# About this many channels tell whether the noise has heavy tails.
SAMPLED_CHANNELS = 24
# A remainder's forecast leans this much on that of the average remainder.
POOLING = 0.25
# A change in the grid moves a channel together with those that usually move with it. Its expected pattern
# adds each factor with a weight that grows as this power of its variance, up to a limit.
PATTERN_POWER = 0.4
MAX_PATTERN_WEIGHT = 4.0
# A factor whose kurtosis is above this counts as livelier than its variance says, in proportion and up to a limit.
CALM_KURTOSIS, MAX_BURSTINESS = 3.0, 3.0


@dataclass(frozen=True, eq=False)
class Model:
    centre: Floats
    noise: Floats
    # Channels by factors, in units of the noise.
    loadings: Floats
    # Per series: the weights of its exponential means, and the deviation of its forecast error.
    weights: Floats
    deviation: Floats
    # Per series: the weight that a standardised forecast error deserves, as evidence of a unit change.
    trust: Floats
    # Factors by columns: how far the change that a column looks for moves each factor.
    patterns: Floats
    # How much heavier than normal the tails of the factors, or of the noise, are: 1 for a normal law.
    burstiness: float
    # Per channel: whether it has shown anything but noise.
    lively: Flags

    @property
    def factors(self) -> slice:
        return slice(len(self.centre) + SPARE, None)

    def split(self, rows: Floats) -> Floats:
        return split((rows - self.centre) / self.noise, self.loadings)

    def join(self, series: Floats) -> Floats:
        """The change in the readings that a change in the series stands for."""
        return (series[: len(self.centre)] + self.loadings @ series[self.factors]) * self.noise


def split(scaled: Floats, loadings: Floats) -> Floats:
    factors = scaled @ loadings
    channels = len(loadings)
    series = np.zeros((*scaled.shape[:-1], channels + SPARE + loadings.shape[1]), scaled.dtype)
    np.subtract(scaled, factors @ loadings.T, out=series[..., :channels])
    series[..., channels + SPARE :] = factors
    return series


def fit_model(rows: Floats, floor: Floats, wander: Floats, noise: Floats | None, real_share: float = 1) -> Model:
    """Fit on rows without gaps, of which `real_share` were read and the rest drawn as straight lines.

    `floor` and `wander` are what each channel is allowed at least, and `noise` is the last estimate, if any.
    """
    centre, channels = rows[-1].copy(), rows.shape[1]
    recent = np.diff(rows[-NOISE_STEPS:], axis=0)
    band, independent_rows = band_pass(rows)
    rounds = FIRST_ROUNDS if noise is None else 1
    noise = np.maximum(np.sqrt((recent**2).mean(axis=0) / 2) if noise is None else noise, floor)
    for _ in range(rounds):
        loadings, variances = common_factors(band / noise, independent_rows, len(rows))
        scaled_by = noise
        noise = np.maximum(noise * remaining_noise(recent / noise, loadings), floor)
    # The same factors, in units of the newest noise.
    loadings, stretch, _ = np.linalg.svd(
        loadings * np.sqrt(variances) * (scaled_by / noise)[:, None], full_matrices=False
    )
    # A factor keeps its sign from one fit to the next.
    loadings *= np.where((loadings**3).sum(axis=0) < 0, -1, 1)
    shift = np.ones(channels)
    loadings = with_common_shift(loadings, shift)

    # In units of the noise, single precision is enough, and twice as fast.
    moves = np.diff(rows, axis=0)
    moves = np.multiply(moves, 1 / noise, out=np.empty(moves.shape, np.float32), casting="same_kind")
    series_moves = split(moves, loadings.astype(np.float32))
    covariances = error_covariances(series_moves) / real_share
    free = freedom(loadings)
    remainders = covariances[:channels] / free[:, None, None]
    roam = (wander / noise) ** 2
    remainders += roam[:, None, None] * WANDER_COVARIANCE
    covariances[channels + SPARE :] += (roam @ loadings**2)[:, None, None] * WANDER_COVARIANCE
    weights, variance = _forecasts(remainders, covariances[channels:], len(moves))
    bursts = _burstiness(series_moves[:, channels + SPARE :], band @ (loadings / noise[:, None]))
    variance[channels + SPARE :] *= bursts
    share = np.concatenate([free, np.ones(len(variance) - channels)])
    trust = np.sqrt(share / variance)
    trust[channels : channels + SPARE] = 0

    emphasis = np.ones(loadings.shape[1])
    emphasis[: len(stretch)] += np.minimum(np.maximum(stretch**2 - 1, 0) ** PATTERN_POWER, MAX_PATTERN_WEIGHT)
    patterns = np.zeros((loadings.shape[1], channels + SPARE + most_factors(channels) + 1))
    patterns[:, :channels] = (loadings * emphasis).T
    patterns[:, channels] = shift @ loadings / np.linalg.norm(shift)
    patterns[:, channels + SPARE : len(variance)] = np.eye(loadings.shape[1])
    return Model(
        centre,
        noise,
        loadings,
        weights,
        np.sqrt(variance * share),
        trust,
        patterns,
        max(
            float(np.median(_burstiness(series_moves[-NOISE_STEPS:, : channels : 1 + channels // SAMPLED_CHANNELS]))),
            bursts.sum() / max(len(bursts), 1),
        ),
        (band**2).mean(axis=0) / noise**2 > 0.9 + np.sqrt(2 / independent_rows),
    )


def _burstiness(*samples: Floats) -> Floats:
    """How many times its variance to assume for each series, so that its bursts are no news: from its kurtosis."""
    squares = [np.square(sample, dtype=float) + 1e-9 for sample in samples]
    kurtosis = np.max([(square**2).mean(axis=0) / square.mean(axis=0) ** 2 for square in squares], axis=0)
    return np.clip(kurtosis / CALM_KURTOSIS, 1, MAX_BURSTINESS)


def _forecasts(remainders: Floats, others: Floats, steps: int) -> tuple[Floats, Floats]:
    """Weights and error variances of all series. Remainders borrow the shape of their spectrum from each other."""
    size = np.maximum(remainders[:, :1, :1], 1e-9)
    pooled = (remainders + POOLING * size * (remainders / size).mean(axis=0)) / (1 + POOLING)
    weights, variance = best_weights(np.concatenate([pooled, others]), steps)
    # Seven weights were chosen to suit these very steps.
    return weights, variance * (1 + len(weights) / steps)
