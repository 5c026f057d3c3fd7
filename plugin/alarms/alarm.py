"""One monitor's alarm: its threshold, and its episodes. Subclasses say when those open and close."""

import logging
import math
from collections.abc import Sequence

import pandas as pd

from gridsentry.alarms.calibration import Calibration, FixedLevel, walk_forward
from gridsentry.base.notes import warn
from gridsentry.protocol import Episode, Monitor

logger = logging.getLogger(__name__)

# A score is calm after this many steps at a quiet level with none above the threshold, so that one which flickers
# is one alarm; or after this many steps, and two of its memories, under the threshold.
CALM_STEPS, LINGER_STEPS = 8, 40


def fit_threshold(name: str, monitor: Monitor, baseline: pd.DataFrame, budget: float) -> Calibration | FixedLevel:
    """Fit the monitor, and give it a threshold."""
    own_scores = getattr(monitor, "held_out_scores", None)
    fixed = getattr(monitor, "alarm_rule", "calibrated") != "calibrated"
    scores = None if own_scores or fixed else walk_forward(monitor, baseline)
    monitor.fit(baseline.copy())
    if (rule := getattr(monitor, "alarm_rule", "calibrated")) != "calibrated":
        return FixedLevel(float(rule))
    if scores is None:
        scores = own_scores() if own_scores else walk_forward(monitor, baseline)
    calibration = Calibration(scores, budget)
    if math.isinf(calibration.levels.threshold):
        warn(
            logger,
            "Monitor %r gave next to no finite scores on the baseline, and raises no alarm until it does. "
            "Does it divide by the deviation of a constant channel?",
            name,
        )
    elif calibration.supported_budget > budget:
        warn(
            logger,
            "A baseline of %d steps supports about %.2g false alarms per 1000 for monitor %r, not %g. "
            "Its threshold starts cautious, and tightens as quiet steps come in.",
            *(len(baseline), calibration.supported_budget, name, budget),
        )
    return calibration


class Alarm:
    """`episodes` holds every episode so far, and `open` the current ones. A `quiet` step may be learnt from."""

    def __init__(self, name: str, monitor: Monitor, rule: Calibration | FixedLevel, episodes: list[Episode]) -> None:
        self.name, self.monitor, self.rule, self.episodes = name, monitor, rule, episodes
        self._explain = getattr(monitor, "explain", None)
        self.open: list[Episode] = []
        self.quiet = True
        # The number of the latest steps on which the monitor should be fitted again, if any.
        self.stale = 0
        # Whether its score has stayed high long after the readings came back, so that it should start afresh.
        self.stuck = False
        # The steps since the score was above the threshold, and how many of them were at a quiet level.
        self._below, self._released = LINGER_STEPS, CALM_STEPS

    @property
    def threshold(self) -> float:
        threshold = self.rule.levels.threshold
        if threshold > (greatest := getattr(self.monitor, "greatest_threshold", math.inf)):
            threshold = greatest
        return least if (least := getattr(self.monitor, "least_threshold", -math.inf)) > threshold else threshold

    @property
    def linger_steps(self) -> float:
        return LINGER_STEPS + 2 * self.rule.levels.memory_steps

    @property
    def calm(self) -> bool:
        return self._released >= CALM_STEPS or self._below >= self.linger_steps

    def judge(self, step: int, score: float, threshold: float) -> Sequence[Episode]:
        """Take a step that was observed and scored, and return the episodes that it opens."""
        raise NotImplementedError

    def _count(self, score: float, threshold: float) -> None:
        if score > threshold:
            self._below = self._released = 0
        else:
            self._below += 1
            self._released += score <= self.rule.levels.release

    def _open(self, step: int, score: float, threshold: float) -> Episode:
        episode = Episode(self.name, step, score, threshold)
        self.episodes.append(episode)
        self.open.append(episode)
        return episode

    def _close(self, episode: Episode, step: int, stop: int, outcome: str) -> None:
        episode.close(step, stop, outcome)
        self.open.remove(episode)
