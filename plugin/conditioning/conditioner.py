"""From the readings of a run to the samples that all its monitors get."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg.blas import ddot

from gridsentry.base.arrays import Flags, Floats, Integers
from gridsentry.base.wording import counted
from gridsentry.channels import measure_of
from gridsentry.conditioning.angles import AngleUnwrapper, Rotation
from gridsentry.conditioning.clock import Clock
from gridsentry.conditioning.constants import Constants
from gridsentry.conditioning.counters import Counters
from gridsentry.conditioning.gaps import GapFiller, spans
from gridsentry.conditioning.losses import SAME_EVENT_STEPS, Loss, Losses
from gridsentry.conditioning.outages import find_outages
from gridsentry.conditioning.phasors import Phasors
from gridsentry.conditioning.profile import profile_of
from gridsentry.conditioning.statuses import Statuses

logger = logging.getLogger(__name__)

# The summary names this many stretches that were left out of the baseline, and the log this many.
LISTED_STRETCHES, LOGGED_STRETCHES = 100, 3
# Meters that go dark when one of these opens were switched off, and are not lost.
SWITCHING = ("closed", "in_service")
# No meter reads this many times the most that it did, or than 1. Such a code would round all else out of a forecast.
BEYOND_RANGE = 1e9
_NOTHING = np.zeros(0)


@dataclass(slots=True)
class Sample:
    """`meters` are NaN where nothing new was read. Factors and statuses are `held` between their samples."""

    meters: Floats
    held: Floats
    # Whether all meters were read, and whether any was.
    complete: bool
    observed: bool
    # The steps that are missing before this one, and the losses of readings that it shows.
    skipped: int
    losses: Sequence[Loss]


class Conditioner:
    """Made from the baseline, which it leaves as `meters`, `held` and `skipped`, with a row per step."""

    def __init__(
        self,
        baseline: Floats,
        steps: Sequence[int],
        times: Sequence[Any],
        channels: Sequence[str],
        meters: Integers,
        statuses: Integers,
        budget_per_1000: float,
    ) -> None:
        names = [channels[column] for column in meters]
        self._held = np.setdiff1d(np.arange(len(channels)), meters)
        self._meters = meters if len(self._held) else None
        self._clock, self._holder = Clock(steps, times), GapFiller(revive=True)
        self.skipped, self.held = self._clock.skipped, self._holder.fit(baseline[:, self._held])
        known = Statuses(self.held[:, np.isin(self._held, statuses)], [channels[column] for column in statuses])
        operated = known.changes.any(axis=1) | (self.skipped > 0)
        self._switches = np.flatnonzero([measure_of(channels[column]) in SWITCHING for column in self._held])
        self._closed, self._since_switching = self.held[-1, self._switches], np.inf
        self._losses = Losses(baseline[:, meters], budget_per_1000)
        self._phasors = Phasors(baseline[:, meters], names)
        self._angles = AngleUnwrapper(names)
        rows = self._angles.fit(np.where(self._losses.stale, np.nan, baseline[:, meters]), self.skipped)
        self._rotation = Rotation(names, self._angles.turns)
        rows = self._rotation.fit(rows, self.skipped)
        self._counters = Counters(rows, names, self.skipped)
        outages = find_outages(rows, profile_of(rows, names), operated)
        self.meters = np.where(outages, np.nan, rows)
        self.left_out = _stretches(outages | self._losses.stale, baseline[:, meters], steps, names)
        self._limits = BEYOND_RANGE * np.fmax.reduce(np.abs(baseline[:, meters]), initial=1, where=~outages)
        self._safe_square = self._limits.min() ** 2
        self._constants = Constants(self.meters, profile_of(self.meters, names))

    def next(self, step: int, time: Any, readings: Floats, solved: bool = True) -> Sample:
        """A step that was not `solved` has no readings, and no meter is to blame for that."""
        raw = readings if self._meters is None else readings[self._meters]
        held = _NOTHING if self._meters is None else self._holder.next(readings[self._held])
        skipped, square = self._clock.next(step, time), ddot(raw, raw)
        if not (complete := square < self._safe_square):
            raw = np.where(np.abs(raw) > self._limits, np.nan, raw)
            complete = not math.isnan(ddot(raw, raw))
        meters = self._losses.next(raw, complete) if solved else raw
        complete &= meters is raw
        if len(self._angles.columns):
            meters = self._rotation.next(self._angles.next(meters, skipped), skipped)
            complete &= not math.isnan(ddot(meters, meters))
        if len(self._counters.columns):
            meters = self._counters.next(meters, skipped)
            complete &= not math.isnan(ddot(meters, meters))
        if len(self._constants.columns):
            meters = self._constants.next(meters)
        observed = complete or bool(np.count_nonzero(meters == meters))
        if losses := self._losses.new:
            losses = [one for one in losses if solved and not self._phasors.have_vanished(one.columns, raw)]
        if len(self._switches):
            closed, self._closed = self._closed, held[self._switches]
            self._since_switching = 1 if (self._closed < closed).any() else self._since_switching + 1
            losses = [loss for loss in losses if abs(loss.steps - self._since_switching) > SAME_EVENT_STEPS]
        return Sample(meters, held, complete, observed, skipped, losses)


def _stretches(flags: Flags, readings: Floats, steps: Sequence[int], names: Sequence[str]) -> list[dict[str, Any]]:
    """Name what is left out, the longest stretches first, and log them."""
    found = [
        (start, stop, column)
        for column in np.flatnonzero(flags.any(axis=0)).tolist()
        for start, stop in spans(flags[:, column])
    ]
    found.sort(key=lambda stretch: stretch[0] - stretch[1])
    listed: list[dict[str, Any]] = [
        {
            "channel": names[column],
            "start": int(steps[start]),
            "stop": int(steps[stop - 1]) + 1,
            "reading": float(np.nanmedian(readings[start:stop, column])),
        }
        for start, stop, column in found[:LISTED_STRETCHES]
    ]
    if listed:
        texts = [
            f"{one['channel']} read {one['reading']:g} in steps {one['start']} to {one['stop'] - 1}" for one in listed
        ]
        more = len(found) - LOGGED_STRETCHES
        logger.warning(
            "Left out of the baseline, as no normal operation: %s%s.",
            "; ".join(texts[:LOGGED_STRETCHES]),
            f"; and {counted(more, 'more place')}" if more > 0 else "",
        )
    return listed
