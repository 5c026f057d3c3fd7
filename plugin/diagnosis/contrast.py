"""The question that each hypothesis must answer: how do these steps differ from those before them?"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.diagnosis.history import Mean, Step
from gridsentry.diagnosis.least_squares import Covariance, Noise
from gridsentry.diagnosis.screen import Screen
from gridsentry.grid.equations import Equations


class Contrast(NamedTuple):
    """The steps' mean `readings`, NaN where missing, and the `targets` that are left after the reference's residuals.

    Errors of gains and impedances are in both and cancel, but for what the move between the two adds.
    """

    equations: Equations
    readings: Floats
    targets: Floats
    covariance: Covariance
    noise: Noise
    reference: Mean
    steps: int
    persistence: Floats


def contrast(screen: Screen, steps: Sequence[Step], reference: Mean, persistence: Floats, lag: int = 1) -> Contrast:
    """A meter's error is no outlier if its `persistence` has passed the level. Steps with other taps are left out."""
    normal, degrees = screen.normal, screen.tracker.meters.tails.degrees
    layout, equations = normal.layout, steps[-1].frame.equations
    alike = [step for step in steps if step.frame.equations is equations]
    frames, fitted = np.array([step.frame.readings for step in alike]), np.array([step.fitted for step in alike])
    # A lost reading would tilt the mean of a meter that moves, so the mean is taken about the fitted course.
    frames[:, : layout.count] -= fitted - fitted.mean(axis=0)
    counts = np.isfinite(frames).sum(axis=0)
    readings = np.where(counts, np.nansum(frames, axis=0) / np.maximum(counts, 1), np.nan)
    rows, factors, common = normal.covariance(len(steps), reference, lag)
    meters = slice(layout.count)
    rows[meters] *= (1 + len(steps) / np.maximum(counts[meters], 1)) / 2
    moves = np.nan_to_num(readings[meters] - reference.readings)
    rows[meters] += layout.lasting_variances(moves)
    patterns, variances = layout.impedance_errors(moves, steps[0].before.state)
    rows += reference.variances
    rows[meters][~reference.heard | (counts[meters] == 0)] = np.inf
    scales = np.full(layout.size, np.inf)
    scales[meters] = np.where(persistence > screen.level, np.inf, np.sqrt(rows[meters]))
    targets = np.nan_to_num(readings) - reference.residuals
    covariance = Covariance(rows, np.hstack([factors, patterns]), np.append(common, variances))
    return Contrast(
        equations, readings, targets, covariance, Noise(degrees, scales), reference, len(steps), persistence
    )
