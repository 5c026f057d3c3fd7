"""Where some elements lie, as an engineer would say it: "feeder 3, between Mill Road and Church Lane"."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.base.wording import counted
from gridsentry.channels import element_of
from gridsentry.location.outline import Outline


class Gazetteer:
    """A feeder is all that one line out of a substation alone supplies. They are numbered in those lines' order."""

    def __init__(self, outline: Outline) -> None:
        self._outline, (order, self._parents) = outline, outline.tree
        self._depths = np.zeros(len(self._parents), int)
        for bus in order[self._parents[order] >= 0].tolist():
            self._depths[bus] = self._depths[self._parents[bus]] + 1

    def describe(self, elements: Sequence[str]) -> str | None:
        """The likeliest comes first. What does not lie on one stretch with it is only counted."""
        spans = [span for element in elements if (span := self.buses_of(element))]
        if not spans:
            return None
        feeders, is_radial = self._feeders
        if is_radial[spans[0]].any():
            feeder = feeders[spans[0]].max()
            near = [span for span in spans if feeders[span].max() == feeder and is_radial[span].any()]
            text = f"feeder {feeder}, " * bool(feeder) + self._stretch([bus for span in near for bus in span])
        else:
            near = [
                span for span in spans if set(span) <= set(spans[0]) or (len(spans[0]) == 1 and spans[0][0] in span)
            ]
            text = self._between(spans[0]).replace("at ", "near " if len(near) > 1 else "at ", len(spans[0]) == 1)
        return text + f", or at {counted(len(spans) - len(near), 'other place')}" * (len(near) < len(spans))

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
        aside = {next(bus for bus in path if bus not in trunk) for path in paths if path[-1] not in trunk}
        text = self._between([shared[-1], trunk[-1]])
        return text + f", or on {counted(len(aside), 'lateral')} of that stretch" * bool(aside)

    def _between(self, buses: list[int]) -> str:
        names = list(dict.fromkeys(map(self._name, buses)))
        return f"at {names[0]}" if len(names) == 1 else f"between {names[0]} and {names[-1]}"

    def _name(self, bus: int) -> str:
        """A bare number would pass for the bus's index."""
        name, element = self._outline.names[bus].strip(), self._outline.buses[bus] or "a transformer"
        return name if any(map(str.isalpha, name)) and element != f"bus.{name.lower()}" else element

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
        numbers = np.unique(np.append(heads, -1), return_inverse=True)[1][:-1]
        # In a meshed grid, a spur is no feeder.
        return numbers * (numbers.max() > 1 and np.mean(heads >= 0) > 1 / 2), heads >= 0
