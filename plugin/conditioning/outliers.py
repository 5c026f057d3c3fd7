"""Taking a wild value or two out of a baseline, where one would blind a monitor."""

import numpy as np
from scipy.ndimage import median_filter

from gridsentry.base.arrays import Floats
from gridsentry.conditioning.gaps import fill_gaps

# The rolling median passes steps and ramps, and drops up to two wild values in a row.
MEDIAN_STEPS = 5
# A value is wild if it is this far out, in units of the largest moves that its channel often makes. That is
# about nine deviations of Gaussian noise, and leaves alone a load that is spiky by nature.
WILD_MOVES = 2.5
# Each channel may hold two wild values, or this share of its readings.
WILD_SHARE = 0.004
# A channel that hardly ever moves may flicker by one digit; more than this share of its level is wild.
STILL_CHANNEL_SHARE = 0.02


def replace_outliers(baseline: Floats) -> Floats:
    """Put the rolling median in the place of each wild value. Gaps stay gaps."""
    # A wild value makes two large moves: out and back.
    excused_moves = 2 * max(2, round(WILD_SHARE * len(baseline)))
    if len(baseline) <= 4 * excused_moves:
        return baseline
    filled = fill_gaps(baseline)
    moves = np.abs(np.diff(filled, axis=0))
    usual = np.partition(moves, -excused_moves - 1, axis=0)[-excused_moves - 1]
    limit = np.where(usual > 0, WILD_MOVES * usual, STILL_CHANNEL_SHARE * np.abs(np.median(filled, axis=0)))
    cleaned = baseline.copy()
    for column in np.flatnonzero(moves.max(axis=0) > limit / 2):
        present = np.flatnonzero(~np.isnan(baseline[:, column]))
        readings = baseline[present, column]
        median = median_filter(readings, MEDIAN_STEPS, mode="mirror")
        cleaned[present, column] = np.where(np.abs(readings - median) > limit[column], median, readings)
    return cleaned
