"""One monitor's alarm: its threshold, and the episodes that its scores open and close."""

import logging
import math
from collections import deque

import pandas as pd

from gridsentry.alarms.calibration import Calibration, score_tail
from gridsentry.alarms.levels import Levels
from gridsentry.alarms.recovery import Recovery
from gridsentry.base.arrays import Floats
from gridsentry.protocol import Episode, Monitor

logger = logging.getLogger(__name__)

# An episode closes after this many steps at a quiet level with none above the threshold, so that a flickering
# score is one alarm; or after this many steps, and two of the score's memories, under the threshold.
CALM_STEPS, LINGER_STEPS = 8, 40
# A score this many times as far out as an open episode's peak of a few steps ago is a new event.
ESCALATION, ESCALATION_STEPS = 3.0, 2
# An episode's first steps are its own rise, not a second event.
RISE_STEPS = 5


class Alarm:
    """Fits a monitor, and judges its scores. `episodes` holds every episode so far, `open` the current ones."""

    def __init__(self, name: str, monitor: Monitor, budget_per_1000: float) -> None:
        self._name, self._monitor, self._budget = name, monitor, budget_per_1000
        self._explain = getattr(monitor, "explain", None)
        self._absorb = getattr(monitor, "absorb", None)
        self._ended = getattr(monitor, "ended", None)
        self._levels = Levels(math.nan, math.nan, math.nan)
        self._calibration: Calibration | None = None
        self._recovery: Recovery | None = None
        self.episodes: list[Episode] = []
        self.open: list[Episode] = []
        # Whether every open episode is absorbed.
        self.quiet = True
        self._calm = self._below = 0
        self._peaks: deque[float] = deque(maxlen=ESCALATION_STEPS)

    @property
    def threshold(self) -> float:
        return max(self._levels.threshold, getattr(self._monitor, "least_threshold", -math.inf))

    def fit(self, baseline: pd.DataFrame) -> None:
        monitor = self._monitor
        own_scores = getattr(monitor, "held_out_scores", None)
        fixed = getattr(monitor, "alarm_rule", "calibrated") != "calibrated"
        scores = None if own_scores or fixed else score_tail(monitor, baseline)
        helpless = not (self._absorb or self._ended)
        monitor.fit(baseline.copy() if helpless else baseline)
        rule = getattr(monitor, "alarm_rule", "calibrated")
        if rule != "calibrated":
            self._levels = Levels(0.0, float(rule), float(rule))
            return
        if scores is None:
            scores = own_scores() if own_scores else score_tail(monitor, baseline)
        self._use(calibration := Calibration(scores, self._budget))
        self._recovery = Recovery(monitor, baseline, self._budget) if helpless else None
        if math.isinf(calibration.levels.threshold):
            logger.warning(
                "Monitor %r gave next to no finite scores on the baseline, and raises no alarm until it does. "
                "Does it divide by the deviation of a constant channel?",
                self._name,
            )
        elif calibration.supported_budget > self._budget:
            logger.warning(
                "A baseline of %d steps supports about %.2g false alarms per 1000 for monitor %r, not %g. "
                "Its threshold starts cautious, and tightens as quiet steps come in.",
                *(len(baseline), calibration.supported_budget, self._name, self._budget),
            )

    def judge(self, step: int, values: Floats, score: float) -> list[Episode]:
        """Take a step that was observed and scored, and return the episodes that it opens."""
        if not self.open:
            if not score > self.threshold:
                self._learn(step, values, score)
                return []
            if self._recovery and self._use(self._recovery.undo(values)):
                return []
        opened = self._open(step, score)
        self._follow(step, values, score)
        return opened

    def _open(self, step: int, score: float) -> list[Episode]:
        levels, threshold = self._levels, self.threshold
        above = score > threshold
        self._calm = 0 if above else self._calm + (score <= levels.release)
        self._below = 0 if above else self._below + 1
        for episode in self.open:
            episode.age += 1
        current = next((episode for episode in self.open if not episode.absorbed), None)
        if current:
            earlier = self._peaks[0] - levels.centre
            if not (above and current.age >= RISE_STEPS and score - levels.centre > ESCALATION * earlier > 0):
                current.peak_score = max(current.peak_score, score)
                self._peaks.append(current.peak_score)
                return []
            self._close(current, step)
        if not above:
            return []
        opened = Episode(self._name, step, score, threshold)
        self._peaks.extend([score] * ESCALATION_STEPS)
        self.episodes.append(opened)
        self.open.append(opened)
        return [opened]

    def _follow(self, step: int, values: Floats, score: float) -> None:
        levels = self._levels
        calm = self._calm >= CALM_STEPS or self._below >= LINGER_STEPS + 2 * levels.memory_steps
        if self._recovery and self._calibration:
            calm |= self._use(self._recovery.alarm_step(step, values, self._calibration))
        absorbed_before = all(episode.absorbed for episode in self.open)
        for episode in list(self.open):
            episode.threshold = self.threshold
            if self._explain:
                episode.finding = self._explain(episode) or episode.finding
            if self._absorb and not episode.absorbed:
                episode.absorbed = self._absorb(episode) is not False
                if episode.absorbed and self._calibration:
                    self._calibration.add_from_episode(episode.peak_score)
            if (self._ended(episode) if self._ended else calm) and episode.age:
                self._close(episode, step)
        self.quiet = all(episode.absorbed for episode in self.open)
        if absorbed_before and self._calibration:
            self._calibration.add_from_episode(score)
            self._levels = self._calibration.levels

    def _close(self, episode: Episode, step: int) -> None:
        episode.stop = episode.alarm_off = step
        episode.outcome = "cleared"
        self.open.remove(episode)
        if self._calibration and not episode.absorbed:
            self._calibration.add_from_episode(episode.peak_score)

    def _learn(self, step: int, values: Floats, score: float) -> None:
        if calibration := self._calibration:
            calibration.add(score)
            self._levels = calibration.levels
            if self._recovery:
                self._use(self._recovery.quiet_step(step, values))

    def _use(self, calibration: Calibration | None) -> bool:
        if calibration:
            self._calibration, self._levels = calibration, calibration.levels
        return calibration is not None
