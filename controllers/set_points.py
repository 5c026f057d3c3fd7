"""The set points of a net's units, as its operator knows them."""

from collections.abc import Iterable

import numpy as np
from pandapower.auxiliary import pandapowerNet

from gridsentry.base.arrays import Floats
from gridsentry.channels import SET_POINTS, parse_channel
from gridsentry.controllers.base import StageController
from gridsentry.controllers.edits import Edits, cells


def set_point_of(name: str) -> str:
    """`gen.3.p_set_mw` for `gen.3.p_mw`. A channel that has no set point stands for itself."""
    if channel := parse_channel(name):
        for quantity, (column, tables) in SET_POINTS.items():
            if channel.quantity == column and channel.table in tables:
                return f"{channel.element}.{quantity}"
    return name


def planned_edits(net: pandapowerNet, injectors: Iterable[StageController]) -> Edits:
    """This step's curves and redispatch, without noise and events. They are never applied."""
    edits = Edits()
    for injector in injectors:
        if injector.is_planned:
            injector.inject(net, edits)
    return edits


def set_points(net: pandapowerNet, planned: Edits, table: str, quantity: str) -> Floats:
    """One for each row of the table. A power is the one to be delivered, so it includes `scaling`."""
    column = SET_POINTS[quantity].column
    if column == "vm_pu":
        return cells(net, table, column)
    return np.multiply(planned.column(net, table, column), planned.column(net, table, "scaling"))
