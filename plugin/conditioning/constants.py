"""Channels that never moved in the baseline, and so have no noise to measure a small move against."""

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.conditioning.profile import FLICKER_SHARE, LEAST_MOVES, Profile

# Moves within this ratio of each other are the same digit.
DIGIT_MARGIN = 1.5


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
        if (small := (moves > self._round_off) & (moves < DIGIT_MARGIN * self._digit)).any():
            self._count = np.where(small & (DIGIT_MARGIN * moves < self._digit), 0, self._count) + small
            self._digit = np.where(small, np.minimum(moves, self._digit), self._digit)
            self._band = np.where(self._count >= LEAST_MOVES, DIGIT_MARGIN * self._digit, self._round_off)
        meters = meters.copy()
        # Out of the band it catches up gradually, so that leaving it is no jump.
        away = own - self._levels
        held = np.clip(2 * self._band - np.abs(away), 0, np.abs(away))
        meters[self.columns] = np.where(held > 0, self._levels + (away - np.copysign(held, away)), own)
        return meters
