"""What a grid is told to do in a block of steps."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from gridsentry.simulation.tables import Grid

FLAG_COLUMNS = ("in_service", "closed")


class SetPoints:
    """Columns of the grid's tables, with a row for each step and a column for each element.

    `written` holds those that may differ from the grid's own, by table and column. An element's power is its `p_mw`
    and `q_mvar` times its `scaling`.
    """

    def __init__(self, grid: Grid, steps: int) -> None:
        self.grid, self.steps = grid, steps
        self.written: dict[tuple[str, str], NDArray] = {}

    def read(self, table: str, column: str) -> NDArray:
        """A column's values, which must not be changed. One that nothing has written has a single row."""
        written = self.written.get((table, column))
        if written is None:
            return np.asarray(self.grid[table][column], bool if column in FLAG_COLUMNS else float)[None]
        return written

    def column(self, table: str, column: str) -> NDArray:
        """A column's values, to be changed in place."""
        if (table, column) not in self.written:
            self.written[table, column] = self.read(table, column).repeat(self.steps, axis=0)
        return self.written[table, column]

    def during(self, rows: slice) -> SetPoints:
        """Some of the steps, as a view."""
        part = SetPoints(self.grid, len(range(self.steps)[rows]))
        part.written = {key: values[rows] for key, values in self.written.items()}
        return part
