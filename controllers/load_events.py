"""Extra demand at a bus: a step, a ramp or an oscillation."""

import math
from typing import Any

import numpy as np
from pandapower.auxiliary import pandapowerNet
from pandapower.pypower.idx_bus import BUS_TYPE, CID_P, CID_Q, CZD_P, CZD_Q, PQ, REF

from gridsentry.base.arguments import real_number, whole_number
from gridsentry.controllers.edits import Edits, cells, write_cells
from gridsentry.controllers.elements import find_bus
from gridsentry.controllers.event import Event, nonzero


class LoadEvent(Event):
    """Adds to the first load of its bus, and depends on the voltage as the bus's loads do.

    Where there is no load, a helper element carries the event.
    """

    def __init__(
        self, net: pandapowerNet, bus: int | None, bus_name: str | int | None, start: int, stop: int | None
    ) -> None:
        self.bus = find_bus(net, bus, bus_name)
        super().__init__(net, f"bus.{self.bus}", start, stop)

    def power(self, elapsed: int) -> complex:
        """The extra demand, in MW and Mvar."""
        raise NotImplementedError

    def act(self, net: pandapowerNet, edits: Edits, elapsed: int) -> bool:
        self._power = power = self.power(elapsed)
        self._row = row = self._load_row(net)
        if row is None:
            # A ward, unlike a load, leaves the node's voltage dependence alone.
            ward = {"ps_mw": power.real, "qs_mvar": power.imag, "pz_mw": 0.0, "qz_mvar": 0.0}
            edits.add_row("ward", {"bus": self.bus, "in_service": True, **ward})
            return True
        p_mw, q_mvar, scaling = (edits.column(net, "load", column) for column in ("p_mw", "q_mvar", "scaling"))
        if not scaling[row]:
            p_mw[row], q_mvar[row], scaling[row] = 0.0, 0.0, 1.0
        p_mw[row] += power.real / scaling[row]
        q_mvar[row] += power.imag / scaling[row]
        return True

    def amend_results(self, net: pandapowerNet, edits: Edits) -> None:
        super().amend_results(net, edits)
        if (self._stage.options or {}).get("voltage_depend_loads"):
            self._show_drawn_power(net)

    def _show_drawn_power(self, net: pandapowerNet) -> None:
        """runpp solves with a node's mean voltage dependence, but reports each element with its own."""
        place, node = net.bus.index.get_loc(self.bus), net["_ppc"]["bus"][net["_pd2ppc_lookups"]["bus"][self.bus]]
        vm_pu = cells(net, "res_bus", "vm_pu")[place]
        if math.isnan(vm_pu):
            return
        # What a slack or a generator makes up for, runpp works out with no dependence at all.
        for column, letter, extra, solved in (
            ("p_mw", "p", self._power.real, node[[CID_P, CZD_P]] * (node[BUS_TYPE] != REF)),
            ("q_mvar", "q", self._power.imag, node[[CID_Q, CZD_Q]] * (node[BUS_TYPE] == PQ)),
        ):
            names = (f"const_i_{letter}_percent", f"const_z_{letter}_percent")
            reported = [0 if self._row is None else cells(net, "load", name)[self._row] / 100 for name in names]
            missing = extra * (solved - reported) @ [vm_pu - 1, vm_pu**2 - 1]
            for table, row in (("res_bus", place), ("res_load", self._row)):
                if row is not None:
                    write_cells(net, table, column, row, cells(net, table, column)[row] + missing)

    def _load_row(self, net: pandapowerNet) -> int | None:
        rows = np.flatnonzero((cells(net, "load", "bus") == self.bus) & cells(net, "load", "in_service"))
        return int(rows[0]) if len(rows) else None


class LoadStep(LoadEvent):
    """A sudden change of demand."""

    kind = "load_step"
    size = ("delta_p_mw", "MW")

    def __init__(
        self,
        net: pandapowerNet,
        bus: int | None = None,
        delta_p_mw: float = 0.0,
        delta_q_mvar: float = 0.0,
        *,
        start: int,
        stop: int | None = None,
        bus_name: str | int | None = None,
    ) -> None:
        self.delta_p_mw, self.delta_q_mvar = nonzero(delta_p_mw=delta_p_mw, delta_q_mvar=delta_q_mvar)
        super().__init__(net, bus, bus_name, start, stop)

    def power(self, elapsed: int) -> complex:
        return complex(self.delta_p_mw, self.delta_q_mvar)

    def truth(self) -> dict[str, Any] | None:
        row = super().truth()
        return row | {"size": self.delta_q_mvar, "unit": "Mvar"} if row and not self.delta_p_mw else row


class LoadRamp(LoadEvent):
    """Demand that rises by an equal share in each of `ramp_steps` steps, the first at `start`, and then stays."""

    kind = "load_ramp"
    size = ("delta_p_mw", "MW")

    def __init__(
        self,
        net: pandapowerNet,
        bus: int | None = None,
        *,
        delta_p_mw: float,
        ramp_steps: int,
        start: int,
        stop: int | None = None,
        bus_name: str | int | None = None,
    ) -> None:
        (self.delta_p_mw,) = nonzero(delta_p_mw=delta_p_mw)
        self.ramp_steps = whole_number("ramp_steps", ramp_steps, minimum=1)
        super().__init__(net, bus, bus_name, start, stop)

    def power(self, elapsed: int) -> complex:
        return self.delta_p_mw * min(1, (elapsed + 1) / self.ramp_steps)

    def settling_steps(self) -> int:
        return self.ramp_steps


class LoadOscillation(LoadEvent):
    """Demand that swings as a sine, from zero at `start`."""

    kind = "load_oscillation"
    size = ("amplitude_mw", "MW")

    def __init__(
        self,
        net: pandapowerNet,
        bus: int | None = None,
        *,
        amplitude_mw: float,
        period_steps: float,
        start: int,
        stop: int | None = None,
        bus_name: str | int | None = None,
    ) -> None:
        (self.amplitude_mw,) = nonzero(amplitude_mw=amplitude_mw)
        # A sine of two steps is zero at every step.
        self.period_steps = real_number("period_steps", period_steps, above=2)
        super().__init__(net, bus, bus_name, start, stop)

    def power(self, elapsed: int) -> complex:
        return self.amplitude_mw * math.sin(2 * math.pi * elapsed / self.period_steps)

    def settling_steps(self) -> None:
        return None
