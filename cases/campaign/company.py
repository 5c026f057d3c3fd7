"""Which events can strike in one round."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import networkx as nx
from pandapower import topology
from pandapower.auxiliary import pandapowerNet

from gridsentry.channels import element_of
from gridsentry.controllers.elements import find_bus, find_element, terminals


class Target(NamedTuple):
    """The element or the meter that an event strikes, its buses, and the line that the event trips, if any."""

    name: str
    buses: frozenset[int]
    trips: frozenset[int]


class Company:
    """Events of a round strike different elements, and none takes the supply from another.

    Their trips together cut off no bus that they would not cut off alone. With `neighbours`, each lies next to an
    earlier one.
    """

    def __init__(self, net: pandapowerNet, neighbours: bool) -> None:
        self._net, self._neighbours = net, neighbours
        self._cut_off = cache(self._find_cut_off)

    def target(self, kind: Any, key: str, value: Any) -> Target:
        net = self._net
        if key == "channel":
            name = str(value)
        elif key in ("bus", "bus_name"):
            place: Mapping[str, Any] = {"bus": None, "bus_name": None, key: value}
            name = f"bus.{find_bus(net, **place)}"
        else:
            name = f"{key}.{find_element(net, key, value)}"
        trips = [value] if kind == "line_trip" and key == "line" else []
        return Target(name, frozenset(terminals(net, element_of(name))), frozenset(trips))

    def admits(self, earlier: Sequence[Target], new: Target) -> bool:
        if any(one.name == new.name for one in earlier):
            return False
        if self._neighbours and not any(self._are_neighbours(one, new) for one in earlier):
            return False
        targets = [*earlier, new]
        trips = frozenset().union(*(one.trips for one in targets))
        if not trips:
            return True
        singly = set().union(*(self._cut_off(one.trips) for one in targets))
        return self._cut_off(trips) == singly and not any(
            one.buses <= self._cut_off(trips - one.trips) for one in targets
        )

    def _are_neighbours(self, one: Target, other: Target) -> bool:
        """They share a bus, or each stands at one bus and a branch joins the two."""
        if len(one.buses) == len(other.buses) == 1 and self._graph.has_edge(*one.buses, *other.buses):
            return True
        return not one.buses.isdisjoint(other.buses)

    def _find_cut_off(self, lines: frozenset[int]) -> set[int]:
        edges = [(*terminals(self._net, f"line.{line}"), ("line", line)) for line in lines]
        return topology.unsupplied_buses(self._net, nx.restricted_view(self._graph, [], edges))

    @cached_property
    def _graph(self) -> nx.MultiGraph:
        return topology.create_nxgraph(self._net)
