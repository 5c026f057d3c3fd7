"""A new baseline for a monitor that cannot get over a permanent change by itself."""

import logging
from copy import deepcopy

import numpy as np
import pandas as pd

from gridsentry.alarms.calibration import Calibration, score_tail
from gridsentry.base.arrays import Floats
from gridsentry.protocol import Monitor

logger = logging.getLogger(__name__)

# An episode is taken for a permanent change after this many steps, or this many memories of the score.
PATIENCE_STEPS, PATIENCE_MEMORIES = 100, 4
# The new baseline grows no longer than this, however long the first one was.
MAX_BASELINE_STEPS = 4000


class Recovery:
    """Refits the monitor on the steps since the change, and again each time that they have doubled.

    The monitor as it was is kept, to recognise the end of a change that was long but not permanent.
    """

    def __init__(self, monitor: Monitor, baseline: pd.DataFrame, budget_per_1000: float) -> None:
        self._monitor, self._baseline, self._budget = monitor, baseline, budget_per_1000
        self._full = min(max(len(baseline), PATIENCE_STEPS), MAX_BASELINE_STEPS)
        self._accepted: dict[int, Floats] = {}
        self._pending: dict[int, Floats] = {}
        self._next_fit = 0
        self._former: tuple[Monitor, pd.DataFrame, Calibration] | None = None

    def quiet_step(self, step: int, values: Floats) -> Calibration | None:
        """Take a step outside any episode. Each method returns a new calibration if it has refitted the monitor."""
        self._pending.clear()
        if not self._accepted:
            return None
        self._accepted[step] = values.copy()
        return self._refit() if len(self._accepted) >= min(self._next_fit, self._full) else None

    def alarm_step(self, step: int, values: Floats, calibration: Calibration) -> Calibration | None:
        self._pending[step] = values.copy()
        patience = max(PATIENCE_STEPS, PATIENCE_MEMORIES * calibration.levels.memory_steps)
        if len(self._pending) < patience:
            return None
        former = deepcopy(self._monitor), self._baseline, calibration
        first = not self._accepted
        self._accepted |= self._pending
        self._pending = {}
        if first:
            self._former = former
        return self._refit()

    def undo(self, values: Floats) -> Calibration | None:
        """Go back to the former baseline, if a step that would raise an alarm is normal by that one."""
        if not self._former:
            return None
        monitor, baseline, calibration = self._former
        if not monitor.score(values.copy()) <= calibration.levels.threshold:
            return None
        self._monitor.fit(baseline.copy())
        self._baseline, self._former, self._accepted = baseline, None, {}
        return calibration

    def _refit(self) -> Calibration | None:
        steps = pd.Index(list(self._accepted), name=self._baseline.index.name)
        baseline = pd.DataFrame(np.array(list(self._accepted.values())), steps, self._baseline.columns)
        self._next_fit = 2 * len(baseline)
        complete = len(baseline) >= self._full
        if complete:
            self._accepted = {}
        try:
            scores = score_tail(self._monitor, baseline)
        except Exception:
            if complete:
                raise
            logger.debug("%d steps are too few for this monitor's new baseline.", len(baseline), exc_info=True)
            return None
        if not np.isfinite(scores).any():
            return None
        self._monitor.fit(baseline.copy())
        self._baseline = baseline
        return Calibration(scores, self._budget)
