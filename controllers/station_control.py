"""pandapower's station controller beside our trips, which the net's input tables do not show it."""

from typing import Any

import numpy as np
from pandapower.auxiliary import pandapowerNet
from pandapower.control import BinarySearchControl

from gridsentry.controllers.edits import Edits


class RestingStation:
    """Stands in for the controller in the loop, and rests while it has nothing left to move or to measure.

    It would otherwise search for ever. With some of its units left, it finds their share by itself.
    """

    def __init__(self, controller: BinarySearchControl, edits: Edits) -> None:
        self._controller, self._edits = controller, edits

    def __getattr__(self, name: str) -> Any:
        return getattr(self._controller, name)

    def is_converged(self, net: pandapowerNet) -> bool:
        return (
            self._all_out(net, self.output_element, self.output_element_index)
            or self._all_out(net, self.input_element.removeprefix("res_"), self.input_element_index)
            or self._controller.is_converged(net)
        )

    def _all_out(self, net: pandapowerNet, table: str, indices: Any) -> bool:
        if table not in ("gen", "sgen", "line"):
            return False
        out = self._edits.were_out(net, table)
        return bool(out[net[table].index.get_indexer(np.atleast_1d(indices))].all())
