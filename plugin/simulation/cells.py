"""Cells of a grid's tables that users name, such as `load.3.p_mw`, and writing them."""

from collections.abc import Collection, Iterable
from typing import Self

import numpy as np
import pandas as pd

from gridsentry.base.arguments import real_number, whole_number
from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError, unknown
from gridsentry.channels import SET_POINTS, STATUS_QUANTITIES, parse_channel
from gridsentry.simulation.set_points import FLAG_COLUMNS, SetPoints
from gridsentry.simulation.tables import Grid, element_tables, has_names, locate

# The dtype kinds of the columns that may be written; pandapower keeps bus numbers unsigned.
_SETTABLE = "fib"
_POSITIVE = ("vm_pu", "vn_kv", "length_km")
# The columns that hold a position's limits.
_RANGES = {"tap_pos": ("tap_min", "tap_max"), "tap2_pos": ("tap2_min", "tap2_max"), "step": (None, "max_step")}


def cell_of(name: str) -> str:
    """`gen.3.p_mw` for the set point `gen.3.p_set_mw`. Any other name stands for itself."""
    channel = parse_channel(name)
    if channel and channel.quantity in SET_POINTS and channel.table in SET_POINTS[channel.quantity].tables:
        return f"{channel.element}.{SET_POINTS[channel.quantity].column}"
    return name


class Cells:
    """`what` says in a refusal where the names come from."""

    def __init__(self, grid: Grid, names: Iterable[str], what: str) -> None:
        self._names, self._what = list(names), what
        self._locate(grid)

    def check(self, allowed: Collection[str] | None) -> Self:
        """Refuse any column but these, such as "load.p_mw". None allows all."""
        for (table, column), (_, places, _) in self._groups.items():
            if allowed is not None and f"{table}.{column}" not in allowed:
                raise InputError(
                    f"The engine cannot take the {self._what} {self._names[places[0]]!r}. "
                    f"It takes these columns: {', '.join(sorted(allowed))}."
                )
        return self

    def write(self, set_points: SetPoints, values: Floats) -> None:
        """`values` has a column for each cell, and a row for each step or one for all."""
        if any(set_points.grid[table].index is not index for (table, _), (index, *_) in self._groups.items()):
            self._locate(set_points.grid)
        for (table, column), (_, places, rows) in self._groups.items():
            set_points.column(table, column)[:, rows] = values[:, places]
            if column in STATUS_QUANTITIES:
                set_points.named[table, column] = set_points.named.get((table, column), frozenset()).union(
                    rows.tolist()
                )

    def _locate(self, grid: Grid) -> None:
        tables = element_tables(grid)
        members: dict[tuple[str, str], list[tuple[int, int]]] = {}
        for place, name in enumerate(self._names):
            parts = cell_of(name).split(".")
            if len(parts) != 3 or parts[0] not in tables:
                raise InputError(f"The {self._what} {name!r} names no cell of the net. Write it like 'load.3.p_mw'.")
            kind, given, column = parts
            table = grid[kind]
            label = int(given) if given.isdecimal() and not has_names(table.index) else given
            if label not in table.index:
                raise unknown(f"{kind} in the {self._what} {name!r}:", label, table.index.tolist())
            if column not in table or table[column].dtype.kind not in _SETTABLE:
                settable = [one for one in table if table[one].dtype.kind in _SETTABLE]
                raise unknown(f"quantity in the {self._what} {name!r}:", column, settable)
            members.setdefault((kind, column), []).append((place, table.index.get_loc(label)))
        self._groups = {key: (grid[key[0]].index, *np.array(found).T) for key, found in members.items()}


def set_point_cells(grid: Grid, names: Iterable[str], allowed: Collection[str] | None) -> Cells:
    return Cells(grid, [str(name).lower() for name in names], "set point").check(allowed)


def check_value(grid: Grid, cell: str, value: float) -> None:
    """Refuse what the equipment cannot do. A status would show it as done, and the grid might not follow."""
    element, _, column = cell.rpartition(".")
    if column in FLAG_COLUMNS and value not in (0, 1):
        raise InputError(f"`{cell}` must be true or false, or 1 or 0, not {value:g}.")
    if column in _POSITIVE:
        real_number(cell, value, above=0)
    if column == "step":
        whole_number(cell, value, minimum=0)
    if column in _RANGES:
        table, row = locate(grid, element)
        own, lowest, highest = (
            grid[table][one].iat[row] if one in grid[table] else np.nan for one in (column, *_RANGES[column])
        )
        if pd.isna(own):
            raise InputError(f"{element} has no `{column}` in the grid, so the set point would change nothing.")
        if _is_ignored(grid[table], row, column):
            raise InputError(
                f"{element} has no `{column.replace('pos', 'changer_type')}`, so pandapower ignores its tap. "
                'Set that to "Ratio" in the grid.'
            )
        # A grid may be saved beyond its own limits.
        lowest, highest = (
            -np.inf if pd.isna(lowest) else min(lowest, own),
            np.inf if pd.isna(highest) else max(highest, own),
        )
        real_number(cell, value, lowest, highest)


def check_series(grid: Grid, cell: str, values: Floats, what: str) -> None:
    """`check_value` for the values of many steps. The refusal names the first step of the value that it blames."""
    rising = np.sort(values)
    # Each rule is a range, or asks for whole numbers. Sorting puts NaN last.
    for value in dict.fromkeys([*rising[:1], *rising[-1:], *rising[rising != np.rint(rising)][:1]]):
        try:
            check_value(grid, cell, real_number(cell, float(value)))
        except InputError as error:
            step = int(np.argmax(np.isnan(values) if np.isnan(value) else values == value))
            raise InputError(f"{what}, in step {step:,}: {error}") from None


def has_rules(cell: str) -> bool:
    """Whether `check_value` may refuse a finite number."""
    return cell.rpartition(".")[2] in (*FLAG_COLUMNS, *_POSITIVE, *_RANGES)


def _is_ignored(table: pd.DataFrame, row: int, column: str) -> bool:
    """SimBench leaves the type of its tap changers empty."""
    kind, tabled = (column.replace("pos", suffix) for suffix in ("changer_type", "dependency_table"))
    has_table = tabled in table and pd.notna(flag := table[tabled].iat[row]) and flag
    return kind in table and not has_table and pd.isna(table[kind].iat[row])
