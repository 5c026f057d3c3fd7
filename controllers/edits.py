"""Edits to a net's input tables that last for one step."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandapower.auxiliary import pandapowerNet

from gridsentry.base.arrays import Flags
from gridsentry.controllers.frames import column_array, set_column


def cells(net: pandapowerNet, table: str, column: str) -> NDArray:
    """A column's current values. Never keep them: assigning a column replaces its array."""
    return np.asarray(column_array(net[table], column))


def write_cells(net: pandapowerNet, table: str, column: str, rows: int | Flags, value: float) -> None:
    values = cells(net, table, column).copy()
    values[rows] = value
    set_column(net[table], column, values)


class _Change(NamedTuple):
    rows: pd.Index
    original: NDArray
    written: NDArray


class Edits:
    """What the injectors changed in this step. Undoing keeps whatever another controller wrote since."""

    def __init__(self) -> None:
        self._changes: dict[tuple[str, str], _Change] = {}
        self._new_rows: dict[str, list[Mapping[str, Any]]] = {}
        self._swapped: dict[str, tuple[pd.DataFrame, pd.Index]] = {}
        self._built: dict[str, tuple[list[Mapping[str, Any]], pd.DataFrame]] = {}

    def column(self, net: pandapowerNet, table: str, column: str) -> NDArray:
        """The column as edited so far, to be changed in place before `apply`."""
        change = self._changes.get((table, column))
        if change is None:
            original = cells(net, table, column).copy()
            written = original.astype(bool if column in ("in_service", "closed") else float)
            change = self._changes[table, column] = _Change(net[table].index, original, written)
        return change.written

    def add_row(self, table: str, row: Mapping[str, Any]) -> int:
        """Queue a helper element, and return its place among those of its table."""
        rows = self._new_rows.setdefault(table, [])
        rows.append(row)
        return len(rows) - 1

    def apply(self, net: pandapowerNet) -> None:
        for (table, column), change in self._changes.items():
            set_column(net[table], column, change.written)
        for table, rows in self._new_rows.items():
            original, helpers = net[table], self._helper_table(net[table], table, rows)
            self._swapped[table] = original, helpers.index
            net[table] = pd.concat([original, helpers]) if len(original) else helpers

    def helper_results(self, net: pandapowerNet, table: str, place: int) -> pd.Series:
        return net[f"res_{table}"].loc[self._swapped[table][1][place]]

    def overwritten(self, net: pandapowerNet) -> bool:
        """Whether another controller has since changed a column that the injections rest on."""
        for (table, column), change in self._changes.items():
            now = cells(net, table, column)
            if now.tobytes() != change.written.tobytes():
                now = net[table][column].reindex(change.rows).to_numpy()
                if ((now != change.written) & ~pd.isna(now)).any():
                    return True
        return False

    def _remove_rows(self, net: pandapowerNet) -> None:
        """Take the helper elements out of the input and result tables."""
        for table, (original, helpers) in self._swapped.items():
            only_ours = not len(original) and len(net[table]) == len(helpers)
            net[table] = original if only_ours else net[table].drop(helpers)
            results = net[f"res_{table}"]
            net[f"res_{table}"] = results[:0] if only_ours else results.drop(helpers, errors="ignore")
        self._swapped.clear()
        self._new_rows.clear()

    def undo(self, net: pandapowerNet) -> None:
        """Safe to call at any time, and twice."""
        self._remove_rows(net)
        for (table, column), (rows, original, written) in self._changes.items():
            now = cells(net, table, column)
            if rows is not net[table].index and not rows.equals(net[table].index):
                place = rows.get_indexer(net[table].index)
                original, written = (np.where(place < 0, now, values[place]) for values in (original, written))
            untouched = now.tobytes() == written.tobytes()
            set_column(net[table], column, original if untouched else np.where(now == written, original, now))
        self._changes.clear()

    def _helper_table(self, original: pd.DataFrame, table: str, rows: list[Mapping[str, Any]]) -> pd.DataFrame:
        """Building a table costs more than a solve, so the last one is refilled where it still fits."""
        first = original.index.max() + 1 if len(original) else 0
        last_rows, helpers = self._built.get(table, ([], None))
        if helpers is None or len(helpers) != len(rows) or helpers.index[0] != first:
            helpers = pd.DataFrame(rows, pd.Index(np.arange(first, first + len(rows))))
            helpers = helpers.astype({name: original[name].dtype for name in helpers if name in original})
            helpers = original.reindex(helpers.index).assign(**helpers)
        elif rows != last_rows:
            for name in rows[0]:
                if any(row[name] != last[name] for row, last in zip(rows, last_rows, strict=True)):
                    helpers[name] = np.array([row[name] for row in rows], helpers[name].dtype)
        self._built[table] = rows, helpers
        return helpers
