"""Whether silence means that nothing has changed, or that nothing has arrived."""

from collections.abc import Sequence

import numpy as np

from gridsentry.base.arrays import Flags, Floats
from gridsentry.cases.recordings.rhythm import MEMORY, rhythm_of
from gridsentry.cases.tables.clock import Ticks
from gridsentry.cases.tables.readings import Stream

# A tag that has missed more of the feed's steps than this reports by exception, and is polled only now and then.
_MISSED_WHEN_POLLED = 0.1
# Of a noisy tag's moves, one in 30 is below this share of their mean.
_SMALL_MOVE = 0.05


def silent_feed(tags: Sequence[Ticks], heard: Flags, warm_up_step: int) -> Flags:
    """The steps in which the whole feed is overdue, from the `tags`' steps and those in which any was `heard`."""
    silent = np.zeros(len(heard), dtype=bool)
    if heard.all():
        return silent
    arrivals, empty = np.flatnonzero(heard), np.flatnonzero(~heard)
    last = arrivals.searchsorted(empty) - 1
    waited = empty - arrivals[last]
    overdue = waited >= rhythm_of(arrivals, warm_up_step).patience[last]
    empty, waited = empty[overdue], waited[overdue]
    # Steps may be shorter than scans. Between two scans, no tag is due.
    for steps in tags:
        latest = steps.searchsorted(empty) - 1
        silent[empty[(latest >= 0) & (waited >= rhythm_of(steps, warm_up_step).short[latest])]] = True
    return silent


def is_polled(tag: Stream, warm_up: int) -> Flags:
    """Whether a tag has so far been read on a steady clock, even when it had hardly moved, as no deadband allows."""
    moves = np.abs(np.diff(tag.values, prepend=np.nan))
    counts = np.arange(1, len(moves) + 1)
    usual = np.nancumsum(moves) / counts
    has_no_deadband = np.fmin.accumulate(moves) <= _SMALL_MOVE * usual
    return np.asarray(has_no_deadband & rhythm_of(tag.ticks, warm_up).is_steady & (counts > MEMORY))


def expiries(steps: Ticks, polled: Flags, heard_before: Ticks, warm_up_step: int) -> Floats:
    """The step at which each of a tag's readings stops being held: never, unless it is `polled` and seldom overdue.

    `heard_before` counts the steps before each in which the feed was heard. In the others, no tag has missed a scan.
    """
    rhythm = rhythm_of(steps, warm_up_step)
    due = steps + rhythm.patience
    expected = np.minimum(steps[:-1] + rhythm.long[:-1], steps[1:]).astype(np.int64)
    missed = np.where(steps[1:] > due[:-1], heard_before[steps[1:]] - heard_before[expected], 0)
    punctual = np.append(0, missed).cumsum() <= _MISSED_WHEN_POLLED * (heard_before[steps] - heard_before[steps[0]])
    return np.where(polled & punctual, due, np.inf)
