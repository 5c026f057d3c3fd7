"""Where an element is, in words, with the names that the user gave to the buses."""

from collections.abc import Mapping
from itertools import permutations

import pandas as pd

from gridsentry.channels import element_of


class Places:
    """Reads a result's grid tables; without them it knows no place."""

    def __init__(self, tables: Mapping[str, pd.DataFrame]) -> None:
        self._names: dict[str, str] = {}
        self._buses: dict[str, list[str]] = {}
        if "buses" in tables:
            named = zip(tables["buses"]["element"], tables["buses"]["name"], strict=True)
            self._names = {bus: f"“{name}”" for bus, name in named if name and bus != f"bus.{name}"}
            self._buses = {row[0]: row[1:] for key in ("attached", "branches") for row in tables[key].values.tolist()}
        self._neighbours = {pair for name, buses in self._buses.items() for pair in permutations([name, *buses], 2)}

    def text(self, element: str | None) -> str:
        """Such as "from bus.0 (“North”) to bus.1"; empty where there is nothing to add."""
        element = element_of(element or "")
        if element in self._names:
            return f"named {self._names[element]}"
        buses = [f"{bus} ({self._names[bus]})" if bus in self._names else bus for bus in self._buses.get(element, ())]
        return ("", "at {}", "from {} to {}")[len(buses)].format(*buses)

    def are_neighbours(self, one: str, other: str) -> bool:
        """Such as a line and a bus at its end, or the buses at its two ends."""
        return (element_of(one), element_of(other)) in self._neighbours
