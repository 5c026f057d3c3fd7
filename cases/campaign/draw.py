"""From a campaign's templates to its events' tables."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from gridsentry.base.arguments import number_range, real_number
from gridsentry.base.errors import InputError
from gridsentry.base.seeds import random_stream
from gridsentry.cases.campaign.rounds import RoundRules, Target
from gridsentry.cases.campaign.schedule import draw_schedule
from gridsentry.cases.scenario.schema import Campaign, Scenario
from gridsentry.cases.scenario.sections import at_key, takes_whole_number
from gridsentry.simulation.elements import phase_letters
from gridsentry.simulation.events.event import Choices, Event
from gridsentry.simulation.events.kinds import EVENT_KINDS, event_class
from gridsentry.simulation.places import Places

# A list under one of these keys holds choices; so does a list of texts. Any other holds the ends of a range.
ELEMENT_KEYS = (
    "bus",
    "bus_name",
    "line",
    "gen",
    "sgen",
    "channel",
    "buses",
    "trafo",
    "load",
    "shunt",
    "switch",
    "ext_grid",
)
# `either_sign` flips these, and the size of a user's own event.
SIGNED_KEYS = ("delta_p_mw", "delta_q_mvar", "offset", "offset_us", "per_step", "delta_va_degree", "delta_vm_pu")
# `offset_sigmas` and `per_step_sigmas` give a size in units of the meter's noise.
IN_SIGMAS = "_sigmas"
# A round whose first events leave no place for the others is drawn afresh, this often at most.
ATTEMPTS = 50

# Whether an event of a kind may strike the element that a key and its value name.
Admits = Callable[[Any, str | None, Any], bool]


class _NoPlaceError(Exception):
    """The round's earlier events leave this template no element."""


def draw_campaign(
    places: Places, campaign: Campaign, scenario: Scenario, plugins: Mapping[str, type] | None = None
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each event's table, with the key of the template that it came from. Templates take equal turns."""
    rounds = _Rounds(campaign.events, places, RoundRules(places, bool(campaign.neighbours)), scenario.seed, plugins)
    for spans in draw_schedule(campaign, scenario):
        for (template, table), (start, stop) in zip(rounds.draw(len(spans)), spans, strict=True):
            yield _key(template), table | {"start": start, "stop": stop}


class _Rounds:
    """Each event has its own random stream. A template that has no place in a round waits for the next."""

    def __init__(
        self,
        templates: Sequence[Mapping[str, Any]],
        places: Places,
        rules: RoundRules,
        seed: int,
        plugins: Mapping[str, type] | None,
    ) -> None:
        self._plugins = plugins
        self._templates, self._places, self._rules, self._seed = templates, places, rules, seed
        self._queue: list[int] = []
        self._turns = self._events = 0

    def draw(self, size: int) -> list[tuple[int, dict[str, Any]]]:
        """The next round's events, each with the number of its template."""
        for attempt in range(ATTEMPTS):
            while len(self._queue) < size * len(self._templates):
                self._queue += self._stream("turn", self._turns).permutation(len(self._templates)).tolist()
                self._turns += 1
            queue = self._queue.copy()
            drawn: list[tuple[int, dict[str, Any]]] = []
            while len(drawn) < size and (event := self._draw_next(queue, drawn, attempt)):
                queue.remove(event[0])
                drawn.append(event)
            if len(drawn) == size:
                self._queue, self._events = queue, self._events + size
                return drawn
        raise InputError(
            f"campaign: found no places for {size} events together. They need different elements, and their trips must "
            "not island a bus between them. Lower `together`, give more choices, or do without `neighbours`."
        )

    def _draw_next(
        self, queue: Sequence[int], drawn: Sequence[tuple[int, Mapping[str, Any]]], attempt: int
    ) -> tuple[int, dict[str, Any]] | None:
        admits = partial(self._admits, [self._target(*event) for event in drawn]) if drawn else None
        number = self._events + len(drawn)
        for template in dict.fromkeys(queue):
            random = self._stream(number, attempt) if attempt else self._stream(number)
            try:
                with at_key(_key(template)):
                    kind = event_class(self._templates[template].get("kind"), self._plugins)
                    return template, _draw(kind, self._templates[template], self._places, random, admits)
            except _NoPlaceError:
                continue
        return None

    def _admits(self, earlier: Sequence[Target], kind: Any, key: str | None, value: Any) -> bool:
        return self._rules.admits(earlier, self._rules.target(kind, key, value))

    def _target(self, template: int, table: Mapping[str, Any]) -> Target:
        key = next((key for key in ELEMENT_KEYS if key in table), None)
        with at_key(_key(template)):
            return self._rules.target(table.get("kind"), key, table.get(key or ""))

    def _stream(self, *names: object) -> np.random.Generator:
        return random_stream(self._seed, "campaign", *names)


def _key(template: int) -> str:
    return f"campaign.events.{template}"


def _draw(
    kind: type[Event], template: Mapping[str, Any], places: Places, random: np.random.Generator, admits: Admits | None
) -> dict[str, Any]:
    def pick(key: str, choices: Sequence[Any], admits: Admits | None) -> Any:
        if admits is None:
            return choices[int(random.integers(len(choices)))]
        for place in random.permutation(len(choices)).tolist():
            if admits(template.get("kind"), key, choices[place]):
                return choices[place]
        raise _NoPlaceError

    if timed := [key for key in ("start", "stop") if key in template]:
        raise InputError(f"A campaign sets `{timed[0]}` itself. Use its `start`, `duration_steps` and `gap_steps`.")
    table = {}
    for key, value in template.items():
        if key == "buses" and isinstance(value, list):
            table[key] = pick(key, value if value and all(isinstance(one, list) for one in value) else [value], admits)
        elif key in ELEMENT_KEYS and key != "buses" and value != []:
            # A channel is a pattern so far, and is picked below.
            table[key] = pick(key, value if isinstance(value, list) else [value], None if key == "channel" else admits)
        else:
            table[key] = _drawn(key, value, takes_whole_number(kind, key), random)
    # A number of `buses` says how many to draw.
    is_placed = any(key in table and (key != "buses" or isinstance(table[key], list)) for key in ELEMENT_KEYS)
    found: Choices | None = ("channel", places.meters(template["channel"])) if "channel" in table else None
    if found := found or (None if is_placed else kind.choices(places, table)):
        key, choices = found
        if "phases" in table:
            choices = places.with_phases(key, choices, phase_letters(table["phases"]))
        if not len(choices):
            raise InputError(f"The grid has no {key} on which a {table['kind']} of this size can be drawn.")
        table[key] = pick(key, choices, admits)
    elif admits and not is_placed and not admits(template.get("kind"), None, None):
        raise _NoPlaceError
    either_sign, _ = table.pop("either_sign", False), table.pop("min_loss_mw", 0)
    for key in [key for key in table if key.endswith(IN_SIGMAS) and "channel" in table]:
        table[key.removesuffix(IN_SIGMAS)] = real_number(key, table.pop(key)) * places.noise(table["channel"])
    if either_sign and random.random() < 0.5:
        signed = {*SIGNED_KEYS, *(kind.size[:1] if kind.size and kind not in EVENT_KINDS.values() else ())}
        table |= {key: -real_number(key, table[key]) for key in signed if key in table}
    return table


def _drawn(key: str, value: Any, is_whole: bool, random: np.random.Generator) -> Any:
    if not isinstance(value, list):
        return value
    if value and all(isinstance(one, str) for one in value):
        return value[int(random.integers(len(value)))]
    low, high = number_range(key, value, real_number, -math.inf)
    return round(random.uniform(low, high)) if is_whole else float(random.uniform(low, high))
