"""A unit's output under the options by which `runpp` keeps it within its limits."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gridsentry.base.arrays import Complexes
from gridsentry.simulation.delivery import PARTS_OF_POWER, as_told
from gridsentry.simulation.set_points import SetPoints

_OPTIONS = {"p_mw": "enforce_p_lims", "q_mvar": "enforce_q_lims"}


def limited_delivery(
    options: Mapping[str, Any], set_points: SetPoints, table: str, row: int, shift: complex | Complexes
) -> Complexes:
    """With the options that are given to `runpp`, this is a `Delivery`."""
    net, output = set_points.grid, as_told(set_points, table, row, shift)
    options = {**(net.get("user_pf_options") or {}), **options}
    # runpp clips before it scales, and a shift has taken the scaling into the power.
    scaling = np.where(shift == 0, set_points.read(table, "scaling")[:, row], 1)
    for column, part in zip(PARTS_OF_POWER, (output.real, output.imag), strict=True):
        if options.get(_OPTIONS[column]) and column in net[table]:
            low, high = (
                scaling * (set_points.read(table, name)[:, row] if name in net[table] else np.nan)
                for name in (f"min_{column}", f"max_{column}")
            )
            part[:] = np.fmin(np.fmax(part, low), high)
    return output
