"""What the engines of pandapower nets share: a step solved in the net itself, and signatures from two solutions."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from pandapower.auxiliary import LoadflowNotConverged, pandapowerNet

from gridsentry.base.arrays import Floats
from gridsentry.controllers.injection import Injection
from gridsentry.controllers.loop import explaining_failures
from gridsentry.controllers.site import NetSite
from gridsentry.simulation.effects import GridEffect, VoltageShift, of_kind
from gridsentry.simulation.engine import Block, Solution


class NetEngine(NetSite):
    """`run` is the power flow, which takes the `options`."""

    def __init__(
        self, net: pandapowerNet, options: dict[str, Any], run: Callable[..., None], injection: Injection
    ) -> None:
        super().__init__(net)
        self._options, self._run, self._injection = options, explaining_failures(run), injection

    def start(self, channels: Sequence[str], meters: int) -> None:
        self._width = len(channels)
        self._last: tuple[Block, Solution] | None = None

    def solve(self, block: Block) -> Solution:
        self._last = block, self._solve(block)
        return self._last[1]

    def signature(self, block: Block, effects: Sequence[GridEffect]) -> Floats:
        change = np.zeros((block.steps, self._width))
        if real := [effect for effect in effects if not isinstance(effect, VoltageShift)]:
            change -= (self._last[1] if self._last and self._last[0] is block else self.solve(block)).values
            block = Block(block.set_points, [*block.effects, *real])
            change += self._solve(block).values
        if shifts := of_kind(effects, VoltageShift):
            change += self._shifted(block, shifts)
        return change

    def _solve(self, block: Block) -> Solution:
        raise NotImplementedError

    def _shifted(self, block: Block, shifts: Sequence[VoltageShift]) -> Floats:
        """By how much the channels move with these voltages alone."""
        raise NotImplementedError

    def _unsolved(self, steps: int, width: int) -> Solution:
        buses = len(self.grid["bus"].index)
        return Solution(np.full((steps, width), np.nan), np.zeros(steps, bool), np.zeros((steps, buses), bool))

    def _in_net(self, block: Block, row: int, read: Callable[[pandapowerNet], None]) -> None:
        """`read` sees the net solved and still edited, unless the step does not converge."""

        def prepare() -> list[GridEffect]:
            for (table, column), values in block.set_points.written.items():
                self._injection.edits.column(self.grid, table, column)[:] = values[row]
            return [effect.during(row) for effect in block.effects]

        with suppress(LoadflowNotConverged):
            self._injection.solve(self.grid, self._run, self._options, prepare, read)
