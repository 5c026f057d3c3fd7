"""Meters that fall silent or freeze, told from the short gaps and repeats that any stream has."""

import math

import numpy as np

from gridsentry.base.arrays import Flags, Floats, Integers
from gridsentry.diagnosis.changes import Kind
from gridsentry.diagnosis.grid_filter import GridFilter
from gridsentry.diagnosis.records import Belief
from gridsentry.grid.equations import Place

LEAST_STEPS = 3
# The share of the budget of false alarms that each of the two tests may use.
BUDGET_SHARE = 0.05
# A channel that repeats more than this share of its baseline is coarse or exact, and cannot be seen to freeze.
REPEATING_SHARE = 0.02


class Runs:
    """Counts how long each channel has been in a state, and learns how long such runs are by chance."""

    def __init__(self, channels: int, budget_per_1000: float) -> None:
        self.lengths = np.zeros(channels, int)
        self.flagged = np.zeros(channels, bool)
        self._allowed = BUDGET_SHARE * budget_per_1000 / 1000
        self._steps = self._starts = self._continued = 0
        self._idle = True

    def update(self, inside: Flags) -> Flags:
        """Return the channels whose run has just become too long for chance."""
        self._steps += 1
        if self._idle and not inside.any():
            return inside
        self._idle = not inside.any()
        # A flagged run was no chance, so it teaches nothing.
        ended = self.lengths[~inside & ~self.flagged & (self.lengths > 0)]
        self._starts += len(ended)
        self._continued += int(ended.sum()) - len(ended)
        self.lengths = (self.lengths + 1) * inside
        self.flagged &= inside
        new = (self.lengths >= self._too_long()) & ~self.flagged
        self.flagged |= new
        return new

    def _too_long(self) -> int:
        """Runs start at a rate, and go on with a chance, like those seen so far."""
        rate = (self._starts + np.count_nonzero(self.lengths == 1)) / self._steps
        going_on = (self._continued + 1) / (self._continued + self._starts + 100)
        if self._starts < 3 or rate < self._allowed:
            return LEAST_STEPS
        return max(LEAST_STEPS, 1 + math.ceil(math.log(self._allowed / rate) / math.log(going_on)))


class LostMeters:
    def __init__(self, baseline: Floats, budget_per_1000: float) -> None:
        self._missing, self._frozen = (Runs(baseline.shape[1], budget_per_1000) for _ in range(2))
        self._can_freeze = (baseline[1:] == baseline[:-1]).mean(axis=0) <= REPEATING_SHARE
        # Channels that are already in alarm for what they read.
        self.blamed = np.zeros(baseline.shape[1], bool)
        self._last = np.full(baseline.shape[1], np.nan)
        for values in baseline:
            self.update(values)

    @property
    def lost(self) -> Flags:
        return self._missing.flagged | self._frozen.flagged

    def frozen(self, values: Floats) -> Flags:
        """The channels that repeat their last reading, though they are noisy. Zero may be a true reading."""
        return (values == self._last) & self._can_freeze & (values != 0) & ~self.blamed

    def update(self, values: Floats, excused: Flags | bool = False) -> Integers:
        """Take a step, and return the channels just found lost. Those `excused` have nothing to read."""
        missing = np.isnan(values)
        if missing.all():
            return np.zeros(0, int)
        new = self._missing.update(missing & np.logical_not(excused)) | self._frozen.update(self.frozen(values))
        self._last = values.copy()
        return np.flatnonzero(new)


def without_supply(grid: GridFilter, belief: Belief) -> Flags:
    """The channels with nothing to read: on an unsupplied bus, or on a branch that is open or has tripped."""
    equations, rows = grid.equations, slice(grid.meter_count)
    live, at_end = belief.supplied[equations.nodes[rows]], equations.places[rows] == Place.END
    live[at_end] &= belief.closed(grid.network)[equations.numbers[rows][at_end] // 2]
    matrix = grid.meters.matrix
    return np.bincount(matrix.indices, np.repeat(live, np.diff(matrix.indptr)), matrix.shape[1]) == 0


def blamed(grid: GridFilter, belief: Belief) -> Flags:
    """The channels that are held to read wrong."""
    flags = np.zeros(len(grid.meters.channels), bool)
    for change in belief.changes:
        if change.kind == Kind.METER:
            flags[grid.meters.columns(change.number)] = True
    return flags
