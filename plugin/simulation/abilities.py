"""Refusing, before the first step, an event that an engine cannot work out."""

from gridsentry.base.errors import InputError
from gridsentry.simulation.effects import GridEffect, Pretence
from gridsentry.simulation.engine import Abilities
from gridsentry.simulation.events.event import Event
from gridsentry.simulation.events.probe import probe_effects
from gridsentry.simulation.tables import Grid, locate


def check_event(event: Event, abilities: Abilities, grid: Grid, end: int) -> list[GridEffect]:
    """Return the event's effects on the grid, real and pretended, if an engine with these abilities takes them.

    `end` is the step after the run's last.
    """
    effects = event.first_effects()
    if not event.edits_the_net() and not effects:
        raise InputError(f"A {event.kind} would change nothing. Give {type(event).__name__} a method `effects`.")
    if not type(event).effects.__module__.startswith("gridsentry."):
        probe_effects(event, end)
    taken = []
    for stated in effects:
        effect, known = (
            (stated.effect, abilities.signatures) if isinstance(stated, Pretence) else (stated, abilities.effects)
        )
        if not isinstance(effect, GridEffect):
            continue
        try:
            locate(grid, effect.element)
        except (KeyError, ValueError, AttributeError):
            raise InputError(
                f"A {event.kind} strikes {effect.element!r}, which is no element of the grid. "
                'Name one with its table, as in "bus.4".'
            ) from None
        if effect.is_unbalanced and abilities.phases == 1:
            raise InputError(
                f"A {event.kind} on some of the phases needs a three-phase power flow. "
                "In a scenario, set `power_flow.phases` to 3; or leave `phases` out."
            )
        if type(effect) not in known:
            raise InputError(
                f"This engine cannot {'pretend' if stated is not effect else 'work out'} the {type(effect).__name__} "
                f"of a {event.kind}. Choose another event, or another `power_flow.engine`."
            )
        taken.append(effect)
    return taken
