"""From a baseline to a filter: the meters' noise, the lines' impedances, then the forecast."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError
from gridsentry.channels import TAP_QUANTITIES, is_set_point
from gridsentry.diagnosis.calibration import block_of, calibrate
from gridsentry.diagnosis.forecast_learning import OUTLYING, learn_forecast
from gridsentry.diagnosis.grid_filter import GridFilter
from gridsentry.diagnosis.meter_noise import fitted_noise, rough_noise
from gridsentry.grid.estimator import Estimate, StateEstimator
from gridsentry.grid.model import GridModel

logger = logging.getLogger(__name__)

# The latest steps that noise, impedances and forecast are fitted on. Later learning takes in the rest.
FITTED_STEPS = 600
# Operating points for the calibration, and the commonest settings of the statuses that they come from.
BLOCKS, SETTINGS = 6, 6
LEAST_STEPS = 4


class Settings(NamedTuple):
    """What stays the same when the grid's layout changes."""

    model: GridModel
    meters: tuple[str, ...]
    statuses: tuple[str, ...]
    noise: Floats
    load_uncertainty: float | None
    model_error: float = 0.0

    def named(self, values: Floats) -> dict[str, float]:
        """The statuses at the end of a step's values, without the set points, which change nothing in the model."""
        statuses = values[len(values) - len(self.statuses) :]
        return {name: float(statuses[place]) for place, name in _of_the_model(self.statuses)}

    def check(self) -> None:
        """Refuse meters that are not on the grid, or that leave a part of it unobservable."""
        estimator = self.estimator({})
        if not estimator.meters.rows:
            raise InputError(
                "No channel measures the grid's state. Name meters like `bus.3.vm_pu` or `line.0.p_from_mw`."
            )
        estimator.check_coverage()
        if unused := estimator.meters.unused:
            logger.info("%d channels are no function of the state, and go unused: %s, ...", len(unused), unused[0])

    def grid_filter(self, statuses: Mapping[str, float]) -> GridFilter:
        return GridFilter(self.estimator(statuses), statuses, self.model_error)

    def estimator(self, statuses: Mapping[str, float]) -> StateEstimator:
        return StateEstimator(
            self.model,
            self.meters,
            self.noise,
            load_uncertainty=self.load_uncertainty,
            statuses=statuses,
            fixed_reference=False,
        )


@lru_cache(maxsize=8)
def _of_the_model(statuses: tuple[str, ...]) -> list[tuple[int, str]]:
    return [(place, name) for place, name in enumerate(statuses) if not is_set_point(name)]


def layout_of(statuses: Mapping[str, float]) -> tuple[float, ...]:
    """The statuses that change the nodes or what is connected to them: all but taps."""
    return tuple(value for name, value in statuses.items() if not name.endswith(TAP_QUANTITIES))


def learn_baseline(settings: Settings, rows: Floats, fit_lines: bool) -> tuple[Settings, GridFilter, tuple[float, ...]]:
    """Return the settings as calibrated, and a filter for the baseline's commonest layout, with that layout."""
    rows = rows[-FITTED_STEPS:]
    values, statuses = rows[:, : len(settings.meters)], [settings.named(row) for row in rows]
    layout = Counter(map(layout_of, statuses)).most_common(1)[0][0]
    alike = [step for step, status in enumerate(statuses) if layout_of(status) == layout]
    taps = Counter(tuple(statuses[step].values()) for step in alike).most_common(SETTINGS)
    groups = [[step for step in alike if tuple(statuses[step].values()) == tap] for tap, _ in taps]

    def estimated(steps: Sequence[int]) -> list[Estimate]:
        return _estimates(settings.estimator(statuses[steps[0]]), values[steps])

    stated = settings.noise
    settings = settings._replace(noise=np.where(np.isnan(stated), rough_noise(values[alike]), stated))
    first = estimated(groups[0])
    if not first:
        raise InputError(
            "No step of the baseline fits the grid. Check that the readings belong to it, and their units."
        )
    if len(first) >= LEAST_STEPS:
        settings = settings._replace(noise=fitted_noise(first[0].estimator, first, stated))
    if not np.allclose(settings.noise, stated, rtol=0.02, equal_nan=True):
        first = estimated(groups[0]) or first
    blocks = [
        block_of([estimates[index] for index in part])
        for estimates in (first, *map(estimated, groups[1:]))
        if estimates
        for part in np.array_split(range(len(estimates)), max(1, BLOCKS * len(estimates) // len(alike)))
        if len(part)
    ]
    model, error, offsets, chronic = calibrate(settings.model, blocks, fit_lines)
    settings = settings._replace(model=model, model_error=error)
    grid = settings.grid_filter(statuses[alike[0]])
    for row in chronic:
        logger.warning(
            "%s disagrees with the grid model throughout the baseline.", " + ".join(grid.meters.sources[row])
        )
    grid.offsets.means, grid.offsets.steps = offsets, len(alike)
    grid.offsets.apply()
    learn_forecast(grid, [(values[step], statuses[step]) for step in alike])
    return settings, grid, layout


def _estimates(estimator: StateEstimator, values: Floats) -> list[Estimate]:
    """Estimates of the frames that can be learnt from."""
    readings = estimator.meters.readings(values)
    counts = np.isfinite(readings).sum(axis=1)
    found = [estimator.estimate_rows(frame) for frame in readings[counts > counts.max() / 2]]
    found = [estimate for estimate in found if estimate.converged]
    limit = OUTLYING * np.median([estimate.chi_squared + 10 for estimate in found] or [0])
    return [estimate for estimate in found if estimate.chi_squared <= limit]
