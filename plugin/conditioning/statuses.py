"""Which changes of a status are operations."""

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.conditioning.profile import JUMP_MOVES, PRECISION

# A set point has a schedule if it moves twice in a row at this share of the steps. It may rest at a limit otherwise.
SCHEDULED_SHARE = 0.1


class Statuses:
    """Any change of a tap or a switch is one. A set point that follows a schedule is operated when it leaves it."""

    def __init__(self, baseline: Floats) -> None:
        """`changes` has a row per step of the baseline, as `next` would give it."""
        moves = np.diff(baseline, axis=0, prepend=baseline[:1])
        gliding = moves % 1 != 0
        gliding = gliding[1:] & gliding[:-1]
        self._scheduled = (gliding.mean(axis=0) > SCHEDULED_SHARE) | (np.median(np.abs(moves), axis=0) > 0)
        bends = np.where((moves[1:] != 0) | ~self._scheduled, np.abs(np.diff(moves, axis=0)), np.nan)
        usual = np.nanquantile(bends, 0.75, axis=0) + PRECISION * np.abs(baseline).max(axis=0)
        self._limit = JUMP_MOVES * usual
        self._last, self._moves = baseline[0], (np.median(moves[:5], axis=0) * self._scheduled,) * 2
        self.changes = np.array([self.next(row) for row in baseline])

    def next(self, statuses: Floats) -> Floats:
        """By how much each status was operated at this step."""
        move, self._last = statuses - self._last, statuses
        if not (np.count_nonzero(move) or np.count_nonzero(self._moves[0]) or np.count_nonzero(self._moves[1])):
            return move
        # A jump bends a schedule twice, so the move is compared with both of the two before it.
        last, earlier = move - self._moves[0], move - self._moves[1]
        # Taps move by whole steps. A set point may leave a limit at which it spent all of the baseline.
        self._moves = move * (self._scheduled | (move % 1 != 0)), self._moves[0]
        change = np.where(np.abs(last) < np.abs(earlier), last, earlier)
        return np.where(np.abs(change) > np.where(self._scheduled, self._limit, np.abs(move) / 2), change, 0)
