"""Where some elements lie, as an engineer would say it: "feeder 3, between Mill Road and Church Lane"."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import islice

import networkx as nx
import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.base.wording import counted
from gridsentry.channels import element_of
from gridsentry.location.outline import Outline


class PlaceNames:
    """A feeder is all that one line out of a substation alone supplies. They are numbered in those lines' order."""

    def __init__(self, outline: Outline) -> None:
        self._outline, (order, self._parents) = outline, outline.tree
        self._depths = np.zeros(len(self._parents), int)
        for bus in order[self._parents[order] >= 0].tolist():
            self._depths[bus] = self._depths[self._parents[bus]] + 1

    def describe(self, elements: Sequence[str]) -> str | None:
        """The likeliest comes first. Each feeder, or connected part of a mesh, is one place, and two are spelt out."""
        feeders, is_radial = self._feeders
        parts, graph = defaultdict[object, list[str]](list), nx.Graph()
        spans = {element: span for element in elements if (span := self.buses_of(element))}
        graph.add_edges_from((span[0], span[-1]) for span in spans.values() if not is_radial[span].any())
        for element, span in spans.items():
            head = feeders[span].max() if is_radial[span].any() else None
            parts[frozenset(nx.node_connected_component(graph, span[0])) if head is None else head].append(element)
        texts = [
            self._meshed(names, graph.subgraph(key))
            if isinstance(key, frozenset)
            else f"feeder {key}, " * bool(key) + self._stretch([bus for name in names for bus in spans[name]])
            for key, names in islice(parts.items(), 2)
        ]
        return "; or ".join(texts + [f"at {counted(len(parts) - 2, 'other place')}"] * (len(parts) > 2)) or None

    def _meshed(self, elements: list[str], graph: nx.Graph) -> str:
        first = self.buses_of(elements[0])
        if element_of(elements[0]).startswith("trafo") and len(graph) <= 2:
            return f"the transformer at {self._name(first[-1])}"
        tips = [bus for bus in graph if len(set(graph[bus]) - {bus}) < 2]
        return (
            self._between(tips)
            if len(tips) in (1, 2)
            else self._between(first).replace("at ", "near ", len(first) == 1) + ", or next to that" * (len(first) > 1)
        )

    def most_central(self, choices: Sequence[str], elements: Sequence[str], weights: Floats) -> str:
        """The choice that has the least mean square of branches between itself and these elements."""
        starts = [self.buses_of(choice) for choice in choices]
        if len(choices) == 1 or not all(starts):
            return choices[0]
        placed = [
            (buses[0], buses[-1], weight)
            for buses, weight in zip(map(self.buses_of, elements), weights, strict=True)
            if buses
        ]
        firsts, lasts, shares = map(np.array, zip(*placed, strict=True))
        ends = self._outline.distances(np.array([(buses[0], buses[-1]) for buses in starts]).ravel())
        distances = (ends[::2] + ends[1::2]) / 2
        return choices[int(np.argmin((distances[:, firsts] + distances[:, lasts]) ** 2 @ shares))]

    def _stretch(self, buses: list[int]) -> str:
        paths = sorted((self._path(bus) for bus in dict.fromkeys(buses)), key=len)
        shared = [bus for bus, *others in zip(*paths, strict=False) if all(other == bus for other in others)]
        if not shared:
            return self._between(buses[:1])
        trunk = max((path for path in paths if self._path(buses[0]) == path[: self._depths[buses[0]] + 1]), key=len)
        # Each lateral by its first bus, with its farthest.
        aside = {next(bus for bus in path if bus not in trunk): path[-1] for path in paths if path[-1] not in trunk}
        laterals = (
            f"the lateral to {self._name(*aside.values())}" if len(aside) == 1 else f"{len(aside)} laterals there"
        )
        return self._between([shared[-1], trunk[-1]]) + f", or on {laterals}" * bool(aside)

    def _between(self, buses: list[int]) -> str:
        names = list(dict.fromkeys(map(self._name, buses)))
        return f"at {names[0]}" if len(names) == 1 else f"between {names[0]} and {names[-1]}"

    def _name(self, bus: int) -> str:
        """A bare number would pass for the bus's index."""
        name, element = self._outline.names[bus].strip(), self._outline.buses[bus] or "a transformer"
        is_label = element == f"bus.{name.lower()}"
        return name if (name[:1].isalpha() if is_label else any(map(str.isalpha, name))) else element

    def buses_of(self, name: str) -> list[int]:
        """Those at which an element or a channel stands, if it is in the grid."""
        outline, element = self._outline, element_of(name)
        if element in outline.branch_places:
            return outline.ends[outline.branch_places[element]].tolist()
        return [outline.bus_places[element]] if element in outline.bus_places else []

    def _path(self, bus: int) -> list[int]:
        """From its slack."""
        path = [bus]
        while self._parents[path[-1]] >= 0:
            path.append(int(self._parents[path[-1]]))
        return path[::-1]

    @cached_property
    def _feeders(self) -> tuple[np.ndarray, np.ndarray]:
        """Each bus's feeder, 0 where there is no more than one, and whether a single line supplies it."""
        outline, parents = self._outline, self._parents
        bridges, sides = outline.bridges
        lines = outline.is_line[bridges]
        feeding = dict(zip(outline.ends[bridges, 1 - sides][lines].tolist(), bridges[lines].tolist(), strict=True))
        heads = np.full(len(parents), -1)
        for bus in outline.tree[0].tolist():
            above = heads[parents[bus]] if parents[bus] >= 0 else -1
            heads[bus] = above if above >= 0 else feeding.get(bus, -1)
        # A feeder keeps its number while a tie joins others into a ring.
        is_head = np.isin(bridges, heads)
        leaving = np.isin(outline.ends, outline.ends[bridges, sides][is_head]).any(axis=1) & outline.is_line
        numbers = np.append(np.cumsum(leaving), 0)[heads]
        # In a meshed grid, a spur is no feeder.
        return numbers * (leaving.sum() > 1 and np.mean(heads >= 0) > 1 / 2), heads >= 0
