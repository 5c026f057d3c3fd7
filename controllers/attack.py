"""False data that no residual test can see: the meters are made to show another state, exactly."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pandapower.auxiliary import pandapowerNet

from gridsentry.base.arguments import real_number
from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError
from gridsentry.channels import measure_of
from gridsentry.controllers.edits import Edits, cells
from gridsentry.controllers.elements import find_bus
from gridsentry.controllers.event import nonzero
from gridsentry.controllers.meter_events import MeterEvent
from gridsentry.controllers.model import NominalGrid
from gridsentry.controllers.statuses import OPERABLE
from gridsentry.grid.equations import Equations
from gridsentry.grid.meters import MeterRows
from gridsentry.grid.network import connect
from gridsentry.simulation.instruments import Tampering

# A shift must leave a magnitude that can be one.
MAX_DELTA_VM_PU = 0.5


class StealthAttack(MeterEvent):
    """Adds h(x + c) - h(x) to the meters, where c shifts one bus's angle and magnitude. Residuals stay as they are."""

    kind = "stealth_attack"
    # Built when a run begins.
    _attacker: _Attacker | None = None

    def __init__(
        self,
        net: pandapowerNet,
        bus: int | None = None,
        delta_va_degree: float = 0.0,
        delta_vm_pu: float = 0.0,
        *,
        bus_name: str | int | None = None,
        start: int,
        stop: int | None = None,
    ) -> None:
        self.bus = find_bus(net, bus, bus_name)
        self.delta_va_degree, self.delta_vm_pu = nonzero(delta_va_degree=delta_va_degree, delta_vm_pu=delta_vm_pu)
        real_number("delta_vm_pu", delta_vm_pu, minimum=-MAX_DELTA_VM_PU, maximum=MAX_DELTA_VM_PU)
        super().__init__(net, f"bus.{self.bus}", start, stop)

    @property
    def size(self) -> tuple[str, str]:  # type: ignore[override]
        return ("delta_va_degree", "degree") if self.delta_va_degree else ("delta_vm_pu", "pu")

    def begin_run(self, net: pandapowerNet) -> None:
        super().begin_run(net)
        attacks = [member for member in self._stage.members if isinstance(member, StealthAttack)]
        self._earlier = attacks[: next(place for place, attack in enumerate(attacks) if attack is self)]
        self._attacker = self._earlier[0]._attacker if self._earlier else _Attacker(net)

    def check_meters(self, meters: Sequence[str]) -> None:
        shown = {"p_mw", "q_mvar", "i_ka", "va_degree" if self.delta_va_degree else "vm_pu"}
        shown |= {"vm_pu"} if self.delta_vm_pu else set()
        if shown.isdisjoint(map(measure_of, meters)) or (self._attacker and not self._is_seen(self._attacker, meters)):
            raise InputError(
                f"An attack on bus.{self.bus} would change no meter. Shift a quantity that the meters depend on, "
                "or use the `scada` meters."
            )

    def tamper(self, net: pandapowerNet, tampering: Tampering, elapsed: int) -> None:
        assert self._attacker
        self._attacker.follow(self._stage.options)
        meters, equations = self._attacker.equations(tampering.meters, _statuses(net, self._stage.edits))
        # On top of the attacks before it, so that several together still show one state.
        state, earlier = (
            _true_state(net, equations),
            [one._shift(equations) for one in self._earlier if one.is_active()],
        )
        state = equations.shifted(state, sum(earlier, 0 * state))
        change = equations.values(equations.shifted(state, self._shift(equations))) - equations.values(state)
        # Where a row is the sum of several channels, the first carries the change.
        firsts = meters.matrix.indptr[:-1]
        tampering.offset[meters.matrix.indices[firsts]] += change / meters.matrix.data[firsts]

    def _is_seen(self, attacker: _Attacker, meters: Sequence[str]) -> bool:
        equations = attacker.equations(tuple(meters), {})[1]
        state = equations.network.flat_state()
        return bool(np.abs(equations.values(state + self._shift(equations)) - equations.values(state)).any())

    def _shift(self, equations: Equations) -> Floats:
        network = equations.network
        shift = np.zeros((2, network.size))
        nodes = network.node_of_point[np.flatnonzero(network.model.buses == self.bus)]
        shift[:, nodes] = [[np.radians(self.delta_va_degree)], [self.delta_vm_pu]]
        return shift.ravel()


class _Attacker:
    """The true grid model, which a run's attacks share, and its equations as last asked for."""

    def __init__(self, net: pandapowerNet) -> None:
        self._grid = NominalGrid(net)
        self._asked: object = None

    def follow(self, options: Mapping[str, Any] | None) -> None:
        if self._grid.follow(options):
            self._asked = None

    def equations(self, channels: tuple[str, ...], statuses: dict[str, float]) -> tuple[MeterRows, Equations]:
        if self._asked != (channels, statuses):
            network = connect(self._grid.model, statuses)
            meters = MeterRows(network, channels)
            self._asked, self._built = (channels, statuses), (meters, Equations(network, meters.rows))
        return self._built


def _statuses(net: pandapowerNet, edits: Edits) -> dict[str, float]:
    statuses = {
        f"{table}.{number}.{column}": value
        for table, column in OPERABLE
        if column in net[table]
        for number, value in zip(net[table].index, edits.as_solved(net, table, column).astype(float), strict=True)
        if np.isfinite(value)
    }
    # A tripped line's meters go on reading zero.
    return statuses | {f"line.{number}.in_service": 0.0 for number in net.line.index[edits.were_out(net, "line")]}


def _true_state(net: pandapowerNet, equations: Equations) -> Floats:
    network = equations.network
    state = np.zeros((2, network.size))
    angles = np.append(cells(net, "res_bus", "va_degree"), cells(net, "res_trafo3w", "va_internal_degree"))
    magnitudes = np.append(cells(net, "res_bus", "vm_pu"), cells(net, "res_trafo3w", "vm_internal_pu"))
    state[:, network.node_of_point] = np.nan_to_num(np.radians(angles)), np.nan_to_num(magnitudes, nan=1.0)
    return state.ravel()
