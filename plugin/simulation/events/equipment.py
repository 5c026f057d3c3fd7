"""Equipment that trips, runs hot or has a fault."""

from collections.abc import Mapping
from typing import Any

from gridsentry.base.arguments import real_number
from gridsentry.base.arrays import Integers
from gridsentry.base.errors import InputError
from gridsentry.simulation.closed_lines import closed_lines
from gridsentry.simulation.delivery import Delivery
from gridsentry.simulation.effects import Effect, LineConductance, LineResistance, Outage
from gridsentry.simulation.elements import find_element, find_unit, terminals
from gridsentry.simulation.events.event import Choices, Event
from gridsentry.simulation.places import Places
from gridsentry.simulation.set_points import SetPoints
from gridsentry.simulation.tables import Grid, Label, locate


class GeneratorTrip(Event):
    """The loss of a `gen`, with its voltage control, or of an `sgen`. The slack makes up the difference."""

    kind = "generator_trip"
    size = ("_lost_mw", "MW")

    def __init__(
        self, net: Grid, gen: Label | None = None, sgen: Label | None = None, *, start: int, stop: int | None = None
    ) -> None:
        self.table, self.unit = find_unit(net, gen, sgen)
        if self.table == "gen" and net["gen"].at[self.unit, "slack"]:
            raise InputError(f"gen.{self.unit} is a slack, which the power flow needs. Choose another.")
        super().__init__(net, f"{self.table}.{self.unit}", start, stop)

    def effects(self, elapsed: Integers) -> list[Effect]:
        return [Outage(f"{self.table}.{self.unit}")]

    def measure(self, set_points: SetPoints, delivery: Delivery) -> None:
        self._lost_mw = float(delivery(set_points, *locate(set_points.grid, str(self.element)), 0)[0].real)


class LineTrip(Event):
    """A line opens at both ends. Buses that it alone supplied read as missing. Some `phases` are broken conductors."""

    kind = "line_trip"

    def __init__(
        self, net: Grid, line: Label, *, start: int, stop: int | None = None, phases: str | None = None
    ) -> None:
        self.line = find_element(net, "line", line)
        super().__init__(net, f"line.{self.line}", start, stop, phases)

    def effects(self, elapsed: Integers) -> list[Effect]:
        return [Outage(f"line.{self.line}", self.phases)]

    @classmethod
    def choices(cls, places: Places, template: Mapping[str, Any]) -> Choices:
        return "line", places.meshed_lines


class LineFault(Event):
    """A conductance that draws `p_mw` at 1 pu, at `position` from 0 (the from-bus) to 1.

    On two `phases` it lies between them, unless it is `grounded`. On one or all it goes to ground.
    """

    kind = "line_fault"
    size = ("p_mw", "MW")
    grounded = True

    def __init__(
        self,
        net: Grid,
        line: Label,
        position: float,
        p_mw: float,
        *,
        start: int,
        stop: int | None = None,
        phases: str | None = None,
        grounded: bool | None = None,
    ) -> None:
        self.line = find_element(net, "line", line)
        self.position = real_number("position", position, minimum=0, maximum=1)
        self.p_mw = real_number("p_mw", p_mw, above=0)
        if not closed_lines(SetPoints(net, 1))[net["line"].index.get_loc(self.line)]:
            if net["bus"].loc[terminals(net, f"line.{self.line}"), "in_service"].all():
                raise InputError(f"line.{self.line} has an open switch. Choose a line that is closed at both ends.")
            raise InputError(f"line.{self.line} ends at a bus that is out of service. Choose another.")
        count = len(phases) if isinstance(phases, str) else 0
        if grounded is False and count < 2:
            raise InputError('A fault that is not `grounded` lies between phases. Give two or three, such as "bc".')
        if grounded is False or (grounded is None and count == 2):
            self.grounded = False
        super().__init__(net, f"line.{self.line}", start, stop, phases)

    def effects(self, elapsed: Integers) -> list[Effect]:
        return [LineConductance(f"line.{self.line}", self.position, self.p_mw, self.phases, self.grounded)]


class LineOverheating(Event):
    """A line's resistance is multiplied by `resistance_factor`."""

    kind = "line_overheating"
    size = ("resistance_factor", "times the resistance")

    def __init__(
        self, net: Grid, line: Label, resistance_factor: float, *, start: int, stop: int | None = None
    ) -> None:
        self.line = find_element(net, "line", line)
        self.resistance_factor = real_number("resistance_factor", resistance_factor, above=0)
        if self.resistance_factor == 1:
            raise InputError("A `resistance_factor` of 1 would change nothing. Give a larger one.")
        if not net["line"].at[self.line, "r_ohm_per_km"]:
            raise InputError(f"line.{self.line} has no resistance, so heat would change nothing. Choose another.")
        super().__init__(net, f"line.{self.line}", start, stop)

    def effects(self, elapsed: Integers) -> list[Effect]:
        return [LineResistance(f"line.{self.line}", self.resistance_factor)]

    @classmethod
    def choices(cls, places: Places, template: Mapping[str, Any]) -> Choices:
        added = places.losses_mw * (real_number("resistance_factor", template.get("resistance_factor")) - 1)
        return "line", added.index[added.abs() > real_number("min_loss_mw", template.get("min_loss_mw", 0))].tolist()
