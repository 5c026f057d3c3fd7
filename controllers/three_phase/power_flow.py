"""`runpp_3ph` as a scenario runs it."""

import inspect
from collections.abc import Mapping
from functools import wraps
from typing import Any

import numpy as np
from pandapower import runpp_3ph
from pandapower.auxiliary import NUMBA_INSTALLED, LoadflowNotConverged, pandapowerNet
from pandapower.pypower.idx_bus import BUS_TYPE, PQ
from pandapower.results import reset_results

from gridsentry.base.errors import InputError
from gridsentry.controllers.three_phase.results import add_at_buses, add_to_results, powers_of, voltages_of
from gridsentry.controllers.three_phase.site import UNITS
from gridsentry.simulation.phases import ONTO_A, buses_at

# runpp_3ph gives NaN for a `gen`, and solves as if the others were not there.
LEFT_OUT = ("gen", "storage", "motor", "ward", "xward", "dcline")
_NEEDED = {
    "line": "r0_ohm_per_km x0_ohm_per_km c0_nf_per_km",
    "ext_grid": "s_sc_max_mva rx_max x0x_max r0x0_max",
    "trafo": "vector_group",
}


def prepare(net: pandapowerNet, options: Mapping[str, Any]) -> None:
    """Refuse what `runpp_3ph` would get wrong, and mend what it would pass over."""
    remedy = "or set `power_flow.phases` to 1."
    if unused := [name for name in options if name not in inspect.signature(runpp_3ph).parameters]:
        raise InputError(f"A three-phase power flow has no option `{unused[0]}`. Leave it out, {remedy}")
    for table in LEFT_OUT:
        if net[table]["in_service"].any():
            raise InputError(f"runpp_3ph has no model of a `{table}`. Make each a load or an sgen, {remedy}")
    for table, columns in _NEEDED.items():
        for column in columns.split() if len(net[table]) else ():
            if column not in net[table] or (table != "trafo" and net[table][column].isna().any()):
                raise InputError(
                    f"A three-phase power flow needs the zero-sequence data of each {table}, "
                    f"and `{column}` is missing. Add it to the net, {remedy}"
                )
    for table in UNITS:
        # It ignores a unit of any other type, such as "PV".
        net[table]["type"] = np.where(net[table]["type"].isin(["delta"]), "delta", "wye").astype(object)
    reset_results(net)


@wraps(runpp_3ph)
def three_phase_flow(net: pandapowerNet, **options: Any) -> None:
    """Also gives `res_bus` the positive sequence, which is where pandapower's tap controllers look."""
    try:
        # It divides by the voltages of buses without supply.
        with np.errstate(invalid="ignore"):
            runpp_3ph(net, **{"numba": NUMBA_INSTALLED, **options})
    except ValueError as error:
        if (net.get("_ppc1") or {}).get("bus") is None or (net["_ppc1"]["bus"][:, BUS_TYPE] == PQ).any():
            raise
        net.converged = False
        raise LoadflowNotConverged("runpp_3ph cannot solve a net in which only slack buses are supplied.") from error
    positive = voltages_of(net) @ ONTO_A / 3
    if np.isnan(positive).all():
        net.converged = False
        raise LoadflowNotConverged("The three-phase power flow diverged.")
    net.res_bus = net.res_bus.reindex(net.bus.index).assign(vm_pu=np.abs(positive), va_degree=np.angle(positive, True))
    _supply_slack_buses(net)


def _supply_slack_buses(net: pandapowerNet) -> None:
    """`runpp_3ph` leaves what is drawn at an external grid's own node out of that grid's power."""
    nodes, on = net["_pd2ppc_lookups"]["bus"][net.bus.index], net["_is_elements"]["ext_grid"]
    buses = buses_at(net, "ext_grid")[on]
    fed = nodes[buses]
    if not any(np.isin(nodes[buses_at(net, table)], fed).any() for table in UNITS):
        return
    drawn = powers_of(net, "bus", "")
    add_at_buses(drawn, buses, -powers_of(net, "ext_grid", "")[:, on])
    for row, bus, node in zip(np.flatnonzero(on).tolist(), buses, fed, strict=True):
        share = drawn[0, nodes == node].sum(axis=0) / np.count_nonzero(fed == node)
        add_to_results(net.res_ext_grid_3ph, row, "", share)
        add_to_results(net.res_bus_3ph, bus, "", -share)
