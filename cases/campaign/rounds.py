"""Which events can strike in one round."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import networkx as nx

from gridsentry.channels import TOGETHER_SEPARATOR
from gridsentry.simulation.elements import find_bus, find_element, terminals
from gridsentry.simulation.places import Places
from gridsentry.simulation.tables import Label
from gridsentry.simulation.topology import slack_buses, unsupplied_buses


class Target(NamedTuple):
    """The element or the meter that an event strikes, its buses, and the line that the event trips, if any."""

    name: str
    buses: frozenset[Label]
    trips: frozenset[Label]


class RoundRules:
    """Events of a round strike different elements, and none takes the supply from another.

    Their trips together cut off no bus that they would not cut off alone. With `neighbours`, each lies next to an
    earlier one.
    """

    def __init__(self, places: Places, neighbours: bool) -> None:
        self._grid, self._places, self._neighbours = places.grid, places, neighbours
        self._cut_off = cache(self._find_cut_off)

    def target(self, kind: Any, key: str | None, value: Any) -> Target:
        """An event without an element stands for its kind."""
        grid = self._grid
        if key in (None, "channel"):
            name = str(value if key else kind)
        elif key in ("bus", "bus_name"):
            place: Mapping[str, Any] = {"bus": None, "bus_name": None, key: value}
            name = f"bus.{find_bus(grid, **place)}"
        elif key == "buses":
            name = TOGETHER_SEPARATOR.join(f"bus.{find_bus(grid, bus, None)}" for bus in value)
        elif key in grid:
            name = f"{key}.{find_element(grid, key, value)}"
        else:
            name = f"{key}.{value}"
        trips = [find_element(grid, "line", value)] if kind == "line_trip" and key == "line" else []
        return Target(name, frozenset(terminals(grid, name)), frozenset(trips))

    def admits(self, earlier: Sequence[Target], new: Target) -> bool:
        if not all(_parts(one).isdisjoint(_parts(new)) for one in earlier):
            return False
        if self._neighbours and not any(self._are_neighbours(one, new) for one in earlier):
            return False
        targets = [*earlier, new]
        trips = frozenset().union(*(one.trips for one in targets))
        if not trips:
            return True
        singly = set().union(*(self._cut_off(one.trips) for one in targets))
        return self._cut_off(trips) == singly and not any(
            one.buses and one.buses <= self._cut_off(trips - one.trips) for one in targets
        )

    def _are_neighbours(self, one: Target, other: Target) -> bool:
        """They share a bus, or each stands at one bus and a branch joins the two."""
        if len(one.buses) == len(other.buses) == 1 and self._places.graph.has_edge(*one.buses, *other.buses):
            return True
        return not one.buses.isdisjoint(other.buses)

    def _find_cut_off(self, lines: frozenset[Label]) -> set[Label]:
        edges = [(*terminals(self._grid, f"line.{line}"), ("line", line)) for line in lines]
        return unsupplied_buses(nx.restricted_view(self._places.graph, [], edges), slack_buses(self._grid))


def _parts(target: Target) -> set[str]:
    return set(target.name.split(TOGETHER_SEPARATOR))
