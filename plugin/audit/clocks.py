"""Meters whose clocks are off: they agree with what the others say of them only some steps later."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from gridsentry.audit.meter_noise import Noise
from gridsentry.audit.snapshot import Layout
from gridsentry.audit.steps import mean_of
from gridsentry.base.arrays import Floats, Integers

MOST_STEPS, MOST_CANDIDATES, LEAST_READINGS = 100, 24, 16
# The right lag must shrink the variance of the disagreement this many times, and remove this much χ².
LEAST_RATIO, LEAST_GAIN = 1.1, 30.0
# Meters that hold their readings make another seem early, or slightly late. The ratio rises by so much, times the
# share of readings that are held.
EARLY_RATIO, SLIGHT_RATIO, LATE_RATIO = 10.0, 3.0, 0.7
SLIGHT_STEPS = 2
# From this ratio on, no error of the model explains a late clock.
PLAIN_RATIO = 3.0
# A meter is tried if its residual follows its slope by this many standard errors, or is this many times its like's.
FOLLOWS_SLOPE, NOISY = 4.0, 2.0
# Slopes are taken over so many steps to either side: for quick readings, and for smooth ones.
SLOPE_SPANS = (1, 6)
# One wrong clock shows in all meters whose residuals are correlated with its own by more than this.
NEIGHBOURS = 0.2


class Lag(NamedTuple):
    steps: int
    # The χ² that it removes from a clock that is right, and from the lag that was assumed.
    gain: float
    news: float
    is_plain: bool = False


def find_lags(
    layout: Layout,
    noise: Noise,
    steps: Integers,
    residuals: Floats,
    values: Floats,
    read: Callable[[int, Integers], Floats],
    assumed: Mapping[int, int],
) -> dict[int, Lag]:
    """The lags by channel, those `assumed` so far included if they still hold.

    `residuals` and `values` have a row for each of `steps`. `read` gives a channel's raw readings at any steps.
    """
    lost, matrix = np.isnan(residuals), layout.meters.matrix
    left = noise.gain.unexplained(np.where(lost, 0, residuals).T).T
    left[lost] = np.nan
    single = np.flatnonzero(np.diff(matrix.indptr) == 1)
    row_of = dict(zip(matrix.indices[matrix.indptr[single]].tolist(), single.tolist(), strict=True))
    suspects = matrix.indices[matrix.indptr[_suspects(layout, noise, single, left, values)]].tolist()
    found, held = {}, float(np.mean(values[1:] == values[:-1])) if len(values) > 1 else 0.0
    for channel in dict.fromkeys([*assumed, *suspects]):
        if (row := row_of.get(channel)) is not None:
            # What the other meters say that it should read.
            told = (
                values[:, channel] - left[:, row] / max(noise.redundancy[row], 1e-6) / matrix.data[matrix.indptr[row]]
            )
            found[channel] = _best_lag(told, steps, channel, read, assumed.get(channel, 0), held)
    lags = {channel: lag._replace(steps=assumed[channel]) for channel, lag in found.items() if channel in assumed}
    shown = np.zeros(len(noise.sigmas))
    # Clocks are far more often late than early.
    for channel, lag in sorted(found.items(), key=lambda item: -item[1].news * (2 if item[1].steps >= 0 else 1)):
        row = row_of[channel]
        if lag.news > 0 and shown[row] < NEIGHBOURS:
            lags[channel] = lag
            effect = noise.gain.unexplained(np.eye(1, len(shown), row)[0]) * noise.sigmas[row] / noise.sigmas
            shown += np.abs(effect) / np.sqrt(np.maximum(noise.redundancy * noise.redundancy[row], 1e-12))
    return {channel: lag for channel, lag in lags.items() if lag.steps}


def _suspects(layout: Layout, noise: Noise, rows: Integers, residuals: Floats, values: Floats) -> Integers:
    matrix = layout.meters.matrix
    rows = rows[(noise.redundancy[rows] > 0.02) & (noise.gain.weights[rows] > 0)]
    if not len(rows) or len(values) < LEAST_READINGS:
        return rows[:0]
    own, left = values[:, matrix.indices[matrix.indptr[rows]]], residuals[:, rows]
    left = np.nan_to_num(left - mean_of(left))
    follows = np.zeros(len(rows))
    for span in SLOPE_SPANS:
        slopes, inner = np.nan_to_num(own[2 * span :] - own[: -2 * span]), left[span:-span]
        sizes = np.sqrt(np.einsum("ij,ij->j", slopes, slopes) * np.einsum("ij,ij->j", inner, inner) / len(inner))
        follows = np.maximum(follows, np.abs(np.einsum("ij,ij->j", slopes, inner)) / np.maximum(sizes, 1e-300))
    kinds, noisy = layout.equations.quantities[rows], noise.sigmas[rows].copy()
    for kind in np.unique(kinds):
        noisy[kinds == kind] /= np.median(noisy[kinds == kind])
    chosen = [
        order[figures[order] > least]
        for figures, least in ((follows, FOLLOWS_SLOPE), (noisy, NOISY))
        for order in [np.argsort(-figures)[:MOST_CANDIDATES]]
    ]
    return rows[np.concatenate(chosen)]


def _best_lag(
    told: Floats, steps: Integers, channel: int, read: Callable[[int, Integers], Floats], now: int, held: float
) -> Lag:
    reach = max(min(MOST_STEPS, len(steps) // 8), abs(now))
    lags = np.arange(-reach, reach + 1)
    series = read(channel, np.arange(-reach - 1, steps[-1] + reach + 1))
    # A reading that a deadband holds is late by its nature, so only fresh ones count.
    fresh = np.where(series[1:] != series[:-1], series[1:], np.nan)
    known = np.isfinite(told)
    shifted = fresh[steps[known] + reach + lags[:, None]]
    used = np.isfinite(shifted)
    counts = used.sum(axis=1)
    if counts[reach] < LEAST_READINGS:
        return Lag(now, 0.0, 0.0)
    own, other = (
        (part - (part * used).sum(axis=1, keepdims=True) / np.maximum(counts, 1)[:, None]) * used
        for part in (np.nan_to_num(shifted), told[known])
    )
    # A straight line between the two allows for a wrong sign, scale or offset besides.
    slopes = (own * other).sum(axis=1) / np.maximum((other**2).sum(axis=1), 1e-300)
    misses = own - slopes[:, None] * other
    # Absolute misses, since the tails may be heavy.
    variances = np.where(counts >= LEAST_READINGS, (np.abs(misses).sum(axis=1) / np.maximum(counts, 1)) ** 2, np.inf)
    variances = np.maximum(variances, 1e-300)
    best = int(variances.argmin())
    ratio_needed = EARLY_RATIO if lags[best] < 0 else SLIGHT_RATIO if lags[best] <= SLIGHT_STEPS else LATE_RATIO
    least = LEAST_RATIO + (lags[best] < 0) + held * ratio_needed
    errors = misses[best][used[best]]
    memory = np.clip(errors[1:] @ errors[:-1] / max(errors @ errors, 1e-300), 0, 0.9)
    independent = counts[best] * (1 - memory**2) / (1 + memory**2)

    def gain_over(lag: int) -> float:
        ratio = min(variances[reach + lag] / variances[best], 1e12)
        gain = independent * (ratio - 1)
        return float(gain) if ratio > least and independent * np.log(ratio) > LEAST_GAIN else 0.0

    if not gain_over(0):
        return Lag(0, 0.0, LEAST_GAIN if now else 0.0)
    news = independent * np.log(variances[reach + now] / variances[best])
    return Lag(int(lags[best]), gain_over(0), news, lags[best] > 0 and variances[reach] > PLAIN_RATIO * variances[best])
