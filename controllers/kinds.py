"""The table of event kinds, from which the scenario schema and campaigns are derived."""

from gridsentry.base.errors import InputError, unknown
from gridsentry.controllers.attack import StealthAttack
from gridsentry.controllers.event import Event
from gridsentry.controllers.line_fault import LineFault
from gridsentry.controllers.load_events import LoadOscillation, LoadRamp, LoadStep
from gridsentry.controllers.meter_events import MeterBias, MeterDrift, MeterDropout, MeterStuck
from gridsentry.controllers.outages import GeneratorTrip, LineOverheating, LineTrip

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
    StealthAttack,
)
EVENT_KINDS = {event.kind: event for event in _EVENTS}


def event_class(kind: object) -> type[Event]:
    if kind is None:
        raise InputError(f"The key 'kind' is missing. Choose from: {', '.join(EVENT_KINDS)}.")
    if not isinstance(kind, str) or kind not in EVENT_KINDS:
        raise unknown("event kind", kind, EVENT_KINDS)
    return EVENT_KINDS[kind]
