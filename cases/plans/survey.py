"""A scenario's meters in normal operation, from a run without events or monitors."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gridsentry.base.errors import InputError
from gridsentry.cases.scenario.schema import Scenario
from gridsentry.channels import is_status
from gridsentry.conditioning.gaps import fill_gaps
from gridsentry.location.contrast import WINDOWS, contrast_of
from gridsentry.location.coverage import Normal
from gridsentry.normal.forecaster import Forecaster
from gridsentry.results.result import Result
from gridsentry.results.scoring import MAX_DELAY
from gridsentry.simulation.meters import PMU_NOISE_SHARE, VOLTAGE_NOISE_PU, power_noise_mw
from gridsentry.simulation.tables import Grid


def with_meters(scenario: Scenario, grid: Grid, present: Sequence[str], added: Sequence[str]) -> Scenario:
    """The scenario with further meters. Those that are `present` stay as they are."""
    if not added:
        return scenario
    meters = scenario.meters
    is_listed = not meters.absent and (isinstance(meters.set, list) or "." in meters.set)
    kept = ([meters.set] if isinstance(meters.set, str) else meters.set) if is_listed else present
    changes: dict[str, object] = {"set": [*kept, *added], "absent": 0.0}
    if meters.set == "pmu" and (meters.noise is None or (isinstance(meters.noise, dict) and "*" not in meters.noise)):
        # The set's name stood for its finer noise.
        power = PMU_NOISE_SHARE * power_noise_mw(grid)
        changes["noise"] = {
            "vm_pu": PMU_NOISE_SHARE * VOLTAGE_NOISE_PU,
            "p_mw": power,
            "q_mvar": power,
            **(meters.noise or {}),
        }
    return scenario.model_copy(update={"meters": meters.model_copy(update=changes)})


def normal_of(quiet: Result, meters: Sequence[str]) -> Normal:
    """As the locator has it, for a step that has lasted some twenty steps."""
    readings: pd.DataFrame = quiet.measurements
    rows, statuses = readings[list(meters)].to_numpy(float), [name for name in readings if is_status(name)]
    if np.isnan(rows).all():
        raise InputError("None of the meters has a reading. Place some in the part of the grid that has supply.")
    noise = quiet.tables["noise"]["sigma"].reindex(meters).to_numpy()
    held = fill_gaps(readings[statuses].to_numpy(float))
    forecaster = Forecaster(rows, held, np.zeros(len(rows), int), meters, statuses, noise)
    for _ in forecaster.walk_forward():
        pass
    model, still = forecaster.model, np.zeros((WINDOWS[-1], len(meters)))
    spreads = np.fmax(readings[list(meters)].std().to_numpy(), model.noise)
    return Normal(contrast_of(model, still, still[:MAX_DELAY]).covariance, spreads)
