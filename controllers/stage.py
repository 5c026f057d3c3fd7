"""What our controllers share during one run, and the solve that carries their injections."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd
from pandapower.auxiliary import pandapowerNet
from pandapower.control import BinarySearchControl, ConstControl

from gridsentry.base.errors import InputError
from gridsentry.controllers.edits import Edits, cells
from gridsentry.controllers.running_loop import in_time_series, running_loop
from gridsentry.controllers.station_control import RestingStation

if TYPE_CHECKING:
    from gridsentry.controllers.base import StageController


class Stage:
    """One run of `run_timeseries`: its clock, our controllers in their order, and their edits.

    It takes the place of the loop's `run` function, so the edits are in the net only while that solves it. No other
    controller meets them, and no abort leaves them behind.

    `row` counts steps from 0. `step` is pandapower's time step where those are increasing integers, else the row,
    and then `label` keeps what pandapower calls it. `options` are those that the run's first solve really used.
    """

    def __init__(self, net: pandapowerNet, loop: dict[str, Any], members: list[StageController]) -> None:
        # `loop` refers to the net, so keeping it would keep both alive for ever.
        labels = loop["time_steps"]
        labels = self.labels = pd.Index(labels if isinstance(labels, range) else list(labels))
        self._labels_are_steps = labels.dtype.kind in "iu" and labels.is_monotonic_increasing and labels.is_unique
        self.steps = labels if self._labels_are_steps else pd.RangeIndex(len(labels))
        self.members = members
        self.injectors = [member for member in members if member.injects]
        self.edits = Edits()
        self.row, self.step, self.label = -1, 0, None
        self.options: dict[str, Any] | None = None
        # With `initial_run` off everywhere and every controller content, pandapower would not solve at all.
        # A controller on ConstControl's level shares its solve; one on a higher level would add another.
        active = net.controller[net.controller["in_service"]]
        solves_anyway = active["initial_run"].any() or any(isinstance(one, ConstControl) for one in active["object"])
        self.solver = None if solves_anyway else members[0]
        self._wants_trial = self.had_trial = False
        self._voltages: bytes | None = None
        self._given_options: dict[str, Any] = {}
        loop["run"] = partial(self.solve, loop["run"])
        for level in loop["controller_order"]:
            for place, (controller, owner) in enumerate(level):
                if isinstance(controller, BinarySearchControl):
                    level[place] = RestingStation(controller, self.edits), owner

    def advance(self, time: Any) -> None:
        if self.row >= 0 and self.options is None and self.injectors:
            raise InputError(
                "Events and noise need the loop's `run` function. Pass `ctrl_variables` on to run_control."
            )
        self.row += 1
        self.step, self.label = (int(time), None) if self._labels_are_steps else (self.row, time)

    def solve(self, run: Callable[..., object], net: pandapowerNet, /, **options: Any) -> None:
        """Call `run` with every injection on top of what the net holds now."""
        # The loop runs the controllers already. Inside runpp they would meet the edits.
        options.pop("run_control", None)
        self._given_options, self._voltages = options, None
        self._wants_trial = self.had_trial = False
        self.edits.around(net, self._inject_and_solve, run, options)
        if self._wants_trial:
            self.had_trial = True
            self.edits.around(net, self._inject_and_solve, run, options)

    def ask_for_trial(self) -> None:
        """For an injector that first needs the results without itself: inject and solve once more, with `had_trial`."""
        self._wants_trial = True

    def lost_results(self, net: pandapowerNet) -> bool:
        """Whether a controller's own power flow, which has no injections, has replaced the last solve's results.

        It says so once, which is enough for the loop to solve again.
        """
        if self._voltages is None or self._voltages == cells(net, "res_bus", "vm_pu").tobytes():
            return False
        self._voltages = None
        return True

    def regain_results(self, net: pandapowerNet) -> None:
        """Solve again if the results were lost in `finalize_control`, after which the loop itself never does."""
        if self.lost_results(net) and in_time_series():
            running_loop()["run"](net, **self._given_options)

    def _inject_and_solve(self, net: pandapowerNet, run: Callable[..., object], options: dict[str, Any]) -> None:
        acting = [injector for injector in self.injectors if injector.inject(net, self.edits)]
        self.edits.apply(net)
        units = net["gen"].index
        try:
            run(net, **options)
        except BaseException:
            # runpp adds two generators for each DC line, and leaves them if it is interrupted.
            if len(net["gen"]) > len(units):
                net["gen"] = net["gen"].loc[units]
            raise
        finally:
            if self.options is None:
                self.options = dict(net.get("_options", {}))
        for injector in acting:
            injector.amend_results(net, self.edits)
        self._voltages = cells(net, "res_bus", "vm_pu").tobytes() if acting else None
