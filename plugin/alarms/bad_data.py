"""The episodes of channels and feeds that have fallen silent or frozen. Every monitor reports them."""

import math
from collections import deque
from collections.abc import Sequence

from gridsentry.channels import TOGETHER_SEPARATOR
from gridsentry.conditioning.losses import SAME_EVENT_STEPS, Loss
from gridsentry.protocol import CLEARED, NEW_NORMAL, Episode, Finding


class BadData:
    def __init__(self, name: str, meters: Sequence[str], episodes: list[Episode], hold_steps: int) -> None:
        self._name, self._meters, self._episodes, self._hold_steps = name, meters, episodes, hold_steps
        self.open: dict[Episode, Loss] = {}
        # The monitor's own latest episodes, each after the row at which it opened.
        self.reported: deque[tuple[int, Episode]] = deque(maxlen=16)

    def follow(self, row: int, step: int, losses: Sequence[Loss]) -> list[Episode]:
        """Take a step's new losses, and return the episodes that they open."""
        for episode, loss in list(self.open.items()):
            episode.age += 1
            if loss.over or episode.age >= self._hold_steps:
                episode.close(step, step, CLEARED if loss.over else NEW_NORMAL)
                del self.open[episode]
        opened = []
        for loss in losses:
            if not self._is_explained(loss, row + 1 - loss.steps):
                names = tuple(self._meters[column] for column in loss.columns)
                element = None if len(names) == len(self._meters) > 1 else TOGETHER_SEPARATOR.join(names)
                finding = Finding(element, "bad_data", channels=names, size=len(names), unit="channels")
                opened.append(Episode(self._name, step, math.nan, math.nan, absorbed=True, finding=finding))
                self.open[opened[-1]] = loss
        self._episodes += opened
        return opened

    def _is_explained(self, loss: Loss, first_row: int) -> bool:
        """By a fault that came with it and is still on. A whole feed that has stopped can show no later one."""
        latest = first_row + SAME_EVENT_STEPS if len(loss.columns) < len(self._meters) else first_row - 1
        return any(
            first_row - SAME_EVENT_STEPS <= row <= latest and one.alarm_off is None for row, one in self.reported
        )
