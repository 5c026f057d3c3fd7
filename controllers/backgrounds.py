"""Normal operation: load curves, tables of set points, and random load."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandapower.auxiliary import pandapowerNet

from gridsentry.base.arguments import real_number, whole_number
from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError, unknown
from gridsentry.base.seeds import random_stream
from gridsentry.channels import SET_POINTS, parse_channel
from gridsentry.controllers.base import StageController
from gridsentry.controllers.edits import Edits, cells
from gridsentry.controllers.frames import set_column
from gridsentry.controllers.set_points import set_point_of

# The tables that each `element` of a noise stands for.
NOISY_TABLES = {"load": ("load", "asymmetric_load"), "sgen": ("sgen", "asymmetric_sgen"), "storage": ("storage",)}
PROFILED_TABLES = (*NOISY_TABLES["load"], "gen")
# The dtype kinds of the columns that a profile may write; pandapower keeps bus numbers unsigned.
_SETTABLE = "fib"


class LoadProfile(StageController):
    """Multiplies every load, asymmetric or not, and every `gen`'s active power, by `factors[n]` in a run's n-th step.

    The factors repeat, so one day's curve is enough.
    """

    rank = 0
    injects = is_planned = True

    def __init__(self, net: pandapowerNet, factors: Sequence[float] | Floats) -> None:
        self.factors = np.array(factors, float, ndmin=1)
        if self.factors.ndim > 1 or not len(self.factors) or not np.isfinite(self.factors).all():
            raise InputError("`factors` must be a list of finite numbers, one for each step of the curve.")
        super().__init__(net)

    def inject(self, net: pandapowerNet, edits: Edits) -> bool:
        factor = self.factors[self._stage.row % len(self.factors)]
        for table in PROFILED_TABLES:
            if len(net[table].index):
                edits.column(net, table, "scaling")[:] *= factor
        return True


class LoadNoise(StageController):
    """Multiplies each load's P and Q by 1 + e, where e has deviation `sigma` and AR(1) coefficient `memory`.

    `element="sgen"` does the same for static generators. Each covers the asymmetric ones too.
    """

    rank = 1
    injects = True

    def __init__(
        self, net: pandapowerNet, sigma: float = 0.01, *, memory: float = 0.0, seed: int = 0, element: str = "load"
    ) -> None:
        if element not in NOISY_TABLES:
            raise unknown("element", element, NOISY_TABLES)
        self.sigma = real_number("sigma", sigma, minimum=0)
        self.memory = real_number("memory", memory, minimum=-1, maximum=1)
        self.seed, self.element = whole_number("seed", seed), element
        super().__init__(net)

    def begin_run(self, net: pandapowerNet) -> None:
        alike = [one for one in self._stage.members if isinstance(one, LoadNoise) and one.element == self.element]
        twins_before = [id(one) for one in alike if one.seed == self.seed].index(id(self))
        self._errors = {
            table: _Errors(random_stream(self.seed, "noise", table, twins_before), self.memory)
            for table in NOISY_TABLES[self.element]
        }

    def inject(self, net: pandapowerNet, edits: Edits) -> bool:
        for table, errors in self._errors.items():
            if len(rows := net[table].index):
                # Through `scaling`, which moves P and Q, and all phases, alike.
                edits.column(net, table, "scaling")[:] *= 1 + self.sigma * errors.at(self._stage.row, rows)
        return True


class _Errors:
    """An AR(1) series of unit variance for each row of a table."""

    def __init__(self, random: np.random.Generator, memory: float) -> None:
        self._random, self._memory = random, memory
        self._rows, self._values = pd.Index([]), np.empty(0)
        self._drawn_for = -1

    def at(self, step: int, rows: pd.Index) -> Floats:
        if rows is not self._rows:
            # A newcomer starts from the stationary law, as all do in the first step.
            values = pd.Series(self._values, self._rows).reindex(rows).to_numpy(copy=True)
            values[np.isnan(values)] = self._random.standard_normal(np.isnan(values).sum())
            self._rows, self._values = rows, values
        if self._drawn_for != step:
            self._drawn_for = step
            self._values *= self._memory
            self._values += math.sqrt(1 - self._memory**2) * self._random.standard_normal(len(rows))
        return self._values


class TableProfile(StageController):
    """Writes row n of a table into the net in a run's n-th step, as a fast ConstControl would.

    Columns are named for their cells, such as `sgen.4.p_mw`. `targets` lets many cells share a column: it maps
    each cell to its column and a multiplier. A column named for a set point, such as `gen.0.p_set_mw`, writes the
    same cell as `gen.0.p_mw`, and is metered as a status.
    """

    rank = -1

    def __init__(
        self, net: pandapowerNet, table: pd.DataFrame, targets: Mapping[str, tuple[str, float]] | None = None
    ) -> None:
        targets = targets or {name: (name, 1.0) for name in table.columns}
        self.values = np.ascontiguousarray(table.to_numpy(float))
        self.cells = [str(cell) for cell in targets]
        self.sources = [table.columns.get_loc(source) for source, _ in targets.values()]
        self.multipliers = [float(multiplier) for _, multiplier in targets.values()]
        if twice := [cell for cell in self.cells if set_point_of(cell) != cell and set_point_of(cell) in targets]:
            raise InputError(f"The profile's {twice[0]!r} and {set_point_of(twice[0])!r} are the same cell. Keep one.")
        self._group(net)
        super().__init__(net)

    def begin_run(self, net: pandapowerNet) -> None:
        if len(self._stage.steps) > len(self.values):
            raise InputError(
                f"The profile has {len(self.values):,} rows, but the run has {len(self._stage.steps):,} steps. "
                "Shorten the run."
            )
        self._group(net)

    def time_step(self, net: pandapowerNet, time: Any) -> None:
        super().time_step(net, time)
        now = self.values[self._stage.row]
        if any(net[table].index is not rows for (table, _), (rows, *_) in self._groups.items()):
            self._group(net)
        for (table, column), (_, places, sources, multipliers) in self._groups.items():
            values = cells(net, table, column).copy()
            values = values if values.dtype == bool else values.astype(float, copy=False)
            values[places] = now[sources] * multipliers
            set_column(net[table], column, values)

    def value(self, cell: str, row: int) -> float | None:
        """What the profile writes into a cell in a run's step `row`; None for a cell that it leaves alone."""
        cell = cell if cell in self.cells else set_point_of(cell)
        if cell not in self.cells:
            return None
        place = self.cells.index(cell)
        return float(self.values[row, self.sources[place]] * self.multipliers[place])

    def _group(self, net: pandapowerNet) -> None:
        members: dict[tuple[str, str], list[tuple[int, int, float]]] = {}
        for name, source, multiplier in zip(self.cells, self.sources, self.multipliers, strict=True):
            table, number, column = _checked_cell(net, name)
            members.setdefault((table, column), []).append((net[table].index.get_loc(number), source, multiplier))
        self._groups = {
            key: (net[key[0]].index, *map(np.array, zip(*rows, strict=True))) for key, rows in members.items()
        }


def _checked_cell(net: pandapowerNet, name: str) -> tuple[str, int, str]:
    cell = parse_channel(name)
    if cell is None or f"res_{cell.table}" not in net:
        raise InputError(f"The profile's column {name!r} names no cell of the net. Write it like 'load.3.p_mw'.")
    table = net[cell.table]
    if cell.quantity in SET_POINTS and cell.table in SET_POINTS[cell.quantity].tables:
        cell = cell._replace(quantity=SET_POINTS[cell.quantity].column)
    if cell.number not in table.index:
        raise unknown(f"{cell.table} in the profile's column {name!r}:", cell.number, table.index.tolist())
    if cell.quantity not in table or table[cell.quantity].dtype.kind not in _SETTABLE:
        settable = [column for column in table if table[column].dtype.kind in _SETTABLE]
        raise unknown(f"quantity in the profile's column {name!r}:", cell.quantity, settable)
    return cell
