"""Finding the element that a user names."""

from typing import Any

import pandas as pd

from gridsentry.base.arguments import whole_number
from gridsentry.base.errors import InputError, unknown
from gridsentry.channels import TOGETHER_SEPARATOR, element_of
from gridsentry.simulation.effects import PHASES
from gridsentry.simulation.tables import Grid, Label, has_names, locate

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


def find_element(grid: Grid, table: str, given: Label) -> Label:
    """Return the number or the name of an element that exists and is in service."""
    index = grid[table].index
    if isinstance(given, str) and len(index) and not has_names(index):
        raise InputError(f"`{table}`: {given!r} should be a valid integer, since this grid numbers its elements.")
    label = str(given).lower() if has_names(index) else whole_number(table, given)
    if label not in index:
        raise unknown(table, label, index.tolist())
    if not grid[table].at[label, "in_service"]:
        raise InputError(f"{table}.{label} is out of service, so the event would change nothing. Choose another.")
    return label


def find_bus(grid: Grid, bus: Label | None, bus_name: str | int | None) -> Label:
    """Return the index of the bus given by either its index or its name."""
    if (bus is None) == (bus_name is None):
        raise InputError("Give either `bus`, the grid's own index, or `bus_name`.")
    if bus is None and has_names(grid["bus"].index):
        bus = str(bus_name)
    elif bus is None:
        names = grid["bus"]["name"].dropna().astype(str)
        found = names.index[names == str(bus_name)]
        if not len(found):
            raise unknown("bus_name", str(bus_name), names)
        if len(found) > 1:
            raise InputError(f"{len(found)} buses are named {bus_name!r}. Give `bus` instead, such as {found[0]}.")
        bus = found[0]
    return find_element(grid, "bus", bus)


def find_unit(grid: Grid, gen: Label | None, sgen: Label | None) -> tuple[str, Label]:
    """Return the table and the label of the unit given as either."""
    given = {table: label for table, label in (("gen", gen), ("sgen", sgen)) if label is not None}
    if len(given) != 1:
        raise InputError("Give either `gen` or `sgen`: the index of the unit.")
    table, label = given.popitem()
    return table, find_element(grid, table, label)


def phase_letters(given: Any) -> str:
    """Such as "ac" for "CA"."""
    letters = given.lower() if isinstance(given, str) else ""
    if not letters or sorted(letters) != sorted(set(letters) & set(PHASES)):
        raise InputError(f'`phases` must be one to three of the letters a, b and c, such as "bc", not {given!r}.')
    return "".join(sorted(letters))


def find_phases(grid: Grid, element: str, given: Any) -> str:
    """Return the phases in their order, if the element has them."""
    phases, (table, row) = phase_letters(given), locate(grid, element)
    own = grid[table]["phases"].iat[row] if "phases" in grid[table] else PHASES
    if lacking := [phase for phase in phases if phase not in own]:
        raise InputError(f"{element} has no phase {lacking[0]}. Choose `phases` out of {own!r}.")
    return phases


def terminals(grid: Grid, element: str | None) -> list[Label]:
    """The buses at which a bus, a branch, a unit, a meter or several of them stand. Any other name has none."""
    buses = []
    for name in str(element).split(TOGETHER_SEPARATOR):
        try:
            table, row = locate(grid, element_of(name))
        except (KeyError, ValueError, AttributeError):
            continue
        frame = grid[table]
        buses += [frame.index[row]] if table == "bus" else [frame[one].iat[row] for one in _BUS_COLUMNS if one in frame]
    return buses


def bus_names(grid: Grid) -> list[str]:
    return ["" if pd.isna(name) else str(name) for name in grid["bus"]["name"]]


def buses_of_elements(grid: Grid) -> dict[str, str]:
    """Such as {"load.97": "bus.116"}, for every element that stands at one bus."""
    return {f"{table}.{index}": f"bus.{bus}" for table in BUS_ELEMENTS for index, bus in grid[table]["bus"].items()}


def load_powers_mw(grid: Grid) -> pd.Series:
    """Each load's active power; an asymmetric load's is that of its three phases."""
    plain, asymmetric = grid["load"], grid["asymmetric_load"]
    phases = asymmetric[["p_a_mw", "p_b_mw", "p_c_mw"]].sum(axis=1)
    return pd.Series([*plain["p_mw"] * plain["scaling"], *phases * asymmetric["scaling"]], dtype=float)
