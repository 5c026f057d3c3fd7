"""Normal operation: load curves, tables of set points, and random load."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import ClassVar

import numpy as np
import pandas as pd

from gridsentry.base.arguments import real_number, whole_number
from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError, unknown
from gridsentry.base.seeds import random_stream
from gridsentry.channels import is_status
from gridsentry.simulation.cells import Cells, cell_of, check_series, check_value, has_rules, set_point_cells
from gridsentry.simulation.set_points import SetPoints
from gridsentry.simulation.statuses import set_point_of
from gridsentry.simulation.tables import Grid

# The tables that each `element` of a noise stands for.
NOISY_TABLES = {"load": ("load", "asymmetric_load"), "sgen": ("sgen", "asymmetric_sgen"), "storage": ("storage",)}
PROFILED_TABLES = (*NOISY_TABLES["load"], "gen")
_PROFILE_COLUMN = "profile's column"


class Background:
    """Writes set points. Any split of a run into blocks gives the same ones.

    Settings are public attributes. Those with a leading underscore last for one run.
    """

    # Backgrounds write in this order.
    rank: ClassVar[float]
    # Whether what it writes is the operator's own plan, which shows in the units' set points.
    is_planned: ClassVar[bool] = False

    def __init__(self, net: Grid) -> None:
        """Called last, when the settings have been accepted."""

    def begin(self, grid: Grid, steps: int, earlier: Sequence[Background]) -> None:
        """Start a run of so many steps afresh, after the `earlier` backgrounds."""

    def write(self, row: int, set_points: SetPoints) -> None:
        """Write the run's steps from `row` on. Blocks come in order; a block of one step may come again."""
        raise NotImplementedError

    def check_columns(self, grid: Grid, allowed: Collection[str] | None) -> None:
        """Refuse to write a column, such as "line.length_km", that an engine does not take."""

    def statuses(self) -> list[str]:
        """Those that it writes, which are metered without being asked for."""
        return []


class LoadProfile(Background):
    """Multiplies every load, asymmetric or not, and every `gen`'s active power, by `factors[n]` in a run's n-th step.

    The factors repeat, so one day's curve is enough.
    """

    rank = 0.0
    is_planned = True

    def __init__(self, net: Grid, factors: Sequence[float] | Floats) -> None:
        self.factors = np.array(factors, float, ndmin=1)
        if self.factors.ndim > 1 or not len(self.factors) or not np.isfinite(self.factors).all():
            raise InputError("`factors` must be a list of finite numbers, one for each step of the curve.")
        super().__init__(net)

    def write(self, row: int, set_points: SetPoints) -> None:
        factors = self.factors.take(np.arange(row, row + set_points.steps), mode="wrap")[:, None]
        for table in PROFILED_TABLES:
            if len(set_points.grid[table].index):
                set_points.column(table, "scaling")[:] *= factors


class LoadNoise(Background):
    """Multiplies each load's P and Q by 1 + e, where e has deviation `sigma` and AR(1) coefficient `memory`.

    `element="sgen"` does the same for static generators. Each covers the asymmetric ones too.
    """

    rank = 1.0

    def __init__(
        self, net: Grid, sigma: float = 0.01, *, memory: float = 0.0, seed: int = 0, element: str = "load"
    ) -> None:
        if element not in NOISY_TABLES:
            raise unknown("element", element, NOISY_TABLES)
        self.sigma = real_number("sigma", sigma, minimum=0)
        self.memory = real_number("memory", memory, minimum=-1, maximum=1)
        self.seed, self.element = whole_number("seed", seed), element
        super().__init__(net)

    def begin(self, grid: Grid, steps: int, earlier: Sequence[Background]) -> None:
        twins = sum(
            isinstance(one, LoadNoise) and (one.element, one.seed) == (self.element, self.seed) for one in earlier
        )
        self._errors = {
            table: _Errors(random_stream(self.seed, "noise", table, twins), self.memory)
            for table in NOISY_TABLES[self.element]
        }

    def write(self, row: int, set_points: SetPoints) -> None:
        for table, errors in self._errors.items():
            if len(elements := set_points.grid[table].index):
                # Through `scaling`, which moves P and Q, and all phases, alike.
                set_points.column(table, "scaling")[:] *= 1 + self.sigma * errors.at(row, set_points.steps, elements)


class _Errors:
    """An AR(1) series of unit variance for each element of a table."""

    def __init__(self, random: np.random.Generator, memory: float) -> None:
        self._random, self._memory = random, memory
        self._elements, self._latest = pd.Index([]), np.empty(0)
        self._drawn_for = -1

    def at(self, row: int, steps: int, elements: pd.Index) -> Floats:
        if elements is not self._elements:
            # A newcomer starts from the stationary law, as all do in the first step.
            values = pd.Series(self._latest, self._elements).reindex(elements).to_numpy(copy=True)
            values[np.isnan(values)] = self._random.standard_normal(np.isnan(values).sum())
            self._elements, self._latest = elements, values
        if self._drawn_for == row:
            return self._latest
        errors = self._random.standard_normal((steps, len(elements)))
        errors *= math.sqrt(1 - self._memory**2)
        for now in errors if self._memory else ():
            now += self._memory * self._latest
            self._latest = now
        self._latest, self._drawn_for = errors[-1], row + steps - 1
        return errors


class TableProfile(Background):
    """Writes row n of a table into the grid in a run's n-th step.

    Columns are named for their cells, such as `sgen.4.p_mw`. `targets` lets many cells share a column: it maps
    each cell to its column and a multiplier. A column named for a set point, such as `gen.0.p_set_mw`, writes the
    same cell as `gen.0.p_mw`, and is metered as a status.
    """

    rank = -1.0
    is_planned = True

    def __init__(self, net: Grid, table: pd.DataFrame, targets: Mapping[str, tuple[str, float]] | None = None) -> None:
        targets = targets or {name: (name, 1.0) for name in table.columns}
        self.values = np.ascontiguousarray(table.to_numpy(float))
        self.cells = [str(cell) for cell in targets]
        self.sources = [table.columns.get_loc(source) for source, _ in targets.values()]
        self.multipliers = [float(multiplier) for _, multiplier in targets.values()]
        if twice := [cell for cell in self.cells if set_point_of(cell) != cell and set_point_of(cell) in targets]:
            raise InputError(f"The profile's {twice[0]!r} and {set_point_of(twice[0])!r} are the same cell. Keep one.")
        Cells(net, self.cells, _PROFILE_COLUMN)
        is_finite = np.isfinite(self.values).all(axis=0)
        for cell, source, multiplier in zip(map(cell_of, self.cells), self.sources, self.multipliers, strict=True):
            if has_rules(cell) or not is_finite[source]:
                check_series(net, cell, self.values[:, source] * multiplier, "The profile")
        super().__init__(net)

    def begin(self, grid: Grid, steps: int, earlier: Sequence[Background]) -> None:
        if steps > len(self.values):
            raise InputError(
                f"The profile has {len(self.values):,} rows, but the run has {steps:,} steps. Shorten the run."
            )
        self._cells = Cells(grid, self.cells, _PROFILE_COLUMN)
        self._sources, self._multipliers = np.array(self.sources, int), np.array(self.multipliers)

    def write(self, row: int, set_points: SetPoints) -> None:
        self._cells.write(set_points, self.values[row : row + set_points.steps, self._sources] * self._multipliers)

    def check_columns(self, grid: Grid, allowed: Collection[str] | None) -> None:
        if allowed is not None:
            Cells(grid, self.cells, _PROFILE_COLUMN).check(allowed)

    def statuses(self) -> list[str]:
        return list(filter(is_status, self.cells))

    def value(self, cell: str, row: int) -> float | None:
        """What the profile writes into a cell in a run's step `row`; None for a cell that it leaves alone."""
        cell = cell if cell in self.cells else set_point_of(cell)
        if cell not in self.cells:
            return None
        place = self.cells.index(cell)
        return float(self.values[row, self.sources[place]] * self.multipliers[place])


class HeldSetPoints(Background):
    """Cells that another program sets. Each keeps its value from then on, whatever a table says."""

    rank = -0.5
    is_planned = True

    def __init__(self, net: Grid) -> None:
        self.values: dict[str, float] = {}
        self._cells = Cells(net, [], "")
        super().__init__(net)

    def hold(self, grid: Grid, values: Mapping[str, float], allowed: Collection[str] | None = None) -> None:
        """Take all the values, or refuse them all. `allowed` limits the columns, as an engine's abilities do."""
        given = {
            cell_of(str(name).lower()): float(value) if isinstance(value, bool | np.bool_) else real_number(name, value)
            for name, value in values.items()
        }
        held = self.values | given
        cells = set_point_cells(grid, held, allowed) if len(held) > len(self.values) else self._cells
        for cell, value in given.items():
            if value != self.values.get(cell):
                check_value(grid, cell, value)
        self.values, self._cells = held, cells

    def write(self, row: int, set_points: SetPoints) -> None:
        self._cells.write(set_points, np.array([list(self.values.values())]))
