"""Which events each detection belongs to, and how well it names their elements."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Flags
from gridsentry.channels import NameLists, element_of
from gridsentry.protocol import Episode
from gridsentry.results.records import LOCATING_NAMES, right_diagnosis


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
        self._events: list[dict[str, Any]] = truth.astype(object).where(truth.notna(), None).to_dict("records")
        self._elements = elements
        self._lists = NameLists([*channels, *elements, *elements.values(), *truth["element"].dropna()])
        self.starts = truth["start"].to_numpy(np.int64)
        # An event can be found from `earliest` until before `too_late`, and excuses alarms until before `busy_until`.
        self.earliest = self.starts - truth["tolerance"].to_numpy(np.int64)
        self.too_late = self.starts + max_delay
        self.busy_until = truth["last_change"].to_numpy(np.int64) + grace_steps

    def match(self, episodes: Sequence[Episode]) -> list[Match]:
        """A match for each of one monitor's episodes, which come in the order of their starts."""
        undetected = np.ones(len(self._events), bool)
        found = []
        for episode in episodes:
            in_time = (self.earliest <= episode.start) & (episode.start < self.too_late)
            found.append(self._take(episode, undetected & in_time))
            undetected[found[-1]] = False
        # Events that start together are one change to the meters, and one alarm is all that can be asked for.
        for episode, events in zip(episodes, found, strict=True):
            if events:
                together = undetected & (self.starts == self.starts[events[0]]) & (self.earliest <= episode.start)
                events += np.flatnonzero(together).tolist()
                undetected &= ~together
        return [
            Match(tuple(events or self._excusing(episode)), self._hits(episode, events))
            for episode, events in zip(episodes, found, strict=True)
        ]

    def _take(self, episode: Episode, is_candidate: Flags) -> list[int]:
        """The event that a detection names first, or else the oldest; and those that it names as struck with it."""
        candidates = sorted(np.flatnonzero(is_candidate).tolist(), key=self.starts.__getitem__)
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

    def _excusing(self, episode: Episode) -> list[int]:
        """Of the events near a detection, those that it names, or else the latest to start."""
        near = np.flatnonzero((self.earliest <= episode.start) & (episode.start < self.busy_until))
        if not len(near):
            return []
        places, _ = self._places(episode, near.tolist())
        named = np.array([event for event, place in places.items() if place <= LOCATING_NAMES], int)
        own = named if len(named) else near
        return own[self.starts[own] == self.starts[own].max()].tolist()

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
                diagnosed=bool(episode.diagnosis) and episode.diagnosis == right_diagnosis(self._events[event]["kind"]),
            )
            for event in events
        )

    def _places(self, episode: Episode, events: Sequence[int]) -> tuple[dict[int, int], int]:
        """Where a detection names each of these events, counted from 1; and how many of its names are wrong.

        A name that is right for one of the events costs the others nothing.
        """
        truths = {event: self._lineage(true) for event in events if (true := self._events[event]["element"])}
        places: dict[int, int] = {}
        wrong = 0
        for blamed in map(self._lineage, self._lists.split(episode.element)):
            right = [event for event, true in truths.items() if true[0] in blamed or blamed[0] in true]
            places |= {event: wrong + 1 for event in right if event not in places}
            wrong += not right
        return places, wrong

    def _lineage(self, name: str) -> tuple[str, str, str]:
        """A name, and those that it stands for: a channel's element, and that element's bus."""
        element = element_of(name)
        return name, element, self._elements.get(element, element)
