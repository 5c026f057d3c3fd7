"""The engine itself."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import networkx as nx
import numpy as np

from gridsentry.base.arrays import Complexes, Flags, Floats
from gridsentry.base.errors import InputError
from gridsentry.channels import is_status
from gridsentry.controllers.engines.opendss.circuit import CONTROLS_OFF, Circuit
from gridsentry.controllers.engines.opendss.description import Description
from gridsentry.controllers.engines.opendss.dispatch import QUANTITIES
from gridsentry.controllers.engines.opendss.feeder import Feeder
from gridsentry.controllers.engines.opendss.script import read_script
from gridsentry.controllers.engines.opendss.switchgear import POSITIONS, SWITCHED
from gridsentry.controllers.injection import ABILITIES
from gridsentry.simulation import phases
from gridsentry.simulation.effects import (
    ExtraPower,
    GridEffect,
    LineConductance,
    Outage,
    SetPointShift,
    VoltageShift,
    of_kind,
)
from gridsentry.simulation.engine import Block, Solution
from gridsentry.simulation.tables import locate

_SET_POINTS = (
    *(f"{table}.{column}" for table, columns in QUANTITIES.items() for column in columns),
    *(f"{table}.scaling" for table, columns in QUANTITIES.items() if "p_mw" in columns),
    *(f"{table}.in_service" for table in SWITCHED),
    *(f"{table}.{column}" for table, column in POSITIONS.items()),
)


class OpenDssEngine:
    """Solves the feeder of a `.dss` file, a snapshot a step. `step_seconds` drives the clock of timed controls."""

    abilities = ABILITIES._replace(phases=3, set_points=_SET_POINTS)

    def __init__(self, path: str | Path, step_seconds: float = 300.0) -> None:
        self._script, self.step_seconds = read_script(Path(path)), step_seconds
        self._circuit = Circuit(self._script)
        self._described = Description(self._circuit)
        self.grid = self._described.grid
        self._steps_done = 0

    def channels(self) -> list[str]:
        return phases.result_channels(self.grid, SWITCHED)

    def meter_set(self, name: str) -> list[str]:
        return phases.meter_set(self.grid, name)

    def operated(self) -> list[str]:
        return [f"{table}.{self.grid[table].index[row]}.{POSITIONS[table]}" for table, row in self._described.operated]

    def model(self, model_error: float, seed: int) -> None:
        return None

    def start(self, channels: Sequence[str], meters: int) -> None:
        statuses, operated = np.array([is_status(name) for name in channels], bool), self.operated()
        self._results, self._statuses = np.flatnonzero(~statuses), np.flatnonzero(statuses)
        self._positions = [operated.index(channels[place]) for place in self._statuses.tolist()]
        self._readout = readout = phases.PhaseReadout(self.grid, [channels[place] for place in self._results.tolist()])
        self._feeder = Feeder(self._circuit, self._described, readout.terminals)
        self._volts = 1000 * self.grid["bus"]["vn_kv"].to_numpy()[:, None] / np.sqrt(3)
        self._buses = [phases.buses_at(self.grid, table, side)[rows] for table, side, rows in readout.terminals]
        self._ends = np.cumsum([0, *map(len, self._buses)]).tolist()

    def check(self, effect: GridEffect) -> None:
        table, row = locate(self.grid, effect.element)
        own = self.grid[table]["phases"].iat[row]
        struck = getattr(effect, "phases", "") or own
        if not struck or not set(struck) <= set(own):
            raise InputError(f"{effect.element} has only the phases {own!r}. Choose `phases` out of those.")
        if isinstance(effect, LineConductance) and not effect.grounded and len(struck) == 1:
            raise InputError(f"A fault between phases needs two of them, but on {effect.element} it has only {struck}.")
        if isinstance(effect, ExtraPower) and len(struck) == 1 and not self._described.has_ground(row):
            raise InputError(
                f"{effect.element} is in a three-wire part of the feeder, where no load can stand on one phase. "
                'Give two `phases`, such as "ab", or leave them out.'
            )
        if isinstance(effect, SetPointShift) and effect.quantity not in QUANTITIES.get(table, ()):
            raise InputError(f"{effect.element} has no set point {effect.quantity!r}.")
        if isinstance(effect, Outage) and (table not in SWITCHED or (table != "line" and struck != own)):
            raise InputError(
                f"OpenDSS takes whole branches and units out, and phases of lines, but not so {effect.element}."
            )

    def solve(self, block: Block) -> Solution:
        feeder, steps = self._feeder, block.steps
        voltages, currents, positions = self._phasors(feeder, block, self._steps_done)
        self._steps_done += steps
        solved, supplied = ~np.isnan(voltages[:, 0, 0]), feeder.switchgear.supplied
        values = np.empty((steps, len(self._results) + len(self._statuses)))
        values[:, self._results] = self._read(voltages, self._powers(voltages, currents), supplied)
        values[:, self._statuses] = positions[:, self._positions]
        values[~solved] = np.nan
        return Solution(values, solved, solved[:, None] & supplied)

    def signature(self, block: Block, effects: Sequence[GridEffect]) -> Floats:
        twin, shifts = self._twin, of_kind(effects, VoltageShift)
        real, operated = [], {name: place for place, name in enumerate(self.operated())}
        now, then = self._feeder.positions, list(self._feeder.positions)
        for effect in effects:
            if isinstance(effect, SetPointShift) and (status := f"{effect.element}.{effect.quantity}") in operated:
                then[operated[status]] += int(effect.shift)
            elif not isinstance(effect, VoltageShift):
                real.append(effect)
        found = []
        for asked, controls, shifted in (
            (block, now, ()),
            (block._replace(effects=[*block.effects, *real]), then, shifts),
        ):
            voltages, currents, _ = self._phasors(twin, asked, controls=controls)
            powers = self._powers(voltages, currents)
            if shifted:
                # The units' and loads' own meters stay as they are.
                voltages, currents, _ = self._phasors(twin, asked, controls=controls, shifts=shifted)
                moved = zip(self._readout.terminals, self._powers(voltages, currents), powers, strict=True)
                powers = [new if one.table in ("bus", *phases.BRANCH_SIDES) else old for one, new, old in moved]
            found.append(self._read(voltages, powers, twin.switchgear.supplied))
        moves = np.zeros((block.steps, len(self._results) + len(self._statuses)))
        moves[:, self._results] = found[1] - found[0]
        return moves

    @cached_property
    def _twin(self) -> Feeder:
        """A second circuit, so that a question leaves no trace in the first."""
        circuit = Circuit(self._script)
        circuit.solution.ControlMode = CONTROLS_OFF
        return Feeder(circuit, self._described, self._readout.terminals)

    def _phasors(
        self,
        feeder: Feeder,
        block: Block,
        first_step: int = 0,
        controls: Sequence[int] | None = None,
        shifts: Sequence[VoltageShift] = (),
    ) -> tuple[Complexes, Complexes, Floats]:
        """For each step, the buses' volts, the terminals' amperes, and where the controls stand."""
        voltages = np.full((block.steps, len(self._volts), 3), np.nan, complex)
        currents = np.zeros((block.steps, 3 * self._ends[-1]), complex)
        positions = np.zeros((block.steps, len(feeder.positions)))
        feeder.arrange(block)
        if controls is not None:
            feeder.put_controls(controls)
        for step in range(block.steps):
            feeder.circuit.solution.dblHour = (first_step + step) * self.step_seconds / 3600
            if (nodes := feeder.solve(step)) is not None:
                for shift in shifts:
                    self._shift(nodes, feeder.wiring.nodes, shift.during(step))
                voltages[step], positions[step] = nodes[feeder.wiring.nodes], feeder.positions
                if self._buses:
                    currents[step] = feeder.wiring.currents(nodes)
        return voltages, currents.reshape(block.steps, -1, 3), positions

    def _shift(self, voltages: Complexes, nodes: np.ndarray, shift: VoltageShift) -> None:
        """Buses that a closed switch joins move together."""
        label = self.grid["bus"].index[locate(self.grid, shift.element)[1]]
        rows = self.grid["bus"].index.get_indexer(list(nx.node_connected_component(self._switches, label)))
        old = voltages[nodes[rows]]
        size = np.abs(old) + shift.vm_pu * self._volts[rows] * (old != 0)
        voltages[nodes[rows]] = size * np.exp(1j * (np.angle(old) + np.radians(shift.va_degree)))

    @cached_property
    def _switches(self) -> nx.Graph:
        lines, graph = self.grid["line"], nx.empty_graph(self.grid["bus"].index)
        if len(lines):
            graph.add_edges_from(lines.loc[lines["is_switch"] & lines["in_service"], ["from_bus", "to_bus"]].to_numpy())
        return graph

    def _powers(self, voltages: Complexes, currents: Complexes) -> list[Complexes]:
        spans = zip(self._buses, self._ends, self._ends[1:], strict=False)
        return [voltages[:, buses] * (1e-6 * currents[:, start:stop].conj()) for buses, start, stop in spans]

    def _read(self, voltages: Complexes, powers: list[Complexes], supplied: Flags) -> Floats:
        return self._readout.read(voltages * np.where(supplied[:, None], 1 / self._volts, np.nan), powers)
