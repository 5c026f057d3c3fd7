"""How often a tag or a feed reports, as its own past shows.

The warm-up, at the start, has no past, and is judged by its own times. No later time or value is ever looked at.
Only whether a recording needs resampling at all is decided from the whole of it.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Flags, Floats
from gridsentry.cases.tables.clock import HOUR, Ticks
from gridsentry.cases.tables.times import SECOND

# The number of intervals from which a rhythm is learnt.
MEMORY = 32
# Tukey's fence, this many quartile ranges out: one in 3,000 random waits is longer.
_FENCE = 6
# Scans are set to a round period, in one of these units.
_ROUND_PERIODS = np.unique(
    np.concatenate(
        [
            np.array([10, 20, 40, 50, 100, 200, 250, 500]) * SECOND // 1000,
            np.outer([SECOND, 60 * SECOND], [1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30]).ravel(),
            np.array([1, 2, 3, 4, 6, 8, 12, 24]) * HOUR,
        ]
    )
)
_LEAST_SCANS = 10


class Rhythm(NamedTuple):
    """The quartiles of the recent intervals, as known at each report; infinite while none is known."""

    short: Floats
    long: Floats

    @property
    def spread(self) -> Floats:
        return np.subtract(self.long, self.short, out=np.full(len(self.long), np.inf), where=self.long < np.inf)

    @property
    def patience(self) -> Floats:
        """After so long, the next report is overdue."""
        return np.floor(1.25 * self.long) + _FENCE * self.spread

    @property
    def is_steady(self) -> Flags:
        return self.spread < self.short / 4


def end_of_warm_up(tags: Iterable[Ticks], period: int) -> int:
    """The tick by which some tag has reported in enough steps to show its rhythm, or else the last."""
    ends, last = [], []
    for ticks in tags:
        position = 0
        for _ in range(MEMORY):
            position = int(ticks.searchsorted((ticks[position] // period + 1) * period))
            if position == len(ticks):
                break
        else:
            ends.append(int(ticks[position]))
        last.append(int(ticks[-1]))
    return min(ends, default=max(last))


def rhythm_of(times: Ticks, warm_up: int) -> Rhythm:
    """For reports at these rising ticks or steps. The rhythm is learnt anew after every MEMORY of them."""
    learnt_at = np.arange(0, len(times), MEMORY).clip(min=times.searchsorted(warm_up, side="right") - 1)
    intervals = np.append(np.full(MEMORY, np.inf), np.diff(times))
    recent = np.sort(intervals[learnt_at[:, None] + np.arange(MEMORY)])
    known = (learnt_at.clip(max=MEMORY) - 1).clip(min=0)
    short, long = (recent[np.arange(len(recent)), known * quarter // 4] for quarter in (1, 3))
    return Rhythm(short.repeat(MEMORY)[: len(times)], long.repeat(MEMORY)[: len(times)])


def period_of_torn_scans(tags: Sequence[Ticks]) -> int | None:
    """The round period in which the tags are scanned, if their stamps differ so that a scan would take several rows.

    None too if a row for each period would lose readings, or if the tags keep no period.
    """
    heads = [np.diff(np.unique(ticks[: 10 * MEMORY])).astype(float) for ticks in tags]
    cycles = [_shortest_cycle(intervals) for intervals in heads if len(intervals) >= _LEAST_SCANS]
    if not cycles:
        return None
    cycle = float(np.median([cycle for cycle in cycles if cycle < 1.5 * min(cycles)]))
    period = int(_ROUND_PERIODS[np.abs(np.log(_ROUND_PERIODS / cycle)).argmin()])
    multiples = np.concatenate(heads) / period
    on_the_beat = np.abs(multiples - multiples.round()) < 0.15
    if abs(cycle / period - 1) > 0.02 or on_the_beat.mean() < 0.75:
        return None
    if count_between_scans(tags, period) > 0.01 * sum(map(len, tags)):
        return None
    # A clock may be right at first, and go wrong later.
    moments = np.sort(pd.unique(np.concatenate([ticks[~_is_between_scans(ticks, period)] for ticks in tags])))
    return period if _has_crowded_stretch(np.diff(moments) < 0.75 * period) else None


def count_between_scans(tags: Iterable[Ticks], period: int) -> int:
    return sum(int(_is_between_scans(ticks, period).sum()) for ticks in tags)


def has_close_rows(ticks: Ticks) -> bool:
    """Whether rows somewhere follow each other far more closely than at first, as the parts of a torn scan do."""
    intervals = np.diff(ticks)
    return len(intervals) > 0 and _has_crowded_stretch(intervals < np.median(intervals[:MEMORY]) / 2)


def _is_between_scans(ticks: Ticks, period: int) -> Flags:
    intervals = np.diff(ticks, prepend=ticks[0])
    return (intervals > 0) & (intervals < period / 2)


def _has_crowded_stretch(is_short: Flags) -> bool:
    """Whether over a fifth of some MEMORY intervals in a row are short."""
    return bool(is_short.any() and np.convolve(is_short, np.ones(MEMORY)).max() > min(MEMORY, len(is_short)) / 5)


def _shortest_cycle(intervals: Floats) -> float:
    """A tag that reports by exception skips scans, so only its short intervals count."""
    return float(intervals[intervals < 1.5 * np.quantile(intervals, 0.1)].mean())
