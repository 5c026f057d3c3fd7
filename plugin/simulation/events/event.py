"""What all events share: when they act, what a monitor should call them, and the truth that they record."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from gridsentry.base.arguments import real_number, whole_number
from gridsentry.base.arrays import Integers
from gridsentry.base.errors import InputError
from gridsentry.simulation.delivery import Delivery
from gridsentry.simulation.effects import Effect, GridEffect
from gridsentry.simulation.elements import find_phases
from gridsentry.simulation.places import Places
from gridsentry.simulation.set_points import SetPoints
from gridsentry.simulation.tables import Grid

# A key of an event's table, and the values that a campaign may draw for it.
Choices = tuple[str, Sequence[Any]]


class Event:
    """Acts from step `start` up to, but not including, `stop`; without a stop, to the end.

    The constructor's signature, after the grid, is the schema of the event's table in a scenario. Settings are public
    attributes. Those with a leading underscore last for one run.
    """

    kind: ClassVar[str]
    # What a monitor should call it. Without one, that follows from the kind.
    diagnosis: ClassVar[str | None] = None
    # The attribute that holds the event's size, and its unit.
    size: ClassVar[tuple[str, str] | None] = None
    phases = ""
    _fired_at: int | None = None
    _cleared_at: int | None = None

    def __init__(self, net: Grid, element: str | None, start: int, stop: int | None, phases: str | None = None) -> None:
        self.element = element
        self.start = whole_number("start", start)
        self.stop = None if stop is None else whole_number("stop", stop)
        if self.stop is not None and self.stop <= self.start:
            raise InputError(f"`stop` ({stop}) must come after `start` ({start}): the stop is not included.")
        if phases is not None:
            self.phases = find_phases(net, str(element), phases)

    def effects(self, elapsed: Integers) -> Iterable[Effect]:
        """What it does in some steps, counted from its start. Only the sizes may depend on those."""
        return ()

    def settling_steps(self) -> int | None:
        """How long after its start the event stops changing; None if it never does."""
        return 0

    def check_meters(self, meters: Sequence[str]) -> None:
        """Refuse, before the first step, a set of meters that the event could not change."""

    def measure(self, set_points: SetPoints, delivery: Delivery) -> None:
        """Called with the step in which it first changes something, for a size that only the run can tell."""

    @classmethod
    def choices(cls, places: Places, template: Mapping[str, Any]) -> Choices | None:
        """What a campaign may strike if its template names nothing. By default, the constructor's parameters tell."""
        parameters = inspect.signature(cls).parameters
        if "channel" in parameters:
            return "channel", places.meters()
        if "gen" in parameters:
            table, units = places.running_units
            return (table, units) if table in parameters else ("gen", [])
        if "line" in parameters:
            return "line", places.lines
        return ("bus", places.buses) if "bus" in parameters else None

    @classmethod
    def edits_the_net(cls) -> bool:
        """Whether it works on pandapower's tables themselves, and so only in pandapower's loop."""
        return hasattr(cls, "act") or hasattr(cls, "tamper")

    def first_effects(self) -> list[Effect]:
        with np.errstate(all="ignore"):
            effects = list(self.effects(np.arange(1)) or ())
        if strange := [effect for effect in effects if not isinstance(effect, Effect)]:
            raise InputError(f"The effects of a {self.kind} hold {strange[0]!r}, which is no effect.")
        return effects

    def strikes_the_grid(self) -> bool:
        return hasattr(self, "act") or any(isinstance(effect, GridEffect) for effect in self.first_effects())

    @property
    def fired_at(self) -> int | None:
        return self._fired_at

    @property
    def has_fired(self) -> bool:
        return self._fired_at is not None

    def fire(self, step: int | None) -> None:
        """Note the first step in which it changed something. None forgets it."""
        self._fired_at, self._cleared_at = step, None

    def clear(self, step: int | None) -> None:
        """Note a step in which its faulted line is open, or with None that it is closed again."""
        if self.has_fired and (step is None or self._cleared_at is None):
            self._cleared_at = step

    def truth(self) -> dict[str, Any] | None:
        """This event's row of the truth in the latest run; None if it never changed anything."""
        if self._fired_at is None:
            return None
        settling, stop = self.settling_steps(), self.stop if self._cleared_at is None else self._cleared_at
        settled = None if settling is None else max(self._fired_at, self.start + settling)
        return {
            "kind": self.kind,
            "element": self.element,
            "start": self._fired_at,
            "stop": stop,
            "position": getattr(self, "position", None),
            "size": getattr(self, self.size[0]) if self.size else None,
            "unit": self.size[1] if self.size else None,
            "last_change": settled if stop is None else stop,
            "diagnosis": self.diagnosis,
            "phase": self.phases or None,
        }


def nonzero(**sizes: float) -> list[float]:
    """Return an event's sizes as floats, of which at least one must change something."""
    numbers = [real_number(name, value) for name, value in sizes.items()]
    if not any(numbers):
        names = " or ".join(f"`{name}`" for name in sizes)
        raise InputError(f"The event would change nothing. Give {names} a value other than 0.")
    return numbers


def ramp(elapsed: Integers, ramp_steps: int) -> Any:
    """A share that rises equally in each of so many steps, the first at the start, and then stays at 1."""
    return np.minimum(1, (elapsed + 1) / ramp_steps)
