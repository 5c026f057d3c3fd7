"""A grid's elements, as every engine describes them: tables with pandapower's names and columns.

A pandapower net is such a description as it stands. The index of a table holds its elements' numbers, or their names
in lower case.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from gridsentry.base.arrays import Integers
from gridsentry.channels import TAP_QUANTITIES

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


def element_tables(grid: Grid) -> list[str]:
    """The tables of elements, as against those of results, types or controllers."""
    return [name for name in grid if name in COLUMNS or f"res_{name}" in grid]


def channel_names(grid: Grid, columns: Iterable[tuple[str, str]]) -> list[str]:
    """A channel for each element of these tables, with these quantities.

    A bus that is out of service has no meters, and a transformer without a tap changer no tap position.
    """
    names = []
    for table, quantity in columns:
        rows = grid[table].index
        if table == "bus":
            rows = rows[grid["bus"]["in_service"].to_numpy(bool)]
        elif quantity in TAP_QUANTITIES:
            rows = rows[grid[table][quantity].notna()]
        names += [f"{table}.{row}.{quantity}" for row in rows.tolist()]
    return names


def rows_of(index: pd.Index, labels: Iterable[Label]) -> Integers:
    """The row of each element, and -1 for one that is not there."""
    return index.get_indexer(list(map(str, labels) if has_names(index) else labels))


def has_names(index: pd.Index) -> bool:
    return index.inferred_type == "string"


def locate(grid: Grid, element: str) -> tuple[str, int]:
    """The table and the row of an element such as "line.3" or "line.l22"."""
    table, _, label = element.partition(".")
    index = grid[table].index
    return table, index.get_loc(label if has_names(index) else int(label))
