"""A shunt fault anywhere along a line."""

import math

from pandapower.auxiliary import pandapowerNet
from pandapower.build_branch import _end_temperature_correction_factor

from gridsentry.base.arguments import real_number
from gridsentry.base.arrays import Flags
from gridsentry.base.errors import InputError
from gridsentry.controllers.edits import Edits, cells, write_cells
from gridsentry.controllers.elements import find_element
from gridsentry.controllers.event import Event
from gridsentry.grid.faulted_line import line_with_faults

_FLOWS = ("p_from_mw", "q_from_mvar", "p_to_mw", "q_to_mvar", "pl_mw", "ql_mvar", "i_from_ka", "i_to_ka")
# What runpp adds to a line's results when its resistance depends on its temperature.
_THERMAL = ("r_ohm_per_km", "temperature_degree_celsius", "r_theta_kelvin_per_mw")


class LineFault(Event):
    """A conductance that draws `p_mw` at 1 pu, at `position` from 0 (the from-bus) to 1.

    For the solve an `impedance` stands in for the line; its flows then go to the line's own results.
    """

    kind = "line_fault"
    size = ("p_mw", "MW")
    # After trips and overheating, whose line it must see.
    rank = 3

    def __init__(
        self, net: pandapowerNet, line: int, position: float, p_mw: float, *, start: int, stop: int | None = None
    ) -> None:
        self.line = find_element(net, "line", line)
        self.position = real_number("position", position, minimum=0, maximum=1)
        self.p_mw = real_number("p_mw", p_mw, above=0)
        if has_open_switch(net, self.line):
            raise InputError(f"line.{self.line} has an open switch. Choose a line that is closed at both ends.")
        if _has_dead_end(net, net.line.index.get_loc(self.line)):
            raise InputError(f"line.{self.line} ends at a bus that is out of service. Choose another.")
        super().__init__(net, f"line.{self.line}", start, stop)

    def act(self, net: pandapowerNet, edits: Edits, elapsed: int) -> bool:
        row = net.line.index.get_loc(self.line)
        in_service = edits.column(net, "line", "in_service")
        # The first of a line's faults acts for all of them.
        all_faults = (member for member in self._stage.members if isinstance(member, LineFault))
        faults = [fault for fault in all_faults if fault.line == self.line and fault.is_active()]
        if self is not faults[0] or not in_service[row] or has_open_switch(net, self.line) or _has_dead_end(net, row):
            return False
        resistance = self._resistance(net, edits, row)
        if resistance is None:
            return False
        self._rating_ka = math.prod(cells(net, "line", name)[row] for name in ("max_i_ka", "df", "parallel"))
        in_service[row] = False
        for fault in faults:
            fault.mark_fired()
        self._helper = edits.add_row("impedance", _stand_in(net, row, resistance, faults))
        return True

    def _resistance(self, net: pandapowerNet, edits: Edits, row: int) -> float | None:
        """In ohms per km, at the temperature that the power flow gives the line. None asks for a trial solve."""
        resistance, options = edits.column(net, "line", "r_ohm_per_km")[row], self._stage.options
        self._thermal: dict[str, float] = {}
        if options is None:
            # Only a solve tells whether the power flow heeds the temperatures.
            if net.line.columns.intersection(["temperature_degree_celsius", "tdpf"]).empty:
                return resistance
            self._stage.ask_for_trial()
            return None
        if options.get("tdpf"):
            if not self._stage.had_trial:
                self._stage.ask_for_trial()
                return None
            # The line stays as hot as its load makes it without the fault.
            self._thermal = {name: cells(net, "res_line", name)[row] for name in _THERMAL}
            return self._thermal["r_ohm_per_km"]
        heeds_temperature = options.get("consider_line_temperature")
        return resistance * _end_temperature_correction_factor(net)[row] if heeds_temperature else resistance

    def amend_results(self, net: pandapowerNet, edits: Edits) -> None:
        super().amend_results(net, edits)
        row = net.line.index.get_loc(self.line)
        helper = edits.helper_results(net, "impedance", self._helper)
        results = {name: helper[name] for name in _FLOWS}
        results["i_ka"] = max(results["i_from_ka"], results["i_to_ka"])
        results["loading_percent"] = 100 * results["i_ka"] / self._rating_ka if self._rating_ka else math.inf
        for name, value in (results | self._thermal).items():
            write_cells(net, "res_line", name, row, value)
        if len(net.switch) and len(net.res_switch):
            write_cells(net, "res_switch", "i_ka", _switches(net, self.line), results["i_ka"])


def _has_dead_end(net: pandapowerNet, row: int) -> bool:
    """Whether one of the line's buses is out of service, which leaves that end open."""
    in_service = cells(net, "bus", "in_service")
    ends = (cells(net, "line", end)[row] for end in ("from_bus", "to_bus"))
    return not (in_service.all() or all(in_service[net.bus.index.get_loc(bus)] for bus in ends))


def has_open_switch(net: pandapowerNet, line: int) -> bool:
    return bool(len(net.switch)) and not cells(net, "switch", "closed")[_switches(net, line)].all()


def _switches(net: pandapowerNet, line: int) -> Flags:
    return (cells(net, "switch", "element") == line) & (cells(net, "switch", "et") == "l")


def _stand_in(net: pandapowerNet, row: int, r_ohm_per_km: float, faults: list[LineFault]) -> dict[str, object]:
    """The row of `net.impedance` that equals the line with its faults."""
    names = ("from_bus", "to_bus", "length_km", "parallel", "x_ohm_per_km", "g_us_per_km", "c_nf_per_km")
    from_bus, to_bus, length, parallel, reactance, conductance, capacitance = (
        cells(net, "line", name)[row] for name in names
    )
    base_ohm = net.bus.at[from_bus, "vn_kv"] ** 2 / net.sn_mva
    impedance = complex(r_ohm_per_km, reactance) * length / parallel / base_ohm
    admittance = complex(conductance * 1e-6, 2e-9 * math.pi * net.f_hz * capacitance) * length * parallel * base_ohm
    series, at_from, at_to = line_with_faults(
        impedance, admittance, [(fault.position, fault.p_mw / net.sn_mva) for fault in faults]
    )
    return {
        "from_bus": from_bus,
        "to_bus": to_bus,
        "sn_mva": net.sn_mva,
        "in_service": True,
        "rft_pu": series.real,
        "xft_pu": series.imag,
        "rtf_pu": series.real,
        "xtf_pu": series.imag,
        "gf_pu": at_from.real,
        "bf_pu": at_from.imag,
        "gt_pu": at_to.real,
        "bt_pu": at_to.imag,
    }
