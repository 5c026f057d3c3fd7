"""How widely evidence really varies on quiet steps that the model has not seen, against theory's one deviation."""

import numpy as np

from gridsentry.base.arrays import Floats

# Samples are forgotten over this many, so that the spread follows the seasons.
MEMORY_SAMPLES = 200
# Theory counts as this many samples.
PRIOR_SAMPLES = 2
# One sample counts as at most this many spreads, or an unseen event would deafen its column.
MAX_SPREADS = 5.0
# A column keeps the spread of its row, unless its own is more than this many standard errors away.
STANDARD_ERRORS = 1.5
# A column that was silent for a while is no calmer than theory says when it returns.
MIN_SPREAD = 0.95


class Spread:
    """Measured by the fourth moment, so that a column with heavy tails does not set the threshold for all."""

    def __init__(self, columns: int, samples_per_independent: Floats) -> None:
        self._moment: Floats = np.ones((len(samples_per_independent), columns))
        self._overlap = np.maximum(samples_per_independent, 1)[:, None]
        self._samples = PRIOR_SAMPLES

    def resize(self, columns: int) -> None:
        self._moment = resized(self._moment, columns)

    def add(self, evidence: Floats, spread: Floats, discount: Floats) -> None:
        """Take evidence that was measured in units of `spread`, which holds a `discount` for bursts."""
        powers = np.minimum(np.abs(evidence), (MAX_SPREADS / discount).astype(evidence.dtype)) * spread
        powers *= powers
        powers *= powers
        self._samples = min(self._samples + 1, MEMORY_SAMPLES)
        self._moment *= 1 - 1 / self._samples
        self._moment += powers * (1 / 3 / self._samples)

    def estimate(self, channels: int) -> Floats:
        own = np.sqrt(np.sqrt(self._moment))
        usual = np.maximum(own[:, :channels].mean(axis=1, keepdims=True), MIN_SPREAD)
        # The fourth root of a normal sample's fourth moment has this relative standard error.
        margin = 1 + STANDARD_ERRORS * np.sqrt(2 / 3 * self._overlap / self._samples)
        return np.maximum(np.clip(usual, own / margin, own * margin), MIN_SPREAD)


def resized(values: Floats, columns: int) -> Floats:
    """A new model may have another number of factors. The last column is the common shift's."""
    kept = np.minimum(np.arange(columns), values.shape[-1] - 1)
    return values[..., np.append(kept[:-1], -1)]
