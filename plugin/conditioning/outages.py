"""Stretches of the baseline that are no normal operation, and would blind a monitor that learnt them."""

from itertools import pairwise

import numpy as np
from scipy.ndimage import median_filter

from gridsentry.base.arrays import Flags, Floats, Integers
from gridsentry.conditioning.gaps import fill_gaps, spans
from gridsentry.conditioning.profile import JUMP_MOVES, Profile

# What loggers write for "no value".
NO_VALUE = (-999, -999.9, -9999, -9999.9, -99999, -999999, -32768, -32767, 9999, 99999, 999999, 32767, 65535)
# A channel is dead while it reads less than this share of its level.
DEAD_SHARE = 0.05
# Unless it rests so, for this share of the time and in this many stretches.
RESTING_SHARE, RESTS = 0.1, 3
# Jumps are a habit of the grid if this many steps have one of comparable size: more than one there and back.
# Spikes are a habit of the meters from this many on.
HABIT, SPIKE_HABIT, COMPARABLE = 3, 5, 0.2
# A jump lasts if the medians of this many steps before and after it differ too. Otherwise it is a spike.
LASTING_STEPS = 5


def find_outages(rows: Floats, profile: Profile, operated: Flags) -> Flags:
    """Flags for the readings to leave out. Jumps at `operated` steps are known, and no sign of one."""
    wild = np.zeros(rows.shape, bool)
    suspects = np.flatnonzero(profile.jumps(np.diff(fill_gaps(rows), axis=0)).any(axis=0))
    if not len(suspects):
        return wild
    limits = JUMP_MOVES * profile.usual_move
    for column in suspects:
        wild[:, column] = _dead(rows[:, column], limits[column])
    filled = fill_gaps(np.where(wild, np.nan, rows))
    # Spikes go first, or their edges would make an excursion of the level between them.
    # So do the steps of a steep slope, which then counts as one jump.
    spikes = jump_sizes(filled, profile, operated)[0]
    for column in suspects:
        readings, limit = filled[:, column], limits[column]
        for start, stop, size in _excursions(readings, limit, operated):
            if stop - start <= LASTING_STEPS // 2:
                wild[start:stop, column] |= np.count_nonzero(spikes > COMPARABLE * size / limit) < SPIKE_HABIT
                readings[start:stop] = readings[start - 1 if start else stop]
    lasting = jump_sizes(filled, profile, operated)[1]
    for column in suspects:
        found = _excursions(filled[:, column], limits[column], operated)
        found = [(start, stop, size) for start, stop, size in found if stop - start > LASTING_STEPS // 2]
        brief = sum(stop - start < RESTING_SHARE * len(rows) for start, stop, _ in found)
        for start, stop, size in found:
            # Two brief stretches are no habit yet, though they take four jumps.
            jumps = len(spans(lasting > COMPARABLE * size / limits[column]))
            wild[start:stop, column] |= jumps < HABIT or (jumps <= 2 * brief and brief < HABIT)
    return wild & ~np.isnan(rows)


def jump_sizes(rows: Floats, profile: Profile, operated: Flags) -> tuple[Floats, Floats]:
    """For each step of rows without gaps: its largest spike and its largest lasting jump, in the least such sizes."""
    limits = JUMP_MOVES * profile.usual_move
    moves = np.diff(rows, axis=0, prepend=rows[:1]) / limits * ~operated[:, None]
    columns = np.flatnonzero((np.abs(moves) > 1).any(axis=0))
    rows, moves = rows[:, columns] / limits[columns], np.abs(moves[:, columns])
    smooth = median_filter(rows, (LASTING_STEPS, 1), mode="mirror")
    stays = np.abs(np.diff(smooth, axis=0, prepend=smooth[:1]))
    spikes, lasting = np.abs(rows - smooth), np.where((moves > 1) & (stays > moves / 2), moves, 0)
    return np.where(spikes > 1 / 2, spikes, 0).max(axis=1, initial=0), lasting.max(axis=1, initial=0)


def _dead(readings: Floats, limit: float) -> Flags:
    """Zeros and codes that lie a jump away from all that the channel reads otherwise."""
    codes = np.isin(readings, NO_VALUE)
    others = readings[~codes & ~np.isnan(readings)]
    if not len(others):
        return codes
    zeros = np.abs(readings) < DEAD_SHARE * np.abs(np.median(others))
    if zeros.mean() >= RESTING_SHARE and len(spans(zeros)) >= RESTS:
        zeros[:] = False
    alive = readings[~codes & ~zeros & ~np.isnan(readings)]
    return (codes | zeros) & ((readings < alive.min() - limit) | (readings > alive.max() + limit))


def _excursions(readings: Floats, limit: float, operated: Flags) -> list[tuple[int, int, float]]:
    """The stretches between jumps that lie off the channel's usual range, each with its distance."""
    moves = np.diff(readings, prepend=readings[0])
    edges: Integers = np.array([0, *np.flatnonzero((np.abs(moves) > limit) & ~operated), len(readings)])
    longest = np.diff(edges).argmax()
    low, high = np.quantile(readings[edges[longest] : edges[longest + 1]], [0.02, 0.98])
    found = []
    for start, stop in pairwise(edges):
        level, inner = np.median(readings[start:stop]), start > 0 and stop < len(readings)
        distance = max(low - level, level - high)
        there_and_back = inner and moves[start] * moves[stop] < 0
        if stop - start <= LASTING_STEPS // 2 and (there_and_back or distance > limit):
            found.append((start, stop, max(distance, abs(moves[start]))))
        # A longer one at either end may be a lasting change, which is no outage.
        elif inner and distance > limit and max(abs(moves[start]), abs(moves[stop])) > distance / 2:
            found.append((start, stop, distance))
    return found
