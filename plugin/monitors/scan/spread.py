"""How widely evidence really varies on quiet steps that the model has not seen, against theory's one deviation."""

from collections import deque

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
# Slow evidence is scaled so that a column's record on quiet steps reads as this many deviations. Real loads have
# lively hours and seasons, and there are too few of them in any history to fit a law to.
RECORD_DEVIATIONS = 3.2
# Every column is held to the record of this share of the columns, at least.
RECORD_SHARE = 0.9
# Even on pure noise slow evidence counts for less, to leave most of the budget to steps.
SLOW_DISCOUNT = 1.1
# Records count only this many samples later, so that a drift cannot excuse itself; and they fade at this rate.
RECORD_DELAY, RECORD_FADING = 24, 0.999


class Spread:
    """Measured by the fourth moment, so that a column with heavy tails does not set the threshold for all."""

    def __init__(self, columns: int, samples_per_independent: Floats) -> None:
        self._moment = np.ones((len(samples_per_independent), columns))
        self._overlap = np.maximum(samples_per_independent, 1)[:, None]
        self._samples = PRIOR_SAMPLES

    def add(self, evidence: Floats, spread: Floats) -> None:
        """Take evidence that was measured in units of `spread`."""
        square = np.minimum(evidence * evidence, MAX_SPREADS**2) * spread * spread
        self._samples = min(self._samples + 1, MEMORY_SAMPLES)
        self._moment += (square * square / 3 - self._moment) / self._samples

    def estimate(self, channels: int) -> Floats:
        own = np.sqrt(np.sqrt(self._moment))
        usual = np.maximum(own[:, :channels].mean(axis=1, keepdims=True), MIN_SPREAD)
        # The fourth root of a normal sample's fourth moment has this relative standard error.
        margin = 1 + STANDARD_ERRORS * np.sqrt(2 / 3 * self._overlap / self._samples)
        return np.maximum(np.clip(usual, own / margin, own * margin), MIN_SPREAD)


class Records:
    """The spread of slow evidence, from the highest that each column has shown on quiet steps."""

    def __init__(self, rows: int, columns: int) -> None:
        self._records = np.zeros((rows, columns))
        self._waiting: deque[Floats] = deque()

    def add(self, evidence: Floats, trusted: bool) -> None:
        self._waiting.append(evidence)
        while len(self._waiting) > (0 if trusted else RECORD_DELAY):
            self._records = np.maximum(self._records * RECORD_FADING, self._waiting.popleft())

    def forget_waiting(self) -> None:
        self._waiting.clear()

    def estimate(self, channels: int) -> Floats:
        rank = int(RECORD_SHARE * (channels - 1))
        shared = np.partition(self._records[:, :channels], rank, axis=1)[:, rank, None]
        return np.maximum(np.maximum(self._records, shared) / RECORD_DEVIATIONS, SLOW_DISCOUNT)
