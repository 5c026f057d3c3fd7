"""The grid's buses and branches as tables, so that a report can draw it without the grid."""

import json

import numpy as np
import pandas as pd

from gridsentry.simulation.elements import bus_names
from gridsentry.simulation.tables import Grid, Label

_BRANCHES = (
    ("line", "from_bus", "to_bus"),
    ("trafo", "hv_bus", "lv_bus"),
    ("trafo3w", "hv_bus", "mv_bus"),
    ("trafo3w", "hv_bus", "lv_bus"),
    ("impedance", "from_bus", "to_bus"),
)
_SWITCHED = {"l": "line", "t": "trafo", "t3": "trafo3w"}


def layout_tables(grid: Grid, buses_of_elements: dict[str, str]) -> dict[str, pd.DataFrame]:
    """`buses` (x and y are NaN without geodata), `branches`, and `attached`: the bus of each load or unit.

    A grid with switches or idle branches has `switches` too, and one that names its branches, `names`.
    """
    buses = pd.DataFrame([_point(geo) for geo in grid["bus"].get("geo", [None] * len(grid["bus"]))], columns=["x", "y"])
    buses.insert(0, "element", [f"bus.{index}" for index in grid["bus"].index])
    buses.insert(1, "name", bus_names(grid))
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
    switches, names = _switches(grid), _names(grid)
    return {
        **({"names": names} if len(names) else {}),
        **({"switches": switches} if len(switches) else {}),
        "buses": buses,
        "branches": pd.DataFrame(branches, columns=["element", "from_bus", "to_bus"]),
        "attached": pd.DataFrame(list(buses_of_elements.items()), columns=["element", "bus"]),
    }


def _names(grid: Grid) -> pd.DataFrame:
    """A name that only repeats the element's label says nothing."""
    rows = [
        (f"{table}.{index}", name)
        for table in dict.fromkeys([*(table for table, *_ in _BRANCHES), "switch"])
        for index, name in grid[table].get("name", pd.Series()).items()
        if isinstance(name, str) and name.strip() not in ("", str(index))
    ]
    return pd.DataFrame(rows, columns=["element", "name"])


def _switches(grid: Grid) -> pd.DataFrame:
    """Each switch stands at `from_bus`, on the `branch` to `to_bus`. A branch out of service is its own open switch."""
    rows = []
    ends: dict[tuple[str, Label], Label] = {}
    for table, one, other in _BRANCHES:
        frame = grid[table]
        for index, first, second, on in zip(frame.index, frame[one], frame[other], frame["in_service"], strict=True):
            branch = f"{table}.{index}"
            ends |= {(branch, first): second, (branch, second): first}
            if not on:
                rows.append((branch, branch, f"bus.{first}", f"bus.{second}", False))
    for index, bus, element, kind, closed in grid["switch"][["bus", "element", "et", "closed"]].itertuples():
        branch = f"switch.{index}" if kind == "b" else f"{_SWITCHED.get(kind)}.{element}"
        if (other_end := element if kind == "b" else ends.get((branch, bus))) is not None:
            rows.append((f"switch.{index}", branch, f"bus.{bus}", f"bus.{other_end}", bool(closed)))
    return pd.DataFrame(rows, columns=["element", "branch", "from_bus", "to_bus", "closed"])


def _point(geo: object) -> tuple[float, float]:
    try:
        x, y = (json.loads(geo) if isinstance(geo, str) else geo)["coordinates"][:2]  # type: ignore[index]
        return float(x), float(y)
    except (TypeError, ValueError, KeyError):
        return np.nan, np.nan
