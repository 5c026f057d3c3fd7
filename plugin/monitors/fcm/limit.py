"""The half-width of the bands, in deviations: Student's, or wider where the errors' tail is heavier."""

import numpy as np
from scipy.special import stdtrit

from gridsentry.alarms.calibration import Calibration
from gridsentry.base.arrays import Floats
from gridsentry.monitors.fcm.region import POOLED_READINGS

# A step this many limits out is an event, and is not calibrated on: frequent faults must not blind the monitor.
EVENT_LIMITS = 2.0
# No limit lies more than this many times as far above the median as the top tenth of the scores begins. A tail
# that falls as the inverse square reaches one per 1000 there.
HEAVIEST_TAIL = 16.0


def student_limit(readings: int, channels: int, clusters: int, budget_per_1000: float) -> float:
    """The budget is shared among both sides of both bands of every channel."""
    freedom = min(readings - 1, readings / clusters + POOLED_READINGS)
    return float(-stdtrit(freedom, min(budget_per_1000 / 1000 / (4 * channels), 0.25)))


class TailLimit:
    """The limit that the worst errors of quiet steps call for."""

    def __init__(self, held_out: Floats, budget_per_1000: float) -> None:
        self._reach = HEAVIEST_TAIL / budget_per_1000**0.5
        # The first pass only finds the bound, which tells events in the baseline from its noise.
        self._calibration = Calibration(held_out, budget_per_1000)
        self._calibration = Calibration(held_out[held_out <= EVENT_LIMITS * self._bound()], budget_per_1000)

    @property
    def deviations(self) -> float:
        """Zero while there are too few scores to go by."""
        threshold = self._calibration.levels.threshold
        return min(threshold, self._bound()) if np.isfinite(threshold) else 0.0

    def add(self, excess: float, limit: float) -> None:
        if excess < EVENT_LIMITS * limit:
            self._calibration.add(excess)

    def _bound(self) -> float:
        levels = self._calibration.levels
        return levels.centre + self._reach * (levels.release - levels.centre)
