"""What the controllers that came with a saved net may write, and whether they can last a run."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from pandapower import pandapowerNet
from pandapower.control import VmSetTapControl
from pandapower.control.controller.trafo_control import TrafoController

from gridsentry.base.errors import InputError
from gridsentry.controllers.event import Event

# Objects of a DERController that `to_json` turns into their descriptions.
_LOST_IN_SAVING = ("q_model", "pqv_area")
# The attributes in which a controller names the table that it writes, each with the one that names the column.
_TARGETS = {"element": "variable", "output_element": "output_variable", "table": ""}
# pandapower's ways to write a cell. Its other way, "object", sets an attribute of whatever the table holds.
_CELL_FLAGS = ("single_index", "all_index", "loc", "auto")
_FLAG_ATTRIBUTES = ("write_flag", "_read_write_flag", "write")


def check_targets(net: pandapowerNet) -> None:
    """Refuse a controller that writes anything but cells of the grid's tables, even one that is out of service."""
    for index, controller in net.controller["object"].items():
        if _sets_a_tap_controllers_voltage(net, controller):
            continue
        settings = getattr(controller, "__dict__", {})
        writes_cells = all(settings.get(flag, "auto") in _CELL_FLAGS for flag in _FLAG_ATTRIBUTES)
        for table, column in _targets(controller, settings):
            if not (writes_cells and _is_grid_table(net, table)) or str(column).split(".")[0] == "object":
                target = f"`{column}` of net.{table}" if column else f"net.{table}"
                raise InputError(
                    f"Its controller {index}, a {type(controller).__name__}, writes to {target}. A saved controller "
                    "may write only cells of the grid's own tables. Remove it from the net, or load the net yourself "
                    "and use it from Python."
                )


def _targets(controller: object, settings: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
    for table, column in _TARGETS.items():
        # An event's `element` is only its label in the truth.
        if table in settings and not (table == "element" and isinstance(controller, Event)):
            yield settings[table], settings.get(column)
    for cell in settings.get("cells", ()):
        yield cell.split(".")[0], cell.split(".")[-1]


def _is_grid_table(net: pandapowerNet, name: object) -> bool:
    """Not results, pandapower's internals, or a table of objects such as the controllers themselves."""
    if not isinstance(name, str) or name.startswith(("_", "res_")):
        return False
    return isinstance(table := net.get(name), pd.DataFrame) and "object" not in table


def _sets_a_tap_controllers_voltage(net: pandapowerNet, controller: object) -> bool:
    """A VmSetTapControl is one half of a tap controller, and does nothing but hand the other half a number."""
    return (
        isinstance(controller, VmSetTapControl)
        and (controller.output_element, controller.output_variable) == ("controller", "vm_set_pu")
        and controller.write_flag == "object"
        and isinstance(net.controller["object"].get(controller.output_element_index), TrafoController)
    )


def check_saved_controllers(net: pandapowerNet, steps: int) -> None:
    for index, controller in net.controller["object"][net.controller["in_service"].astype(bool)].items():
        name = f"The grid's controller {index}, a {type(controller).__name__},"
        profiles = getattr(getattr(controller, "data_source", None), "df", None)
        if profiles is not None and len(missing := pd.RangeIndex(steps).difference(profiles.index)):
            raise InputError(
                f"{name} has no data for step {missing[0]:,}. Number the rows of its data source from 0, "
                f"and run at most as many `steps` as it has rows: {len(profiles):,}."
            )
        for attribute in _LOST_IN_SAVING:
            if isinstance(getattr(controller, attribute, None), str):
                raise InputError(
                    f"{name} lost its {attribute} when pandapower saved it. Remove it from the net, "
                    "or build the net in Python and add an Observer."
                )
