"""What a grid is told to do in a block of steps."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridsentry.base.arrays import Flags, Floats
from gridsentry.simulation.tables import Grid

FLAG_COLUMNS = ("in_service", "closed")


def as_set_points(column: str, cells: Any) -> NDArray:
    """A table's cells as flags or as floats. This may be a view of them."""
    return np.asarray(cells, bool if column in FLAG_COLUMNS or cells.dtype.kind == "b" else float)


class SetPoints:
    """Columns of the grid's tables, with a row for each step and a column for each element.

    `written` holds those that may differ from the grid's own, by table and column. An element's power is its `p_mw`
    and `q_mvar` times its `scaling`. `named` has the rows of those cells that a user has set by name.
    """

    def __init__(self, grid: Grid, steps: int) -> None:
        self.grid, self.steps = grid, steps
        self.written: dict[tuple[str, str], NDArray] = {}
        self.named: dict[tuple[str, str], frozenset[int]] = {}

    def read(self, table: str, column: str) -> NDArray:
        """A column's values, which must not be changed. One that nothing has written has a single row."""
        written = self.written.get((table, column))
        if written is None:
            return as_set_points(column, self.grid[table][column].values)[None]
        return written

    def column(self, table: str, column: str) -> NDArray:
        """A column's values, to be changed in place."""
        if (table, column) not in self.written:
            self.written[table, column] = self.read(table, column).repeat(self.steps, axis=0)
        return self.written[table, column]

    def power(self, table: str, column: str) -> Floats:
        """What the elements are to draw or deliver, as `p_mw` or `q_mvar`."""
        return self.read(table, column) * self.read(table, "scaling")

    def set_power(self, table: str, column: str, cells: tuple[Any, Any], power: Floats) -> None:
        """Set `power` in these steps and elements, and leave the other of P and Q as it is.

        Their `scaling` becomes 1, since it may be 0, and since pandapower clips `p_mw` to its limits before it scales.
        """
        scaling = self.column(table, "scaling")
        for name in ("p_mw",) if table == "gen" else ("p_mw", "q_mvar"):
            self.column(table, name)[cells] *= scaling[cells]
        self.column(table, column)[cells], scaling[cells] = power, 1

    def copy(self) -> SetPoints:
        twin = SetPoints(self.grid, self.steps)
        twin.written = {key: values.copy() for key, values in self.written.items()}
        twin.named = self.named
        return twin

    def during(self, rows: slice) -> SetPoints:
        """Some of the steps, as a view."""
        part = SetPoints(self.grid, len(range(self.steps)[rows]))
        part.written = {key: values[rows] for key, values in self.written.items()}
        part.named = self.named
        return part


def moves(columns: Iterable[NDArray], steps: int) -> Flags:
    """The steps in which any of these columns differs from the step before."""
    moved = np.zeros(steps, bool)
    for values in columns if steps > 1 else ():
        before, after = values[:-1], values[1:]
        # An empty cell is NaN, which differs even from itself.
        moved[1:] |= ((before != after) & ((before == before) | (after == after))).any(axis=1)
    return moved
