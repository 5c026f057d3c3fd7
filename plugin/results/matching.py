"""Which events each detection belongs to, and how well it names their elements."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Integers
from gridsentry.channels import NameLists, element_of, struck_elements
from gridsentry.protocol import Episode
from gridsentry.results.records import LOCATING_NAMES, records


class Hit(NamedTuple):
    """An event that a detection found. `group_size` is None where the detection names no element."""

    event: int
    delay: int
    located: bool
    narrowed: bool
    group_size: int | None
    diagnosed: bool


class Match(NamedTuple):
    """`events` are those that a detection found; or else those that excuse it, which a false alarm lacks."""

    events: tuple[int, ...]
    hits: tuple[Hit, ...]


class Matcher:
    """The truth of one run. `elements` says which element stands for another, such as a load for its bus."""

    def __init__(
        self,
        truth: pd.DataFrame,
        max_delay: int,
        grace_steps: int,
        elements: Mapping[str, str],
        channels: Iterable[str],
    ) -> None:
        self._events = records(truth)
        self._elements = elements
        # An event may strike several of the grid's elements, and naming any of them locates it.
        self._struck = [struck_elements(event["element"]) for event in self._events]
        self._lists = NameLists([*channels, *elements, *elements.values(), *chain(*self._struck)])
        self.starts = truth["start"].to_numpy(np.int64)
        # An event can be found from `earliest` until before `too_late`, and excuses alarms until before `busy_until`.
        self.earliest = self.starts - truth["tolerance"].to_numpy(np.int64)
        self.too_late = self.starts + max_delay
        self.busy_until = truth["last_change"].to_numpy(np.int64) + grace_steps

    def match(self, episodes: Sequence[Episode]) -> list[Match]:
        """A match for each of one monitor's episodes."""
        starts = np.array([episode.start for episode in episodes], np.int64)
        undetected = set(range(len(self._events)))
        found, findable = [], self._events_at(starts, self.too_late)
        for episode, in_time in zip(episodes, findable, strict=True):
            found.append(self._take(episode, [event for event in in_time if event in undetected]))
            undetected.difference_update(found[-1])
        # Events that start together are one change to the meters, and one alarm is all that can be asked for.
        for events, in_time in zip(found, findable, strict=True):
            if events:
                start = self._events[events[0]]["start"]
                events += [event for event in in_time if event in undetected and self._events[event]["start"] == start]
                undetected.difference_update(events)
        return [
            Match(tuple(events or self._excusing(episode, near)), self._hits(episode, events))
            for episode, events, near in zip(episodes, found, self._events_at(starts, self.busy_until), strict=True)
        ]

    def _events_at(self, steps: Integers, until: Integers) -> list[list[int]]:
        """For each of these steps, the events whose span up to `until` holds it, oldest first."""
        events: list[list[int]] = [[] for _ in steps]
        in_order = [events[row] for row in np.argsort(steps)]
        first, stop = np.searchsorted(np.sort(steps), [self.earliest, until]).tolist()
        for event in np.argsort(self.starts, kind="stable").tolist():
            for held in in_order[first[event] : stop[event]]:
                held.append(event)
        return events

    def _take(self, episode: Episode, candidates: list[int]) -> list[int]:
        """The event that a detection names first, or else the oldest; and those that it names as struck with it."""
        if len(candidates) < 2:
            return candidates
        places, _ = self._places(episode, candidates)
        if not places or not self._lists.joins_together(episode.element):
            return list(places or candidates)[:1]
        # One name finds one event, though an element may be struck twice.
        named: dict[str, int] = {}
        for event, place in places.items():
            if place <= LOCATING_NAMES or not named:
                named.setdefault(self._events[event]["element"], event)
        return list(named.values())

    def _excusing(self, episode: Episode, near: list[int]) -> list[int]:
        """The latest to start of the events near a detection; of those that it locates, if there are any."""
        if len(near) < 2:
            return near
        places, _ = self._places(episode, near)
        own = [event for event, place in places.items() if place <= LOCATING_NAMES] or near
        latest = max(self._events[event]["start"] for event in own)
        return [event for event in own if self._events[event]["start"] == latest]

    def _hits(self, episode: Episode, events: Sequence[int]) -> tuple[Hit, ...]:
        if not events:
            return ()
        places, wrong = self._places(episode, events)
        return tuple(
            Hit(
                event=event,
                delay=episode.start - self._events[event]["start"],
                located=event in places and places[event] <= LOCATING_NAMES,
                narrowed=event in places,
                group_size=wrong + bool(places) or None,
                diagnosed=bool(episode.diagnosis) and episode.diagnosis == self._events[event]["diagnosis"],
            )
            for event in events
        )

    def _places(self, episode: Episode, events: Sequence[int]) -> tuple[dict[int, int], int]:
        """Where a detection names each of these events, counted from 1; and how many of its names are wrong.

        A name that is right for one of the events costs the others nothing.
        """
        truths = [(event, self._lineage(true)) for event in events for true in self._struck[event]]
        places: dict[int, int] = {}
        wrong = 0
        for blamed in map(self._lineage, self._lists.split(episode.element)):
            right = [event for event, true in truths if true[0] in blamed or blamed[0] in true]
            places |= {event: wrong + 1 for event in right if event not in places}
            wrong += not right
        return places, wrong

    def _lineage(self, name: str) -> tuple[str, str, str]:
        """A name, and those that it stands for: a channel's element, and that element's bus."""
        element = element_of(name)
        return name, element, self._elements.get(element, element)
