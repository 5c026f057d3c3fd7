"""Edits to a net's input tables that last for one solve."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandapower.auxiliary import pandapowerNet

from gridsentry.base.arrays import Flags
from gridsentry.controllers.frames import column_array, set_column
from gridsentry.simulation.set_points import SetPoints, as_set_points


def cells(net: pandapowerNet, table: str, column: str) -> NDArray:
    """A column's current values. Never keep them: assigning a column replaces its array."""
    return np.asarray(column_array(net[table], column))


def write_cells(net: pandapowerNet, table: str, column: str, rows: int | Flags, value: float) -> None:
    values = cells(net, table, column).copy()
    values[rows] = value
    set_column(net[table], column, values)


class _Change(NamedTuple):
    rows: pd.Index
    # Of the column's own type, which may be one of pandas'.
    original: Any
    written: NDArray


class Edits:
    """What the injectors change for one solve."""

    def __init__(self) -> None:
        self._changes: dict[tuple[str, str], _Change] = {}
        self._undone: dict[tuple[str, str], _Change] = {}
        self._new_rows: dict[str, list[Mapping[str, Any]]] = {}
        self._swapped: dict[str, tuple[pd.DataFrame, pd.Index]] = {}
        self._built: dict[str, tuple[list[Mapping[str, Any]], pd.DataFrame]] = {}

    def column(self, net: pandapowerNet, table: str, column: str) -> NDArray:
        """The column as edited so far, to be changed in place before `apply`."""
        change = self._changes.get((table, column))
        if change is None:
            original = column_array(net[table], column).copy()
            written = np.array(as_set_points(column, original))
            change = self._changes[table, column] = _Change(net[table].index, original, written)
        return change.written

    def read(self, net: pandapowerNet, table: str, column: str) -> NDArray:
        """The column as edited so far, not to be changed."""
        change = self._changes.get((table, column))
        return as_set_points(column, column_array(net[table], column)) if change is None else change.written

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

    def helper_row(self, net: pandapowerNet, table: str, place: int) -> int:
        """Where a helper stands in the results, while the edits are applied."""
        return net[f"res_{table}"].index.get_loc(self._swapped[table][1][place])

    def as_solved(self, net: pandapowerNet, table: str, column: str) -> NDArray:
        """The column as it was in the last solve."""
        change = self._undone.get((table, column))
        return cells(net, table, column) if change is None else change.written

    def were_out(self, net: pandapowerNet, table: str) -> Flags:
        """Which of a table's elements were out of service in the last solve."""
        out = ~self.as_solved(net, table, "in_service").astype(bool)
        # A line with a fault gives way to a helper, but carries power.
        return out & (cells(net, "res_line", "p_from_mw") == 0) if table == "line" and out.any() else out

    def around(self, net: pandapowerNet, action: Callable[..., None], *arguments: Any) -> None:
        """Call `action(net, *arguments)`, which makes and applies edits, and undo those however it ends."""
        self._undone = self._changes = {}
        try:
            try:
                action(net, *arguments)
            finally:
                self._undo(net)
        except BaseException:
            # Ctrl-C may have struck the undoing itself.
            self._undo(net)
            raise

    def _undo(self, net: pandapowerNet) -> None:
        """Safe at any point of `apply`, and of itself. A cell that the `run` function wrote keeps its value."""
        for table, (original, helpers) in self._swapped.items():
            net[table], results = original, net[f"res_{table}"]
            net[f"res_{table}"] = results.drop(helpers, errors="ignore") if len(original) else results[:0]
        self._swapped.clear()
        self._new_rows.clear()
        for (table, column), (rows, original, written) in self._changes.items():
            now = cells(net, table, column)
            if rows is not net[table].index and not rows.equals(net[table].index):
                place = rows.get_indexer(net[table].index)
                original, written = (np.where(place < 0, now, values[place]) for values in (original, written))
            untouched = now.tobytes() == written.tobytes()
            set_column(net[table], column, original if untouched else np.where(now == written, original, now))
        self._changes = {}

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


class EditedStep(SetPoints):
    """A net's tables under its edits, as the set points of one step."""

    def __init__(self, net: pandapowerNet, edits: Edits) -> None:
        super().__init__(net, 1)
        self._edits = edits

    def read(self, table: str, column: str) -> NDArray:
        return self._edits.read(self.grid, table, column)[None]

    def column(self, table: str, column: str) -> NDArray:
        return self._edits.column(self.grid, table, column)[None]
