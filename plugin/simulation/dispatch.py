"""Redispatch: units follow a schedule, and now and then one hands some of its output to another."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gridsentry.base.arguments import number_range, real_number, whole_number
from gridsentry.base.arrays import Floats
from gridsentry.base.notes import warn

logger = logging.getLogger(__name__)

# A unit stays within this many of the largest swaps of its schedule, so that the dispatch wanders but never drifts off.
REACH_SWAPS = 2
# It also keeps this share of its schedule, or a swap would look like a trip.
KEPT_SHARE = 0.5


class Swaps(NamedTuple):
    """The lowest and the highest size of a swap, and of the steps between two. Each is drawn uniformly."""

    p_mw: tuple[float, float]
    every: tuple[int, int]

    @classmethod
    def of(cls, p_mw: float | Sequence[float], every: int | Sequence[int]) -> "Swaps":
        return cls(number_range("p_mw", p_mw, real_number, 0), number_range("every", every, whole_number, 1))


class Dispatcher:
    """Turns the units' planned outputs into set points. Any split of the steps into blocks gives the same ones.

    The schedule is the plan at every `schedule_steps`-th step, held, and brought within the limits. The swaps so far
    add up to an offset on each unit. A unit with a plan of 0 is off, and stays off. Limits may be infinite.
    """

    def __init__(
        self, minimum: Floats, maximum: Floats, swaps: Swaps, schedule_steps: int, random: np.random.Generator
    ) -> None:
        self._minimum, self._maximum, self._swaps = minimum, maximum, swaps
        self._schedule_steps, self._random = schedule_steps, random
        self._held, self._offsets = np.zeros((2, len(minimum)))
        self._next_swap = self._draw_gap()
        self._has_warned = False

    def set_points(self, first_step: int, planned: Floats) -> Floats:
        """A row for each step from `first_step` on. Blocks come in order; a block of one step may come again."""
        planned = self._hold(first_step, planned)
        running = planned != 0
        minimum, maximum = np.where(running, self._minimum, 0), np.where(running, self._maximum, 0)
        schedule = within_limits(planned, minimum, maximum)
        reach = REACH_SWAPS * self._swaps.p_mw[1]
        lower = np.maximum(minimum, schedule - np.minimum(reach, (1 - KEPT_SHARE) * np.abs(schedule)))
        upper = np.minimum(maximum, schedule + reach)
        wanted = schedule + self._offsets
        while (row := max(self._next_swap - first_step, 0)) < len(planned):
            now = within_limits(wanted[row], lower[row], upper[row])
            self._offsets = now + self._draw_swap(now - lower[row], upper[row] - now) - schedule[row]
            wanted[row:] = schedule[row:] + self._offsets
            self._next_swap += self._draw_gap()
        return within_limits(wanted, lower, upper)

    def _hold(self, first_step: int, planned: Floats) -> Floats:
        if self._schedule_steps == 1:
            return planned
        rows = np.arange(len(planned))
        sampled = rows - (first_step + rows) % self._schedule_steps
        held = np.where(sampled[:, None] < 0, self._held, planned[np.maximum(sampled, 0)])
        self._held = held[-1]
        return np.where(planned != 0, held, 0)

    def _draw_gap(self) -> int:
        return int(self._random.integers(*self._swaps.every, endpoint=True))

    def _draw_swap(self, room_down: Floats, room_up: Floats) -> Floats:
        """Each unit's move. The pair is drawn among those with room for the whole swap, or else for the most of it."""
        size = self._random.uniform(*self._swaps.p_mw)
        # A lone unit trades with the slack, which takes the last place.
        slack_room = np.inf if np.count_nonzero(room_down + room_up) == 1 else 0
        room_down, room_up = np.append(room_down, slack_room), np.append(room_up, slack_room)
        second_most, most = np.sort(room_up)[-2:]
        can_give = np.minimum(room_down, np.where(room_up == most, second_most, most))
        amount, moves = min(size, can_give.max()), np.zeros(len(room_up))
        if amount > 0:
            moves[self._random.choice(np.flatnonzero(can_give >= amount))] = -amount
            moves[self._random.choice(np.flatnonzero((room_up >= amount) & (moves == 0)))] = amount
        elif size and not self._has_warned:
            self._has_warned = True
            warn(logger, "The redispatch at step %d moved nothing: no running units had room.", self._next_swap)
        return moves[:-1]


def within_limits(outputs: Floats, lower: Floats, upper: Floats) -> Floats:
    """Clip each unit, and share what that cuts off among those with room. What none can take is left to the slack."""
    clipped = np.minimum(np.maximum(outputs, lower), upper)
    missing = (outputs - clipped).sum(axis=-1, keepdims=True)
    if not missing.any():
        return clipped
    room = np.minimum(np.where(missing > 0, upper - clipped, clipped - lower), np.abs(missing))
    total = np.maximum(room.sum(axis=-1, keepdims=True), np.abs(missing))
    return np.clip(clipped + room * (missing / np.where(total > 0, total, 1)), lower, upper)
