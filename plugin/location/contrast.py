"""How far the readings moved between two stretches of steps, and the covariance of that move in normal operation."""

from functools import cache
from typing import NamedTuple

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.normal.covariance import Covariance
from gridsentry.normal.model import HORIZONS, Model

# The lengths of the means on each side. Noise wants a long one, and wander a short one.
WINDOWS = (1, 2, 4, 8, 16, 32, 64)


class Contrast(NamedTuple):
    """The move of a channel that was not read on both sides is NaN."""

    move: Floats
    covariance: Covariance


def contrast_of(model: Model, before: Floats, after: Floats, gap: int = 0, is_step: bool = True) -> Contrast:
    """From the rows on each side, with `gap` steps between them.

    For a step, each series has the window that suits it. Any other course keeps its direction only in a common one.
    """
    windows = WINDOWS if is_step else (len(after),)
    sizes = list(dict.fromkeys((min(steps, len(before)), min(steps, len(after))) for steps in windows))
    variances = np.array([_variogram_weights(*size, gap) for size in sizes]) @ model.wander
    variances = np.maximum(variances, model.deviation**2 / np.array(sizes)[:, 1:])
    moves = _means(after, [size[1] for size in sizes]) - _means(before[::-1], [size[0] for size in sizes])
    unread, best = np.isnan(moves[0]), (variances.argmin(axis=0), np.arange(variances.shape[1]))
    move = model.join(model.split(np.where(unread, 0, moves))[best])
    return Contrast(np.where(unread, np.nan, move), model.covariance(variances[best]))


def _means(rows: Floats, counts: list[int]) -> Floats:
    """Of each channel's first so many readings that are there."""
    is_read = ~np.isnan(rows)
    first = is_read & (is_read.cumsum(axis=0) <= np.array(counts)[:, None, None])
    with np.errstate(invalid="ignore"):
        return np.einsum("wtc,tc->wc", first, np.nan_to_num(rows)) / first.sum(axis=1)


@cache
def _variogram_weights(before: int, after: int, gap: int) -> Floats:
    """The variance of a difference of two means, as a mixture of the variogram's values at the model's horizons."""
    times = np.append(np.arange(-before, 0), gap + np.arange(after))
    weights = np.repeat([-1 / before, 1 / after], [before, after])
    lags = np.abs(times[:, None] - times)
    shares = [np.interp(lags, [0, *HORIZONS], [0, *one]) for one in np.eye(len(HORIZONS))]
    return -np.einsum("i,hij,j->h", weights, shares, weights) / 2
