"""Effects in a balanced pandapower net, for as long as one solve takes."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from pandapower.auxiliary import pandapowerNet
from pandapower.build_branch import _end_temperature_correction_factor

from gridsentry.controllers.edits import EditedStep, Edits, cells, write_cells
from gridsentry.controllers.stand_in import stand_in
from gridsentry.controllers.zip_loads import show_drawn_power
from gridsentry.simulation.effects import (
    ExtraPower,
    GridEffect,
    LineConductance,
    LineResistance,
    Outage,
    SetPointShift,
    VoltageShift,
)
from gridsentry.simulation.engine import Abilities
from gridsentry.simulation.set_points import SetPoints
from gridsentry.simulation.tables import locate

_EFFECTS = (ExtraPower, Outage, LineConductance, LineResistance, SetPointShift)
ABILITIES = Abilities(phases=1, effects=_EFFECTS, signatures=(*_EFFECTS, VoltageShift))
_FLOWS = ("p_from_mw", "q_from_mvar", "p_to_mw", "q_to_mvar", "pl_mw", "ql_mvar", "i_from_ka", "i_to_ka")
# What runpp adds to a line's results when its resistance depends on its temperature.
_THERMAL = ("r_ohm_per_km", "temperature_degree_celsius", "r_theta_kelvin_per_mw")


class Demand(NamedTuple):
    """Extra power at the bus in a row of `net.bus`. It is part of the `load` in a row, or else of a helper ward."""

    bus: int
    load: int | None
    power_mva: Any


def write_effects(set_points: SetPoints, effects: Sequence[GridEffect]) -> list[Demand]:
    """Write all that the net's own cells can carry. Faults are left, and the demands at buses without a load."""
    net, demands = set_points.grid, []
    every_step = slice(None)
    # Demands come last, so as to find a load that stays in service.
    for effect in sorted(effects, key=lambda effect: isinstance(effect, ExtraPower)):
        table, row = locate(net, effect.element)
        if isinstance(effect, Outage):
            set_points.column(table, "in_service")[:, row] = False
        elif isinstance(effect, LineResistance):
            set_points.column(table, "r_ohm_per_km")[:, row] *= effect.factor
        elif isinstance(effect, SetPointShift) and effect.quantity in ("p_mw", "q_mvar"):
            power = set_points.power(table, effect.quantity)[:, row] + effect.shift
            set_points.set_power(table, effect.quantity, (every_step, row), power)
        elif isinstance(effect, SetPointShift):
            set_points.column(table, effect.quantity)[:, row] += effect.shift
        elif isinstance(effect, ExtraPower):
            there = (cells(net, "load", "bus") == net["bus"].index[row]) & set_points.read("load", "in_service")[0]
            demands.append(Demand(row, load := int(there.argmax()) if there.any() else None, effect.power_mva))
            if load is not None:
                for column, extra in (("p_mw", demands[-1].power_mva.real), ("q_mvar", demands[-1].power_mva.imag)):
                    power = set_points.power("load", column)[:, load] + extra
                    set_points.set_power("load", column, (every_step, load), power)
    return demands


class Results(Protocol):
    """The result tables of one step or of many."""

    def helper(self, table: str, place: int, column: str) -> Any: ...

    def write(self, table: str, column: str, rows: Any, values: Any) -> None: ...


class _NetResults:
    def __init__(self, net: pandapowerNet, edits: Edits) -> None:
        self._net, self._edits = net, edits

    def helper(self, table: str, place: int, column: str) -> Any:
        return cells(self._net, f"res_{table}", column)[self._edits.helper_row(self._net, table, place)]

    def write(self, table: str, column: str, rows: Any, values: Any) -> None:
        write_cells(self._net, f"res_{table}", column, rows, values)


class _Faulted(NamedTuple):
    row: int
    helper: int
    rating_ka: float
    thermal: dict[str, float]


class Injection:
    """Solves a net under edits and effects, and leaves none of them behind, however the solve ends.

    Extra demand adds to the first load of its bus, and depends on the voltage as the loads there do. For a faulted
    line an `impedance` stands in, whose flows then go to the line's own results. `options` are those that the first
    solve really used.
    """

    def __init__(self) -> None:
        self.edits = Edits()
        self.options: dict[str, Any] | None = None
        self._faulted: list[_Faulted] = []
        self._wants_trial = self._had_trial = False

    def solve(
        self,
        net: pandapowerNet,
        run: Callable[..., object],
        options: dict[str, Any],
        prepare: Callable[[], Sequence[GridEffect]],
        after: Callable[[pandapowerNet], None],
    ) -> None:
        """`prepare` makes its own edits, and returns the effects. `after` sees the solved net, still edited."""

        def attempt(net: pandapowerNet) -> None:
            self._inject(net, [effect.during(0) for effect in prepare()])
            self.edits.apply(net)
            try:
                self._run(net, partial(run, net, **options))
            finally:
                if self.options is None:
                    self.options = dict(net.get("_options", {}))
            self._complete_results(net)
            after(net)

        self._wants_trial = self._had_trial = False
        self.edits.around(net, attempt)
        if self._wants_trial:
            self._had_trial = True
            self.edits.around(net, attempt)

    @property
    def has_faults(self) -> bool:
        return bool(self._faulted)

    def show_faulted_lines(self, net: pandapowerNet, results: Results) -> None:
        for row, helper, rating_ka, thermal in self._faulted:
            values = {name: results.helper("impedance", helper, name) for name in _FLOWS}
            current = values["i_ka"] = np.maximum(values["i_from_ka"], values["i_to_ka"])
            values["loading_percent"] = 100 * current / rating_ka if rating_ka else math.inf
            for name, value in (values | thermal).items():
                results.write("line", name, row, value)
            if len(net.switch) and len(net.res_switch):
                own = (cells(net, "switch", "element") == net.line.index[row]) & (cells(net, "switch", "et") == "l")
                results.write("switch", "i_ka", own, current)

    def _run(self, net: pandapowerNet, run: Callable[[], object]) -> None:
        units = net["gen"].index
        try:
            run()
        except BaseException:
            # runpp adds two generators for each DC line, and leaves them if it is interrupted.
            if len(net["gen"]) > len(units):
                net["gen"] = net["gen"].loc[units]
            raise

    def _complete_results(self, net: pandapowerNet) -> None:
        if net.get("_options", {}).get("voltage_depend_loads") and net.get("_ppc"):
            show_drawn_power(net)
        if self._faulted:
            self.show_faulted_lines(net, _NetResults(net, self.edits))

    def _inject(self, net: pandapowerNet, effects: Sequence[GridEffect]) -> None:
        self._faulted = []
        if not effects:
            return
        for bus, load, power in write_effects(EditedStep(net, self.edits), effects):
            if load is None:
                # A ward, unlike a load, leaves the node's voltage dependence alone.
                ward = {"ps_mw": float(power.real), "qs_mvar": float(power.imag), "pz_mw": 0.0, "qz_mvar": 0.0}
                self.edits.add_row("ward", {"bus": net.bus.index[bus], "in_service": True, **ward})
        faults: dict[int, list[tuple[float, float]]] = {}
        for effect in effects:
            if isinstance(effect, LineConductance):
                faults.setdefault(locate(net, effect.element)[1], []).append((effect.position, float(effect.p_mw)))
        for row, along in faults.items():
            in_service = self.edits.column(net, "line", "in_service")
            if in_service[row] and (heat := self._heat(net, row)):
                in_service[row] = False
                helper = self.edits.add_row("impedance", stand_in(net, row, heat[0], along))
                rating_ka = math.prod(cells(net, "line", name)[row] for name in ("max_i_ka", "df", "parallel"))
                self._faulted.append(_Faulted(row, helper, rating_ka, heat[1]))

    def _heat(self, net: pandapowerNet, row: int) -> tuple[float, dict[str, float]] | None:
        """A line's ohms per km at the temperature that the power flow gives it, and its thermal results.

        None asks for a trial solve without the fault.
        """
        resistance, options = self.edits.read(net, "line", "r_ohm_per_km")[row], self.options
        if options is None:
            # Only a solve tells whether the power flow heeds the temperatures.
            if net.line.columns.intersection(["temperature_degree_celsius", "tdpf"]).empty:
                return resistance, {}
        elif not options.get("tdpf"):
            heeds_temperature = options.get("consider_line_temperature")
            return resistance * (_end_temperature_correction_factor(net)[row] if heeds_temperature else 1), {}
        elif self._had_trial:
            # The line stays as hot as its load makes it without the fault.
            thermal = {name: cells(net, "res_line", name)[row] for name in _THERMAL}
            return thermal["r_ohm_per_km"], thermal
        self._wants_trial = True
        return None
