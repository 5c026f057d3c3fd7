"""The episodes of a monitor that follows its own changes, through its hooks `absorb` and `ended`."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from gridsentry.alarms.alarm import Alarm
from gridsentry.protocol import CLEARED, NEW_NORMAL, Episode

# A score this many times as far out as an open episode's peak of a few steps ago is a new event.
ESCALATION, ESCALATION_STEPS = 3.0, 2
# An episode's first steps are its own rise, not a second event.
RISE_STEPS = 5
# How far a `stop` can be backdated, and how many of the latest new normals can still turn out to end.
BACKDATED_STEPS, SETTLED_EPISODES = 64, 16


class AnnouncedAlarm(Alarm):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._absorb, self._ended = (getattr(self.monitor, hook, None) for hook in ("absorb", "ended"))
        self._peaks: deque[float] = deque(maxlen=ESCALATION_STEPS)
        self._steps: deque[int] = deque(maxlen=BACKDATED_STEPS)
        self._settled: deque[Episode] = deque(maxlen=SETTLED_EPISODES)

    def judge(self, step: int, score: float, threshold: float) -> Sequence[Episode]:
        self._count(score, threshold)
        self._steps.append(step)
        for episode in self._settled:
            if episode.over_steps is not None and episode.outcome == NEW_NORMAL:
                episode.stop, episode.outcome = self._stop_of(episode), CLEARED
        if not self.open and not score > threshold:
            self.rule.add(score)
            return ()
        opened = self._announce(step, score, threshold)
        absorbed_before = all(episode.absorbed for episode in self.open)
        for episode in list(self.open):
            episode.threshold = threshold
            if self._explain:
                episode.finding = self._explain(episode) or episode.finding
            if self._absorb and not episode.absorbed:
                episode.absorbed = self._absorb(episode) is not False
                if episode.absorbed:
                    self.rule.add_from_episode(episode.peak_score)
            if (over := self._ended(episode) if self._ended else self.calm) and episode.age:
                self._end(episode, step, NEW_NORMAL if over == NEW_NORMAL else CLEARED)
        self.quiet = all(episode.absorbed for episode in self.open)
        if absorbed_before:
            self.rule.add_from_episode(score)
        return opened

    def _announce(self, step: int, score: float, threshold: float) -> Sequence[Episode]:
        for episode in self.open:
            episode.age += 1
        if current := next((episode for episode in self.open if not episode.absorbed), None):
            centre = self.rule.levels.centre
            escalated = score - centre > ESCALATION * (self._peaks[0] - centre) > 0
            if not (score > threshold and current.age >= RISE_STEPS and escalated):
                current.peak_score = max(current.peak_score, score)
                self._peaks.append(current.peak_score)
                return ()
            self._end(current, step)
        if not score > threshold:
            return ()
        self._peaks.extend([score] * ESCALATION_STEPS)
        return [self._open(step, score, threshold)]

    def _end(self, episode: Episode, step: int, outcome: str = CLEARED) -> None:
        self._close(episode, step, self._stop_of(episode), outcome)
        if outcome == NEW_NORMAL:
            self._settled.append(episode)
        if not episode.absorbed:
            self.rule.add_from_episode(episode.peak_score)

    def _stop_of(self, episode: Episode) -> int:
        return self._steps[-min(1 + (episode.over_steps or 0), len(self._steps))]
