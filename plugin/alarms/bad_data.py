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
        # Losses that an episode accounts for, unless it clears while they last.
        self.excused: dict[Loss, Episode | None] = {}
        # The monitor's own latest episodes, each after the row at which it opened.
        self.reported: deque[tuple[int, Episode]] = deque(maxlen=16)

    def follow(self, row: int, step: int, losses: Sequence[Loss]) -> list[Episode]:
        """Take a step's new losses, and return the episodes that they open."""
        for episode, loss in list(self.open.items()):
            episode.age += 1
            if loss.over or episode.age >= self._hold_steps:
                episode.close(step, step, CLEARED if loss.over else NEW_NORMAL)
                del self.open[episode]
        for loss in losses:
            self.excused[loss] = self._cause_of(loss, row + 1 - loss.steps)
        opened = []
        for loss, cause in list(self.excused.items()):
            if loss.over or (cause and cause.outcome == NEW_NORMAL):
                del self.excused[loss]
            elif not cause or cause.outcome == CLEARED:
                names = tuple(self._meters[column] for column in loss.columns)
                element = None if len(names) == len(self._meters) > 1 else TOGETHER_SEPARATOR.join(names)
                finding = Finding(element, "bad_data", channels=names, size=len(names), unit="channels")
                opened.append(Episode(self._name, step, math.nan, math.nan, absorbed=True, finding=finding))
                opened[-1].lead_steps = loss.steps - 1
                self.open[opened[-1]] = loss
                del self.excused[loss]
        self._episodes += opened
        return opened

    def _cause_of(self, loss: Loss, first_row: int) -> Episode | None:
        """An open episode that blames these meters, or a fault that came with the loss.

        A whole feed that has stopped can show no later fault.
        """
        names = {self._meters[column] for column in loss.columns}
        for _, one in self.reported:
            if one.alarm_off is None and one.finding.diagnosis == "bad_data" and names.issubset(one.finding.channels):
                return one
        latest = first_row + SAME_EVENT_STEPS if len(loss.columns) < len(self._meters) else first_row - 1
        return next((one for row, one in self.reported if first_row - SAME_EVENT_STEPS <= row <= latest), None)
