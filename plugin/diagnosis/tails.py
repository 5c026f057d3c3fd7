"""Heavy-tailed noise: Student's t of unit variance, and the χ² that is as rare as one of its values."""

import numpy as np
from scipy.special import stdtrit

from gridsentry.base.arrays import Floats

# Up to this square, an error counts as a normal one does. The two losses have the same slope there.
CORE = 1.5
DEGREES = np.array([np.inf, 30, 15, 10, 8, 6, 5, 4.5, 4, 3.5, 3])
# The tail is judged at this share of the errors, and at no fewer than this number; and at so many times more.
TAIL_SHARE, TAIL_COUNT, SHOULDER = 3e-4, 6, 25
# Errors over an estimated scale have these degrees even if they are normal.
NEARLY_NORMAL = 100
# The bins of the errors' sizes, in standard deviations.
BIN, BINS = 0.0625, 256


def loss(squares: Floats, degrees: float) -> Floats:
    """The square of each error's normal score, by Wallace's approximation."""
    if np.isinf(degrees):
        return squares
    beyond = np.maximum(squares, CORE)
    return squares - beyond + CORE + (degrees - 0.5) * np.log((degrees - 2 + beyond) / (degrees - 0.5))


def trust(squares: Floats, degrees: float) -> Floats:
    """The slope of that loss: the share of its weight that an error keeps."""
    return np.ones(len(squares)) if np.isinf(degrees) else np.minimum((degrees - 0.5) / (degrees - 2 + squares), 1)


class Tails:
    """Counts standardised errors of all meters together, and finds the lightest tails that allow for them."""

    def __init__(self) -> None:
        self._counts = np.zeros(BINS)
        self.degrees = np.inf

    def add(self, errors: Floats) -> None:
        self._counts += np.bincount(np.minimum(np.abs(errors) / BIN, BINS - 1).astype(int), minlength=BINS)

    def refit(self) -> None:
        """The tails must reach as far as the rarest errors do, and fall as slowly on the way there."""
        total = self._counts.sum()
        rank = max(TAIL_SHARE * total, TAIL_COUNT)
        if total < 2 * SHOULDER * rank:
            return
        edge, shoulder = BIN * np.interp([rank, SHOULDER * rank], np.cumsum(self._counts[::-1]), np.arange(BINS)[::-1])
        # So many values lie beyond a level give or take their root, and normal noise gets the benefit of that.
        # Noise that is not normal is taken for as heavy as it may be.
        counts = np.where(np.isinf(DEGREES), rank - 2 * rank**0.5, rank + 2 * rank**0.5)
        degrees = np.minimum(DEGREES, NEARLY_NORMAL)
        edges, shoulders = (-stdtrit(degrees, each / total / 2) for each in (counts, SHOULDER * rank))
        # Errors that are all small say nothing by their ratio.
        allows = (edges * np.sqrt(1 - 2 / degrees) >= edge) & (
            edges / shoulders >= edge / max(shoulder, shoulders[0] / 2)
        )
        self.degrees = float(DEGREES[np.argmax(allows) if allows.any() else -1])
