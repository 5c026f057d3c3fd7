"""What our controllers share during one run, and the solve that carries their injections."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pandapower.auxiliary import LoadflowNotConverged, pandapowerNet
from pandapower.control import BinarySearchControl, ConstControl

from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError
from gridsentry.controllers.edits import EditedStep, Edits, cells
from gridsentry.controllers.injection import ABILITIES, Injection
from gridsentry.controllers.running_loop import in_time_series, running_loop
from gridsentry.controllers.station_control import RestingStation
from gridsentry.controllers.three_phase.injection import THREE_PHASE_ABILITIES, ThreePhaseInjection
from gridsentry.controllers.three_phase.running import phases_of_run
from gridsentry.controllers.unit_limits import limited_delivery
from gridsentry.simulation.backgrounds import Background
from gridsentry.simulation.delivery import as_told
from gridsentry.simulation.effects import GridEffect
from gridsentry.simulation.elements import terminals
from gridsentry.simulation.events.event import Event
from gridsentry.simulation.set_points import SetPoints
from gridsentry.simulation.timetable import Act, Timetable, acts_of

if TYPE_CHECKING:
    from gridsentry.controllers.base import StageController


class Stage:
    """One run of `run_timeseries`: its clock, our controllers in their order, and their edits.

    It takes the place of the loop's `run` function, so the edits are in the net only while that solves it. No other
    controller meets them, and no abort leaves them behind.

    `row` counts steps from 0. `step` is pandapower's time step where those are increasing integers, else the row,
    and then `label` keeps what pandapower calls it.
    """

    def __init__(self, net: pandapowerNet, loop: dict[str, Any], members: list[StageController]) -> None:
        # `loop` refers to the net, so keeping it would keep both alive for ever.
        labels = loop["time_steps"]
        labels = self.labels = pd.Index(labels if isinstance(labels, range) else list(labels))
        self._labels_are_steps = labels.dtype.kind in "iu" and labels.is_monotonic_increasing and labels.is_unique
        self.steps = labels if self._labels_are_steps else pd.RangeIndex(len(labels))
        self.members = members
        self.injectors = [member for member in members if member.injects]
        self.backgrounds = [member for member in members if isinstance(member, Background)]
        self._injected = [member for member in self.injectors if isinstance(member, Background)]
        self.timetable: Timetable[Any] = Timetable(member for member in members if isinstance(member, Event))
        self.take_phases(phases_of_run(loop["run"], (member.wants_three_phases() for member in members)))
        # What the events do in this step, as of the last solve.
        self.acts: list[Act] = []
        self.row, self.step, self.label = -1, 0, None
        # With `initial_run` off everywhere and every controller content, pandapower would not solve at all.
        # A controller on ConstControl's level shares its solve; one on a higher level would add another.
        active = net.controller[net.controller["in_service"]]
        solves_anyway = active["initial_run"].any() or any(isinstance(one, ConstControl) for one in active["object"])
        self.solver = None if solves_anyway else members[0]
        self._voltages: bytes | None = None
        self._given_options: dict[str, Any] = {}
        self._edited: list[Any] = []
        self._further: Sequence[GridEffect] = ()
        loop["run"] = partial(self.solve, loop["run"])
        for level in loop["controller_order"]:
            for place, (controller, owner) in enumerate(level):
                if isinstance(controller, BinarySearchControl):
                    level[place] = RestingStation(controller, self.injection.edits), owner

    def take_phases(self, phases: int) -> None:
        self.phases, self.abilities = phases, THREE_PHASE_ABILITIES if phases == 3 else ABILITIES
        self.injection = ThreePhaseInjection() if phases == 3 else Injection()

    def advance(self, time: Any) -> None:
        if self.row >= 0 and self.injection.options is None and self.injectors:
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
        further, self._further = self._further, ()
        solve = run, options, lambda: [*self._inject(net), *further], self._amend
        is_first = self.injection.options is None
        try:
            self.injection.solve(net, *solve)
        except LoadflowNotConverged:
            if is_first:
                self._follow_phases(net)
            raise
        if is_first and self._follow_phases(net):
            self.injection.solve(net, *solve)
        self._voltages = self._sizes(net).tobytes() if self._injected or self.acts else None

    def solve_again(self, net: pandapowerNet, further: Sequence[GridEffect] = ()) -> None:
        self._further = further
        running_loop()["run"](net, **self._given_options)

    def planned(self, net: pandapowerNet, with_curves: bool) -> SetPoints:
        """This step's set points without noise and events, which the net never holds between solves."""
        planned = EditedStep(net, Edits())
        for background in self._injected if with_curves else ():
            if background.is_planned:
                background.write(self.row, planned)
        return planned

    def lost_results(self, net: pandapowerNet) -> bool:
        """Whether a controller's own power flow, which has no injections, has replaced the last solve's results.

        It says so once, which is enough for the loop to solve again.
        """
        if self._voltages is None or self._voltages == self._sizes(net).tobytes():
            return False
        self._voltages = None
        return True

    def regain_results(self, net: pandapowerNet) -> None:
        """Solve again if the results were lost in `finalize_control`, after which the loop itself never does."""
        if self.lost_results(net) and in_time_series():
            self.solve_again(net)

    def _sizes(self, net: pandapowerNet) -> Floats:
        """The buses' voltages, in the results of the power flow that ran last."""
        is_three_phase = net.get("_options", {}).get("mode") == "pf_3ph"
        return cells(net, "res_bus_3ph", "vm_a_pu") if is_three_phase else cells(net, "res_bus", "vm_pu")

    def _follow_phases(self, net: pandapowerNet) -> bool:
        """After the first solve: begin again if a user's own function has turned out to call `runpp_3ph`."""
        mode = (self.injection.options or {}).get("mode")
        if mode is None or (mode == "pf_3ph") == (self.phases == 3):
            return False
        self.take_phases(3 if mode == "pf_3ph" else 1)
        for member in self.members:
            member.begin_run(net)
        return True

    def _inject(self, net: pandapowerNet) -> list[GridEffect]:
        """Edit the net by the backgrounds and by the events that do so themselves. Return the others' effects."""
        edits = self.injection.edits
        set_points = EditedStep(net, edits)
        for background in self._injected:
            background.write(self.row, set_points)
        if not (events := self.timetable.active(self.step)):
            self.acts, self._edited = [], []
            return []
        self._edited = [one for one in events if hasattr(one, "act") and one.act(net, edits, self.step - one.start)]
        for event in self._edited:
            if not event.has_fired:
                event.fire(self.step)
        # A user's own function may pass options that only its first solve shows.
        options = self.injection.options or self._given_options
        delivery = partial(limited_delivery, options) if self.phases == 1 else as_told
        self.acts = acts_of(events, self.step, set_points, delivery)
        for event, _, changes in self.acts:
            if changes is not None and changes[0]:
                event.measure(set_points, delivery)
                event.fire(self.step)
        return [effect for act in self.acts for effect in act.effects if isinstance(effect, GridEffect)]

    def _amend(self, net: pandapowerNet) -> None:
        for event in self._edited:
            event.amend_results(net, self.injection.edits)
        for event in (act.event for act in self.acts):
            # In a part of the grid that has no supply, the event has changed nothing yet.
            if event.fired_at == self.step and event.strikes_the_grid():
                rows = net["bus"].index.get_indexer(terminals(net, event.element))
                if len(rows) and np.isnan(self._sizes(net)[rows]).all():
                    event.fire(None)
