"""Where each kind of event can strike, and change something."""

import inspect
from collections.abc import Mapping
from copy import deepcopy
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np
from pandapower import runpp, topology
from pandapower.auxiliary import LoadflowNotConverged, pandapowerNet

from gridsentry.base.arguments import real_number
from gridsentry.base.errors import InputError
from gridsentry.channels import select_channels
from gridsentry.controllers.channel_plan import ChannelPlan
from gridsentry.controllers.kinds import event_class
from gridsentry.controllers.line_fault import has_open_switch


class Places:
    def __init__(self, net: pandapowerNet, plan: ChannelPlan) -> None:
        self._net, self._plan = net, plan

    def choices(self, table: Mapping[str, Any], channels: Any, min_loss_mw: Any) -> tuple[str, list[Any]]:
        net, kind = self._net, table.get("kind")
        parameters = inspect.signature(event_class(kind)).parameters
        if "channel" in parameters:
            patterns = [str(pattern) for pattern in np.atleast_1d(channels or "*")]
            return "channel", select_channels(patterns, self._plan.meters)
        if "gen" in parameters:
            running = {name: net[name].query("in_service and p_mw * scaling > 0") for name in ("gen", "sgen")}
            gens = running["gen"].index[~running["gen"]["slack"].astype(bool)].tolist()
            return ("gen", gens) if gens else ("sgen", running["sgen"].index.tolist())
        if kind == "line_trip":
            return "line", self._meshed_lines
        if kind == "line_overheating":
            added = self._losses * (real_number("resistance_factor", table.get("resistance_factor")) - 1)
            return "line", added.index[added.abs() > real_number("min_loss_mw", min_loss_mw)].tolist()
        if "line" in parameters:
            return "line", self._lines
        slacks = {*net.ext_grid["bus"], *net.gen["bus"][net.gen["slack"].astype(bool)]}
        loaded = [bus for loads in (net.load, net.asymmetric_load) for bus in loads["bus"][loads["in_service"]]]
        return "bus", sorted(set(loaded if "load" in str(kind) else net.bus.index) & self._supplied - slacks)

    def noise(self, channel: str) -> float:
        deviation = self._plan.errors.noise.known[self._plan.channels.index(channel)]
        if not deviation > 0:
            raise InputError(f"{channel} has no absolute noise, so a size in sigmas means nothing. Give it in units.")
        return float(deviation)

    @cached_property
    def _supplied(self) -> set[int]:
        return set(self._net.bus.index[self._net.bus["in_service"]]) - set(topology.unsupplied_buses(self._net))

    @cached_property
    def _lines(self) -> list[int]:
        lines = self._net.line[self._net.line["in_service"] & self._net.line["from_bus"].isin(self._supplied)]
        return [line for line in lines.index.tolist() if not has_open_switch(self._net, line)]

    @cached_property
    def _meshed_lines(self) -> list[int]:
        """Those whose trip islands no bus; on a radial grid, all."""
        bridges = {frozenset(ends) for ends in nx.bridges(topology.create_nxgraph(self._net))}
        ends = self._net.line.loc[self._lines, ["from_bus", "to_bus"]]
        return [line for line, *buses in ends.itertuples() if frozenset(buses) not in bridges] or self._lines

    @cached_property
    def _losses(self) -> Any:
        solved = deepcopy(self._net)
        try:
            runpp(solved, numba=False)
        except LoadflowNotConverged:
            raise InputError("The grid's own power flow does not converge. Name the `line` choices.") from None
        return solved.res_line.loc[self._lines, "pl_mw"] * (solved.line.loc[self._lines, "r_ohm_per_km"] > 0)
