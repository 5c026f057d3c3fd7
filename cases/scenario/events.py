"""The events that a scenario's tables describe, checked against the run before its first step."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from gridsentry.base.errors import InputError
from gridsentry.base.seeds import random_stream
from gridsentry.cases.scenario.schema import Scenario
from gridsentry.cases.scenario.sections import at_key, construct
from gridsentry.simulation.backgrounds import Background, TableProfile
from gridsentry.simulation.elements import terminals
from gridsentry.simulation.events.equipment import GeneratorTrip
from gridsentry.simulation.events.event import Event
from gridsentry.simulation.events.kinds import EVENT_KINDS, event_class
from gridsentry.simulation.tables import Grid
from gridsentry.simulation.topology import bus_graph, slack_buses, unsupplied_buses

_SWITCHED_TABLES = ("switch", "line", "trafo", "bus")


def make_event(grid: Grid, table: Mapping[str, Any], scenario: Scenario, plugins: Mapping[str, type] | None) -> Event:
    parameters = dict(table)
    kind = parameters.pop("kind", None)
    made = event_class(kind, plugins)
    if kind not in EVENT_KINDS and "seed" in inspect.signature(made).parameters:
        own = random_stream(scenario.seed, "event", kind, sorted(parameters.items(), key=str))
        parameters.setdefault("seed", int(own.integers(2**32)))
    try:
        event = construct(made, parameters, grid)
        if not hasattr(event, "start"):
            raise InputError(f"The constructor of a {kind} must end with super().__init__(net, element, start, stop).")
        event.first_effects()
    except Exception as error:
        if isinstance(error, InputError) or kind in EVENT_KINDS:
            raise
        raise InputError(f"The {kind!r} event raised {type(error).__name__}: {error}") from error
    first = scenario.baseline if scenario.monitors else 0
    if not 0 <= event.start < scenario.steps:
        raise InputError(
            f"`start` {event.start} is outside the run, whose `steps` are 0 to {scenario.steps - 1}. "
            f"The nearest valid start is {first if event.start < 0 else scenario.steps - 1}."
        )
    if event.start < first:
        raise InputError(
            f"`start` {event.start} is inside the baseline, where monitors would learn the event as normal. "
            f"The earliest start is {first}; or lower `baseline_steps`."
        )
    return event


def check_effects(grid: Grid, events: Sequence[Event], profile: Background | None) -> None:
    """Refuse an event that would change nothing. Where that rests on a controller, only the run can tell."""
    controllers = grid["controller"]["object"][grid["controller"]["in_service"]] if "controller" in grid else ()
    driven = {getattr(one, "element", None) for one in controllers}
    switched = not driven.isdisjoint(_SWITCHED_TABLES) or (profile and profile.statuses())
    unsupplied = unsupplied_buses(bus_graph(grid), slack_buses(grid)) if events and not switched else set()
    for number, event in enumerate(events):
        with at_key(f"events.{number}"):
            if (
                unsupplied
                and event.strikes_the_grid()
                and unsupplied.issuperset(terminals(grid, event.element) or [None])
            ):
                raise InputError(f"{event.element} has no supply, so the event would change nothing. Choose another.")
            if "sgen" not in driven and _is_idle_trip(grid, event, profile):
                raise InputError(
                    f"{event.element} is idle at step {event.start}, so its trip would change nothing. "
                    "Choose another unit or step."
                )


def _is_idle_trip(grid: Grid, event: Event, profile: Background | None) -> bool:
    """Whether the event trips a static generator that delivers nothing at its start."""
    if not isinstance(event, GeneratorTrip) or event.table != "sgen":
        return False
    unit, table = grid["sgen"].loc[event.unit], profile if isinstance(profile, TableProfile) else None
    written = {name: table and table.value(f"{event.element}.{name}", event.start) for name in ("p_mw", "q_mvar")}
    return not any(unit["scaling"] * (unit[name] if value is None else value) for name, value in written.items())
