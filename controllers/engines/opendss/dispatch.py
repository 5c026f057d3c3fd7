"""Telling a circuit's loads, units and sources their set points, step by step."""

from collections.abc import Sequence

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.controllers.engines.opendss.circuit import Circuit
from gridsentry.controllers.engines.opendss.description import Description
from gridsentry.controllers.engines.opendss.inverters import Inverters
from gridsentry.simulation.effects import SetPointShift
from gridsentry.simulation.set_points import SetPoints
from gridsentry.simulation.tables import locate

QUANTITIES = {
    "load": ("p_mw", "q_mvar"),
    "sgen": ("p_mw", "q_mvar"),
    "storage": ("p_mw", "q_mvar"),
    "gen": ("p_mw", "vm_pu"),
    "ext_grid": ("vm_pu",),
}
ROUND_OFF = 1e-14


class Dispatch:
    """Only what differs from the step before is told again."""

    def __init__(self, circuit: Circuit, described: Description) -> None:
        self._circuit, self._grid, self._loads = circuit, described.grid, circuit.dss.Loads
        self._names = {table: [part.name for part in described.parts[table]] for table in QUANTITIES}
        self._tables = [table for table, names in self._names.items() if names]
        self._inverters = Inverters(described)
        place = {name: number for number, name in enumerate(circuit.names("load"), 1)}
        self._places = np.array([place[name] for name in self._names["load"]], int)
        self._told = {table: self._wanted(SetPoints(self._grid, 1), table, ())[0] for table in self._tables}
        self._blocks: dict[str, Floats] = {}
        # The tables' `scaling` holds the multipliers from here on, and a scenario may have changed the table of loads.
        circuit.solution.LoadMult = circuit.solution.GenMult = 1
        for table, told in self._told.items():
            told[:, np.asarray(self._grid[table].get("scaling", 1) != 1) | (table == "load")] = np.nan

    def begin(self, set_points: SetPoints, shifts: Sequence[SetPointShift]) -> None:
        self._blocks = {}
        for table in self._tables:
            wanted = self._wanted(set_points, table, shifts)
            if len(wanted) > 1 or not np.array_equal(wanted[0], self._told[table]):
                self._blocks[table] = wanted

    def set_step(self, step: int) -> None:
        for table, block in self._blocks.items():
            if step >= len(block):
                continue
            wanted, told = block[step], self._told[table]
            self._told[table] = wanted
            if table == "load":
                self._set_loads(wanted, told)
                continue
            for row in np.flatnonzero((wanted != told).any(axis=0)):
                self._set_unit(table, self._names[table][row], *wanted[:, row].tolist())

    def _wanted(self, set_points: SetPoints, table: str, shifts: Sequence[SetPointShift]) -> Floats:
        """Its axes are step, quantity and element. One row stands for all steps."""
        columns = [
            set_points.read(table, name) * (1 if name == "vm_pu" else set_points.read(table, "scaling"))
            for name in QUANTITIES[table]
        ]
        wanted = np.stack(np.broadcast_arrays(*columns), axis=1)
        for shift in shifts:
            if (place := locate(self._grid, shift.element))[0] == table:
                wanted = wanted.repeat(set_points.steps // len(wanted), axis=0)
                wanted[:, QUANTITIES[table].index(shift.quantity), place[1]] += shift.shift
        return wanted

    def _set_loads(self, wanted: Floats, told: Floats) -> None:
        """Unlike an edit, these calls do not make OpenDSS factorise its matrix again."""
        loads, rows, one, other = self._loads, (wanted != told).any(axis=0), wanted[0] * told[1], wanted[1] * told[0]
        # Setting kW keeps a load's power factor, which is all that a curve or noise asks for.
        keeps_factor = (np.abs(one - other) <= ROUND_OFF * np.abs(one)) & (told[0] > 0)
        for loads.idx, kw in zip(self._places[rows].tolist(), (1000 * wanted[0, rows]).tolist(), strict=True):
            loads.kW = kw
        for row in np.flatnonzero(rows & ~keeps_factor).tolist():
            loads.idx = int(self._places[row])
            loads.kvar = 1000 * wanted[1, row]

    def _set_unit(self, table: str, name: str, first: float, second: float = 0.0) -> None:
        circuit = self._circuit
        if table == "ext_grid":
            circuit.edit(name, pu=first)
        elif table == "gen":
            circuit.edit(name, kw=1000 * first, vpu=second)
        elif name.startswith("pvsystem."):
            self._inverters.tell(circuit, name, first, second)
        else:
            sign = -1 if table == "storage" else 1
            circuit.edit(name, kw=sign * 1000 * first, kvar=sign * 1000 * second)
