"""Taking known operations, such as tap changes, out of the readings."""

from collections import deque

import numpy as np

from gridsentry.base.arrays import Floats

# The jump of an operation is refined over this many steps, so that one noisy reading leaves no lasting step.
SETTLING_STEPS = 12
# A reading this many deviations off is no longer noise, and must not be averaged into the jump.
NOISE_DEVIATIONS = 4.0
# The longest memory of the level before an operation, for a channel that holds only noise.
MIN_GAIN = 0.04
# With this many earlier operations of a status, a jump far from theirs holds an event too, which is kept.
KNOWN_AFTER, REMEMBERED_JUMPS, EVENT_DEVIATIONS = 4, 16, 8.0
# Errors of the jumps would add up for ever. They leak away at this rate per step, too slowly to alarm.
LEAK = 0.003
REMEMBERED_STATES = 256


class KnownOperations:
    """Shifts the meters so that they read on as if no status had changed."""

    def fit(self, meters: Floats, statuses: Floats) -> Floats:
        """Learn each meter's smoothness from the baseline, and return the baseline without its operations."""
        operated = (np.diff(statuses, axis=0) != 0).any(axis=1)
        moves = np.ma.masked_invalid(np.diff(meters, axis=0))
        moves[operated] = np.ma.masked
        self._gain, self._deviation = _level_filter(moves)
        self._status = statuses[0]
        self._level = meters[0].copy()
        self._offset = np.zeros(meters.shape[1])
        self._anchor = self._offset.copy()
        self._anchors = {self._status.tobytes(): self._anchor}
        self._jumps: dict[int, deque[Floats]] = {}
        self._settling = 0
        return np.array([self.next(*row) for row in zip(meters, statuses, strict=True)])

    def next(self, meters: Floats, status: Floats) -> Floats:
        if (status != self._status).any() and not np.isnan(meters).all():
            self._operate(meters, status)
        elif self._settling:
            self._refine(meters)
        else:
            self._offset += LEAK * (self._anchor - self._offset)
        shifted = meters - self._offset
        surprise = shifted - self._level
        # The level follows a real step at once, or the next operation would take it for its own.
        gain = np.where(np.abs(surprise) > NOISE_DEVIATIONS * self._deviation, 1, self._gain)
        self._level = np.where(np.isnan(surprise), np.fmax(self._level, shifted), self._level + gain * surprise)
        return shifted

    def _operate(self, meters: Floats, status: Floats) -> None:
        jump = np.nan_to_num(meters - self._offset - self._level)
        self._offset += self._operations_share(jump, status - self._status)
        self._status = status
        self._after, self._weight, self._total = meters - self._offset, np.ones(len(jump)), np.ones(len(jump))
        self._settling = SETTLING_STEPS

    def _operations_share(self, jump: Floats, change: Floats) -> Floats:
        """The whole jump, unless earlier operations show that a part of it is an event."""
        if np.count_nonzero(change) > 1:
            return jump
        which = int(np.flatnonzero(change)[0])
        earlier = self._jumps.setdefault(which, deque(maxlen=REMEMBERED_JUMPS))
        share = jump
        if len(earlier) >= KNOWN_AFTER:
            known = np.array(earlier) * change[which]
            usual = np.median(known, axis=0)
            spread = np.maximum(self._deviation, np.median(np.abs(known - usual), axis=0))
            if (np.abs(jump - usual) > EVENT_DEVIATIONS * spread).any():
                share = usual
        earlier.append(jump / change[which])
        return share

    def _refine(self, meters: Floats) -> None:
        surprise = meters - self._offset - self._after
        is_noise = np.abs(surprise) < NOISE_DEVIATIONS * self._deviation
        self._weight *= 1 - self._gain
        self._total += self._weight * is_noise
        self._offset += np.where(is_noise, surprise * self._weight / self._total, 0)
        self._settling -= 1
        if not self._settling:
            if len(self._anchors) > REMEMBERED_STATES:
                self._anchors.clear()
            self._anchor = self._anchors.setdefault(self._status.tobytes(), self._offset.copy())


def _level_filter(moves: np.ma.MaskedArray) -> tuple[Floats, Floats]:
    """The gain that best follows a wandering level under noise, and the deviation of one step's move.

    Noise alone gives successive moves a correlation of -1/2, and wandering alone gives 0.
    """
    variance = (moves**2).mean(axis=0)
    correlation = np.clip(((moves[1:] * moves[:-1]).mean(axis=0) / variance).filled(0), -0.5, -1e-6)
    memory = (np.sqrt(1 - 4 * correlation**2) - 1) / (2 * correlation)
    return np.maximum(1 - memory, MIN_GAIN), np.sqrt(variance.filled(0))
