"""Places whose evidence comes in bursts, as that of a large load that switches does."""

import math

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.conditioning.outages import HABIT
from gridsentry.monitors.scan.spread import resized

# Peaks within this many steps are one burst, such as a start and its stop. Bursts fade over this many steps.
BURST_STEPS, MEMORY_STEPS = 64, 10_000


class Bursts:
    """A column whose evidence keeps passing `level` on quiet steps counts for less, by as much.

    Bursts are too rare to show in a moment of the evidence, and would set the threshold for all columns.
    """

    def __init__(self, level: float) -> None:
        self.level, self.discount = level, np.ones(1)
        # The highest few of each column. The first row takes the burst that is under way.
        self._peaks: Floats = np.zeros((HABIT, 1))
        self._began, self._faded = -BURST_STEPS, 0

    def add(self, evidence: Floats, now: int) -> None:
        if now - self._began >= BURST_STEPS:
            self._peaks, self._began = np.sort(self._peaks, axis=0), now
        self._peaks[0] = np.maximum(self._peaks[0], self.peaks_of(evidence))

    def peaks_of(self, evidence: Floats) -> Floats:
        """Each column's strongest evidence, before its discount."""
        return np.abs(evidence).max(axis=0) * self.discount

    def score(self, peaks: Floats) -> float:
        """What earlier peaks would score now."""
        return float((resized(peaks, len(self.discount)) / self.discount).max())

    def update(self, columns: int, now: int) -> None:
        self._peaks = resized(self._peaks, columns) * math.exp((self._faded - now) / MEMORY_STEPS)
        self.discount, self._faded = np.maximum(self._peaks.min(axis=0) / self.level, 1), now
