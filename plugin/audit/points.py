"""Choosing the steps to audit, and sorting them into operating points."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Flags, Floats, Integers, wrapped
from gridsentry.channels import is_set_point
from gridsentry.conditioning.profile import column_quantiles
from gridsentry.grid.setup import Setup

# A longer recording is audited on stretches that are spread over it.
MOST_STEPS, MOST_READINGS, LEAST_STEPS, STRETCHES = 3000, 10_000_000, 64, 8
# The operating points for a grid of up to so many buses. A larger grid has more meters to tell the same.
POINTS = ((400, 8), (3000, 4), (np.inf, 3))
STEPS_PER_POINT = 10
# Steps are sorted by this many channels, if those move together by this many times what noise could give.
SORTING_CHANNELS, CLEAR_SIGNAL = 200, 30.0
# A reading this many times a channel's range outside that range is no measurement. Nor is this share of a voltage.
WILD_RANGES, DEAD_VOLTAGE = 10.0, 0.3


class Point(NamedTuple):
    """Steps at which the grid was in about the same state, by their places in the window, and its statuses then."""

    steps: Integers
    statuses: Floats


def window_of(rows: Floats, meters: int) -> Integers:
    """The steps that are audited."""
    counts = np.array([np.isfinite(row[:meters]).sum() for row in rows], int)
    steps = np.flatnonzero(counts > (np.median(counts[counts > 0]) / 2 if counts.any() else 0))
    most = min(MOST_STEPS, max(LEAST_STEPS, MOST_READINGS // meters))
    if len(steps) <= most:
        return steps
    length = most // STRETCHES
    starts = np.linspace(0, len(steps) - length, STRETCHES).astype(int)
    return steps[(starts[:, None] + np.arange(length)).ravel()]


def plausible(values: Floats, is_voltage: Flags, is_angle: Flags) -> Floats:
    """Take the common turn out of the angles, and leave out what no healthy grid reads. This changes `values`."""
    values[~np.isfinite(values)] = np.nan
    if is_angle.any():
        angles = values[:, is_angle]
        first = angles[np.isfinite(angles).sum(axis=1).argmax()]
        turns = np.angle(np.nansum(np.exp(1j * np.radians(angles - first)), axis=1), deg=True)
        angles = angles - turns[:, None]
        middle = np.angle(np.nansum(np.exp(1j * np.radians(angles)), axis=0), deg=True)
        values[:, is_angle] = middle + wrapped(angles - middle, 360)
    low, high = column_quantiles(values, [0.02, 0.98])
    reach = WILD_RANGES * np.maximum(high - low, np.maximum(np.abs(low), np.abs(high)) * ~is_voltage)
    lowest = np.where(is_voltage & (low >= 0), np.maximum(low - reach, DEAD_VOLTAGE * high), low - reach)
    values[((values < lowest) | (values > high + reach)) & (reach > 0)] = np.nan
    return values


def operating_points(setup: Setup, values: Floats, statuses: Floats, noise: Floats) -> list[Point]:
    """Points of the commonest settings of the statuses, split until there are enough. The commonest comes first."""
    most = next(count for buses, count in POINTS if len(setup.model.buses) <= buses)
    statuses = pd.DataFrame(statuses).ffill().bfill().to_numpy(float)
    of_the_model = np.array([not is_set_point(name) for name in setup.statuses], bool)
    _, settings, counts = np.unique(
        np.nan_to_num(statuses[:, of_the_model]), axis=0, return_inverse=True, return_counts=True
    )
    # A setting of a few steps is worth a point only where all are so brief.
    commonest = np.argsort(-counts, kind="stable")[: 2 * most]
    commonest = commonest[counts[commonest] >= min(STEPS_PER_POINT, counts.max() / 2)]
    groups: list[Integers] = [np.flatnonzero(settings.ravel() == setting) for setting in commonest]

    picked = slice(None, None, -(-values.shape[1] // SORTING_CHANNELS))
    frame = pd.DataFrame(values[:, picked]).ffill().bfill().fillna(0).to_numpy()
    scales = np.hypot(np.nan_to_num(noise[picked]), 0.1 * frame.std(axis=0))
    moves = (frame - frame.mean(axis=0)) / np.where(scales > 0, scales, 1)
    while len(groups) < max(most, len(commonest) + most // 2):
        largest = max(range(len(groups)), key=lambda number: len(groups[number]))
        if len(groups[largest]) < 2 * STEPS_PER_POINT:
            break
        groups[largest : largest + 1] = _halves(groups[largest], moves)
    return [Point(steps, statuses[steps[0]]) for steps in groups]


def _halves(steps: Integers, moves: Floats) -> list[Integers]:
    """Split along the principal direction, or else by time: sorting by noise would put that noise into the means."""
    own = moves[steps] - moves[steps].mean(axis=0)
    along = own[:, own.var(axis=0).argmax()]
    for _ in range(8):
        direction = along @ own
        along = own @ direction / max(np.linalg.norm(direction), 1e-300)
    noise_edge = (1 + np.sqrt(own.shape[1] / len(own))) ** 2
    order = np.argsort(along) if along.var() > CLEAR_SIGNAL * noise_edge else np.arange(len(steps))
    return [np.sort(half) for half in np.array_split(steps[order], 2)]
