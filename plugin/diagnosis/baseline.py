"""From a baseline to a filter: the audit of meters and model, then the forecast."""

import logging
from collections import Counter
from collections.abc import Mapping

import numpy as np

from gridsentry.audit import audit_baseline
from gridsentry.audit.mistakes import UNCHECKED
from gridsentry.audit.steps import mean_of
from gridsentry.base.arrays import Floats
from gridsentry.diagnosis.forecast_learning import learn_forecast
from gridsentry.diagnosis.grid_filter import GridFilter
from gridsentry.grid.setup import Setup, layout_of

logger = logging.getLogger(__name__)

# The latest steps that the forecast is fitted on. Later learning takes in the rest.
FITTED_STEPS = 600


class Settings(Setup):
    model_error = 0.0

    def grid_filter(self, statuses: Mapping[str, float]) -> GridFilter:
        return GridFilter(self.estimator(statuses), statuses, self.model_error)


def learn_baseline(settings: Settings, rows: Floats, fit_lines: bool) -> tuple[Settings, GridFilter, tuple[float, ...]]:
    """Return the settings as calibrated, and a filter for the baseline's commonest layout, with that layout."""
    audit = audit_baseline(settings, rows, fit_lines)
    rows = rows[-FITTED_STEPS:]
    values, statuses = rows[:, : len(settings.meters)], [settings.named(row) for row in rows]
    layout = Counter(map(layout_of, statuses)).most_common(1)[0][0]
    alike = [step for step, status in enumerate(statuses) if layout_of(status) == layout]
    settings = Settings(*audit.setup)
    settings.model_error = audit.impedance_spread
    grid = settings.grid_filter(statuses[alike[0]])
    for mistake in audit.mistakes:
        if mistake.problem != UNCHECKED:
            logger.warning("%s disagrees with the grid model throughout the baseline.", mistake.element)
    errors = grid.meters.readings(values[alike] - audit.correct(values[alike]))
    grid.offsets.means, grid.offsets.steps = np.nan_to_num(mean_of(errors)), len(alike)
    grid.offsets.apply()
    learn_forecast(grid, [(values[step], statuses[step]) for step in alike])
    return settings, grid, layout
