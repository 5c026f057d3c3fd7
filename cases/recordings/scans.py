"""Which step each reading belongs to, where the stations' clocks differ by seconds.

A reading belongs to the first step that is not before it. Only a scan that is under way at a step's time may finish
first. Scans show in tags that keep time: they report at the same offset from the step, again and again. Readings
at random times show none, and so are never taken early.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import gammainccinv

from gridsentry.base.arrays import Flags, Floats, Integers
from gridsentry.cases.recordings.rhythm import MEMORY
from gridsentry.cases.tables.clock import Ticks
from gridsentry.cases.tables.times import SECOND

# A reading is late, and not early for the next scan, within this share of the time since its tag's last.
_LATE_SHARE = 0.4
# Clocks are off by a minute at most, or by a tenth of a long period.
_MAX_SKEW, _MAX_SKEW_SHARE = 60 * SECOND, 0.1
# A scan may take longer than those before it: by a factor, and by the seconds that a seldom heard station may be off.
_MARGIN, _SLACK, _SLACK_SHARE = 1.5, 10 * SECOND, 1 / 12
# Readings up to this many times the limit are the end of a scan that began within it.
_OVERRUN = 1.25
# The chance that random times pass for a tag that keeps time. Rounded times agree by chance as often as the second.
_FALSE_RHYTHM, _LEAST_CHANCE = 1e-4, 0.002


class Lateness(NamedTuple):
    """A tag's first readings at or after a step's time."""

    positions: Integers
    steps: Ticks
    delays: Ticks
    # The time since the tag's last reading, and at most the period.
    cycles: Ticks

    @property
    def limits(self) -> Floats:
        """The longest delay that can be a clock's skew."""
        return np.minimum(_LATE_SHARE * self.cycles, np.maximum(_MAX_SKEW, _MAX_SKEW_SHARE * self.cycles))


def steps_of_readings(tags: Sequence[Ticks], period: int, warm_up: int) -> list[Ticks]:
    """For each tag's ticks, their steps, counted in periods. Until the tick `warm_up`, all scans have one skew."""
    steps = [-(-ticks // period) for ticks in tags]
    if any((own * period != ticks).any() for own, ticks in zip(steps, tags, strict=True)):
        late = [lateness(ticks, period) for ticks in tags]
        scans, skews = scan_skews(late, warm_up // period)
        for own, tag in zip(steps, late, strict=True):
            in_scan = tag.delays <= np.minimum(tag.limits, skews[scans.searchsorted(tag.steps)])
            own[tag.positions[in_scan]] = tag.steps[in_scan]
    return steps


def longest_scan(period: int) -> int:
    """So long after a step's time, nothing can arrive any more that would change the step."""
    return int(_OVERRUN * Lateness(*np.array([[0], [0], [0], [period]])).limits[0])


def lateness(ticks: Ticks, period: int) -> Lateness:
    steps = ticks // period
    first = np.flatnonzero(np.diff(steps, prepend=steps[0] - 1))
    cycles = np.where(first > 0, np.minimum(ticks[first] - ticks[first - 1], period), period)
    return Lateness(first, steps[first], ticks[first] - steps[first] * period, cycles)


def keeps_time(tag: Lateness) -> Flags:
    """Whether the delay has repeated, up to each reading, more closely than by chance: Fisher's combined test."""
    change = np.abs(np.diff(tag.delays)) / tag.cycles[1:]
    chance = np.maximum(2 * np.abs(change - change.round()), _LEAST_CHANCE)
    evidence = np.append(0, -np.log(chance)).cumsum()
    counts = np.minimum(np.arange(len(evidence)), MEMORY)
    return np.asarray(evidence - evidence[np.arange(len(evidence)) - counts] > _evidence_needed()[counts])


def scan_skews(tags: Sequence[Lateness], warm_up_step: int) -> tuple[Ticks, Floats]:
    """The steps after which anything arrived, and how late each one's scan may finish, judged by the recent ones."""
    scans = np.unique(np.concatenate([tag.steps for tag in tags]))
    skews, overruns = np.zeros((2, len(scans)))
    for tag in tags:
        timed, limits, at = keeps_time(tag), tag.limits, scans.searchsorted(tag.steps)
        is_late, is_early = tag.delays <= limits, tag.cycles - tag.delays <= limits
        allowed = _MARGIN * tag.delays * is_late + np.minimum(_SLACK, _SLACK_SHARE * tag.cycles)
        skews[at] = np.maximum(skews[at], allowed * (timed & (is_late | is_early)))
        overruns[at] = np.maximum(overruns[at], tag.delays * (timed & ~is_late & (tag.delays <= _OVERRUN * limits)))
    learning = int(scans.searchsorted(warm_up_step, side="right"))
    skew, overrun = _recent_maximum(skews, learning), _recent_maximum(overruns, learning)
    # A scan that goes on past the limit would be torn in two, so all of it waits for the next step.
    return scans, np.where((overrun <= skew) & (skew <= 2 * overrun), 0, skew)


def _recent_maximum(values: Floats, learning: int) -> Floats:
    recent = pd.Series(values).rolling(MEMORY, min_periods=1).max().to_numpy(copy=True)
    recent[:learning] = values[:learning].max(initial=0)
    return recent


@cache
def _evidence_needed() -> Floats:
    """By the number of readings. Under chance, each adds an exponential amount."""
    return np.append(np.inf, gammainccinv(np.arange(1, MEMORY + 1), _FALSE_RHYTHM))
