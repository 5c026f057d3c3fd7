"""PV-PQ switching: a unit holds its voltage between its reactive limits, and its reactive power at one."""

import numpy as np

from gridsentry.base.arrays import Flags, Floats
from gridsentry.diagnosis.changed_grid import ChangedGrid
from gridsentry.diagnosis.layout import Layout
from gridsentry.grid.set_points import HELD_MAGNITUDE_SIGMA

# A unit's output is its node's injection less a load that is not known. It is off by up to this share of the powers.
OUTPUT_ERROR = 0.15


class ReactiveLimits:
    """Of the nodes whose voltage only limited units hold. Each has one of the `rows`: its magnitude, or else its Q.

    The model has it in the mode of the nominal power flow. In the other mode, that row cannot be forecast.
    """

    def __init__(self, layout: Layout) -> None:
        self._network = network = layout.network
        regulators = {
            node: units
            for node, at in enumerate(network.devices_at)
            if (units := [device.regulator for device in at if device.regulator])
            and all(device.regulator or np.isnan(device.vm_pu) for device in at)
        }
        self._nodes = nodes = np.array(list(regulators), int)
        self.rows = layout.count + network.size + nodes
        self._set_points = np.array([units[0].vm_pu for units in regulators.values()])
        self._least, self._most = np.reshape([np.sum(units, axis=0)[1:] for units in regulators.values()], (-1, 2)).T
        own = np.array([sum(d.power.imag for d in network.devices_at[node] if d.regulator) for node in nodes])
        self._others = (network.nominal("load") + network.nominal("generator")).imag[nodes] - own
        self._is_modelled_high = self._most - own < own - self._least
        self._loads = network.nominal("load").real * ~network.regulated * (network.nominal("generator") == 0)
        self._shunts = network.nominal("shunt")
        # How far each row may move while it is not forecast.
        self.ranges = np.where(network.regulated[nodes], 1.0, np.abs(own) + network.typical_power)

    def modes(self, grid: ChangedGrid, state: Floats, parameters: Floats) -> tuple[Flags, Flags]:
        """Which nodes may have switched from the model's mode; and which are in neither mode, as after a trip."""
        network, nodes, magnitudes = self._network, self._nodes, state[self._network.size :]
        fed = grid.injections(state, parameters) - self._shunts * magnitudes**2
        others = self._others * (fed.real @ self._loads / (self._loads @ self._loads) if self._loads.any() else 1)
        output, rise = fed.imag[nodes] - others, magnitudes[nodes] - self._set_points
        margin = OUTPUT_ERROR * (np.abs(output) + np.abs(others) + network.typical_power)
        is_high = (output > self._most - margin) & (rise < HELD_MAGNITUDE_SIGMA)
        is_low = (output < self._least + margin) & (rise > -HELD_MAGNITUDE_SIGMA)
        holds = np.abs(rise) < HELD_MAGNITUDE_SIGMA
        has_switched = np.where(
            network.regulated[nodes], is_high | is_low, holds | np.where(self._is_modelled_high, is_low, is_high)
        )
        return has_switched, ~(is_high | is_low | holds)
