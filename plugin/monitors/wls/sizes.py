"""A fitted change's size, in the unit and with the sign in which the event of its kind is given."""

import math

import numpy as np

from gridsentry.channels import unit_of
from gridsentry.diagnosis.changes import Change, Kind
from gridsentry.diagnosis.grid_filter import GridFilter


def size_of(grid: GridFilter, change: Change) -> tuple[float | None, str | None]:
    """The size and its unit. A trip has none, and nor has a change that fits no hypothesis."""
    values, base_mva = change.values.tolist(), grid.network.model.base_mva
    if change.kind == Kind.FAULT:
        return values[0] * base_mva, "MW"
    if change.kind == Kind.HEAT:
        return 1 + values[0], "times the resistance"
    if change.kind in (Kind.INJECTION, Kind.UNIT):
        # More load and less generation are positive.
        is_reactive = change.kind == Kind.INJECTION and change.implausibility > 0
        return (-values[1] * base_mva, "Mvar") if is_reactive else (-values[0] * base_mva, "MW")
    if change.kind == Kind.METER:
        per_unit = float(grid.meters.matrix.data[grid.meters.matrix.indptr[change.number]])
        return values[0] / per_unit, unit_of(grid.meters.sources[change.number][0]) or None
    if change.kind == Kind.ATTACK and change.covariance is not None:
        angle, magnitude = change.values**2 / np.diag(change.covariance)
        return (math.degrees(values[0]), "degree") if angle >= magnitude else (values[1], "pu")
    return None, None
