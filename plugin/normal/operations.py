"""Known operations, such as tap changes: how far they have shifted the meters, and what to expect of the next."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.conditioning.outages import HABIT
from gridsentry.normal.model import Model
from gridsentry.normal.moves import VARIATION

# The errors of the jumps add up in their sum, and average out in the regression. It takes over at this rate per step,
# so that the model learns its misfit as wander.
LEAK = 0.3
# This many operations are remembered.
REMEMBERED = 128
# The variance by which jumps miss the regression is itself known from few of them, so it counts this many times.
MISFIT_MARGIN = 2.0
# A stated jump counts as a measured operation of this many steps.
STATED_STEPS = 2.0
# Changes of set points are known to this share, since their schedule moves on meanwhile.
TOLERANCE = 0.03


class Expected(NamedTuple):
    """An operation's jump, and the variances in the series of an innovation from which it has been taken out."""

    jump: Floats
    variances: Floats


class Operations:
    """Regresses the meters' jumps on the statuses' changes. `offset` is the shift that they have caused so far.

    `stated` has the jump of one step of some statuses, by their places. It is the regression's prior.
    """

    def __init__(self, meters: int, statuses: int, stated: Mapping[int, Floats] | None = None) -> None:
        self.offset = self._anchor = np.zeros(meters)
        stated = stated or {}
        self._stated, self._changes = len(stated), STATED_STEPS * np.eye(statuses)[list(stated)]
        self.jumps = STATED_STEPS * np.reshape(list(stated.values()), (-1, meters))
        self._total, self._newest_share = np.zeros(statuses), 0.0

    def expected(self, change: Floats, model: Model) -> Expected | None:
        """What the regression predicts, however far the change lies outside the earlier ones, if those add up to it."""
        if (mixture := self._mixture(change)) is None:
            return None
        jump, leverage, series = mixture @ self.jumps, float(mixture @ mixture), model.split(self.jumps)
        usual = model.deviation**2
        # Each jump is that of its own operating point. This is the most by which that may put the prediction out.
        curved = (2 * VARIATION) ** 2 * ((mixture @ series) ** 2 + mixture**2 @ series**2)
        curved[: len(jump)] += (VARIATION * jump / model.noise) ** 2
        fitted, _, rank, _ = np.linalg.lstsq(self._changes, series, rcond=TOLERANCE)
        if (spare := len(series) - rank) >= HABIT:
            misfit = np.sum((series - self._changes @ fitted) ** 2, axis=0) / spare
            larger = max(float(len(series) * (change @ change) / np.sum(self._changes**2)), 1)
            curved = np.minimum(curved, MISFIT_MARGIN * (larger + leverage) * np.maximum(misfit - usual, 0))
        # Each earlier jump was measured to about one innovation.
        return Expected(jump, (1 + leverage) * usual + curved)

    def add(self, change: Floats) -> None:
        """Begin an operation, whose jump `shift` then gives."""
        kept = np.r_[: self._stated, max(self._stated, len(self.jumps) + 1 - REMEMBERED) : len(self.jumps)]
        self._changes = np.vstack([self._changes[kept], change])
        self.jumps = np.vstack([self.jumps[kept], np.zeros(len(self.offset))])
        self._aim(change)

    def assume(self, change: Floats, jump: Floats) -> None:
        """Take an operation whose jump could not be measured, and which therefore teaches nothing."""
        self.offset = self.offset + jump
        self._aim(change)

    def shift(self, jump: Floats) -> None:
        self.offset, self._anchor = self.offset + jump, self._anchor + self._newest_share * jump
        self.jumps[-1] += jump

    def leak(self) -> None:
        """Let the offset approach what the regression gives for the statuses as they are."""
        if len(self._changes):
            self.offset = self.offset + LEAK * (self._anchor - self.offset)

    def _aim(self, change: Floats) -> None:
        self._total = self._total + change
        mixture = self._mixture(self._total)
        self._anchor, self._newest_share = (self.offset, 1) if mixture is None else (mixture @ self.jumps, mixture[-1])

    def _mixture(self, change: Floats) -> Floats | None:
        """The weights with which earlier changes add up to this one, if any do."""
        if not len(self._changes):
            return None
        used = self._changes.any(axis=0)
        mixture = np.linalg.lstsq(self._changes[:, used].T, change[used], rcond=TOLERANCE)[0]
        return mixture if np.abs(mixture @ self._changes - change).max() <= TOLERANCE * np.abs(change).max() else None
