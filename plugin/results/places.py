"""Where an element is, in words, with the names that the user gave to the buses and the meters."""

from collections.abc import Mapping
from functools import cached_property
from itertools import permutations
from typing import Any, NamedTuple

import pandas as pd

from gridsentry.channels import element_of, unit_of

# Among a result's `tables`: the grid's switches, the names of its branches, and the user's own tag for each channel.
SWITCHES, NAMES, TAGS = "switches", "names", "tags"


class Unit(NamedTuple):
    """That of a user's tag. Its channel reads `gain` times the tag, plus `offset`."""

    name: str
    gain: float = 1.0
    offset: float = 0.0

    def reading(self, value: Any) -> Any:
        """What the tag read, where the channel has this value."""
        return (value - self.offset) / self.gain


class Places:
    """Reads a result's grid tables and tags; without them it knows no place."""

    def __init__(self, tables: Mapping[str, pd.DataFrame]) -> None:
        self._tables, self._has_grid = tables, "buses" in tables
        self._tags: dict[str, str] = dict(tables[TAGS][["channel", "tag"]].values.tolist()) if TAGS in tables else {}

    @cached_property
    def _names(self) -> dict[str, str]:
        named = self._tables["buses"][["element", "name"]].values.tolist() if self._has_grid else []
        return {bus: f"“{name}”" for bus, name in named if name and bus != f"bus.{name}"}

    @cached_property
    def _branch_names(self) -> dict[str, str]:
        return dict(self._tables[NAMES].values.tolist()) if NAMES in self._tables else {}

    @cached_property
    def _units(self) -> dict[str, Unit]:
        tags = self._tables.get(TAGS, pd.DataFrame())
        rows = tags[["channel", "unit", "gain", "offset"]].values.tolist() if "unit" in tags else []
        return {channel: Unit(*unit) for channel, *unit in rows if unit[0]}

    @cached_property
    def _buses(self) -> dict[str, list[str]]:
        tables = self._tables
        switches = [tables[SWITCHES][["element", "from_bus"]]] if SWITCHES in tables else []
        parts = [*switches, tables["attached"], tables["branches"]] if self._has_grid else []
        return {row[0]: row[1:] for table in parts for row in table.values.tolist()}

    @cached_property
    def _neighbours(self) -> dict[str, set[str]]:
        neighbours: dict[str, set[str]] = {}
        for name, buses in self._buses.items():
            for one, other in permutations([name, *buses], 2):
                neighbours.setdefault(one, set()).add(other)
        return neighbours

    def text(self, element: str | None) -> str:
        """Such as "from bus.0 (“North”) to bus.1"; empty where there is nothing to add."""
        element = element_of(element or "")
        if element in self._names:
            return f"named {self._names[element]}"
        buses = [f"{bus} ({self._names[bus]})" if bus in self._names else bus for bus in self._buses.get(element, ())]
        return ("", "at {}", "from {} to {}")[len(buses)].format(*buses)

    def tag(self, channel: str) -> str:
        """The user's own name for a channel. Any other name stands for itself."""
        return self._tags.get(channel, channel)

    def unit(self, channel: str) -> Unit:
        """That of the user's file, if it states one, and else the channel's own."""
        return self._units.get(channel) or Unit(unit_of(channel))

    def label(self, name: str) -> str:
        """A meter's tag, or an element with its own name, such as "line.3 “Mill cable”"."""
        return f"{name} “{self._branch_names[name]}”" if name in self._branch_names else self.tag(name)

    def station(self, channel: str) -> str:
        """The name of a meter's bus; without one, its tag."""
        return self._names.get(element_of(channel)) or self.tag(channel)

    def name(self, name: str) -> str:
        """An element by its stations, such as "“North” (bus.0)" and "line.3 between “North” and bus.1"; or a meter."""
        if name != element_of(name):
            return self.meter(name)
        if name in self._names:
            return f"{self._names[name]} ({name})"
        return " ".join(filter(None, [self.label(name), self._stations(name)]))

    def meter(self, channel: str) -> str:
        """Such as "NORD.U12 at “North”" and "NORD.P4 on line.3 between “North” and bus.1"."""
        element, tag = element_of(channel), self.tag(channel)
        if element in self._names:
            return f"{tag} at {self._names[element]}"
        if not (stations := self._stations(element)):
            return tag
        return f"{tag} on {self.label(element)} {stations}" if channel in self._tags else f"{tag} {stations}"

    def neighbours(self, name: str) -> set[str]:
        """Of a line, the buses at its ends; of a bus, its lines, their far ends, and what is attached to it."""
        return self._neighbours.get(element_of(name), set())

    def are_neighbours(self, one: str, other: str) -> bool:
        return element_of(other) in self.neighbours(one)

    def _stations(self, element: str) -> str:
        buses = [self._names.get(bus, bus) for bus in self._buses.get(element, ())]
        return ("", "at {}", "between {} and {}")[len(buses)].format(*buses)
