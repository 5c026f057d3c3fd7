"""Which changes of a status are operations."""

from collections.abc import Sequence

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.channels import is_set_point, measure_of
from gridsentry.conditioning.profile import JUMP_MOVES, PRECISION, column_quantiles


class Statuses:
    """Any change of a tap or a switch is one. A set point that follows a schedule is operated when it leaves it.

    `changes` has a row per step of the baseline, as `next` would give it.
    """

    def __init__(self, baseline: Floats, names: Sequence[str]) -> None:
        self._set_points = np.array([is_set_point(name) for name in names], bool)
        moves = np.diff(baseline, axis=0, prepend=baseline[:1])
        # On a schedule a set point moves at every step, unless it rests at a limit.
        gliding = np.where(self._set_points & (moves[2:] * moves[1:-1] * moves[:-2] != 0), 1, np.nan)
        bend, pace = (
            np.nan_to_num(column_quantiles(np.abs(part) * gliding, 0.75))
            for part in (moves[2:] - moves[1:-1], moves[2:])
        )
        # When a unit reaches a limit, others take over its steady pace. That bends their schedules, and is no jump.
        kinds, steady = np.array([measure_of(name) for name in names]), np.maximum(pace - JUMP_MOVES * bend, 0)
        handed_over = np.array([2 * steady[kinds == kind].max() for kind in kinds]) * self._set_points
        self._limit = JUMP_MOVES * bend + handed_over + PRECISION * np.abs(baseline).max(axis=0)
        self._untried = pace == 0
        self._last, self._moves = baseline[0], (np.median(moves[:5], axis=0) * self._set_points,) * 2
        self.changes = np.array([self.next(row) for row in baseline])

    def next(self, statuses: Floats) -> Floats:
        """By how much each status was operated at this step."""
        move, self._last = statuses - self._last, statuses
        if not (np.count_nonzero(move) or np.count_nonzero(self._moves[0]) or np.count_nonzero(self._moves[1])):
            return move
        # A jump bends a schedule twice, so the move is compared with both of the two before it.
        last, earlier = move - self._moves[0], move - self._moves[1]
        self._moves = move * self._set_points, self._moves[0]
        change = np.where(np.abs(last) < np.abs(earlier), last, earlier)
        # One that spent all of the baseline at a limit has shown no bends to go by.
        return np.where(np.abs(change) > np.maximum(self._limit, self._untried * np.abs(move) / 2), change, 0)
