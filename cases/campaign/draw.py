"""From a campaign's templates to its events' tables."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from pandapower.auxiliary import pandapowerNet

from gridsentry.base.arguments import number_range, real_number
from gridsentry.base.errors import InputError
from gridsentry.base.seeds import random_stream
from gridsentry.cases.campaign.company import Company, Target
from gridsentry.cases.campaign.places import Places
from gridsentry.cases.campaign.schedule import draw_schedule
from gridsentry.cases.scenario.schema import Campaign, Scenario
from gridsentry.cases.scenario.sections import at_key
from gridsentry.controllers.channel_plan import ChannelPlan

# A list under one of these keys holds choices; under any other, the ends of a range.
ELEMENT_KEYS = ("bus", "bus_name", "line", "gen", "sgen", "channel")
SIGNED_KEYS = ("delta_p_mw", "delta_q_mvar", "offset", "per_step", "delta_va_degree", "delta_vm_pu")
# `offset_sigmas` and `per_step_sigmas` give a size in units of the meter's noise.
IN_SIGMAS = "_sigmas"
WHOLE_KEYS = ("ramp_steps",)
# A round whose first events leave no place for the others is drawn afresh, this often at most.
ATTEMPTS = 50

# Whether an event of a kind may strike the element that a key and its value name.
Admits = Callable[[Any, str, Any], bool]


class _NoPlaceError(Exception):
    """The round's earlier events leave this template no element."""


def draw_campaign(
    net: pandapowerNet, campaign: Campaign, scenario: Scenario, plan: ChannelPlan
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each event's table, with the key of the template that it came from. Templates take equal turns."""
    rounds = _Rounds(campaign.events, Places(net, plan), Company(net, bool(campaign.neighbours)), scenario.seed)
    for spans in draw_schedule(campaign, scenario):
        for (template, table), (start, stop) in zip(rounds.draw(len(spans)), spans, strict=True):
            yield _key(template), table | {"start": start, "stop": stop}


class _Rounds:
    """Each event has its own random stream. A template that has no place in a round waits for the next."""

    def __init__(self, templates: Sequence[Mapping[str, Any]], places: Places, company: Company, seed: int) -> None:
        self._templates, self._places, self._company, self._seed = templates, places, company, seed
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
                    return template, _draw(self._templates[template], self._places, random, admits)
            except _NoPlaceError:
                continue
        return None

    def _admits(self, earlier: Sequence[Target], kind: Any, key: str, value: Any) -> bool:
        return self._company.admits(earlier, self._company.target(kind, key, value))

    def _target(self, template: int, table: Mapping[str, Any]) -> Target:
        key = next(key for key in ELEMENT_KEYS if key in table)
        with at_key(_key(template)):
            return self._company.target(table.get("kind"), key, table[key])

    def _stream(self, *names: object) -> np.random.Generator:
        return random_stream(self._seed, "campaign", *names)


def _key(template: int) -> str:
    return f"campaign.events.{template}"


def _draw(
    template: Mapping[str, Any], places: Places, random: np.random.Generator, admits: Admits | None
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
        if key in ELEMENT_KEYS and value != []:
            # A channel is a pattern so far, and is picked below.
            table[key] = pick(key, value if isinstance(value, list) else [value], None if key == "channel" else admits)
        else:
            table[key] = _in_range(key, value, random)
    either_sign, min_loss_mw = table.pop("either_sign", False), table.pop("min_loss_mw", 0)
    if not any(key in table for key in ELEMENT_KEYS) or "channel" in table:
        key, choices = places.choices(table, template.get("channel"), min_loss_mw)
        if not len(choices):
            raise InputError(f"The grid has no {key} on which a {table['kind']} of this size can be drawn.")
        table[key] = pick(key, choices, admits)
    for key in [key for key in table if key.endswith(IN_SIGMAS) and "channel" in table]:
        table[key.removesuffix(IN_SIGMAS)] = real_number(key, table.pop(key)) * places.noise(table["channel"])
    if either_sign and random.random() < 0.5:
        table |= {key: -real_number(key, table[key]) for key in SIGNED_KEYS if key in table}
    return table


def _in_range(key: str, value: Any, random: np.random.Generator) -> Any:
    if not isinstance(value, list):
        return value
    low, high = number_range(key, value, real_number, -math.inf)
    return round(random.uniform(low, high)) if key in WHOLE_KEYS else float(random.uniform(low, high))
