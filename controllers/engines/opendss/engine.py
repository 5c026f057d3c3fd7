"""The engine itself."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from gridsentry.base.arrays import Complexes, Flags, Floats
from gridsentry.base.errors import InputError
from gridsentry.channels import is_status
from gridsentry.controllers.engines.opendss.circuit import CONTROLS_OFF, Circuit
from gridsentry.controllers.engines.opendss.delivery import InverterDelivery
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

    def __init__(self, path: str | Path, step_seconds: float = 300.0) -> None:
        self._script, self.step_seconds = read_script(Path(path)), step_seconds
        self._circuit = Circuit(self._script)
        self._described = Description(self._circuit)
        self.grid, self._delivery = self._described.grid, InverterDelivery(self._script, self._described)
        self.abilities = ABILITIES._replace(phases=3, set_points=_SET_POINTS, delivery=self._delivery)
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
        statuses = np.array([is_status(name) for name in channels], bool)
        self._operated = {name: place for place, name in enumerate(self.operated())}
        self._results, self._statuses = np.flatnonzero(~statuses), np.flatnonzero(statuses)
        self._positions = [self._operated[channels[place]] for place in self._statuses.tolist()]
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
        self._delivery.follow(feeder.positions, block.effects)
        (voltages,), (currents,), positions = self._phasors(feeder, block, self._steps_done)
        self._steps_done += steps
        solved, supplied = ~np.isnan(voltages[:, 0, 0]), feeder.switchgear.supplied
        values = np.empty((steps, len(self._results) + len(self._statuses)))
        values[:, self._results] = self._read(voltages, self._powers(voltages, currents), supplied)
        values[:, self._statuses] = positions[:, self._positions]
        values[~solved] = np.nan
        return Solution(values, solved, solved[:, None] & supplied)

    def signature(self, block: Block, effects: Sequence[GridEffect]) -> Floats:
        twin, shifts = self._twin, of_kind(effects, VoltageShift)
        real, operated = [], self._operated
        now, then = self._feeder.positions, list(self._feeder.positions)
        for effect in effects:
            if isinstance(effect, SetPointShift) and (status := f"{effect.element}.{effect.quantity}") in operated:
                then[operated[status]] += int(effect.shift)
            elif not isinstance(effect, VoltageShift):
                real.append(effect)
        before = None
        if real or then != now:
            (voltages,), (currents,), _ = self._phasors(twin, block, controls=now)
            before = self._read(voltages, self._powers(voltages, currents), twin.switchgear.supplied)
        asked = block._replace(effects=[*block.effects, *real])
        voltages, currents, _ = self._phasors(twin, asked, controls=then, shifts=shifts)
        powers = self._powers(voltages[0], currents[0])
        if before is None:
            before = self._read(voltages[0], powers, twin.switchgear.supplied)
        if shifts:
            # The units' and loads' own meters stay as they are.
            moved = zip(self._readout.terminals, self._powers(voltages[1], currents[1]), powers, strict=True)
            powers = [new if one.table in ("bus", *phases.BRANCH_SIDES) else old for one, new, old in moved]
        moves = np.zeros((block.steps, len(self._results) + len(self._statuses)))
        moves[:, self._results] = self._read(voltages[-1], powers, twin.switchgear.supplied) - before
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
        """For each step, the buses' volts, the terminals' amperes, and where the controls stand.

        The first axis of the phasors has them as solved and then, with any `shifts`, as shifted.
        """
        versions = 1 + bool(shifts)
        voltages = np.full((versions, block.steps, len(self._volts), 3), np.nan, complex)
        currents = np.zeros((versions, block.steps, 3 * self._ends[-1]), complex)
        positions = np.zeros((block.steps, len(feeder.positions)))
        feeder.arrange(block)
        if controls is not None:
            feeder.put_controls(controls)
        for step in range(block.steps):
            feeder.circuit.solution.dblHour = (first_step + step) * self.step_seconds / 3600
            if (nodes := feeder.solve(step)) is None:
                continue
            positions[step] = feeder.positions
            for version in range(versions):
                for shift in shifts if version else ():
                    self._shift(feeder, nodes, shift.during(step))
                voltages[version, step] = nodes[feeder.wiring.nodes]
                if self._buses:
                    currents[version, step] = feeder.wiring.currents(nodes)
        return voltages, currents.reshape(versions, block.steps, -1, 3), positions

    def _shift(self, feeder: Feeder, voltages: Complexes, shift: VoltageShift) -> None:
        """Tied buses move together, since the least difference would drive absurd flows between them."""
        bus = locate(self.grid, shift.element)[1]
        rows, is_transformed = feeder.switchgear.tied_to(bus)
        nodes = feeder.wiring.nodes
        old, own = voltages[nodes[rows]], np.abs(voltages[nodes[bus]])
        if is_transformed and own.any():
            # Only one factor on all phases leaves the windings in balance, however they are connected.
            size = np.abs(old) * (1 + shift.vm_pu * self._volts[bus] / own[own > 0].mean())
        else:
            size = np.abs(old) + shift.vm_pu * self._volts[rows] * (old != 0)
        voltages[nodes[rows]] = size * np.exp(1j * (np.angle(old) + np.radians(shift.va_degree)))

    def _powers(self, voltages: Complexes, currents: Complexes) -> list[Complexes]:
        spans = zip(self._buses, self._ends, self._ends[1:], strict=False)
        return [voltages[:, buses] * (1e-6 * currents[:, start:stop].conj()) for buses, start, stop in spans]

    def _read(self, voltages: Complexes, powers: list[Complexes], supplied: Flags) -> Floats:
        return self._readout.read(voltages * np.where(supplied[:, None], 1 / self._volts, np.nan), powers)
