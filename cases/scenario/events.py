"""The events that a scenario's tables describe, checked against the run before its first step."""

from collections.abc import Mapping, Sequence
from typing import Any

from pandapower.auxiliary import pandapowerNet
from pandapower.topology import unsupplied_buses

from gridsentry.base.errors import InputError
from gridsentry.cases.scenario.schema import Scenario
from gridsentry.cases.scenario.sections import at_key, construct
from gridsentry.channels import is_status
from gridsentry.controllers.backgrounds import TableProfile
from gridsentry.controllers.channel_plan import ChannelPlan
from gridsentry.controllers.elements import terminals
from gridsentry.controllers.event import Event
from gridsentry.controllers.kinds import event_class
from gridsentry.controllers.meter_events import MeterEvent
from gridsentry.controllers.outages import GeneratorTrip

_SWITCHED_TABLES = ("switch", "line", "trafo", "bus")


def add_event(net: pandapowerNet, table: Mapping[str, Any], scenario: Scenario, plan: ChannelPlan) -> Event:
    parameters = dict(table)
    event = construct(event_class(parameters.pop("kind", None)), parameters, net)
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
    if isinstance(event, MeterEvent):
        event.check_meters(plan.meters)
    return event


def check_effects(net: pandapowerNet, events: Sequence[Event], profile: TableProfile | None) -> None:
    """Refuse an event that would change nothing. Where that rests on a controller, only the run can tell."""
    driven = {getattr(one, "element", None) for one in net.controller["object"][net.controller["in_service"]]}
    switched = not driven.isdisjoint(_SWITCHED_TABLES) or (profile and any(map(is_status, profile.cells)))
    unsupplied = unsupplied_buses(net) if events and not switched else set()
    for number, event in enumerate(events):
        with at_key(f"events.{number}"):
            if not isinstance(event, MeterEvent) and unsupplied.issuperset(terminals(net, event.element)):
                raise InputError(f"{event.element} has no supply, so the event would change nothing. Choose another.")
            if "sgen" not in driven and _is_idle_trip(net, event, profile):
                raise InputError(
                    f"{event.element} is idle at step {event.start}, so its trip would change nothing. "
                    "Choose another unit or step."
                )


def _is_idle_trip(net: pandapowerNet, event: Event, profile: TableProfile | None) -> bool:
    """Whether the event trips a static generator that delivers nothing at its start."""
    if not isinstance(event, GeneratorTrip) or event.table != "sgen":
        return False
    unit = net.sgen.loc[event.unit]
    written = {name: profile and profile.value(f"{event.element}.{name}", event.start) for name in ("p_mw", "q_mvar")}
    return not any(unit["scaling"] * (unit[name] if value is None else value) for name, value in written.items())
