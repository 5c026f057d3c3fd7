"""The anomalies in force, and the episodes that report them."""

from collections import deque
from collections.abc import Sequence

from gridsentry.channels import GROUP_SEPARATOR
from gridsentry.monitors.wls.anomaly import Anomaly
from gridsentry.protocol import NEW_NORMAL, Episode, Finding

REMEMBERED_ANOMALIES = 16


class ActiveAnomalies:
    """An anomaly outlives its episode if it is still in force after `hold_steps`."""

    def __init__(self, hold_steps: int) -> None:
        self._hold_steps = hold_steps
        self.anomalies: list[Anomaly] = []
        self._settled: deque[Anomaly] = deque(maxlen=REMEMBERED_ANOMALIES)

    @property
    def is_waiting(self) -> bool:
        return any(anomaly.is_waiting for anomaly in self.anomalies)

    def finding(self, episode: Episode) -> Finding | None:
        """A new episode takes the first anomaly that waits."""
        for anomaly in self.anomalies:
            if anomaly.episode is episode:
                return anomaly.finding
        if not episode.age and (first := next((anomaly for anomaly in self.anomalies if anomaly.is_waiting), None)):
            first.episode, first.is_waiting = episode, False
            return first.finding
        return None

    def outcome(self, episode: Episode) -> bool | str:
        if episode.over_steps is not None:
            return True
        is_open = episode.age < self._hold_steps and any(anomaly.episode is episode for anomaly in self.anomalies)
        return False if is_open else NEW_NORMAL

    def replace(self, old: Sequence[Anomaly], new: Sequence[Anomaly]) -> None:
        """A new diagnosis of the same onset keeps the episodes, each for the same cause if it still has that."""
        unmatched = [anomaly for anomaly in old if anomaly in self.anomalies]
        for anomaly in sorted(new, key=lambda anomaly: all(anomaly.cause != other.cause for other in old)):
            if earlier := min(unmatched, key=lambda other: other.cause != anomaly.cause, default=None):
                anomaly.episode, anomaly.is_waiting = earlier.episode, earlier.is_waiting
                unmatched.remove(earlier)
                self.anomalies.remove(earlier)
        for anomaly in unmatched:
            self.close(anomaly, 0)
        self.anomalies += new

    def close(self, anomaly: Anomaly, over_steps: int) -> None:
        self.anomalies.remove(anomaly)
        if anomaly.episode:
            anomaly.episode.over_steps = over_steps

    def settle(self, anomaly: Anomaly) -> None:
        self.anomalies.remove(anomaly)
        self._settled.append(anomaly)

    def grow_older(self, steps: int) -> None:
        for anomaly in (*self.anomalies, *self._settled):
            anomaly.age += steps

    def ends_settled(self, anomaly: Anomaly, over_steps: int) -> bool:
        """Whether a new anomaly only takes back one that had become normal, which has then ended after all."""
        for old in self._settled:
            sizes = old.finding.size, anomaly.finding.size
            is_opposite = sizes[0] and sizes[1] and abs(sizes[0] + sizes[1]) < abs(sizes[0]) / 3
            is_alike = old.finding.unit == anomaly.finding.unit and not _places(old).isdisjoint(_places(anomaly))
            if anomaly.is_waiting and old.age < self._hold_steps and is_opposite and is_alike:
                self._settled.remove(old)
                anomaly.episode = old.episode
                self.close(anomaly, over_steps)
                return True
        return False


def _places(anomaly: Anomaly) -> set[str]:
    return set((anomaly.finding.element or "").split(GROUP_SEPARATOR))
