"""Where events can strike, and change something. Each kind chooses among these for a campaign."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError
from gridsentry.channels import select_channels
from gridsentry.simulation.channel_plan import ChannelPlan
from gridsentry.simulation.closed_lines import closed_lines
from gridsentry.simulation.set_points import SetPoints
from gridsentry.simulation.tables import Grid, Label
from gridsentry.simulation.topology import bus_graph, slack_buses, unsupplied_buses

if TYPE_CHECKING:
    import networkx as nx


class Places:
    """`solve` gives the values of some channels in the grid as it was loaded."""

    def __init__(self, grid: Grid, plan: ChannelPlan, solve: Callable[[list[str]], Floats]) -> None:
        self.grid, self._plan, self._solve = grid, plan, solve

    def meters(self, patterns: str | Sequence[str] | None = None) -> list[str]:
        return select_channels([str(pattern) for pattern in np.atleast_1d(patterns or "*")], self._plan.meters)

    def noise(self, channel: str) -> float:
        deviation = self._plan.errors.noise.known[self._plan.channels.index(channel)]
        if not deviation > 0:
            raise InputError(f"{channel} has no absolute noise, so a size in sigmas means nothing. Give it in units.")
        return float(deviation)

    @cached_property
    def graph(self) -> nx.MultiGraph:
        return bus_graph(self.grid)

    @cached_property
    def buses(self) -> list[Label]:
        """Those with supply, but for the slacks'."""
        return sorted(self._supplied - slack_buses(self.grid, only_running=False))

    @cached_property
    def loaded_buses(self) -> list[Label]:
        tables = self.grid["load"], self.grid["asymmetric_load"]
        loaded = {bus for loads in tables for bus in loads["bus"][loads["in_service"]]}
        return [bus for bus in self.buses if bus in loaded]

    @cached_property
    def running_units(self) -> tuple[str, list[Label]]:
        """The table and the labels of each `gen` that is no slack; without any, of each `sgen`."""
        running = {name: self.grid[name].query("in_service and p_mw * scaling > 0") for name in ("gen", "sgen")}
        gens = running["gen"].index[~running["gen"]["slack"].astype(bool)].tolist()
        return ("gen", gens) if gens else ("sgen", running["sgen"].index.tolist())

    @cached_property
    def lines(self) -> list[Label]:
        """Those that are closed at both ends, and have supply."""
        lines = self.grid["line"]
        return lines.index[closed_lines(SetPoints(self.grid, 1)) & lines["from_bus"].isin(self._supplied)].tolist()

    @cached_property
    def meshed_lines(self) -> list[Label]:
        """Those whose trip islands no bus; on a radial grid, all."""
        import networkx as nx

        bridges = {frozenset(ends) for ends in nx.bridges(self.graph)}
        ends = self.grid["line"].loc[self.lines, ["from_bus", "to_bus"]]
        return [line for line, *buses in ends.itertuples() if frozenset(buses) not in bridges] or self.lines

    @cached_property
    def losses_mw(self) -> pd.Series:
        """Each line's, or 0 if it has no resistance."""
        flows = self._solve([f"line.{line}.p_{end}_mw" for end in ("from", "to") for line in self.lines])
        return np.reshape(flows, (2, -1)).sum(axis=0) * (self.grid["line"].loc[self.lines, "r_ohm_per_km"] > 0)

    def with_phases(self, table: str, labels: Sequence[Label], phases: str) -> Sequence[Label]:
        """Those of a table's elements that have all these phases."""
        if "phases" not in self.grid.get(table, ()):
            return labels
        own = self.grid[table]["phases"].to_dict()
        return [label for label in labels if set(phases) <= set(own[label])]

    def groups(self, firsts: Sequence[Label], others: Sequence[Label], size: int) -> list[list[Label]]:
        """Each of the first buses, with as many of the nearest others as make up the size."""
        import networkx as nx

        allowed = set(others)
        nearest = ((bus for _, bus in nx.bfs_edges(self.graph, first) if bus in allowed) for first in firsts)
        groups = ([first, *islice(near, size - 1)] for first, near in zip(firsts, nearest, strict=True))
        return [group for group in groups if len(group) == size]

    @cached_property
    def _supplied(self) -> set[Label]:
        return set(self.graph) - unsupplied_buses(self.graph, slack_buses(self.grid))
