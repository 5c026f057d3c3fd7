"""Common factors: the eigenvectors above the Marchenko–Pastur edge, and the noise that they leave."""

import numpy as np
from scipy.linalg import eigh

from gridsentry.base.arrays import Floats
from gridsentry.base.gaussian import marchenko_pastur_edges

# Factors are sought between two time scales. Averaging reveals the weak ones, and taking out what is slower
# than the longer scale keeps the directions that a forecast would follow anyway from crowding them out.
MAX_SMOOTHING_STEPS = 12
BAND_BLOCKS = 14
# A short history is smoothed less, so that it still holds about this many independent rows.
WANTED_ROWS = 60
# The time per step grows with channels times factors.
MAX_FACTORS = 48
# In a short history, channels that wander each by itself look like factors, which then fail on new steps. So each
# factor needs this many steps, unless there are steps for two and the strongest is this many times the edge.
STEPS_PER_FACTOR, CLEAR_EDGES = 10, 10
# Among this many channels or more, the bulk of the eigenvalues shows how far each wanders by itself. Where it is
# this many times the noise, the rows are not independent either, and the bulk is as many times as wide.
MANY_CHANNELS, WANDERING = 16, 2.0
# A channel that is a factor of its own leaves no remainder to measure its noise by.
MIN_FREEDOM, OWN_FACTOR_FREEDOM = 0.02, 0.1
# A move counts as no more than this many times the mean one.
WILD_MEAN_MOVES = 10
# Cross-validation holds out each of up to this many stretches of a history in turn.
FOLDS = 4
# So many channels at a time stay in the processor's cache.
PART_CHANNELS = 128


def band_pass(rows: Floats) -> tuple[Floats, float]:
    """Moving means less a slower trend, scaled to leave unit noise as it is; and how many are independent."""
    half = min(MAX_SMOOTHING_STEPS, len(rows) // WANTED_ROWS) // 2
    if half:
        blocks = rows[len(rows) % half :].reshape(-1, half, rows.shape[1]).sum(axis=1)
        smooth = (blocks[1:] + blocks[:-1]) / np.sqrt(2 * half)
    else:
        smooth = rows
    smooth = smooth - smooth[-1]
    sums = np.vstack([np.zeros(rows.shape[1]), np.cumsum(smooth, axis=0)])
    middle = np.arange(len(smooth))
    first, last = np.maximum(middle - BAND_BLOCKS // 2, 0), np.minimum(middle + BAND_BLOCKS // 2 + 1, len(smooth))
    trend = (sums[last] - sums[first]) / (last - first)[:, None]
    # Means that overlap by half are worth two thirds of their number.
    return smooth - trend, len(smooth) * (2 / 3 if half else 1)


def most_factors(channels: int) -> int:
    return min(MAX_FACTORS, 2 * channels // 3)


def common_factors(band: Floats, independent_rows: float, steps: int) -> tuple[Floats, Floats]:
    """Orthonormal loadings, a column per factor, and each factor's variance in units of the noise."""
    count, channels = band.shape
    wide = channels > count
    variances, vectors = np.linalg.eigh((band @ band.T if wide else band.T @ band) / count)
    edge = marchenko_pastur_edges(channels / independent_rows)[1]
    if channels >= MANY_CHANNELS:
        # The noise's own variance in this band, as the mean of the eigenvalues that do not stand out from it.
        bulk = np.cumsum(variances) / (channels - np.arange(len(variances))[::-1])
        edges = edge * np.where(bulk > WANDERING, WANDERING * bulk, np.maximum(bulk, 1))
        edge = edges[np.flatnonzero(variances <= edges).max(initial=0)]
    clear = variances[-1] > CLEAR_EDGES * edge and steps >= 2 * STEPS_PER_FACTOR
    supported = count if clear else max(steps // STEPS_PER_FACTOR, 1)
    kept = min(int((variances > edge).sum()), most_factors(channels), count // 3, supported)
    variances, vectors = variances[::-1][:kept], vectors[:, ::-1][:, :kept]
    return (band.T @ vectors / np.sqrt(count * variances) if wide else vectors), variances


def held_out_loadings(band: Floats, factors: int, steps: int) -> list[tuple[range, Floats]]:
    """Stretches of the `steps`, each with the loadings that the rest of the band gives.

    A stretch that is shorter than the band's trend is mixed into the rest, so a very short history has none. Nor
    have a few channels: there, other loadings leave each channel another share of its noise.
    """
    if (count := min(FOLDS, len(band) // BAND_BLOCKS)) < 2 or not factors or band.shape[1] < MANY_CHANNELS:
        return []
    wide = band.shape[1] > len(band) * (count - 1) / count
    products, folds = band @ band.T if wide else band.T @ band, np.arange(len(band)) * count // len(band)
    stretches = []
    for fold in range(count):
        rest, own = folds != fold, band[folds == fold]
        left = products[np.ix_(rest, rest)] if wide else products - own.T @ own
        vectors = eigh(left, subset_by_index=(len(left) - factors, len(left) - 1), check_finite=False)[1]
        loadings = with_common_shift(
            np.linalg.qr(band[rest].T @ vectors)[0] if wide else vectors, np.ones(band.shape[1])
        )
        stretches.append((range(fold * steps // count, (fold + 1) * steps // count), loadings))
    return stretches


def freedom(loadings: Floats) -> Floats:
    """The share of each channel's noise that the factors do not take up."""
    return np.maximum(1 - (loadings**2).sum(axis=1), MIN_FREEDOM)


def winsorised(moves: Floats) -> Floats:
    """Cut wild moves down, in place, so that a few cannot set a column's variance."""
    limit = WILD_MEAN_MOVES * np.abs(moves).mean(axis=0)
    return np.maximum(np.minimum(moves, limit, out=moves), -limit, out=moves)


def remaining_noise(moves: Floats, scale: Floats, loadings: Floats) -> Floats:
    """Each channel's noise in units of `scale`, from the part of its moves that the factors do not explain."""
    factors, free, squares = moves @ (loadings / scale[:, None]), freedom(loadings), np.empty(len(scale))
    for start in range(0, len(scale), PART_CHANNELS):
        part = slice(start, start + PART_CHANNELS)
        remainder = moves[:, part] / scale[part]
        remainder -= factors @ loadings[part].T
        squares[part] = np.einsum("tc,tc->c", winsorised(remainder), remainder)
    noise = np.sqrt(squares / (2 * len(moves) * free))
    # Less noise would make a channel that is nearly a factor of its own still more so, and so on down to none.
    return np.where(free > OWN_FACTOR_FREEDOM, noise, np.maximum(noise, 1))


def with_common_shift(loadings: Floats, shift: Floats) -> Floats:
    """Add what is new in the direction `shift` as one more factor."""
    rest = shift - loadings @ (shift @ loadings)
    length = np.linalg.norm(rest)
    if loadings.shape[1] + 2 > len(shift) or length < 1e-3 * np.linalg.norm(shift):
        return loadings
    return np.column_stack([loadings, rest / length])
