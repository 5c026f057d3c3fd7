"""What a monitor would have found under other thresholds, derived again from the scores that it logged.

A level multiplies the distance from the median quiet score to the logged threshold, so 1 is the threshold as it
was, and one level means the same in every run. The scores stay as they were logged: a monitor that learns from
quiet steps, or absorbs a change, did so under its real threshold.
"""

from collections import Counter

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gridsentry.alarms.alarm import CALM_STEPS
from gridsentry.base.arrays import Flags, Floats, Integers

# Steps of 2% around the real threshold, where the false alarms change fast, and of 19% further out.
LEVELS = 2 ** np.concatenate([np.arange(-16, -8) / 4, np.arange(-64, 64) / 32, np.arange(8, 41) / 4])
AS_RUN = int(np.searchsorted(LEVELS, 1))


def relative_scores(score: Floats, threshold: Floats, quiet: Flags) -> Floats:
    """Scores on the scale of `LEVELS`; minus infinity where there is no score or no threshold."""
    usual = score[quiet & np.isfinite(score)]
    # A threshold can lie under the usual score, as that of a monitor which is always on.
    distance = np.abs(threshold - (np.median(usual) if len(usual) else 0))
    with np.errstate(all="ignore"):
        relative = 1 + (score - threshold) / np.where(distance > 0, distance, 1)
    return np.where(np.isnan(relative), -np.inf, relative)


def levels_held(relative: Floats) -> Floats:
    """For each step, the level under which a high score belongs to an earlier episode.

    As in a run, a score alone opens an episode only after `CALM_STEPS` steps with none above the threshold.
    """
    return sliding_window_view(np.append(np.full(CALM_STEPS, -np.inf), relative[:-1]), CALM_STEPS).max(axis=1)


def operating_points(
    relative: Floats, lost: Flags, quiet: Flags, windows: Integers, max_delay: int
) -> tuple[Integers, Integers, Integers]:
    """The events detected, the false alarms and the summed delays, at each of `LEVELS`. A miss counts as `max_delay`.

    `windows` holds, oldest first, each event's first row and the row after the last at which it can be detected.
    `lost` flags the steps at which lost readings were reported, which no threshold changes.
    """
    held, relative = np.where(lost, -np.inf, levels_held(relative)), np.where(lost, np.inf, relative)
    rises = relative > held
    # A step opens an episode at the levels from `held` up to, but not including, its own score.
    starts, ends = (np.sort(edge[rises & quiet]) for edge in (held, relative))
    false_alarms = np.searchsorted(starts, LEVELS, "right") - np.searchsorted(ends, LEVELS, "right")
    detected, delays = np.zeros((2, len(LEVELS)), np.int64)
    spent: dict[int, Flags] = {}
    # Events that start together share an alarm.
    for (first, stop), events in Counter(map(tuple, windows.tolist())).items():
        missed, delay = np.ones(len(LEVELS), bool), np.full(len(LEVELS), max_delay)
        for row in first + np.flatnonzero(rises[first:stop]):
            taken = spent.setdefault(row, np.zeros(len(LEVELS), bool))
            hit = (held[row] <= LEVELS) & (relative[row] > LEVELS) & missed & ~taken
            taken |= hit
            missed &= ~hit
            delay[hit] = row - first
            false_alarms -= hit & quiet[row]
        detected += events * ~missed
        delays += events * delay
    return detected, false_alarms, delays
