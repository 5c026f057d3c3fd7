"""The table of event kinds, from which the scenario schema and campaigns are derived."""

from collections.abc import Mapping
from typing import TypeGuard

from gridsentry.base.errors import InputError, unknown
from gridsentry.simulation.events.attacks import FalseSetPoint, LoadRedistribution, ReplayAttack, StealthAttack
from gridsentry.simulation.events.equipment import GeneratorTrip, LineFault, LineOverheating, LineTrip
from gridsentry.simulation.events.event import Event
from gridsentry.simulation.events.loads import LoadOscillation, LoadRamp, LoadStep
from gridsentry.simulation.events.meters import ClockShift, MeterBias, MeterDrift, MeterDropout, MeterStuck

_EVENTS: tuple[type[Event], ...] = (
    LoadStep,
    LoadRamp,
    LoadOscillation,
    GeneratorTrip,
    LineTrip,
    LineFault,
    LineOverheating,
    MeterBias,
    MeterDrift,
    MeterStuck,
    MeterDropout,
    ClockShift,
    StealthAttack,
    LoadRedistribution,
    ReplayAttack,
    FalseSetPoint,
)
EVENT_KINDS = {event.kind: event for event in _EVENTS}


def is_event_class(value: object) -> TypeGuard[type[Event]]:
    return isinstance(value, type) and issubclass(value, Event)


def event_class(kind: object, plugins: Mapping[str, type] | None = None) -> type[Event]:
    """The class of one of our kinds, or of one of the user's `plugins`."""
    kinds: dict[str, type[Event]] = EVENT_KINDS | {
        name: one for name, one in (plugins or {}).items() if is_event_class(one)
    }
    if kind is None:
        raise InputError(f"The key 'kind' is missing. Choose from: {', '.join(kinds)}.")
    if not isinstance(kind, str) or kind not in kinds:
        raise InputError(f"{unknown('event kind', kind, kinds)} An event of your own needs its --plugin.")
    return kinds[kind]
