"""What an alarm is put down to: the channels outside their limits, and with a grid model, a diagnosis."""

import logging
from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError
from gridsentry.base.notes import note
from gridsentry.channels import measure_of
from gridsentry.normal.filter import AGES
from gridsentry.protocol import Context, Episode, Finding

logger = logging.getLogger(__name__)

BLAMED_CHANNELS = 5
LEAD_IN_STEPS = 6
# A diagnosis is made on this many frames from the onset, and at the end. Each goes through them all again.
DIAGNOSED_FRAMES = (1, 4, 12, 30)


@dataclass
class Case:
    """The frames from which an episode is diagnosed. They are `complete` when the grid has moved on."""

    before: list[Floats]
    since: list[Floats]
    by_channels: Finding
    diagnosed: int = 0
    complete: bool = False


class Blame:
    """`cases` holds the episodes that are open."""

    def __init__(self, context: Context, baseline: Floats) -> None:
        self._channels, self._elements = context.meters, context.elements
        self.cases: dict[Episode, Case] = {}
        self._latest = deque(baseline[-LEAD_IN_STEPS - AGES :], maxlen=LEAD_IN_STEPS + AGES)
        self._diagnoser = None
        # In voltage magnitudes alone, a tripped line cannot be told from a load.
        if context.grid is not None and set(map(measure_of, context.meters)) != {"vm_pu"}:
            from gridsentry.diagnosis import Diagnoser

            try:
                self._diagnoser = Diagnoser(context, baseline)
            except InputError as error:
                note(logger, "`fcm` will blame channels, since it cannot diagnose with these meters: %s", error)

    def see(self, reading: Floats) -> None:
        self._latest.append(reading)
        for case in self.cases.values():
            if not case.complete:
                case.since.append(reading)
                case.complete = len(case.since) >= DIAGNOSED_FRAMES[-1]

    def open(self, episode: Episode, shares: Floats) -> None:
        """`shares` are the channels' errors at the latest reading, as shares of their limits."""
        order = np.argsort(-shares)[:BLAMED_CHANNELS]
        blamed = [order[0], *(row for row in order[1:] if shares[row] > 1)]
        finding = Finding(self._elements[order[0]], channels=tuple(self._channels[row] for row in blamed))
        frames, onset = list(self._latest), -1 - episode.lead_steps
        self.cut(-onset, least_frames=1)
        self.cases[episode] = Case(frames[:onset][-LEAD_IN_STEPS:], frames[onset:], finding)

    def cut(self, steps: int, least_frames: int = DIAGNOSED_FRAMES[1]) -> None:
        """The last `steps` readings show something else. A jump within a case's first frames is its own rise."""
        for case in self.cases.values():
            if not case.complete and len(case.since) - steps >= least_frames:
                case.since, case.complete = case.since[: len(case.since) - steps], True

    def explain(self, episode: Episode) -> Finding | None:
        """A finding, where there is a new one."""
        case = self.cases[episode]
        frames, first = len(case.since), not case.diagnosed
        if frames == case.diagnosed or not (first or case.complete or frames in DIAGNOSED_FRAMES):
            return None
        case.diagnosed = frames
        found = self._diagnoser.diagnose(case.before, case.since) if self._diagnoser else None
        if found is None or found.element is None:
            return case.by_channels if first else None
        return replace(found, channels=found.channels or case.by_channels.channels)
