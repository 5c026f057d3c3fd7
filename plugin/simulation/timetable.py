"""Which events act in a step, and whether they change anything. One that is not acting costs nothing."""

import math
from collections.abc import Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from gridsentry.base.arrays import Flags
from gridsentry.simulation.closed_lines import closed_lines
from gridsentry.simulation.delivery import PARTS_OF_POWER, Delivery
from gridsentry.simulation.effects import Effect, GridEffect, LineConductance, LineResistance, Outage, SetPointShift
from gridsentry.simulation.events.event import Event
from gridsentry.simulation.set_points import SetPoints
from gridsentry.simulation.tables import locate

Timed = TypeVar("Timed", bound=Event)


class Timetable(Generic[Timed]):
    """The events of one run, which it starts afresh. Steps never go back."""

    def __init__(self, events: Iterable[Timed]) -> None:
        self._to_come = sorted(enumerate(events), key=lambda entry: -entry[1].start)
        for _, event in self._to_come:
            event.fire(None)
        self._numbered: list[tuple[int, Timed]] = []
        self._active: list[Timed] = []
        # The next step at which an event starts or stops.
        self.next_change: float = -math.inf

    def active(self, step: int) -> list[Timed]:
        """In the order in which they were given."""
        if step >= self.next_change:
            while self._to_come and self._to_come[-1][1].start <= step:
                self._numbered.append(self._to_come.pop())
            self._numbered = sorted(one for one in self._numbered if one[1].stop is None or step < one[1].stop)
            self._active = [event for _, event in self._numbered]
            stops = [event.stop for event in self._active if event.stop is not None]
            self.next_change = min([*stops, self._to_come[-1][1].start if self._to_come else math.inf])
        return self._active


class Act(NamedTuple):
    """An event in a block of steps."""

    event: Event
    effects: list[Effect]
    # The steps in which it changes the grid, wherever there is supply. Only worked out until it has fired.
    changes: Flags | None


def acts_of(events: Sequence[Event], step: int, set_points: SetPoints, delivery: Delivery) -> list[Act]:
    """The events' effects in the block that begins at `step`. A fault on a line that is open is left out."""
    elapsed = step + np.arange(set_points.steps)
    stated = [list(event.effects(elapsed - event.start) or ()) for event in events]
    if any(isinstance(effect, LineConductance) for effects in stated for effect in effects):
        closed, grid = closed_lines(set_points), set_points.grid
        tripped = {
            one.element for effects in stated for one in effects if type(one) is Outage and not one.is_unbalanced
        }

        def is_void(effect: Effect) -> bool:
            return isinstance(effect, LineConductance) and (
                effect.element in tripped or not closed[locate(grid, effect.element)[1]]
            )

        for event, effects in zip(events, stated, strict=True):
            event.clear(step if effects and all(map(is_void, effects)) else None)
        stated = [[effect for effect in effects if not is_void(effect)] for effects in stated]
    return [
        Act(event, effects, None if event.has_fired else _changes(effects, set_points, delivery))
        for event, effects in zip(events, stated, strict=True)
    ]


def _changes(effects: list[Effect], set_points: SetPoints, delivery: Delivery) -> Flags:
    changes = np.zeros(set_points.steps, bool)
    for effect in effects:
        if isinstance(effect, Outage | LineResistance | SetPointShift):
            table, row = locate(set_points.grid, effect.element)
            on = set_points.read(table, "in_service")[:, row]
            if table == "sgen" and isinstance(effect, Outage):
                on = on & (delivery(set_points, table, row, 0) != 0)
            elif table in ("gen", "sgen") and isinstance(effect, SetPointShift) and effect.quantity in PARTS_OF_POWER:
                shift = PARTS_OF_POWER[effect.quantity] * effect.shift
                on = on & (delivery(set_points, table, row, shift) != delivery(set_points, table, row, 0))
            changes |= on
        elif isinstance(effect, GridEffect):
            changes[:] = True
    return changes
