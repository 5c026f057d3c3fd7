"""Finding the element that a user names."""

import pandas as pd
from pandapower.auxiliary import pandapowerNet

from gridsentry.base.arguments import whole_number
from gridsentry.base.errors import InputError, unknown

_BUS_COLUMNS = ("bus", "from_bus", "to_bus", "hv_bus", "mv_bus", "lv_bus")
# These tables' elements stand at one bus, which their channels blame.
BUS_ELEMENTS = (
    "load",
    "sgen",
    "gen",
    "storage",
    "ext_grid",
    "shunt",
    "ward",
    "xward",
    "motor",
    "asymmetric_load",
    "asymmetric_sgen",
)


def find_element(net: pandapowerNet, table: str, index: int) -> int:
    """Return the index of an element that exists and is in service."""
    index = whole_number(table, index)
    if index not in net[table].index:
        raise unknown(table, index, net[table].index.tolist())
    if not net[table].at[index, "in_service"]:
        raise InputError(f"{table}.{index} is out of service, so the event would change nothing. Choose another.")
    return index


def find_bus(net: pandapowerNet, bus: int | None, bus_name: str | int | None) -> int:
    """Return the index of the bus given by either its index or its name."""
    if (bus is None) == (bus_name is None):
        raise InputError("Give either `bus`, pandapower's index, or `bus_name`.")
    if bus is None:
        names = net.bus["name"].dropna().astype(str)
        found = names.index[names == str(bus_name)]
        if not len(found):
            raise unknown("bus_name", str(bus_name), names)
        if len(found) > 1:
            raise InputError(f"{len(found)} buses are named {bus_name!r}. Give `bus` instead, such as {found[0]}.")
        bus = found[0]
    return find_element(net, "bus", bus)


def terminals(net: pandapowerNet, element: str) -> list[int]:
    """The buses at which a bus, a branch or a unit such as "gen.3" stands."""
    table, _, index = element.partition(".")
    columns = [column for column in _BUS_COLUMNS if column in net[table]]
    return [int(index)] if table == "bus" else [net[table].at[int(index), column] for column in columns]


def buses_of_elements(net: pandapowerNet) -> dict[str, str]:
    """Such as {"load.97": "bus.116"}, for every element that stands at one bus."""
    return {f"{table}.{index}": f"bus.{bus}" for table in BUS_ELEMENTS for index, bus in net[table]["bus"].items()}


def load_powers_mw(net: pandapowerNet) -> pd.Series:
    """Each load's active power; an asymmetric load's is that of its three phases."""
    plain, asymmetric = net.load, net.asymmetric_load
    phases = asymmetric[["p_a_mw", "p_b_mw", "p_c_mw"]].sum(axis=1)
    return pd.Series([*plain["p_mw"] * plain["scaling"], *phases * asymmetric["scaling"]], dtype=float)
