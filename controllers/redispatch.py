"""Normal operation of the generators: a schedule, and swaps of output between units."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandapower.auxiliary import pandapowerNet

from gridsentry.base.arguments import name_list, whole_number
from gridsentry.base.arrays import Floats, Integers
from gridsentry.base.errors import InputError
from gridsentry.base.seeds import random_stream
from gridsentry.channels import select_channels
from gridsentry.controllers.base import StageController
from gridsentry.controllers.edits import Edits, cells
from gridsentry.simulation.dispatch import Dispatcher, Swaps

# Four hours of five-minute steps.
SWAP_STEPS = 48


class Redispatch(StageController):
    """Every `every` steps, one running unit hands `p_mw` to another. Either may be a range, such as [20, 50].

    `units` are names and patterns such as "gen.3" and "sgen.*"; by default, every `gen` that is no slack. Their
    schedule is what the net, its profiles and curves would have them deliver, renewed every `schedule_steps` steps.
    They stay within their `min_p_mw` and `max_p_mw`. A lone running unit trades with the slack.
    """

    # After the curves, which make the schedule, and before noise and events.
    rank = 0.5
    injects = is_planned = True

    def __init__(
        self,
        net: pandapowerNet,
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

    def begin_run(self, net: pandapowerNet) -> None:
        random = random_stream(self.seed, "redispatch", *self.units)
        self._dispatcher = Dispatcher(*self._limits(net), Swaps.of(self.p_mw, self.every), self.schedule_steps, random)
        self._locate(net)

    def inject(self, net: pandapowerNet, edits: Edits) -> bool:
        if any(net[table].index is not index for table, (index, *_) in self._groups.items()):
            self._locate(net)
        planned = np.zeros(len(self.units))
        for table, (_, places, rows) in self._groups.items():
            output = edits.column(net, table, "p_mw") * edits.column(net, table, "scaling")
            planned[places] = np.where(cells(net, table, "in_service"), output, 0)[rows]
        (set_points,) = self._dispatcher.set_points(self._stage.row, planned[None])
        for table, (_, places, rows) in self._groups.items():
            running = planned[places] != 0
            _set_output(net, edits, table, rows[running], set_points[places[running]])
        return True

    def _locate(self, net: pandapowerNet) -> None:
        """For each table, its index, the places of its units among ours, and their rows. One that is gone is off."""
        self._groups: dict[str, tuple[pd.Index, Integers, Integers]] = {}
        for table in dict.fromkeys(unit.partition(".")[0] for unit in self.units):
            rows = pd.Index([f"{table}.{index}" for index in net[table].index]).get_indexer(self.units)
            self._groups[table] = net[table].index, np.flatnonzero(rows >= 0), rows[rows >= 0]

    def _limits(self, net: pandapowerNet) -> tuple[Floats, Floats]:
        self._locate(net)
        limits = np.full((2, len(self.units)), np.nan)
        for table, (_, places, rows) in self._groups.items():
            limits[:, places] = net[table].reindex(columns=["min_p_mw", "max_p_mw"]).astype(float).to_numpy()[rows].T
        minimum, maximum = np.where(np.isnan(limits), [[-np.inf], [np.inf]], limits)
        if (wrong := minimum > maximum).any():
            raise InputError(f"{self.units[wrong.argmax()]} has a `min_p_mw` above its `max_p_mw`. Correct the grid.")
        return minimum, maximum


def _set_output(net: pandapowerNet, edits: Edits, table: str, rows: Integers, p_mw: Floats) -> None:
    """With a `scaling` of 1, since pandapower's `enforce_p_lims` clips `p_mw` before it scales."""
    scaling = edits.column(net, table, "scaling")
    if table == "sgen":
        edits.column(net, table, "q_mvar")[rows] *= scaling[rows]
    edits.column(net, table, "p_mw")[rows], scaling[rows] = p_mw, 1


def _find_units(net: pandapowerNet, patterns: Sequence[str] | None) -> list[str]:
    gens = [f"gen.{index}" for index in net.gen.index[~net.gen["slack"].astype(bool)]]
    if patterns is None:
        if not gens:
            raise InputError('The grid has no `gen` to redispatch. Name the units, such as ["sgen.0", "sgen.4"].')
        return gens
    choices = gens + [f"sgen.{index}" for index in net.sgen.index]
    if not name_list(patterns):
        raise InputError("The list of units to redispatch is empty. Name some, or leave it out.")
    return select_channels(patterns, choices, "unit to redispatch")
