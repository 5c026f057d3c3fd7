"""What all events share: when they act, and the truth that they record."""

from typing import Any, ClassVar

from pandapower.auxiliary import pandapowerNet

from gridsentry.base.arguments import real_number, whole_number
from gridsentry.base.errors import InputError
from gridsentry.controllers.base import StageController
from gridsentry.controllers.edits import Edits
from gridsentry.controllers.elements import terminals


class Event(StageController):
    """Acts from step `start` up to, but not including, `stop`; without a stop, to the end."""

    kind: ClassVar[str]
    # The attribute that holds the event's size, and its unit.
    size: ClassVar[tuple[str, str] | None] = None
    rank = 2
    injects = True
    _fired_at: int | None = None

    def __init__(self, net: pandapowerNet, element: str, start: int, stop: int | None) -> None:
        self.element = element
        self.start = whole_number("start", start)
        self.stop = None if stop is None else whole_number("stop", stop)
        if self.stop is not None and self.stop <= self.start:
            raise InputError(f"`stop` ({stop}) must come after `start` ({start}): the stop is not included.")
        super().__init__(net)

    def act(self, net: pandapowerNet, edits: Edits, elapsed: int) -> bool:
        """Edit the net, `elapsed` steps after the start. Return False if there is nothing to change."""
        raise NotImplementedError

    def settling_steps(self) -> int | None:
        """How long after its start the event stops changing; None if it never does."""
        return 0

    def begin_run(self, net: pandapowerNet) -> None:
        self._fired_at = None

    def is_active(self) -> bool:
        return self.start <= self._stage.step and (self.stop is None or self._stage.step < self.stop)

    def mark_fired(self) -> None:
        if self._fired_at is None:
            self._fired_at = self._stage.step

    def inject(self, net: pandapowerNet, edits: Edits) -> bool:
        acted = self.is_active() and self.act(net, edits, self._stage.step - self.start)
        if acted:
            self.mark_fired()
        return acted

    def amend_results(self, net: pandapowerNet, edits: Edits) -> None:
        # In a part of the grid that has no supply, the event has changed nothing yet.
        if self._fired_at == self._stage.step and net.res_bus["vm_pu"].loc[terminals(net, self.element)].isna().all():
            self._fired_at = None

    def truth(self) -> dict[str, Any] | None:
        """This event's row of the truth in the latest run; None if it never changed anything."""
        if self._fired_at is None:
            return None
        settling = self.settling_steps()
        settled = self._stage.step + 1 if settling is None else max(self._fired_at, self.start + settling)
        return {
            "kind": self.kind,
            "element": self.element,
            "start": self._fired_at,
            "stop": self.stop,
            "position": getattr(self, "position", None),
            "size": getattr(self, self.size[0]) if self.size else None,
            "unit": self.size[1] if self.size else None,
            "last_change": settled if self.stop is None else self.stop,
        }


def nonzero(**sizes: float) -> list[float]:
    """Return an event's sizes as floats, of which at least one must change something."""
    numbers = [real_number(name, value) for name, value in sizes.items()]
    if not any(numbers):
        names = " or ".join(f"`{name}`" for name in sizes)
        raise InputError(f"The event would change nothing. Give {names} a value other than 0.")
    return numbers
