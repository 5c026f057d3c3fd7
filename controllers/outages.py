"""Equipment that trips or runs hot."""

from pandapower.auxiliary import pandapowerNet

from gridsentry.base.arguments import real_number
from gridsentry.base.errors import InputError
from gridsentry.controllers.edits import Edits, cells
from gridsentry.controllers.elements import find_element
from gridsentry.controllers.event import Event


def take_out(net: pandapowerNet, edits: Edits, table: str, index: int) -> bool:
    """Take an element out of service, and say whether the net itself has it in service."""
    row = net[table].index.get_loc(index)
    edits.column(net, table, "in_service")[row] = False
    return bool(cells(net, table, "in_service")[row])


class GeneratorTrip(Event):
    """The loss of a `gen`, with its voltage control, or of an `sgen`. The slack makes up the difference."""

    kind = "generator_trip"
    size = ("_lost_mw", "MW")

    def __init__(
        self,
        net: pandapowerNet,
        gen: int | None = None,
        sgen: int | None = None,
        *,
        start: int,
        stop: int | None = None,
    ) -> None:
        given = {table: index for table, index in (("gen", gen), ("sgen", sgen)) if index is not None}
        if len(given) != 1:
            raise InputError("Give either `gen` or `sgen`: the index of the unit that trips.")
        self.table, index = given.popitem()
        self.unit = find_element(net, self.table, index)
        if self.table == "gen" and net.gen.at[self.unit, "slack"]:
            raise InputError(f"gen.{self.unit} is a slack, which the power flow needs. Choose another.")
        super().__init__(net, f"{self.table}.{self.unit}", start, stop)

    def act(self, net: pandapowerNet, edits: Edits, elapsed: int) -> bool:
        if self._fired_at is None:
            row = net[self.table].index.get_loc(self.unit)
            scaling = edits.column(net, self.table, "scaling")[row]
            self._lost_mw = float(edits.column(net, self.table, "p_mw")[row] * scaling)
            if self.table == "sgen" and not self._lost_mw and not edits.column(net, "sgen", "q_mvar")[row] * scaling:
                return False
        return take_out(net, edits, self.table, self.unit)


class LineTrip(Event):
    """A line opens at both ends. Buses that it alone supplied read as missing."""

    kind = "line_trip"

    def __init__(self, net: pandapowerNet, line: int, *, start: int, stop: int | None = None) -> None:
        self.line = find_element(net, "line", line)
        super().__init__(net, f"line.{self.line}", start, stop)

    def act(self, net: pandapowerNet, edits: Edits, elapsed: int) -> bool:
        return take_out(net, edits, "line", self.line)


class LineOverheating(Event):
    """A line's resistance is multiplied by `resistance_factor`."""

    kind = "line_overheating"
    size = ("resistance_factor", "times the resistance")

    def __init__(
        self, net: pandapowerNet, line: int, resistance_factor: float, *, start: int, stop: int | None = None
    ) -> None:
        self.line = find_element(net, "line", line)
        self.resistance_factor = real_number("resistance_factor", resistance_factor, above=0)
        if self.resistance_factor == 1:
            raise InputError("A `resistance_factor` of 1 would change nothing. Give a larger one.")
        if not net.line.at[self.line, "r_ohm_per_km"]:
            raise InputError(f"line.{self.line} has no resistance, so heat would change nothing. Choose another.")
        super().__init__(net, f"line.{self.line}", start, stop)

    def act(self, net: pandapowerNet, edits: Edits, elapsed: int) -> bool:
        row = net.line.index.get_loc(self.line)
        edits.column(net, "line", "r_ohm_per_km")[row] *= self.resistance_factor
        return bool(cells(net, "line", "in_service")[row])
