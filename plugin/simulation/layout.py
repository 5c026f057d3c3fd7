"""The grid's buses and branches as tables, so that a report can draw it without the grid."""

import json

import numpy as np
import pandas as pd

from gridsentry.simulation.tables import Grid

_BRANCHES = (
    ("line", "from_bus", "to_bus"),
    ("trafo", "hv_bus", "lv_bus"),
    ("trafo3w", "hv_bus", "mv_bus"),
    ("trafo3w", "hv_bus", "lv_bus"),
    ("impedance", "from_bus", "to_bus"),
)


def layout_tables(grid: Grid, buses_of_elements: dict[str, str]) -> dict[str, pd.DataFrame]:
    """`buses` (x and y are NaN without geodata), `branches`, and `attached`: the bus of each load or unit."""
    buses = pd.DataFrame([_point(geo) for geo in grid["bus"].get("geo", [None] * len(grid["bus"]))], columns=["x", "y"])
    buses.insert(0, "element", [f"bus.{index}" for index in grid["bus"].index])
    buses.insert(1, "name", ["" if pd.isna(name) else str(name) for name in grid["bus"]["name"]])
    buses["vn_kv"] = grid["bus"]["vn_kv"].to_numpy(float)
    parts = [
        (table, grid[table][grid[table]["in_service"].astype(bool)], one, other) for table, one, other in _BRANCHES
    ]
    couplers = grid["switch"][(grid["switch"]["et"] == "b") & grid["switch"]["closed"].astype(bool)]
    branches = [
        (f"{table}.{index}", f"bus.{one}", f"bus.{other}")
        for table, rows, from_column, to_column in [*parts, ("switch", couplers, "bus", "element")]
        for index, one, other in zip(rows.index, rows[from_column], rows[to_column], strict=True)
    ]
    return {
        "buses": buses,
        "branches": pd.DataFrame(branches, columns=["element", "from_bus", "to_bus"]),
        "attached": pd.DataFrame(list(buses_of_elements.items()), columns=["element", "bus"]),
    }


def _point(geo: object) -> tuple[float, float]:
    try:
        x, y = (json.loads(geo) if isinstance(geo, str) else geo)["coordinates"][:2]  # type: ignore[index]
        return float(x), float(y)
    except (TypeError, ValueError, KeyError):
        return np.nan, np.nan
