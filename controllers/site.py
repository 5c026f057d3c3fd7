"""What can be metered on a net, and what is metered unasked: an operator knows what its controllers do."""

from collections.abc import Iterator

import numpy as np
from pandapower.auxiliary import pandapowerNet
from pandapower.control import BinarySearchControl, CharacteristicControl, ConstControl
from pandapower.control.basic_controller import Controller
from pandapower.control.controller.shunt_control import ShuntController
from pandapower.control.controller.trafo_control import TrafoController

from gridsentry.channels import is_status
from gridsentry.controllers.base import StageController
from gridsentry.simulation.backgrounds import Background, HeldSetPoints
from gridsentry.simulation.meters import METER_SETS
from gridsentry.simulation.tables import channel_names


class NetSite:
    """A net under a balanced power flow."""

    def __init__(self, net: pandapowerNet, with_controllers: bool = False) -> None:
        self.grid, self._with_controllers = net, with_controllers

    def channels(self) -> list[str]:
        net = self.grid
        tables = [name for name in net if f"res_{name}" in net and len(net[name])]
        return channel_names(net, [(table, column) for table in tables for column in net[f"res_{table}"]])

    def meter_set(self, name: str) -> list[str]:
        return channel_names(self.grid, METER_SETS[name])

    def operated(self) -> list[str]:
        """The statuses that the net's controllers say they write."""
        controllers = _in_service(self.grid) if self._with_controllers else ()
        return [name for controller in controllers for name in _written_cells(controller) if is_status(name)]


def is_open_to_users(net: pandapowerNet) -> bool:
    """Whether some controller runs or serves a user's code, which does not say what it writes."""
    return any(
        isinstance(controller, HeldSetPoints)
        or not (isinstance(controller, StageController) or type(controller).__module__.startswith("pandapower."))
        for controller in _in_service(net)
    )


def controlled_cells(net: pandapowerNet) -> dict[str, Controller]:
    """The cells that pandapower's own controllers write, each with its controller."""
    return {cell: one for one in _in_service(net) if not isinstance(one, Background) for cell in _written_cells(one)}


def _in_service(net: pandapowerNet) -> Iterator[Controller]:
    return iter(net.controller["object"][net.controller["in_service"]])


def _written_cells(controller: Controller) -> list[str]:
    if isinstance(controller, Background):
        return controller.statuses()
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
