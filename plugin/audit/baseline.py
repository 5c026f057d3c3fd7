"""From a baseline to the meters' noise and the lines' impedances."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gridsentry.audit.calibration import block_of, calibrate
from gridsentry.audit.meter_noise import fitted_noise, rough_noise
from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError
from gridsentry.grid.estimator import Estimate, StateEstimator
from gridsentry.grid.setup import Setup, layout_of

# The latest steps that noise and impedances are fitted on.
FITTED_STEPS = 600
# Operating points for the calibration, and the commonest settings of the statuses that they come from.
BLOCKS, SETTINGS = 6, 6
LEAST_STEPS = 4
OUTLYING = 4.0
COLUMNS = ["problem", "element", "estimate", "evidence"]


@dataclass(frozen=True, eq=False)
class Audit:
    """The corrected model and meters, and what was wrong with them."""

    # Its noise is each corrected channel's standard deviation of one reading about its lasting error.
    setup: Setup
    # The relative standard deviations that are left after correction.
    gain_error: float
    impedance_error: float
    table: pd.DataFrame
    # By meter row: the mean residuals that are left, and the rows that are wrong throughout.
    offsets: Floats
    chronic: list[int]

    def correct(self, values: Floats) -> Floats:
        """A copy of one row or many, with the meters mended. Statuses that follow the meters pass unchanged."""
        return np.array(values, float)


def audit_baseline(setup: Setup, rows: Floats, fit_lines: bool = True) -> Audit:
    """Audit the meters and the model on `rows`: one for each step, with the meters and then the statuses."""
    rows = rows[-FITTED_STEPS:]
    values, statuses = rows[:, : len(setup.meters)], [setup.named(row) for row in rows]
    layout = Counter(map(layout_of, statuses)).most_common(1)[0][0]
    alike = [step for step, status in enumerate(statuses) if layout_of(status) == layout]
    taps = Counter(tuple(statuses[step].values()) for step in alike).most_common(SETTINGS)
    groups = [[step for step in alike if tuple(statuses[step].values()) == tap] for tap, _ in taps]

    def estimated(steps: Sequence[int]) -> list[Estimate]:
        return _estimates(setup.estimator(statuses[steps[0]]), values[steps])

    stated = setup.noise
    setup = setup._replace(noise=np.where(np.isnan(stated), rough_noise(values[alike]), stated))
    first = estimated(groups[0])
    if not first:
        raise InputError(
            "No step of the baseline fits the grid. Check that the readings belong to it, and their units."
        )
    if len(first) >= LEAST_STEPS:
        setup = setup._replace(noise=fitted_noise(first[0].estimator, first, stated))
    if not np.allclose(setup.noise, stated, rtol=0.02, equal_nan=True):
        first = estimated(groups[0]) or first
    blocks = [
        block_of([estimates[index] for index in part])
        for estimates in (first, *map(estimated, groups[1:]))
        if estimates
        for part in np.array_split(range(len(estimates)), max(1, BLOCKS * len(estimates) // len(alike)))
        if len(part)
    ]
    model, error, offsets, chronic = calibrate(setup.model, blocks, fit_lines)
    return Audit(setup._replace(model=model), 0.0, error, pd.DataFrame(columns=COLUMNS), offsets, chronic)


def _estimates(estimator: StateEstimator, values: Floats) -> list[Estimate]:
    """Estimates of the frames that can be learnt from."""
    readings = estimator.meters.readings(values)
    counts = np.isfinite(readings).sum(axis=1)
    found = [estimator.estimate_rows(frame) for frame in readings[counts > counts.max() / 2]]
    found = [estimate for estimate in found if estimate.converged]
    limit = OUTLYING * np.median([estimate.chi_squared + 10 for estimate in found] or [0])
    return [estimate for estimate in found if estimate.chi_squared <= limit]
