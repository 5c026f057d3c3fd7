"""What a `PVSystem` makes of its set points, under its inverter's ratings and controls."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from gridsentry.base.arrays import Complexes
from gridsentry.controllers.engines.opendss.circuit import CONTROLS_OFF, Circuit
from gridsentry.controllers.engines.opendss.description import Description
from gridsentry.controllers.engines.opendss.feeder import Feeder
from gridsentry.controllers.engines.opendss.inverters import Inverters
from gridsentry.controllers.engines.opendss.script import Script
from gridsentry.simulation.delivery import as_told
from gridsentry.simulation.effects import GridEffect, SetPointShift
from gridsentry.simulation.engine import Block
from gridsentry.simulation.set_points import SetPoints

# An inverter's control comes to rest only within a tolerance, so an order that it undoes leaves up to this share.
UNDONE_SHARE = 0.05


class InverterDelivery:
    """A `Delivery` that asks a circuit of its own, and so leaves no trace in the run."""

    def __init__(self, script: Script, described: Description) -> None:
        self._script, self._described, self._inverters = script, described, Inverters(described)
        self._positions: Sequence[int] | None = None
        self._effects: Sequence[GridEffect] = ()
        self._usual: tuple[SetPoints, int, Complexes] | None = None

    def follow(self, positions: Sequence[int], effects: Sequence[GridEffect]) -> None:
        """Take what else decides the voltage that a control sees: the taps and capacitors, and other events."""
        self._positions, self._effects = positions, effects

    def __call__(self, set_points: SetPoints, table: str, row: int, shift: complex | Complexes) -> Complexes:
        name, told = self._described.parts[table][row].name, as_told(set_points, table, row, shift)
        if not name.startswith("pvsystem."):
            return told
        if self._controlled is None:
            orders, steps = np.unique(told, return_inverse=True)
            return np.array([self._rated(name, order) for order in orders.tolist()])[steps]
        # Asked again, the controls would come to rest a little elsewhere.
        if self._usual is None or self._usual[:2] != (set_points, row):
            self._usual = set_points, row, np.array([*self._settled(self._controlled, set_points, row, 0)])
        usual = self._usual[2]
        if not np.any(shift):
            return usual
        moved = np.array([*self._settled(self._controlled, set_points, row, shift)]) - usual
        for part in (moved.real, moved.imag):
            part[np.abs(part) < UNDONE_SHARE * np.abs(shift)] = 0
        return usual + moved

    def _rated(self, name: str, told_mva: complex) -> complex:
        self._inverters.tell(self._circuit, name, told_mva.real, told_mva.imag)
        return self._output(name)

    def _settled(
        self, feeder: Feeder, set_points: SetPoints, row: int, shift: complex | Complexes
    ) -> Iterator[complex]:
        unit = f"sgen.{set_points.grid['sgen'].index[row]}"
        order = [SetPointShift(unit, "p_mw", shift.real), SetPointShift(unit, "q_mvar", shift.imag)]
        feeder.arrange(Block(set_points, [*(one.during(0) for one in self._effects if one.element != unit), *order]))
        if self._positions is not None:
            feeder.put_controls(self._positions)
        for step in range(set_points.steps):
            feeder.solve(step)
            yield self._output(self._described.parts["sgen"][row].name)

    def _output(self, name: str) -> complex:
        units = self._circuit.dss.PVSystems
        units.Name = name.partition(".")[2]
        return complex(units.kW, units.kvar) / 1000

    @cached_property
    def _circuit(self) -> Circuit:
        return Circuit(self._script)

    @cached_property
    def _controlled(self) -> Feeder | None:
        """The feeder with only its inverters' controls acting, if it has any. Then an output takes a power flow."""
        circuit = self._circuit
        controls = [*circuit.names("invcontrol"), *circuit.names("expcontrol")]
        if circuit.solution.ControlMode == CONTROLS_OFF or not any(circuit.element(one).Enabled for one in controls):
            return None
        feeder = Feeder(circuit, self._described, ())
        for kind in ("regcontrol", "capcontrol"):
            circuit.run(f"batchedit {kind}..* enabled=no")
        circuit.run("batchedit invcontrol..* varchangetolerance=1e-4 activepchangetolerance=1e-4")
        return feeder
