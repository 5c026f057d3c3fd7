"""The response of a grid in three phases, from an engine's signatures."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from gridsentry.base.arrays import Complexes, Floats, Integers
from gridsentry.base.errors import InputError
from gridsentry.base.seeds import random_stream
from gridsentry.channels import parse_channel
from gridsentry.location.outline import UNIT_TABLES, outline_in_three_phases
from gridsentry.location.response import BETWEEN_PHASES, OperatingPoint
from gridsentry.location.terminals import Terminals
from gridsentry.simulation.effects import PHASES, ExtraPower, GridEffect, LineResistance, Outage
from gridsentry.simulation.engine import Block, Engine
from gridsentry.simulation.phases import BRANCH_SIDES
from gridsentry.simulation.set_points import FLAG_COLUMNS, SetPoints
from gridsentry.simulation.tables import locate

# One block asks about so many places, each in two steps of its own.
PORTS_AT_ONCE = 24
_IS_UNBALANCE = re.compile(r"\.(i_n_\w*ka|unbalance_percent)$")
_CONNECTIONS = dict(zip(PHASES, np.eye(3, dtype=complex), strict=True)) | BETWEEN_PHASES


class EngineResponse:
    """The `engine` has not been started, and serves nothing else. `model_error` is that of the lines' resistances."""

    def __init__(
        self,
        engine: Engine,
        meters: Sequence[str],
        statuses: Mapping[str, float],
        most_buses: int,
        model_error: float,
        seed: int,
    ) -> None:
        self._engine, self._meters, self.most_buses = engine, meters, most_buses
        grid = self._engine.grid
        self._switched = SetPoints(grid, 1)
        for name, value in statuses.items():
            if (channel := parse_channel(name)) and channel.quantity in FLAG_COLUMNS and np.isfinite(value):
                self._switched.column(channel.table, channel.quantity)[0, locate(grid, channel.element)[1]] = value
        tables = dict(grid)
        for (table, column), values in self._switched.written.items():
            tables[table] = tables[table].assign(**{column: values[0]})
        self.outline = outline_in_three_phases(tables)
        lines = [branch for branch in self.outline.branches if branch.startswith("line.")] if model_error else []
        factors = np.exp(random_stream(seed, "model_error").normal(0, model_error, len(lines)))
        self._errors: list[GridEffect] = list(map(LineResistance, lines, factors.tolist()))
        self._by_bus: dict[int, Complexes] = {}
        self._blocks: dict[int, Block] = {}

    @cached_property
    def point(self) -> OperatingPoint:
        # The size of a sum that is nearly nothing has no slope.
        outline, offered = self.outline, {name for name in self._engine.channels() if not _IS_UNBALANCE.search(name)}
        flows = [
            f"{branch}.{symbol}_{phase}_{side}_{unit}"
            for branch in outline.branches
            for side in BRANCH_SIDES.get(branch.partition(".")[0], ("", ""))[:2]
            for phase in PHASES
            for symbol, unit in (("p", "mw"), ("q", "mvar"))
        ]
        asked = {
            name: place for place, name in enumerate(dict.fromkeys(n for n in (*self._meters, *flows) if n in offered))
        }
        self._engine.start(list(asked), len(asked))
        solution = self._engine.solve(self._block(1))
        if not solution.solved[0]:
            raise InputError("The grid's power flow does not converge at its nominal loads.")
        self._places = np.array([asked.get(name, -1) for name in self._meters])
        values = np.append(solution.values[0], np.nan)
        powers = np.nan_to_num(values[[asked.get(name, -1) for name in flows]]).view(complex)
        grounded = [
            self._takes(ExtraPower(bus, 1, PHASES[own.argmax()]))
            for bus, own in zip(outline.buses, outline.bus_phases, strict=True)
        ]
        return OperatingPoint(values[self._places], powers.reshape(-1, 2, 3), np.array(grounded))

    def to_power(self, buses: Integers) -> Complexes:
        new = [bus for bus in dict.fromkeys(buses.tolist()) if bus not in self._by_bus]
        ports = [(bus, phases) for bus in new for phases in self._ports(bus)]
        moves: dict[tuple[int, str], Complexes] = {}
        for first in range(0, len(ports), PORTS_AT_ONCE):
            some = ports[first : first + PORTS_AT_ONCE]
            moves.update(zip(some, self._probe(some), strict=True))
        for bus in new:
            own = self._ports(bus)
            connections = np.array([_CONNECTIONS[phases] for phases in own]).reshape(-1, 3)
            found = np.array([moves[bus, phases] for phases in own]).reshape(len(own), len(self._meters))
            self._by_bus[bus] = np.linalg.pinv(connections.conj(), 1e-6) @ found
        return np.array([self._by_bus[bus] for bus in buses.tolist()]).reshape(len(buses), 3, len(self._meters))

    def to_outage(self, elements: Sequence[str], phases: str = "") -> tuple[Floats, Floats]:
        outages, unknown = [Outage(element, phases) for element in elements], np.full(len(self._meters), np.nan)
        moves = [self._signature(1, [one])[0] if self._takes(one) else unknown for one in outages]
        along = np.array(moves).reshape(len(elements), len(self._meters))
        return along, np.zeros_like(along)

    def _probe(self, ports: Sequence[tuple[int, str]]) -> Complexes:
        buses = np.array([bus for bus, _ in ports])
        sizes = self.outline.usual_load_mw[buses]
        steps = np.kron(np.diag(sizes), [1, 1j])
        effects = [
            ExtraPower(self.outline.buses[bus], one, phases) for (bus, phases), one in zip(ports, steps, strict=True)
        ]
        moves = np.nan_to_num(self._signature(2 * len(ports), effects)) / sizes.repeat(2)[:, None]
        powers = np.kron(np.array([_CONNECTIONS[phases] for _, phases in ports]), np.array([[1], [1j]]))
        self._terminals.add_reading(moves, buses.repeat(2), -powers)
        moves[:, self._of_units] = 0
        return moves[::2] + 1j * moves[1::2]

    def _signature(self, steps: int, effects: Sequence[GridEffect]) -> Floats:
        known = ~np.isnan(self.point.readings)
        return np.where(known, self._engine.signature(self._block(steps), effects)[:, self._places], 0)

    def _block(self, steps: int) -> Block:
        """The same one each time, so that an engine need not solve the undisturbed grid again."""
        if steps not in self._blocks:
            set_points = SetPoints(self._engine.grid, steps)
            set_points.written = {key: values.repeat(steps, axis=0) for key, values in self._switched.written.items()}
            self._blocks[steps] = Block(set_points, self._errors)
        return self._blocks[steps]

    def _ports(self, bus: int) -> list[str]:
        """The ways to draw power there, of which all others are mixtures."""
        own = "".join(phase for phase, is_there in zip(PHASES, self.outline.bus_phases[bus], strict=True) if is_there)
        return list(own) if self.point.grounded[bus] else [pair for pair in BETWEEN_PHASES if set(pair) <= set(own)]

    def _takes(self, effect: GridEffect) -> bool:
        try:
            self._engine.check(effect)
        except InputError:
            return False
        return True

    @cached_property
    def _terminals(self) -> Terminals:
        return Terminals(self.outline, self.point, self._meters)

    @cached_property
    def _of_units(self) -> list[bool]:
        """An engine may add the extra power to a load of the bus."""
        return [name.partition(".")[0] in UNIT_TABLES[:2] for name in self._meters]
