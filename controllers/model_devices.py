"""The loads, generators and shunts of a net, as the devices of a `GridModel`."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandapower import LoadflowNotConverged, runpp
from pandapower.auxiliary import pandapowerNet

from gridsentry.controllers.model_options import DISPATCH_OPTIONS
from gridsentry.grid.model import Device, Regulator

# Tables of scaled P and Q: each one's role, and the sign of the power that it feeds in.
SCALED_TABLES = {
    "load": ("load", -1),
    "storage": ("load", -1),
    "sgen": ("generator", 1),
    "asymmetric_load": ("load", -1),
    "asymmetric_sgen": ("generator", 1),
}
# A generator whose bus is this far from its set point has let the voltage go.
RELEASED_PU = 1e-6
# Voltage-dependent loads and a distributed slack may need more than runpp's ten.
MAX_ITERATIONS = 50


def copy_of_grid(net: pandapowerNet) -> pandapowerNet:
    """A copy whose tables are its own. Controllers, profiles and standard types, which may be large, are shared."""
    return pandapowerNet({name: part.copy() if isinstance(part, pd.DataFrame) else part for name, part in net.items()})


def devices(net: pandapowerNet, options: Mapping[str, Any]) -> Iterator[Device]:
    """Units have the power that `runpp` gives them under `options`, and hold no voltage at a reactive limit."""
    solved = _solved(net, options) if any(options[name] for name in DISPATCH_OPTIONS) else None
    for device in _as_set(net, options["calculate_voltage_angles"]):
        table, _, number = device.element.partition(".")
        if options["distributed_slack"] and table in ("gen", "ext_grid"):
            device = device._replace(participation=float(np.nan_to_num(net[table].at[int(number), "slack_weight"])))
        if options["enforce_q_lims"] and table == "gen" and device.role == "generator":
            limits = net.gen.reindex(columns=["min_q_mvar", "max_q_mvar"]).loc[int(number)].to_numpy(float) / net.sn_mva
            if np.isfinite(limits).any():
                least, most = np.where(np.isnan(limits), [-np.inf, np.inf], limits).tolist()
                device = device._replace(regulator=Regulator(device.vm_pu, least, most))
        if solved is not None and table in ("gen", "sgen") and device.in_service and device.role == "generator":
            yield _as_dispatched(device, solved[f"res_{table}"].loc[int(number)], solved)
        else:
            yield device


def _solved(net: pandapowerNet, options: Mapping[str, Any]) -> pandapowerNet | None:
    solved = copy_of_grid(net)
    # Some grids reach their true solution only from the start voltages that they store.
    stored = net.get("user_pf_options") or {}
    solved["user_pf_options"] = {name: stored[name] for name in ("init_vm_pu", "init_va_degree") if name in stored}
    try:
        runpp(solved, numba=False, lightsim2grid=False, max_iteration=MAX_ITERATIONS, **options)
    except LoadflowNotConverged:
        # As where a profile is meant to replace the loads' ratings. The set points are then the best guess.
        return None
    return solved


def _as_dispatched(unit: Device, result: pd.Series, solved: pandapowerNet) -> Device:
    vm_pu = solved.res_bus["vm_pu"].iloc[unit.point]
    if np.isnan(vm_pu):
        return unit
    if abs(vm_pu - unit.vm_pu) < RELEASED_PU:
        return unit._replace(power=complex(result["p_mw"] / solved.sn_mva))
    return unit._replace(power=complex(result["p_mw"], result["q_mvar"]) / solved.sn_mva, vm_pu=np.nan)


def _as_set(net: pandapowerNet, has_angles: bool) -> Iterator[Device]:
    point = {bus: number for number, bus in enumerate(net.bus.index)}

    def device(table: str, row: Any, role: str, mva: complex = 0j, bus: str = "bus") -> Device:
        power = complex(np.nan_to_num(mva)) / net.sn_mva
        return Device(f"{table}.{row.Index}", point[getattr(row, bus)], bool(row.in_service), role, power)

    for table, (role, sign) in SCALED_TABLES.items():
        phases = ("_a", "_b", "_c") if table.startswith("asymmetric") else ("",)
        for row in net[table].itertuples():
            mva = sum(complex(getattr(row, f"p{each}_mw"), getattr(row, f"q{each}_mvar")) for each in phases)
            yield device(table, row, role, sign * mva * row.scaling)
    for row in net.gen.itertuples():
        unit = device("gen", row, "generator", row.p_mw * row.scaling)._replace(vm_pu=row.vm_pu)
        yield unit._replace(role="slack", va_radian=0.0) if row.slack else unit
    for row in net.ext_grid.itertuples():
        va_radian = np.radians(row.va_degree) if has_angles else 0.0
        yield device("ext_grid", row, "slack")._replace(vm_pu=row.vm_pu, va_radian=va_radian)
    for row in net.shunt.itertuples():
        ratio = np.nan_to_num(net.bus.vn_kv.at[row.bus] / row.vn_kv, nan=1.0)
        # A characteristic table makes the power no multiple of the step: such a shunt is learnt like a load.
        role = "load" if getattr(row, "step_dependency_table", False) is True else "shunt"
        yield device("shunt", row, role, -complex(row.p_mw, row.q_mvar) * ratio**2)._replace(steps=row.step)
    for table in ("ward", "xward"):
        for row in net[table].itertuples():
            yield device(table, row, "load", -complex(row.ps_mw + row.pz_mw, row.qs_mvar + row.qz_mvar))
    for row in net.motor.itertuples():
        p_mw = row.pn_mech_mw * row.loading_percent / row.efficiency_percent * row.scaling
        yield device("motor", row, "load", -p_mw * complex(1, np.tan(np.arccos(row.cos_phi))))
    for table in ("svc", "ssc"):
        for row in net[table].itertuples():
            yield device(table, row, "converter")._replace(vm_pu=row.set_vm_pu)
    for row in net.vsc.itertuples():
        yield device("vsc", row, "converter")
    for row in net.dcline.itertuples():
        yield device("dcline", row, "converter", -row.p_mw, "from_bus")._replace(vm_pu=row.vm_from_pu)
        yield device("dcline", row, "converter", row.p_mw, "to_bus")._replace(vm_pu=row.vm_to_pu)
