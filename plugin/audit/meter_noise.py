"""Each meter's noise and its memory, from the residuals of single steps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from gridsentry.audit.snapshot import Layout
from gridsentry.audit.steps import mean_of
from gridsentry.base.arrays import Flags, Floats, Integers
from gridsentry.conditioning.profile import column_quantiles
from gridsentry.grid.equations import Quantity
from gridsentry.grid.gain import Gain

MAX_ROUNDS = 8
# The weights are kept once no meter's deviation changes by more than this share.
SETTLED = 0.3
# An estimate within this many standard errors of its like's is drawn towards that.
AGREEMENT = 3.5
# A residual counts for at most this multiple of the median square: about seven deviations.
LARGEST_SQUARE = 100.0
# The least share of a meter's noise that must show in its residual.
CHECKED = 0.05
MOST_MEMORY = 0.995
LEAST_STEPS = 4


class Noise(NamedTuple):
    """By row: the deviation of one reading, and how many steps tell as much as one independent reading."""

    sigmas: Floats
    memory: Floats
    # The fit that these weights give, and the share of each row's noise that it leaves in the residual.
    gain: Gain
    redundancy: Floats


def rough_noise(values: Floats, measures: Sequence[str]) -> Floats:
    """An upper bound for each channel, from second differences, which still hold the loads' own noise."""
    own = pd.Series(np.sqrt(_mean_square(np.diff(values, 2, axis=0)) / 6))
    # One that hardly moves may be dead or wrongly scaled, and must not outweigh its like.
    like = own.groupby(list(measures)).transform("median")
    return np.maximum(own.fillna(like), like / 2).to_numpy()


def _mean_square(moves: Floats) -> Floats:
    squares = moves**2
    typical = column_quantiles(squares, 0.5)
    # A coarse meter mostly repeats itself, and then has no median to go by.
    return mean_of(np.minimum(squares, np.where(typical > 0, LARGEST_SQUARE * typical, np.inf), out=squares))


def fitted_noise(
    layout: Layout, gain: Gain, residuals: Floats, steps: Integers, points: int, stated: Floats, bounds: Floats
) -> Noise:
    """Estimate variance components, from the `residuals` that `gain` left of so many points' steps.

    `stated` is NaN where the noise is unknown. `bounds` holds each meter's least deviation, and the one that it
    gets if nothing checks it or its like.
    """
    meters, lost = slice(layout.count), np.isnan(residuals)
    counts, used = (~lost[:, meters]).sum(axis=0), gain.weights > 0
    sigmas = np.where(used, gain.weights, 1) ** -0.5
    kinds = layout.equations.quantities[meters]
    left = residuals
    for remaining in reversed(range(MAX_ROUNDS)):
        shares = gain.redundancy()
        checked = (shares[meters] > CHECKED) & (counts >= LEAST_STEPS * points) & used[meters]
        squares = _mean_square(left)
        memory = _memory(left[:, meters], steps, squares[meters], kinds, checked, points)
        # The points' own means took a part of the noise with them.
        kept = np.maximum(1 - points * memory / np.maximum(counts, 1), 0.5) * np.maximum(shares[meters], CHECKED)
        own = np.sqrt(np.maximum(squares[meters] / kept, 1e-300))
        errors = np.sqrt((memory + 1 / memory) / 2 / np.maximum(counts, 1) / np.maximum(shares[meters], CHECKED))
        new = sigmas.copy()
        for kind in Quantity:
            for is_stated in (True, False):
                like = (kinds == kind) & (np.isfinite(stated) == is_stated)
                new[meters][like] = _among_its_like(
                    own[like], errors[like], checked[like], stated[like], bounds[1, like]
                )
        new[meters] = np.fmax(new[meters], bounds[0])
        if (nominal := layout.is_nominal & used).any() and shares[nominal].sum() > 0.5:
            # Loads move less between steps than their nominal values may be off.
            ratio = (squares * gain.weights)[nominal].sum() / shares[nominal].sum()
            new[nominal] *= np.clip(np.sqrt(ratio), 0.3, 3)
        changes = np.abs(np.log(new / sigmas))[used]
        sigmas = new
        if not remaining or (changes > SETTLED).sum() <= len(changes) // 1000:
            break
        gain = Gain(gain.jacobian, used / sigmas**2, order=gain.order)
        left = np.where(lost, np.nan, gain.unexplained(np.where(lost, 0, residuals).T).T)
    return Noise(sigmas, memory, gain, shares)


def _memory(
    residuals: Floats, steps: Integers, squares: Floats, kinds: Integers, checked: Flags, points: int
) -> Floats:
    """(1 + ρ) / (1 - ρ), with the correlation ρ between neighbouring steps: its like's, or its own if clearly more."""
    moves = np.diff(residuals, axis=0)[np.diff(steps) == 1]
    if len(moves) < LEAST_STEPS * points:
        return np.ones(len(kinds))
    own = np.nan_to_num(1 - _mean_square(moves) / np.maximum(2 * squares, 1e-300))
    # Taking out the points' means makes the residuals look less alike than they are.
    own += (1 + own) * points / len(residuals)
    like = pd.Series(own).where(checked).groupby(kinds).transform("median").fillna(0).to_numpy()
    correlations = np.clip(np.where(checked & (own > like + AGREEMENT / len(moves) ** 0.5), own, like), 0, MOST_MEMORY)
    return (1 + correlations) / (1 - correlations)


def _among_its_like(own: Floats, errors: Floats, checked: Flags, stated: Floats, rough: Floats) -> Floats:
    """Shrink the logarithms towards their median, as far as chance explains their spread. Stated noise only rises."""
    is_stated = np.isfinite(stated).all()
    if not checked.any():
        return stated if is_stated else rough
    logs = np.log(own / stated if is_stated else own)
    middle, error = np.median(logs[checked]), np.median(errors[checked])
    if is_stated and middle < 0.05 + 2 * error / np.sqrt(checked.sum()):
        middle = 0.0
    spread = max((1.48 * np.median(np.abs(logs[checked] - middle))) ** 2 - error**2, 0)
    is_apart = np.abs(logs - middle) > AGREEMENT * np.sqrt(spread + errors**2)
    shrunk = np.where(is_apart, logs, middle + (logs - middle) * spread / (spread + errors**2))
    if is_stated:
        return stated * np.exp(np.maximum(np.where(checked, shrunk, middle), 0))
    return np.where(checked, np.exp(shrunk), np.fmin(rough, np.exp(middle + np.sqrt(spread))))
