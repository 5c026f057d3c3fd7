"""Each step's residuals at an operating point, and the one set of readings that stands for all its steps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from gridsentry.audit.snapshot import Snapshot
from gridsentry.base.arrays import Flags, Floats, Integers
from gridsentry.conditioning.profile import column_quantiles
from gridsentry.grid.gain import LONGEST_STEP, Gain

MAX_ITERATIONS = 5
# In deviations: a residual that is no noise, and one that is none if it lasts for so many steps.
WILD, LASTING, LASTING_STEPS = 15.0, 3.5, 4
# What a meter does this many separate times is no event.
HABIT = 4
# A step at which this many more meters than usual are off saw an event in the grid.
EVENT_METERS = 3
# A residual counts in a mean for at most this many deviations.
HUBER = 3.0


class Followed(NamedTuple):
    """The steps of one point. A reading is the `centre`, plus the effect of a move of the state, plus a residual."""

    steps: Integers
    # By channel.
    centre: Floats
    # By row: the effect of the mean move, and what the point's state leaves of the centre.
    moved: Floats
    lasting: Floats
    # By step and row; NaN where there is no reading.
    residuals: Floats


def mean_of(values: Floats) -> Floats:
    """Each column's mean, passing over NaN; NaN for a column that has nothing else."""
    known = ~np.isnan(values)
    counts = known.sum(axis=0)
    return np.where(known, values, 0).sum(axis=0) / np.where(counts > 0, counts, np.nan)


def follow(snapshot: Snapshot, state: Floats, values: Floats, steps: Integers, sigmas: Floats) -> Followed:
    """Estimate all steps at once, by the chord method. Only their moves are fitted, so no lasting error disturbs."""
    layout, equations = snapshot
    own = values[steps]
    centre = mean_of(own)
    lost = (abs(layout.channels) @ np.isnan(own).T > 0) | ~layout.live[:, None]
    # A lost reading starts from its neighbours in time, and then follows the fit.
    places, channels = np.nonzero(np.isnan(own))
    around = np.clip(steps[places] + np.array([[-1], [1]]), 0, len(values) - 1)
    own[places, channels] = mean_of(values[around, channels])
    moves = np.nan_to_num(layout.channels @ (own - centre).T, copy=False)
    gain = Gain(equations.jacobian(state), ~lost.all(axis=1) / sigmas**2)
    at_centre, shifts, residuals = equations.values(state), np.zeros((len(state), len(steps))), moves
    for _ in range(MAX_ITERATIONS):
        shifts = np.clip(shifts + gain.fit(residuals), -LONGEST_STEP, LONGEST_STEP)
        before, residuals = residuals, moves - equations.values_of_many(state[:, None] + shifts) + at_centre[:, None]
        residuals[lost] = 0
        if np.median(gain.weights @ (residuals - before) ** 2) < 0.01 * len(sigmas):
            break
    residuals[lost] = np.nan
    moved = equations.values(state + shifts.mean(axis=1)) - at_centre
    return Followed(steps, centre, moved, equations.difference(layout.targets(centre), at_centre), residuals.T)


def in_time(points: Sequence[Followed], with_lasting: bool = False) -> tuple[Integers, Floats]:
    """The steps of points that share a layout in their order, and their residuals."""
    steps = np.sort(np.concatenate([point.steps for point in points]))
    residuals = np.empty((len(steps), len(points[0].lasting)))
    for point in points:
        residuals[np.searchsorted(steps, point.steps)] = point.residuals + with_lasting * point.lasting
    return steps, residuals


def abnormal(residuals: Floats, sigmas: Floats) -> tuple[Flags, Flags]:
    """Of the meters' residuals in time: the readings that are no noise, and the steps of events in the grid."""
    sizes = np.abs(residuals - column_quantiles(residuals, 0.5))
    # Two thirds of Gaussian noise lie within a deviation, and an event may fill the other third.
    sizes /= np.fmax(column_quantiles(sizes, 2 / 3), sigmas / 2)
    flags = sizes > WILD
    high = sizes > LASTING
    suspects = np.flatnonzero(high.sum(axis=0) >= LASTING_STEPS)
    if len(suspects):
        runs = np.lib.stride_tricks.sliding_window_view(high[:, suspects], LASTING_STEPS, axis=0).all(axis=2)
        # A run's edges, and brief dips within it, belong to it.
        runs = maximum_filter1d(np.pad(runs, ((1, LASTING_STEPS - 2), (0, 0))), 2 * LASTING_STEPS + 1, axis=0)
        is_habit = (runs[1:] & ~runs[:-1]).sum(axis=0) >= HABIT
        flags[:, suspects] = (flags[:, suspects] | runs) & ~is_habit
    counts = flags.sum(axis=1)
    return flags, counts >= EVENT_METERS + 3 * np.quantile(counts, 0.5)


def pooled(snapshot: Snapshot, point: Followed, sigmas: Floats) -> Floats:
    """Readings, by channel, that one state would give. A mean of readings is none such, since h is not linear."""
    middle = np.nan_to_num(column_quantiles(point.residuals, 0.5))
    clipped = np.clip(point.residuals - middle, -HUBER * sigmas, HUBER * sigmas)
    means = middle + np.nan_to_num(mean_of(clipped))
    return point.centre + snapshot.layout.spread(point.moved + means)
