"""A feeder's own load shapes, as a table of set points."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Floats
from gridsentry.controllers.engines.opendss.circuit import Circuit
from gridsentry.simulation.tables import Grid

# The profile's name, and the key under which a feeder's grid gives its shapes at some hours.
LOAD_SHAPES = "loadshapes"
# A column for each curve; and for each cell, its curve and the multiplier on that.
Shapes = tuple[pd.DataFrame, dict[str, tuple[str, float]]]


def read_shapes(
    circuit: Circuit, grid: Grid, names: Mapping[str, Sequence[str]], with_factor: Collection[str], hours: Floats
) -> Shapes:
    """An element follows its `yearly` shape, or else its `daily` one, unless it is fixed.

    Of the solar units, only those `with_factor` move their Q: they hold a power factor.
    """
    curves: dict[str, Floats] = {}
    targets, shapes = {}, circuit.dss.LoadShapes
    for table, elements in names.items():
        for (label, saved), element in zip(grid[table].iterrows(), elements, strict=True):
            is_solar = element.startswith("pvsystem.")
            name = circuit.text(element, "yearly") or circuit.text(element, "daily")
            if not name or (not is_solar and circuit.text(element, "status") == "fixed"):
                continue
            shapes.Name = name
            if f"{name}.p" not in curves:
                curves[f"{name}.p"] = _at(hours, shapes, shapes.Pmult)
                if len(shapes.Qmult) == shapes.Npts and shapes.Qmult.any():
                    curves[f"{name}.q"] = _at(hours, shapes, shapes.Qmult)
            has_q, is_actual = f"{name}.q" in curves and not is_solar, shapes.UseActual and not is_solar
            share = 1e-3 / (saved["p_mw"] or 1) if is_actual else 1
            targets[f"{table}.{label}.p_mw"] = f"{name}.p", 1e-3 if is_actual else saved["p_mw"]
            if "q_mvar" in saved and (not is_solar or element in with_factor):
                own = f"{name}.q", 1e-3 if is_actual else saved["q_mvar"]
                targets[f"{table}.{label}.q_mvar"] = own if has_q else (f"{name}.p", share * saved["q_mvar"])
    return pd.DataFrame(curves), targets


def _at(hours: Floats, shape: Any, points: Floats) -> Floats:
    """A shape repeats. With a fixed interval its nearest point holds, and the first lies one interval after hour 0."""
    if shape.HrInterval:
        return points[(np.rint(hours / shape.HrInterval).astype(int) - 1) % len(points)]
    times = shape.TimeArray
    return np.interp(np.where(hours > times[-1], hours % times[-1], hours), times, points)
