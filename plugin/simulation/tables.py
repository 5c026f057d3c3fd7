"""A grid's elements, as every engine describes them: tables with pandapower's names and columns.

A pandapower net is such a description as it stands. The index of a table holds its elements' numbers, or their names
in lower case.
"""

from collections.abc import Mapping
from typing import Any

import pandas as pd

Grid = Mapping[str, Any]
# What an element is called in its table.
Label = int | str

_UNIT = "bus in_service p_mw q_mvar scaling"
_ASYMMETRIC = "bus in_service p_a_mw p_b_mw p_c_mw q_a_mvar q_b_mvar q_c_mvar scaling"
# The columns that events, backgrounds, campaigns and reports read. A bus or a line that lacks some of the phases says
# so in a further column, `phases`; a bus may have a `geo`; and a unit, `min_p_mw` and `max_p_mw`.
COLUMNS = {
    "bus": "name vn_kv in_service",
    "line": "from_bus to_bus in_service r_ohm_per_km",
    "trafo": "hv_bus lv_bus in_service",
    "trafo3w": "hv_bus mv_bus lv_bus in_service",
    "impedance": "from_bus to_bus in_service",
    "switch": "bus element et closed",
    "ext_grid": "bus in_service vm_pu",
    "gen": "bus in_service p_mw scaling vm_pu slack",
    "load": _UNIT,
    "sgen": _UNIT,
    "storage": _UNIT,
    "asymmetric_load": _ASYMMETRIC,
    "asymmetric_sgen": _ASYMMETRIC,
    "shunt": "bus in_service",
    "ward": "bus in_service",
    "xward": "bus in_service",
    "motor": "bus in_service",
}
_FLAGS = ("in_service", "closed", "slack")


def describe_grid(*, f_hz: float, sn_mva: float, **tables: pd.DataFrame) -> Grid:
    """The description of a grid that has only these tables. `sn_mva` is the scale of its powers."""
    blank = {
        table: pd.DataFrame({name: pd.Series(dtype=bool if name in _FLAGS else float) for name in columns.split()})
        for table, columns in COLUMNS.items()
    }
    return {**blank, **tables, "f_hz": f_hz, "sn_mva": sn_mva}


def has_names(index: pd.Index) -> bool:
    return index.inferred_type == "string"


def locate(grid: Grid, element: str) -> tuple[str, int]:
    """The table and the row of an element such as "line.3" or "line.l22"."""
    table, _, label = element.partition(".")
    index = grid[table].index
    return table, index.get_loc(label if has_names(index) else int(label))
