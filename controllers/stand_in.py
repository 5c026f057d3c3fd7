"""An `impedance` that stands in for a line with shunt faults, for one solve."""

import math
from collections.abc import Sequence

from pandapower.auxiliary import pandapowerNet

from gridsentry.controllers.edits import cells
from gridsentry.grid.faulted_line import line_with_faults


def stand_in(
    net: pandapowerNet, row: int, r_ohm_per_km: float, faults: Sequence[tuple[float, float]]
) -> dict[str, object]:
    """The row of `net.impedance` that equals the line with its faults, each a position and its MW."""
    names = ("from_bus", "to_bus", "length_km", "parallel", "x_ohm_per_km", "g_us_per_km", "c_nf_per_km")
    from_bus, to_bus, length, parallel, reactance, conductance, capacitance = (
        cells(net, "line", name)[row] for name in names
    )
    base_ohm = net.bus.at[from_bus, "vn_kv"] ** 2 / net.sn_mva
    impedance = complex(r_ohm_per_km, reactance) * length / parallel / base_ohm
    admittance = complex(conductance * 1e-6, 2e-9 * math.pi * net.f_hz * capacitance) * length * parallel * base_ohm
    series, at_from, at_to = line_with_faults(
        impedance, admittance, [(position, p_mw / net.sn_mva) for position, p_mw in faults]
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
