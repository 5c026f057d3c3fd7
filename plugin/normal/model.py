"""What is normal: the channels' noise, their common factors, and how well each part can be forecast.

Readings are split into *series*: a remainder per channel, and then the factors. An *innovation* is a series'
one-step forecast error.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from gridsentry.base.arrays import Floats
from gridsentry.conditioning.profile import Profile
from gridsentry.normal.covariance import Covariance
from gridsentry.normal.factors import (
    band_pass,
    common_factors,
    freedom,
    held_out_loadings,
    remaining_noise,
    winsorised,
    with_common_shift,
)
from gridsentry.normal.forecast import WANDER_COVARIANCE, Spectra, best_weights

# Noise and factors depend on each other. A first fit alternates between them; a refit starts from the last.
FIRST_ROUNDS = 5
NOISE_STEPS, PART_STEPS = 768, 128
# No meter is trusted beyond this share of its usual move: below it lies the curvature of the power flow.
CURVATURE_SHARE = 0.01
# A move of one digit is no more than this many deviations, however seldom the channel makes it.
DIGIT_DEVIATIONS = 3.0
# A remainder's forecast leans this much on that of the average remainder.
POOLING = 0.25
# Tails are told from each series' largest few innovations, by how far they pass this many deviations.
TAIL_START, TAIL_RANKS = 2.3, 3
# They may be this much larger by chance. All series have at least the tail that this share of the channels have.
TAIL_CHANCE, TAIL_SHARE = 0.5, 0.25
# A tail that is less than this many times a Gaussian one is not worth drawing in.
TAIL_WORTH = 1.4
# Alarms come from innovations as rare as this many deviations. A heavy tail grows on the way there, as Student's does.
ALARM_DEVIATIONS, TAIL_GROWTH = 4.5, 0.35
# How far the readings wander is known over these numbers of steps.
HORIZONS = 4 ** np.arange(6)
# To measure a change that lasts, the channels are weighted by how they wander over this many steps.
WEIGHTING_STEPS = 64


@dataclass(frozen=True, eq=False)
class Model:
    centre: Floats
    noise: Floats
    # Channels by factors, orthonormal in units of the noise; and each factor's variance there.
    loadings: Floats
    strengths: Floats
    # Per series: the weights of its exponential means, and the deviation of its innovation.
    weights: Floats
    deviation: Floats
    # Per series: the share of a channel's own move that stays in its remainder; 1 for a factor.
    freedom: Floats
    # Per series: how many times further out than Gaussian ones its large innovations lie.
    tails: Floats
    # Per horizon and series: the variance of its move.
    wander: Floats = field(repr=False)

    @property
    def factors(self) -> slice:
        return slice(len(self.centre), None)

    def split(self, moves: Floats) -> Floats:
        """From a move of the readings to one of the series."""
        return split(moves / self.noise, self.loadings)

    def join(self, series: Floats) -> Floats:
        return (series[..., : len(self.centre)] + series[..., self.factors].dot(self.loadings.T)) * self.noise

    def covariance(self, variances: Floats) -> Covariance:
        """That of the channels, where the series have these variances."""
        own = (variances / self.freedom)[: len(self.centre)] * self.noise**2
        return Covariance(own, self.factor_patterns * np.sqrt(variances[self.factors]))

    @cached_property
    def factor_patterns(self) -> Floats:
        return self.loadings * self.noise[:, None]

    @cached_property
    def innovation_covariance(self) -> Covariance:
        return self.covariance(self.deviation**2)

    @cached_property
    def wander_covariance(self) -> Covariance:
        return self.covariance(self.wander_over(WEIGHTING_STEPS))

    def wander_over(self, steps: int) -> Floats:
        """The variance of each series' move over so many steps."""
        place = np.interp(steps, HORIZONS, np.arange(len(HORIZONS)))
        lower = min(int(place), len(HORIZONS) - 2)
        return self.wander[lower] + (place - lower) * (self.wander[lower + 1] - self.wander[lower])

    def wander_of_channels(self, steps: int) -> Floats:
        """The deviation of each channel's move over at least so many steps."""
        return self._channel_wander[min(int(HORIZONS.searchsorted(steps)), len(HORIZONS) - 1)]

    @cached_property
    def _channel_wander(self) -> Floats:
        own = (self.wander / self.freedom)[:, : len(self.centre)]
        return np.sqrt(own + self.wander[:, self.factors] @ self.loadings.T**2) * self.noise

    @cached_property
    def _tail_shape(self) -> tuple[Floats, Floats, Floats]:
        """A tail's slope and intercept, and all that is taken off by its end: further out among more channels."""
        reach = max(ALARM_DEVIATIONS - TAIL_START, len(self.centre) ** 0.25)
        return 1 / self.tails, TAIL_START * (1 - 1 / self.tails), reach * (self.tails - 1)

    def as_gaussian(self, deviations: Floats) -> Floats:
        """Standardised innovations, with heavy tails drawn in until they are as rare as Gaussian ones.

        What lies beyond the tail is no noise, and counts in full.
        """
        slope, intercept, taken_off = self._tail_shape
        sizes = np.abs(deviations)
        return np.copysign(np.maximum(np.minimum(sizes, slope * sizes + intercept), sizes - taken_off), deviations)


def split(scaled: Floats, loadings: Floats) -> Floats:
    factors = scaled.dot(loadings)
    return np.concatenate([scaled - factors.dot(loadings.T), factors], axis=-1)


def fit_model(rows: Floats, profile: Profile, noise: Floats | None) -> Model:
    """Fit on rows without gaps or jumps. `noise` is the last estimate, if any."""
    steps, channels, recent = len(rows) - 1, rows.shape[1], np.diff(rows[-1 - NOISE_STEPS :], axis=0)
    squares = np.einsum("tc,tc->c", recent, recent) / len(recent)
    floor = np.maximum(profile.least_noise, CURVATURE_SHARE * np.sqrt(squares))
    band, independent_rows = band_pass(rows)
    rounds = FIRST_ROUNDS if noise is None else 1
    noise = np.maximum(np.sqrt(squares / 2) if noise is None else noise, floor)
    for _ in range(rounds):
        loadings, variances = common_factors(band / noise, independent_rows, len(rows))
        scaled_by = noise
        noise = np.maximum(noise * remaining_noise(recent, noise, loadings), floor)
    # The same factors, in units of the newest noise. Each keeps its sign from one fit to the next.
    loadings, sizes, _ = np.linalg.svd(
        loadings * np.sqrt(variances) * (scaled_by / noise)[:, None], full_matrices=False
    )
    loadings = with_common_shift(loadings * np.where((loadings**3).sum(axis=0) < 0, -1, 1), np.ones(channels))
    strengths = np.append(sizes**2, np.ones(loadings.shape[1] - len(sizes)))
    free = np.append(freedom(loadings), np.ones(loadings.shape[1]))

    # The factors follow whatever wandered in these very rows, which they cannot in new ones.
    held_out = held_out_loadings(band / noise, len(sizes), steps) or [(range(steps), loadings)]
    spectra = Spectra(winsorised(_moves_of_series(rows, noise, loadings, held_out)))
    # A channel that moves by a digit stays there, which would look like a step if it had no wander of its own.
    roam = np.maximum((profile.digit / DIGIT_DEVIATIONS) ** 2 - squares, 0) / noise**2
    roam = np.append(roam, roam @ loadings**2)
    covariances = spectra.error_covariances() / free[:, None, None] + roam[:, None, None] * WANDER_COVARIANCE
    weights, variance = _forecasts(covariances, channels, steps)
    # A series that never moved is still taken to have its noise.
    variance = np.maximum(variance, np.append(floor / noise, np.zeros(loadings.shape[1])) ** 2) * free
    wander = np.maximum.accumulate(np.maximum(spectra.variogram(HORIZONS), variance))
    tails = _tails(spectra.innovations(weights * np.sqrt(steps / variance)), channels)
    return Model(rows[-1].copy(), noise, loadings, strengths, weights, np.sqrt(variance), free, tails, wander)


def _moves_of_series(rows: Floats, noise: Floats, loadings: Floats, held_out: list[tuple[range, Floats]]) -> Floats:
    """The remainders of each stretch are what its `held_out` loadings leave.

    In units of the noise, single precision is enough, and twice as fast. So are parts that fit the cache.
    """
    moves, loadings = np.empty((len(rows) - 1, sum(loadings.shape)), np.float32), loadings.astype(np.float32)
    for stretch, others in held_out:
        others = others.astype(np.float32)
        for start in stretch[::PART_STEPS]:
            stop = min(start + PART_STEPS, stretch.stop)
            scaled = ((rows[start + 1 : stop + 1] - rows[start:stop]) * (1 / noise)).astype(np.float32)
            moves[start:stop, : len(noise)] = scaled - scaled.dot(others).dot(others.T)
            moves[start:stop, len(noise) :] = scaled.dot(loadings)
    return moves


def _forecasts(covariances: Floats, channels: int, steps: int) -> tuple[Floats, Floats]:
    """Weights and error variances of all series. Remainders borrow the shape of their spectrum from each other."""
    remainders = covariances[:channels]
    size = np.maximum(remainders[:, :1, :1], 1e-9)
    remainders[:] = (remainders + POOLING * size * (remainders / size).mean(axis=0)) / (1 + POOLING)
    weights, variance = best_weights(covariances, steps)
    # Seven weights were chosen to suit these very steps.
    return weights, variance * (1 + len(weights) / steps)


def _tails(innovations: Floats, channels: int) -> Floats:
    """From each series' largest few innovations, and from the largest of each channel taken together."""
    steps, ranks = len(innovations), min(TAIL_RANKS, len(innovations))
    # The largest of a dozen stretches are nearly always the largest of all, and far quicker to find.
    stretches = np.array_split(np.abs(innovations, out=innovations), min(4 * ranks, steps))
    largest = np.sort([stretch.max(axis=0) for stretch in stretches], axis=0)[-ranks:].T
    own = _stretch(largest.mean(axis=1), (ranks / 2 + 0.1) / steps, TAIL_CHANCE)
    shared = _stretch(
        np.quantile(largest[:channels, -1], 1 - TAIL_SHARE), TAIL_SHARE / steps, TAIL_CHANCE / channels**0.5
    )
    tails = np.maximum(own, shared)
    return np.where(tails > TAIL_WORTH, tails, 1)


def _stretch(seen: Floats, chance: float, margin: float) -> Floats:
    """From a level that is passed with this chance, to the much rarer one at which alarms are raised."""
    gaussian = -ndtri(chance / 2)
    ratio = np.maximum(1 + (seen - gaussian - margin) / max(gaussian - TAIL_START, 1), 1)
    return ratio ** (1 + TAIL_GROWTH * max(ALARM_DEVIATIONS - gaussian, 0))
