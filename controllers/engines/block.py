"""The `block` engine: a balanced pandapower net, many steps at once, on the equations of the fast power flow."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from pandapower.auxiliary import pandapowerNet

from gridsentry.base.arrays import Flags, Floats, Integers
from gridsentry.base.threads import single_thread
from gridsentry.controllers.attack import Attacker
from gridsentry.controllers.edits import cells
from gridsentry.controllers.engines.net_engine import NetEngine
from gridsentry.controllers.injection import ABILITIES, Demand, Injection, write_effects
from gridsentry.controllers.model import shared_model
from gridsentry.controllers.power_flow.flow import fast_power_flow, solve_steps
from gridsentry.controllers.power_flow.inputs import varies_freely
from gridsentry.controllers.readout import Readout
from gridsentry.controllers.unit_limits import limited_delivery
from gridsentry.grid.model import GridModel
from gridsentry.simulation.effects import GridEffect, VoltageShift
from gridsentry.simulation.engine import Block, Solution
from gridsentry.simulation.set_points import SetPoints

# Fewer steps than this are quicker one by one.
FEWEST_AT_ONCE = 3


class BlockEngine(NetEngine):
    """`options` are those of `runpp`.

    Of some steps that differ only in their powers, the first is solved in the net, just as in pandapower's loop. That
    gives the model on which the others are solved together. One that fails there has its own turn in the net.
    """

    def __init__(self, net: pandapowerNet, options: dict[str, Any]) -> None:
        super().__init__(net, options, fast_power_flow, Injection())
        self.abilities = ABILITIES._replace(delivery=partial(limited_delivery, options))

    def model(self, model_error: float, seed: int) -> GridModel:
        return shared_model(self.grid, model_error, seed, self._options)

    def start(self, channels: Sequence[str], meters: int) -> None:
        super().start(channels, meters)
        self._meters = channels[:meters]
        self._readout = Readout(channels, len(channels))

    def check(self, effect: GridEffect) -> None:
        if isinstance(effect, VoltageShift):
            self._attacker.check(effect)

    def _solve(self, block: Block) -> Solution:
        return self._solve_for(block, self._readout)

    def _shifted(self, block: Block, shifts: Sequence[VoltageShift]) -> Floats:
        change, attacker = np.zeros((block.steps, self._width)), self._attacker
        for rows in block.stretches(_with_effects(block)[0], varies_freely):
            states, solved, _ = self._solve_for(block.during(rows), attacker.state)
            if solved.any():
                attacker.follow(self.grid, self._injection.edits, self._injection.options)
                change[rows, : len(self._meters)] = attacker.offsets(states, [one.during(rows) for one in shifts])
        return change

    @cached_property
    def _attacker(self) -> Attacker:
        return Attacker(self.grid, self._meters)

    def _solve_for(self, block: Block, readout: Readout) -> Solution:
        solution = self._unsolved(block.steps, len(readout.blank()))
        if block.steps <= FEWEST_AT_ONCE:
            for row in range(block.steps):
                self._in_net(block, row, partial(_read, readout, solution, row))
            return solution
        inputs, demands = _with_effects(block)
        with single_thread():
            for rows in block.stretches(inputs, varies_freely):
                self._solve_alike(block, inputs, demands, np.arange(rows.start, rows.stop), readout, solution)
        return solution

    def _solve_alike(
        self,
        block: Block,
        inputs: SetPoints,
        demands: list[Demand],
        rows: Integers,
        readout: Readout,
        solution: Solution,
    ) -> None:
        pays = True

        def read(net: pandapowerNet) -> None:
            nonlocal pays
            _read(readout, solution, first, net)
            if pays and len(rows) >= FEWEST_AT_ONCE:
                chosen = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else rows
                values, solved = self._at_once(net, inputs, demands, chosen, readout)
                pays = solved.sum() >= FEWEST_AT_ONCE
                solution.values[chosen], solution.solved[chosen] = values, solved
                solution.values[rows[~solved]], solution.supplied[rows[solved]] = np.nan, solution.supplied[first]

        while len(rows):
            first, rows = rows[0], rows[1:]
            self._in_net(block, first, read)
            rows = rows[~solution.solved[rows]]

    def _at_once(
        self, net: pandapowerNet, inputs: SetPoints, demands: list[Demand], rows: slice | Integers, readout: Readout
    ) -> tuple[Floats | float, Flags]:
        """With the edits of a like step still in the net."""
        steps = len(np.arange(inputs.steps)[rows])
        columns = {key: values[rows].T for key, values in inputs.written.items() if varies_freely(*key)}
        if helpers := [np.broadcast_to(one.power_mva, inputs.steps)[rows] for one in demands if one.load is None]:
            for column, part in (("ps_mw", np.real), ("qs_mvar", np.imag)):
                own = cells(net, "ward", column)[: -len(helpers), None].repeat(steps, axis=1)
                columns["ward", column] = np.vstack([own, part(helpers)])
        # The results of a faulted line are made of all its stand-in's.
        wanted = None if self._injection.has_faults else readout.wanted
        results, solved = solve_steps(net, columns, steps, wanted)
        if not solved.any():
            return np.nan, solved
        self._injection.show_faulted_lines(net, _Results(net, self._injection, results))
        return readout.of_steps(net, results, steps), solved


class _Results:
    """The fast power flow's arrays of columns, rows and steps."""

    def __init__(self, net: pandapowerNet, injection: Injection, results: dict[str, Floats]) -> None:
        self._net, self._edits, self._results = net, injection.edits, results

    def helper(self, table: str, place: int, column: str) -> Floats:
        return self._column(table, column)[self._edits.helper_row(self._net, table, place)]

    def write(self, table: str, column: str, rows: Any, values: Any) -> None:
        self._column(table, column)[rows] = values

    def _column(self, table: str, column: str) -> Floats:
        return self._results[table][self._net[f"res_{table}"].columns.get_loc(column)]


def _read(readout: Readout, solution: Solution, row: int, net: pandapowerNet) -> None:
    solution.values[row], solution.solved[row] = readout.results(net), True
    solution.supplied[row] = ~np.isnan(cells(net, "res_bus", "vm_pu"))


def _with_effects(block: Block) -> tuple[SetPoints, list[Demand]]:
    inputs = block.set_points.copy() if block.effects else block.set_points
    return inputs, write_effects(inputs, block.effects)
