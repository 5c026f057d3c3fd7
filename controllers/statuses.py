"""Which statuses a run meters without being asked: an operator knows what the grid's own controllers do."""

from collections.abc import Iterator

import numpy as np
from pandapower.auxiliary import pandapowerNet
from pandapower.control import BinarySearchControl, CharacteristicControl, ConstControl
from pandapower.control.basic_controller import Controller
from pandapower.control.controller.shunt_control import ShuntController
from pandapower.control.controller.trafo_control import TrafoController

from gridsentry.channels import is_status
from gridsentry.controllers.backgrounds import TableProfile
from gridsentry.controllers.base import StageController

# The equipment that exists to be operated. A line or a unit that drops out may as well be a user's own event.
OPERABLE = (
    ("trafo", "tap_pos"),
    ("trafo", "tap2_pos"),
    ("trafo3w", "tap_pos"),
    ("switch", "closed"),
    ("shunt", "step"),
    ("shunt", "in_service"),
)


def operated_statuses(net: pandapowerNet) -> list[str]:
    """The statuses that the net's controllers say they write."""
    return [name for controller in _in_service(net) for name in _written_cells(controller) if is_status(name)]


def operable_statuses(net: pandapowerNet) -> list[str]:
    """Every tap, switch and shunt."""
    return [
        f"{table}.{index}.{column}"
        for table, column in OPERABLE
        if column in net[table]
        for index in net[table][column].dropna().index
    ]


def has_users_controllers(net: pandapowerNet) -> bool:
    """Whether some controller runs a user's code, which does not say what it writes."""
    return not all(
        isinstance(controller, StageController) or type(controller).__module__.startswith("pandapower.")
        for controller in _in_service(net)
    )


def _in_service(net: pandapowerNet) -> Iterator[Controller]:
    return iter(net.controller["object"][net.controller["in_service"]])


def _written_cells(controller: Controller) -> list[str]:
    if isinstance(controller, TableProfile):
        return controller.cells
    if isinstance(controller, TrafoController):
        table, rows, column = controller.element, controller.element_index, "tap_pos"
    elif isinstance(controller, ConstControl):
        table, rows, column = controller.element, controller.element_index, controller.variable
    elif isinstance(controller, CharacteristicControl | BinarySearchControl):
        table, rows, column = controller.output_element, controller.output_element_index, controller.output_variable
    elif isinstance(controller, ShuntController):
        table, rows, column = "shunt", controller.shunt_index, "step"
    else:
        return []
    # A controller may also set another one's attribute, such as the `vm_set_pu` of a tap controller.
    return [] if table == "controller" else [f"{table}.{row}.{column}" for row in np.atleast_1d(rows)]
