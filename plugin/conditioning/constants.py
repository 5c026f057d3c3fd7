"""Channels that never moved in the baseline, and so have no noise to measure a small move against."""

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.conditioning.profile import FLICKER_SHARE, LEAST_MOVES, Profile


class Constants:
    """Holds them at their level through a solver's round-off, and through their last digit once that is known.

    A channel's smallest move is its last digit if it has made it often, and if it is small beside the level.
    """

    def __init__(self, rows: Floats, profile: Profile) -> None:
        """It writes in the rows."""
        self.columns = columns = np.flatnonzero(profile.still)
        self._last = self._levels = np.fmax.reduce(rows[:, columns])
        self._band = self._round_off = profile.round_off[columns]
        self._digit, self._count = FLICKER_SHARE * np.abs(self._levels), np.zeros(len(columns), int)
        rows[:, columns] += self._levels - rows[:, columns]

    def next(self, meters: Floats) -> Floats:
        own = meters[self.columns]
        moved = np.count_nonzero(own != self._levels)
        if not moved and self._last is self._levels:
            return meters
        moves, self._last = np.abs(own - self._last), own if moved else self._levels
        if (small := (moves > self._round_off) & (moves < 1.5 * self._digit)).any():
            self._count = np.where(small & (1.5 * moves < self._digit), 0, self._count) + small
            self._digit = np.where(small, np.minimum(moves, self._digit), self._digit)
            # It flickers by a digit either way, and may have rested at one end of that.
            self._band = np.where(self._count >= LEAST_MOVES, 2.5 * self._digit, self._round_off)
        meters = meters.copy()
        meters[self.columns] = np.where(np.abs(own - self._levels) < self._band, self._levels, own)
        return meters
