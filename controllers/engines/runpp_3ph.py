"""`runpp_3ph` as an engine, a step at a time. It is the reference for `power-grid-model`, and stands in for it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from pandapower.auxiliary import LoadflowNotConverged, pandapowerNet

from gridsentry.base.arrays import Floats
from gridsentry.controllers.loop import explaining_failures
from gridsentry.controllers.three_phase.attack import shift_offsets
from gridsentry.controllers.three_phase.injection import THREE_PHASE_ABILITIES, ThreePhaseInjection, check_effect
from gridsentry.controllers.three_phase.power_flow import three_phase_flow
from gridsentry.controllers.three_phase.results import ThreePhaseReadout, voltages_of
from gridsentry.controllers.three_phase.site import ThreePhaseSite
from gridsentry.simulation.effects import GridEffect, VoltageShift
from gridsentry.simulation.engine import Block, Solution


class Runpp3phEngine(ThreePhaseSite):
    """The net has been through `prepare`, and `options` are those of `runpp_3ph`."""

    abilities = THREE_PHASE_ABILITIES

    def __init__(self, net: pandapowerNet, options: dict[str, Any]) -> None:
        super().__init__(net)
        self._options, self._injection = options, ThreePhaseInjection()

    def model(self, model_error: float, seed: int) -> None:
        return None

    def start(self, channels: Sequence[str], meters: int) -> None:
        self._readout = ThreePhaseReadout(self.grid, channels, len(channels), self._injection.edits)

    def check(self, effect: GridEffect) -> None:
        check_effect(effect)

    def solve(self, block: Block) -> Solution:
        return self._in_net(block, lambda row: self._readout.results(self.grid))

    def signature(self, block: Block, effects: Sequence[GridEffect]) -> Floats:
        change = np.zeros((block.steps, len(self._readout.blank())))
        if real := [effect for effect in effects if not isinstance(effect, VoltageShift)]:
            change -= self.solve(block).values
            block = Block(block.set_points, [*block.effects, *real])
            change += self.solve(block).values
        if shifts := [effect for effect in effects if isinstance(effect, VoltageShift)]:
            offsets = partial(shift_offsets, self._readout, self.grid)
            change += self._in_net(block, lambda row: offsets([shift.during(row) for shift in shifts])).values
        return change

    def _in_net(self, block: Block, read: Callable[[int], Floats]) -> Solution:
        net, edits = self.grid, self._injection.edits
        values = np.tile(self._readout.blank(), (block.steps, 1))
        solved, supplied = np.zeros(block.steps, bool), np.zeros((block.steps, len(net["bus"])), bool)

        def prepare(row: int) -> list[GridEffect]:
            for (table, column), written in block.set_points.written.items():
                edits.column(net, table, column)[:] = written[row]
            return [effect.during(row) for effect in block.effects]

        def keep(row: int, net: pandapowerNet) -> None:
            values[row], solved[row], supplied[row] = read(row), True, ~np.isnan(voltages_of(net)[:, 0])

        run = explaining_failures(three_phase_flow)
        for row in range(block.steps):
            with suppress(LoadflowNotConverged):
                self._injection.solve(net, run, self._options, partial(prepare, row), partial(keep, row))
        return Solution(values, solved, supplied)
