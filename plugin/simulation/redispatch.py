"""Normal operation of the generators: a schedule, and swaps of output between units."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gridsentry.base.arguments import as_list, whole_number
from gridsentry.base.arrays import Floats, Integers
from gridsentry.base.errors import InputError
from gridsentry.base.seeds import random_stream
from gridsentry.channels import select_channels
from gridsentry.simulation.backgrounds import Background
from gridsentry.simulation.dispatch import Dispatcher, Swaps
from gridsentry.simulation.set_points import SetPoints
from gridsentry.simulation.tables import Grid

# Four hours of five-minute steps.
SWAP_STEPS = 48


class Redispatch(Background):
    """Every `every` steps, one running unit hands `p_mw` to another. Either may be a range, such as [20, 50].

    `units` are names and patterns such as "gen.3" and "sgen.*"; by default, every `gen` that is no slack. Their
    schedule is what the grid, its profiles and curves would have them deliver, renewed every `schedule_steps` steps.
    They stay within their `min_p_mw` and `max_p_mw`. A lone running unit trades with the slack.
    """

    # After the curves, which make the schedule, and before noise and events.
    rank = 0.5
    is_planned = True

    def __init__(
        self,
        net: Grid,
        p_mw: float | Sequence[float],
        *,
        every: int | Sequence[int] = SWAP_STEPS,
        units: Sequence[str] | None = None,
        schedule_steps: int = 1,
        seed: int = 0,
    ) -> None:
        swaps = Swaps.of(p_mw, every)
        self.p_mw, self.every = list(swaps.p_mw), list(swaps.every)
        self.units = _find_units(net, units)
        self.schedule_steps = whole_number("schedule_steps", schedule_steps, minimum=1)
        self.seed = whole_number("seed", seed)
        self._limits(net)
        super().__init__(net)

    def begin(self, grid: Grid, steps: int, earlier: Sequence[Background]) -> None:
        random = random_stream(self.seed, "redispatch", *self.units)
        self._dispatcher = Dispatcher(*self._limits(grid), Swaps.of(self.p_mw, self.every), self.schedule_steps, random)

    def write(self, row: int, set_points: SetPoints) -> None:
        if any(set_points.grid[table].index is not index for table, (index, *_) in self._groups.items()):
            self._locate(set_points.grid)
        planned = np.zeros((set_points.steps, len(self.units)))
        for table, (_, places, rows) in self._groups.items():
            planned[:, places] = (set_points.power(table, "p_mw") * set_points.read(table, "in_service"))[:, rows]
        outputs = self._dispatcher.set_points(row, planned)
        for table, (_, places, rows) in self._groups.items():
            steps, running = np.nonzero(planned[:, places])
            set_points.set_power(table, "p_mw", (steps, rows[running]), outputs[steps, places[running]])

    def _locate(self, grid: Grid) -> None:
        """For each table, its index, the places of its units among ours, and their rows. One that is gone is off."""
        self._groups: dict[str, tuple[pd.Index, Integers, Integers]] = {}
        for table in dict.fromkeys(unit.partition(".")[0] for unit in self.units):
            rows = pd.Index([f"{table}.{index}" for index in grid[table].index]).get_indexer(self.units)
            self._groups[table] = grid[table].index, np.flatnonzero(rows >= 0), rows[rows >= 0]

    def _limits(self, grid: Grid) -> tuple[Floats, Floats]:
        self._locate(grid)
        limits = np.full((2, len(self.units)), np.nan)
        for table, (_, places, rows) in self._groups.items():
            limits[:, places] = grid[table].reindex(columns=["min_p_mw", "max_p_mw"]).astype(float).to_numpy()[rows].T
        minimum, maximum = np.where(np.isnan(limits), [[-np.inf], [np.inf]], limits)
        if (wrong := minimum > maximum).any():
            raise InputError(f"{self.units[wrong.argmax()]} has a `min_p_mw` above its `max_p_mw`. Correct the grid.")
        return minimum, maximum


def _find_units(grid: Grid, patterns: Sequence[str] | None) -> list[str]:
    gens = [f"gen.{index}" for index in grid["gen"].index[~grid["gen"]["slack"].astype(bool)]]
    if patterns is None:
        if not gens:
            raise InputError('The grid has no `gen` to redispatch. Name the units, such as ["sgen.0", "sgen.4"].')
        return gens
    choices = gens + [f"sgen.{index}" for index in grid["sgen"].index]
    if not as_list(patterns):
        raise InputError("The list of units to redispatch is empty. Name some, or leave it out.")
    return select_channels(patterns, choices, "unit to redispatch")
