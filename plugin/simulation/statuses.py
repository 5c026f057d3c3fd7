"""Statuses and set points: the inputs of a grid that its operator knows exactly."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Floats
from gridsentry.channels import SET_POINTS, STATUS_QUANTITIES, parse_channel
from gridsentry.simulation.set_points import SetPoints
from gridsentry.simulation.tables import Grid, Label, channel_names, element_tables, rows_of

# The equipment that exists to be operated. A line or a unit that drops out may as well be a user's own event.
OPERABLE = (
    ("trafo", "tap_pos"),
    ("trafo", "tap2_pos"),
    ("trafo3w", "tap_pos"),
    ("switch", "closed"),
    ("shunt", "step"),
    ("shunt", "in_service"),
)


def status_channels(grid: Grid) -> list[str]:
    """Every status but the set points."""
    tables = element_tables(grid)
    return channel_names(grid, [(table, one) for table in tables for one in grid[table] if one in STATUS_QUANTITIES])


def set_point_channels(grid: Grid) -> list[str]:
    return channel_names(grid, [(table, name) for name, set_point in SET_POINTS.items() for table in set_point.tables])


def operable_statuses(grid: Grid) -> list[str]:
    """Every tap, switch and shunt."""
    return [
        f"{table}.{index}.{column}"
        for table, column in OPERABLE
        if column in grid[table]
        for index in grid[table][column].dropna().index
    ]


def set_point_of(name: str) -> str:
    """`gen.3.p_set_mw` for `gen.3.p_mw`. A channel that has no set point stands for itself."""
    if channel := parse_channel(name):
        for quantity, (column, tables) in SET_POINTS.items():
            if channel.quantity == column and channel.table in tables:
                return f"{channel.element}.{quantity}"
    return name


class StatusReadout:
    """Reads statuses, given with their places among the channels, out of the operator's plan.

    The plan holds no noise and no event, so neither ever shows in a status. One whose element is gone reads NaN.
    """

    def __init__(self, places: Mapping[str, int]) -> None:
        groups: dict[tuple[str, str], list[tuple[int, Label]]] = {}
        for name, place in places.items():
            if channel := parse_channel(name):
                groups.setdefault((channel.table, channel.quantity), []).append((place, channel.number))
        self._groups = [_Group(*key, members) for key, members in groups.items()]
        self.has_set_points = any(quantity in SET_POINTS for _, quantity in groups)

    def __bool__(self) -> bool:
        return bool(self._groups)

    def read(self, planned: SetPoints, values: Floats) -> None:
        """Fill the statuses' columns of `values`, which has a row for each step."""
        for group in self._groups:
            values[:, group.places] = group.read(planned)


class _Group:
    def __init__(self, table: str, quantity: str, members: list[tuple[int, Label]]) -> None:
        self._table, self._index = table, pd.Index([])
        self._column = SET_POINTS[quantity].column if quantity in SET_POINTS else quantity
        self.places, self._labels = np.array([place for place, _ in members]), [label for _, label in members]

    def read(self, planned: SetPoints) -> Floats:
        if (index := planned.grid[self._table].index) is not self._index:
            self._index, self._rows = index, rows_of(index, self._labels)
            self._all_found = (self._rows >= 0).all()
        read = planned.power if self._column in ("p_mw", "q_mvar") else planned.read
        values = read(self._table, self._column)
        if not self._all_found:
            values = np.column_stack([values, np.full(len(values), np.nan)])
        return values[:, self._rows]
