"""A circuit that takes blocks of steps."""

from collections.abc import Sequence

from gridsentry.base.arrays import Complexes
from gridsentry.controllers.engines.opendss.additions import ExtraLoads, Groundings, StruckLines
from gridsentry.controllers.engines.opendss.circuit import Circuit
from gridsentry.controllers.engines.opendss.description import Description
from gridsentry.controllers.engines.opendss.dispatch import Dispatch
from gridsentry.controllers.engines.opendss.switchgear import Switchgear
from gridsentry.controllers.engines.opendss.wiring import Wiring
from gridsentry.simulation.effects import (
    ExtraPower,
    LineConductance,
    LineResistance,
    Outage,
    SetPointShift,
    of_kind,
)
from gridsentry.simulation.engine import Block
from gridsentry.simulation.phases import Terminals
from gridsentry.simulation.tables import locate


class Feeder:
    """`arrange` for a block, then `solve` for each of its steps. After one that was solved, `wiring` is current."""

    wiring: Wiring

    def __init__(self, circuit: Circuit, described: Description, wanted: Sequence[Terminals]) -> None:
        self.circuit, self._described, self._wanted = circuit, described, wanted
        self.switchgear, self._dispatch = Switchgear(circuit, described), Dispatch(circuit, described)
        self._extra, self._lines = ExtraLoads(circuit, described), StruckLines(circuit, described)
        self._groundings = Groundings(circuit, described)
        self._operated = [described.parts[table][row].name for table, row in described.operated]
        self.positions = self.switchgear.positions()
        self._is_rewired = True
        self._changed: set[str] = set()

    def arrange(self, block: Block) -> None:
        grid, switchgear = self._described.grid, self.switchgear
        outages = [(*locate(grid, one.element), one.phases) for one in of_kind(block.effects, Outage)]
        if switchgear.arrange(block.set_points, outages):
            self._groundings.arrange(switchgear.dead_ends())
            self._is_rewired = True
        on = switchgear.on["line"]
        faults = [one for one in of_kind(block.effects, LineConductance) if on[locate(grid, one.element)[1]]]
        heated = [one for one in of_kind(block.effects, LineResistance) if on[locate(grid, one.element)[1]]]
        self._is_rewired |= self._lines.arrange(faults, heated, switchgear.broken)
        self._is_rewired |= self._extra.arrange(of_kind(block.effects, ExtraPower))
        self._dispatch.begin(block.set_points, of_kind(block.effects, SetPointShift))

    def put_controls(self, positions: Sequence[int]) -> None:
        for (table, row), position, present in zip(
            self._described.operated, positions, self.switchgear.positions(), strict=True
        ):
            if position != present:
                self.switchgear.move(table, row, position)

    def solve(self, step: int) -> Complexes | None:
        """The voltages of the nodes, if there is a solution."""
        self._dispatch.set_step(step)
        self._extra.set_step(step)
        self._changed.update(self._lines.set_step(step))
        if self._is_rewired:
            self.circuit.start_afresh()
        voltages = self.circuit.solve() if self.switchgear.supplied.any() else None
        if voltages is None and self._groundings.add_burdens(self.switchgear.broken):
            # Nothing else held the voltage of a loose conductor.
            self._is_rewired, voltages = True, self.circuit.solve()
        if (positions := self.switchgear.positions()) != self.positions:
            self.positions = positions
            self._changed.update(self._operated)
        if voltages is None:
            return None
        if self._is_rewired:
            self.wiring = Wiring(self.circuit, self._described, self._wanted, self._lines.parts)
        elif self._changed:
            self.wiring.refresh(self._changed)
        self._is_rewired = False
        self._changed.clear()
        return voltages
