"""Counters, such as energy meters, which only ever rise and so have no level that a monitor could learn."""

from collections.abc import Sequence

import numpy as np

from gridsentry.base.arrays import Floats, Integers
from gridsentry.channels import parse_channel
from gridsentry.conditioning.gaps import moves_of

# A counter rises in this many steps of the baseline, and this share of them. It may fall once, in an outage or a reset.
LEAST_RISES, RISING_SHARE = 40, 1 / 3


class Counters:
    """Each reads as its rise per step. The meters of a grid are known to be none."""

    def __init__(self, rows: Floats, names: Sequence[str], skipped: Integers) -> None:
        """It writes in the rows."""
        moves = moves_of(rows)
        read = np.isfinite(moves).sum(axis=0)
        rising = (moves > 0).sum(axis=0) >= np.maximum(LEAST_RISES, RISING_SHARE * read)
        rising &= (moves < 0).sum(axis=0) <= 1
        self.columns: Integers = np.array(
            [one for one in np.flatnonzero(rising).tolist() if not parse_channel(names[one])], int
        )
        # The mean rise over a longer gap says little of its last step.
        self._longest_idle = 2 * len(rows) / read[self.columns]
        self._last, self._idle = np.full(len(self.columns), np.nan), np.zeros(len(self.columns))
        if len(self.columns):
            rows[:] = list(map(self.next, rows, skipped))

    def next(self, meters: Floats, skipped: int) -> Floats:
        counts, meters = meters[self.columns], meters.copy()
        self._idle += skipped + 1
        meters[self.columns] = np.where(self._idle > self._longest_idle, np.nan, (counts - self._last) / self._idle)
        read = ~np.isnan(counts)
        self._last[read], self._idle[read] = counts[read], 0
        return meters
