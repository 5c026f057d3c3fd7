"""`runpp_3ph` as an engine, a step at a time. It is the reference for `power-grid-model`, and stands in for it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from pandapower.auxiliary import pandapowerNet

from gridsentry.base.arrays import Floats
from gridsentry.controllers.engines.net_engine import NetEngine
from gridsentry.controllers.three_phase.attack import shift_offsets
from gridsentry.controllers.three_phase.injection import THREE_PHASE_ABILITIES, ThreePhaseInjection, check_effect
from gridsentry.controllers.three_phase.power_flow import three_phase_flow
from gridsentry.controllers.three_phase.results import ThreePhaseReadout, voltages_of
from gridsentry.controllers.three_phase.site import ThreePhaseSite
from gridsentry.simulation.effects import GridEffect, VoltageShift
from gridsentry.simulation.engine import Block, Solution


class Runpp3phEngine(NetEngine, ThreePhaseSite):
    """The net has been through `prepare`, and `options` are those of `runpp_3ph`."""

    abilities = THREE_PHASE_ABILITIES

    def __init__(self, net: pandapowerNet, options: dict[str, Any]) -> None:
        super().__init__(net, options, three_phase_flow, ThreePhaseInjection())

    def model(self, model_error: float, seed: int) -> None:
        return None

    def start(self, channels: Sequence[str], meters: int) -> None:
        super().start(channels, meters)
        self._readout = ThreePhaseReadout(self.grid, channels, len(channels), self._injection.edits)

    def check(self, effect: GridEffect) -> None:
        check_effect(effect)

    def _solve(self, block: Block) -> Solution:
        return self._step_by_step(block, lambda row: self._readout.results(self.grid))

    def _shifted(self, block: Block, shifts: Sequence[VoltageShift]) -> Floats:
        offsets = partial(shift_offsets, self._readout, self.grid)
        return self._step_by_step(block, lambda row: offsets([shift.during(row) for shift in shifts])).values

    def _step_by_step(self, block: Block, read: Callable[[int], Floats]) -> Solution:
        values, solved, supplied = solution = self._unsolved(block.steps, self._width)

        def keep(row: int, net: pandapowerNet) -> None:
            values[row], solved[row], supplied[row] = read(row), True, ~np.isnan(voltages_of(net)[:, 0])

        for row in range(block.steps):
            self._in_net(block, row, partial(keep, row))
        return solution
