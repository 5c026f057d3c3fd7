"""What the monitor remembers of an episode: whom it blames, and the change, to recognise its end."""

from dataclasses import dataclass

import numpy as np

from gridsentry.base.arrays import Floats

# A change of level has moved some channel by this many of its deviations.
LASTING_DEVIATIONS = 2.0
# A change counts as undone when the readings are back to within this share of it.
UNDONE_SHARE = 0.5
# It is still growing, as a ramp does, each time that it gets this much further.
GROWTH = 1.1


@dataclass
class Incident:
    """Its change began about `lead_steps` before the alarm.

    `suspects` are places among the meters, and `last_high` is the age of its last score over the threshold.
    """

    start: int
    lead_steps: int
    correlations_before: Floats
    suspects: tuple[int, ...] = ()
    factor: str | None = None
    last_high: int = 0


class Shift:
    """The change of level between a window's last steps and those just before. Its end is no second event.

    `fall` is the most that it moved the MSR in a step, which its end may do again.
    """

    def __init__(self, window: Floats, recent_steps: int, fall: float) -> None:
        self.fall = fall
        before, since = window[:, :-recent_steps][:, -4 * recent_steps :], window[:, -recent_steps:]
        self._before = before.mean(axis=1)
        change = np.median(since, axis=1) - self._before
        variance = before.var(axis=1)
        # A spike or a false alarm leaves no change of level, and has no end to wait for.
        self.lasting = bool(np.any(change**2 > LASTING_DEVIATIONS**2 * variance))
        # The cube leaves the say to the channels that jumped, and not to the many that drift with the load.
        weights = change**3 / variance**2
        self._weights = weights / (weights @ change)
        self._reached = 1.0

    def follow(self, readings: Floats) -> None:
        """Take a step, and say in `undone` and `growing` what became of the change."""
        share = float((readings - self._before) @ self._weights)
        self.undone, self.growing = share < UNDONE_SHARE, share > GROWTH * self._reached
        if self.growing:
            self._reached = share
