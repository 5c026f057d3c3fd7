"""Known operations, such as tap changes: how far they have shifted the meters, and what to expect of the next."""

import math

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.conditioning.outages import HABIT

# The errors of the jumps add up in their sum, and average out in the regression. It takes over at this rate per step,
# so that the model learns its misfit as wander.
LEAK = 0.3
# This many operations are remembered.
REMEMBERED = 128
# An operation is like earlier ones if they give its effect with less than this many times the variance of one.
KNOWN_VARIANCE = 0.75
# Changes of set points are known to this share, since their schedule moves on meanwhile.
TOLERANCE = 0.03


class Operations:
    """Regresses the meters' jumps on the statuses' changes. `offset` is the shift that they have caused so far."""

    def __init__(self, meters: int, statuses: int) -> None:
        self.offset = self._anchor = np.zeros(meters)
        self._changes, self.jumps = np.zeros((0, statuses)), np.zeros((0, meters))
        self._total, self._newest_share = np.zeros(statuses), 0.0

    def expected(self, change: Floats) -> Floats | None:
        """The jump that this change of the statuses will cause, if enough like it have been seen."""
        mixture = self._mixture(change)
        return None if mixture is None or mixture @ mixture > KNOWN_VARIANCE else mixture @ self.jumps

    def add(self, change: Floats) -> None:
        """Begin an operation, whose jump `shift` then gives."""
        self._changes = np.vstack([self._changes[1 - REMEMBERED :], change])
        self.jumps = np.vstack([self.jumps[1 - REMEMBERED :], np.zeros(len(self.offset))])
        self._total = self._total + change
        mixture = self._mixture(self._total)
        self._anchor, self._newest_share = (self.offset, 1) if mixture is None else (mixture @ self.jumps, mixture[-1])

    def shift(self, jump: Floats) -> None:
        self.offset, self._anchor = self.offset + jump, self._anchor + self._newest_share * jump
        self.jumps[-1] += jump

    def leak(self) -> None:
        """Let the offset approach what the regression gives for the statuses as they are."""
        if len(self._changes):
            self.offset = self.offset + LEAK * (self._anchor - self.offset)

    def misfit(self) -> Floats | float:
        """By how much each meter's jumps have missed the regression, for an operation as large as the newest."""
        jumps, changes = self.jumps[:-1], self._changes[:-1]
        fitted, _, rank, _ = np.linalg.lstsq(changes, jumps, rcond=TOLERANCE)
        if (spare := len(jumps) - rank) < HABIT:
            return math.inf
        larger = max(len(jumps) * np.sum(self._changes[-1] ** 2) / np.sum(changes**2), 1)
        return np.sqrt(larger * np.sum((jumps - changes @ fitted) ** 2, axis=0) / spare)

    def _mixture(self, change: Floats) -> Floats | None:
        """The weights with which earlier changes add up to this one, if any do."""
        if not len(self._changes):
            return None
        used = self._changes.any(axis=0)
        mixture = np.linalg.lstsq(self._changes[:, used].T, change[used], rcond=TOLERANCE)[0]
        return mixture if np.abs(mixture @ self._changes - change).max() <= TOLERANCE * np.abs(change).max() else None
