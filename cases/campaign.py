"""Random campaigns: so many events of these kinds, sizes and spacing, drawn from the scenario's seed."""

import inspect
import math
from collections.abc import Iterator, Mapping
from copy import deepcopy
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np
from pandapower import runpp, topology
from pandapower.auxiliary import LoadflowNotConverged, pandapowerNet

from gridsentry.base.arguments import number_range, real_number
from gridsentry.base.errors import InputError
from gridsentry.base.limits import MAX_EVENTS, check_limit
from gridsentry.base.seeds import random_stream
from gridsentry.cases.scenario.schema import Campaign, Scenario
from gridsentry.cases.scenario.sections import at_key
from gridsentry.channels import select_channels
from gridsentry.controllers.channel_plan import ChannelPlan
from gridsentry.controllers.kinds import event_class
from gridsentry.controllers.line_fault import has_open_switch

# A list under one of these keys holds choices; under any other, the ends of a range.
ELEMENT_KEYS = ("bus", "bus_name", "line", "gen", "sgen", "channel")
SIGNED_KEYS = ("delta_p_mw", "delta_q_mvar", "offset", "per_step", "delta_va_degree", "delta_vm_pu")
# `offset_sigmas` and `per_step_sigmas` give a size in units of the meter's noise.
IN_SIGMAS = "_sigmas"
WHOLE_KEYS = ("ramp_steps",)


def draw_campaign(
    net: pandapowerNet, campaign: Campaign, scenario: Scenario, plan: ChannelPlan
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each event's table, with the key of the template that it came from. Templates take equal turns."""
    places = _Places(net, plan)
    templates = len(campaign.events)
    for number, (start, stop) in enumerate(_schedule(campaign, scenario)):
        turn, place = divmod(number, templates)
        chosen = random_stream(scenario.seed, "campaign", "turn", turn).permutation(templates)[place]
        key = f"campaign.events.{chosen}"
        with at_key(key):
            table = _draw(campaign.events[chosen], places, random_stream(scenario.seed, "campaign", number))
        yield key, table | {"start": start, "stop": stop}


def _schedule(campaign: Campaign, scenario: Scenario) -> list[tuple[int, int]]:
    random = random_stream(scenario.seed, "campaign", "schedule")

    def length(steps: int | list[int]) -> int:
        return steps if isinstance(steps, int) else int(random.integers(min(steps), max(steps), endpoint=True))

    spans: list[tuple[int, int]] = []
    start = scenario.baseline + length(campaign.gap_steps) if campaign.start is None else campaign.start
    while len(spans) != campaign.count and (stop := start + length(campaign.duration_steps)) <= scenario.steps:
        spans.append((start, stop))
        check_limit("events in the campaign", len(spans), MAX_EVENTS, "Set its `count`, or widen its gaps.")
        start = stop + length(campaign.gap_steps)
    if len(spans) < (campaign.count or 1):
        raise InputError(
            f"campaign: only {len(spans)} events fit into {scenario.steps} steps. "
            "Raise `steps`, or lower the campaign's `count`, `duration_steps` or `gap_steps`."
        )
    return spans


def _draw(template: Mapping[str, Any], places: "_Places", random: np.random.Generator) -> dict[str, Any]:
    if timed := [key for key in ("start", "stop") if key in template]:
        raise InputError(f"A campaign sets `{timed[0]}` itself. Use its `start`, `duration_steps` and `gap_steps`.")
    table = {key: _drawn(key, value, random) for key, value in template.items()}
    either_sign, min_loss_mw = table.pop("either_sign", False), table.pop("min_loss_mw", 0)
    if not any(key in table for key in ELEMENT_KEYS) or "channel" in table:
        key, choices = places.choices(table, template.get("channel"), min_loss_mw)
        if not len(choices):
            raise InputError(f"The grid has no {key} on which a {table['kind']} of this size can be drawn.")
        table[key] = choices[random.integers(len(choices))]
    for key in [key for key in table if key.endswith(IN_SIGMAS) and "channel" in table]:
        table[key.removesuffix(IN_SIGMAS)] = real_number(key, table.pop(key)) * places.noise(table["channel"])
    if either_sign and random.random() < 0.5:
        table |= {key: -real_number(key, table[key]) for key in SIGNED_KEYS if key in table}
    return table


def _drawn(key: str, value: Any, random: np.random.Generator) -> Any:
    if not isinstance(value, list):
        return value
    if key in ELEMENT_KEYS and value:
        return value[random.integers(len(value))]
    low, high = number_range(key, value, real_number, -math.inf)
    return round(random.uniform(low, high)) if key in WHOLE_KEYS else float(random.uniform(low, high))


class _Places:
    """Where each kind of event can strike, and change something."""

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
