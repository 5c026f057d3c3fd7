"""What a monitor would have found under other thresholds, derived again from the scores that it logged.

A level multiplies the distance from the median quiet score to the logged threshold, so 1 is the threshold as it
was, and one level means the same in every run. The scores stay as they were logged: a monitor that learns from
quiet steps, or absorbs a change, did so under its real threshold.
"""

from collections import Counter

import numpy as np

from gridsentry.alarms.episodes import CALM_STEPS, LINGER_STEPS
from gridsentry.alarms.levels import RELEASE_SHARE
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


def levels_held(relative: Floats, quiet: Flags) -> Floats:
    """For each step, the level under which an earlier episode is still open, so that no new one can be.

    As in a run, an episode ends after `CALM_STEPS` ordinary scores or `LINGER_STEPS` steps, with none above it.
    """
    usual = relative[quiet & np.isfinite(relative)]
    is_calm = relative <= (np.quantile(usual, RELEASE_SHARE) if len(usual) else 0)
    rows = np.arange(len(relative))
    calm_rows = np.append(np.zeros(CALM_STEPS, int), rows[is_calm])
    first = np.maximum(calm_rows[np.cumsum(is_calm) - is_calm], rows - LINGER_STEPS)
    held = np.maximum.reduceat(relative, np.column_stack([first, rows]).ravel())[::2]
    held[0] = -np.inf
    return held


def operating_points(
    relative: Floats, quiet: Flags, windows: Integers, max_delay: int
) -> tuple[Integers, Integers, Integers]:
    """The events detected, the false alarms and the summed delays, at each of `LEVELS`. A miss counts as `max_delay`.

    `windows` holds, oldest first, each event's first row and the row after the last at which it can be detected.
    """
    held = levels_held(relative, quiet)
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
