"""The unit in which each channel is measured: its noise."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Flags, Floats

# Values are cut off at this many robust deviations, so that a jump does not pass for noise.
CUT_DEVIATIONS = 5.0
# The share of Gaussian values within 1.645 deviations.
BULK_SHARE, BULK_DEVIATIONS = 0.9, 1.645
# A channel that repeats its reading this often is quantised or has a deadband.
REPEAT_SHARE = 0.2
# Smaller moves, relative to a channel's size, are a solver's round-off.
ROUND_OFF = 1e-6
# Moves overstate the noise of a channel that carries a strong signal, so they set only a low floor.
FLOOR_OF_MOVES = 0.1


@dataclass(frozen=True)
class Scaling:
    """Per channel: the unit, and the least deviation that a band may assume."""

    unit: Floats
    floor: Floats
    # Channels that have never moved.
    still: Flags


def fit_scaling(readings: Floats, noise: Floats, least_size: Floats) -> Scaling:
    """Take the stated `noise` where it is above zero, and else estimate it from the moves between readings."""
    moves = np.abs(_moves(readings))
    size = np.fmax(np.fmax.reduce(np.abs(readings), axis=0), least_size)
    round_off = ROUND_OFF * np.where(size > 0, size, ROUND_OFF)
    moved = moves > round_off
    still = ~moved.any(axis=0)
    repeats = (moves == 0).sum(axis=0) > REPEAT_SHARE * np.isfinite(moves).sum(axis=0)
    digit = np.zeros(len(size))
    for channel in np.flatnonzero(repeats & ~still):
        digit[channel] = np.median(moves[moved[:, channel], channel])
    stated = noise > 0
    floor = np.maximum(np.where(stated, noise, round_off), digit / 2)
    unit = floor.copy()
    if not stated.all():
        squares = cut_squares(moves[:, ~stated], floor[~stated])
        unit[~stated] = np.maximum(np.sqrt(mean_of_known(squares) / 2), floor[~stated])
    return Scaling(unit, np.maximum(floor, FLOOR_OF_MOVES * unit), still & ~stated)


def robust_limit(values: Floats, floor: Floats | float) -> Floats:
    """The size beyond which a value is no noise, for each column. NaN is passed over."""
    ranks = (BULK_SHARE * (np.isfinite(values).sum(axis=0) - 1)).astype(int)
    bulk = np.sort(np.abs(values).T)[np.arange(len(ranks)), ranks]
    return CUT_DEVIATIONS * np.fmax(bulk / BULK_DEVIATIONS, floor)


def cut_squares(values: Floats, floor: Floats) -> Floats:
    """Squares that one wild value cannot dominate."""
    return np.minimum(np.abs(values), robust_limit(values, floor)) ** 2


def mean_of_known(values: Floats) -> Floats:
    """The mean over the first axis, passing over NaN; zero where there is nothing else."""
    return np.nansum(values, axis=0) / np.maximum(np.isfinite(values).sum(axis=0), 1)


def _moves(readings: Floats) -> Floats:
    """Each reading minus the one before it, however long ago that was."""
    return readings[1:] - pd.DataFrame(readings).ffill().to_numpy()[:-1]
