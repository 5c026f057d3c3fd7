"""The two kinds of threshold: one fitted to scores that the monitor was not fitted on, and one from theory."""

import math
from copy import deepcopy

import numpy as np
import pandas as pd

from gridsentry.alarms.levels import NEAR_THRESHOLDS, Levels, fit_levels
from gridsentry.base.arrays import Floats
from gridsentry.base.threads import single_threaded
from gridsentry.protocol import Monitor

# Scores are kept for as long as the budget takes to allow this many alarms, within limits.
REMEMBERED_ALARMS = 8
MIN_MEMORY_STEPS, MAX_MEMORY_STEPS = 6000, 40_000
# The levels are fitted again when the scores have grown by this share, within limits.
REFIT_GROWTH = 0.15
MIN_REFIT_STEPS, MAX_REFIT_STEPS = 10, 600
# The latest scores wait, so that an event cannot raise the threshold ahead of its own rise.
WAITING_STEPS = 40
# Below this many scores there is no threshold, and so no alarm.
MIN_SCORES = 3
# Larger scores are as good as infinite, and their squares would overflow.
MAX_SCORE = 1e150
# An episode counts once there are this many scores, and if its peak is near.
YOUNG_SCORES = 200
# Up to this many near episodes a step may be real events, and this many in a row.
EVENT_RATE, MOST_EVENTS = 0.002, 3
# A fitted tail reaches this many times beyond the rarest score seen.
REACH = 10
# A longer tail of a baseline would cost time and add nothing.
MAX_TAIL_STEPS = 10_000


def walk_forward(monitor: Monitor, baseline: pd.DataFrame) -> Floats:
    """Fit a copy on the head of the baseline, and score the tail as if it were quiet and live."""
    trial = deepcopy(monitor)
    head = max(len(baseline) // 2, len(baseline) - MAX_TAIL_STEPS)
    # Where nothing moves, nothing is held out, and a fit on fewer rows would differ by its round-off.
    trial.fit((baseline.iloc[:head] if np.ptp(baseline.to_numpy(), axis=0).any() else baseline).copy())
    learn = getattr(trial, "learn", None)
    scores = []
    for values in baseline.iloc[head:].to_numpy(copy=True):
        scores.append(float(trial.score(values)))
        if learn:
            learn(values, True)
    return np.array(scores)


def is_near(score: float, centre: float, threshold: float) -> bool:
    """Whether noise may have given a score that is above the threshold."""
    return score <= centre + NEAR_THRESHOLDS * (threshold - centre)


class FixedLevel:
    """A threshold that theory gives. It learns nothing."""

    def __init__(self, threshold: float) -> None:
        self.levels = Levels(0.0, threshold, threshold)

    def add(self, score: float) -> None: ...

    def add_from_episode(self, score: float, confirmed: bool = False) -> None: ...

    def withdraw(self, steps: int) -> None: ...


class Calibration:
    """Starts from held-out scores, and keeps `levels` current with the scores of quiet steps."""

    def __init__(self, held_out: Floats, budget_per_1000: float) -> None:
        self._budget = budget_per_1000
        self._capacity = int(np.clip(1000 * REMEMBERED_ALARMS / budget_per_1000, MIN_MEMORY_STEPS, MAX_MEMORY_STEPS))
        self._scores, self._events = np.zeros(0), float(MOST_EVENTS)
        self._fresh = np.asarray(held_out, float).tolist()
        self.levels = Levels(math.nan, math.inf, math.inf)
        self._refit(len(self._fresh))

    @property
    def supported_budget(self) -> float:
        """The fewest false alarms per 1000 steps that the scores so far can vouch for."""
        return 1000 / (REACH * max(len(self._scores), 1))

    def add_from_episode(self, score: float, confirmed: bool = False) -> None:
        """Take an episode's peak. Only a near one says anything of the noise.

        Nor does one that later readings `confirmed`, unless there are more of those than real events would give.
        """
        if len(self._scores) >= YOUNG_SCORES and is_near(score, self.levels.centre, self.levels.threshold):
            if confirmed and self._events >= 1:
                self._events -= 1
            else:
                self.add(score)

    def withdraw(self, steps: int) -> None:
        """The latest scores were the rise of an episode."""
        del self._fresh[max(len(self._fresh) - steps, 0) :]

    def add(self, score: float) -> None:
        self._fresh.append(score)
        if len(self._fresh) >= self._refit_steps + self._waiting:
            self._refit(len(self._fresh) - self._waiting)

    def memory(self) -> Floats:
        """The scores that the levels rest on."""
        return self._scores

    def recall(self, scores: Floats) -> None:
        """Rest on the `memory` of an earlier calibration of the same monitor."""
        self._scores = np.array(scores, float)
        self._refit(0)

    @single_threaded
    def _refit(self, count: int) -> None:
        fresh, self._fresh = np.array(self._fresh[:count]), self._fresh[count:]
        self._events = min(self._events + EVENT_RATE * len(fresh), MOST_EVENTS)
        self._scores = np.append(self._scores, fresh[np.abs(fresh) < MAX_SCORE])[-self._capacity :]
        self._refit_steps = min(max(int(REFIT_GROWTH * len(self._scores)), MIN_REFIT_STEPS), MAX_REFIT_STEPS)
        self._waiting = min(WAITING_STEPS, len(self._scores) // 4)
        if len(self._scores) >= MIN_SCORES:
            self.levels = fit_levels(self._scores, self._budget)
