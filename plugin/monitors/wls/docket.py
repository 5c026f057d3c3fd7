"""The cases in force, and the episodes that report them."""

from collections import deque
from collections.abc import Sequence

from gridsentry.channels import GROUP_SEPARATOR
from gridsentry.monitors.wls.case import Case
from gridsentry.protocol import NEW_NORMAL, Episode, Finding

REMEMBERED_CASES = 16


class Docket:
    """A case outlives its episode if it is still in force after `hold_steps`."""

    def __init__(self, hold_steps: int) -> None:
        self._hold_steps = hold_steps
        self.cases: list[Case] = []
        self._settled: deque[Case] = deque(maxlen=REMEMBERED_CASES)

    @property
    def is_waiting(self) -> bool:
        return any(case.is_waiting for case in self.cases)

    def finding(self, episode: Episode) -> Finding | None:
        """A new episode takes the first case that waits."""
        for case in self.cases:
            if case.episode is episode:
                return case.finding
        if not episode.age and (first := next((case for case in self.cases if case.is_waiting), None)):
            first.episode, first.is_waiting = episode, False
            return first.finding
        return None

    def outcome(self, episode: Episode) -> bool | str:
        if episode.over_steps is not None:
            return True
        is_open = episode.age < self._hold_steps and any(case.episode is episode for case in self.cases)
        return False if is_open else NEW_NORMAL

    def replace(self, old: Sequence[Case], new: Sequence[Case]) -> None:
        """A new diagnosis of the same onset keeps the episodes, each for the same cause if it still has that."""
        unmatched = [case for case in old if case in self.cases]
        for case in sorted(new, key=lambda case: all(case.cause != other.cause for other in old)):
            if earlier := min(unmatched, key=lambda other: other.cause != case.cause, default=None):
                case.episode, case.is_waiting = earlier.episode, earlier.is_waiting
                unmatched.remove(earlier)
                self.cases.remove(earlier)
        for case in unmatched:
            self.close(case, 0)
        self.cases += new

    def close(self, case: Case, over_steps: int) -> None:
        self.cases.remove(case)
        if case.episode:
            case.episode.over_steps = over_steps

    def settle(self, case: Case) -> None:
        self.cases.remove(case)
        self._settled.append(case)

    def grow_older(self, steps: int) -> None:
        for case in (*self.cases, *self._settled):
            case.age += steps

    def ends_settled(self, case: Case, over_steps: int) -> bool:
        """Whether a new case only takes back one that had become normal, which has then ended after all."""
        for old in self._settled:
            sizes = old.finding.size, case.finding.size
            is_opposite = sizes[0] and sizes[1] and abs(sizes[0] + sizes[1]) < abs(sizes[0]) / 3
            is_alike = old.finding.unit == case.finding.unit and not _places(old).isdisjoint(_places(case))
            if case.is_waiting and old.age < self._hold_steps and is_opposite and is_alike:
                self._settled.remove(old)
                case.episode = old.episode
                self.close(case, over_steps)
                return True
        return False


def _places(case: Case) -> set[str]:
    return set((case.finding.element or "").split(GROUP_SEPARATOR))
