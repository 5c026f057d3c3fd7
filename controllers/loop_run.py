"""A run in pandapower's own time-series loop, which can be taken a step at a time."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pandapower.auxiliary import pandapowerNet
from pandapower.timeseries.run_time_series import init_time_series, run_time_step

from gridsentry.base.errors import InputError
from gridsentry.controllers.backgrounds import Injected, Written
from gridsentry.controllers.base import StageController, adopt
from gridsentry.controllers.event import Event as EventController
from gridsentry.controllers.injection import ABILITIES
from gridsentry.controllers.loop import explaining_failures
from gridsentry.controllers.observer import Observer
from gridsentry.controllers.site import controlled_cells
from gridsentry.controllers.three_phase.injection import THREE_PHASE_ABILITIES, check_effect
from gridsentry.controllers.three_phase.running import phases_of_run
from gridsentry.runs.observing import Observing
from gridsentry.runs.recorder import Recorder
from gridsentry.simulation.abilities import check_event
from gridsentry.simulation.backgrounds import Background, HeldSetPoints
from gridsentry.simulation.cells import cell_of, set_point_cells
from gridsentry.simulation.channel_plan import ChannelPlan
from gridsentry.simulation.events.event import Event


class LoopRun:
    """As an `EngineRun`, with each background and event as a controller beside the net's own."""

    def __init__(
        self, net: pandapowerNet, steps: int, run: Callable[..., None], options: dict[str, Any], is_open: bool = False
    ) -> None:
        self.grid, self._steps = net, steps
        self._options = {"run": explaining_failures(run), "check_controllers": False, **options}
        self._has_other_controllers = bool(net.controller["in_service"].any())
        self._controlled = controlled_cells(net) if is_open else {}
        self._phases = phases_of_run(run, ())
        self._held: Any = adopt(net, HeldSetPoints(net), Written) if is_open else None
        self._loop: dict[str, Any] | None = None
        self._row = 0

    def add(self, part: Background | Event) -> None:
        adapter: type[StageController] = EventController
        if isinstance(part, Background):
            adapter = Written if part.rank < 0 else Injected
        else:
            abilities = THREE_PHASE_ABILITIES if self._phases == 3 else ABILITIES
            for effect in check_event(part, abilities, self.grid, self._steps):
                check_effect(effect)
        adopt(self.grid, part, adapter)

    def observe(self, observing: Observing) -> ChannelPlan:
        if self._phases == 3:
            observing.refuse_grid_readers()
        self._observer = adopt(self.grid, observing, Observer)
        return self._observer.plan_channels(self.grid, self._phases)

    def begin(self) -> None:
        """pandapower's loop begins with its first step."""

    @property
    def recorder(self) -> Recorder:
        return self._observer.recorder

    @property
    def steps_done(self) -> int:
        return self._observer.steps_seen

    def check_cells(self, names: Iterable[str]) -> None:
        names = list(names)
        set_point_cells(self.grid, names, None)
        self._refuse_controlled(names)

    def hold(self, values: Mapping[str, float]) -> None:
        self._refuse_controlled(values)
        self._held.hold(self.grid, values)

    def _refuse_controlled(self, names: Iterable[str]) -> None:
        for name in names if self._controlled else ():
            if (controller := self._controlled.get(cell_of(str(name).lower()))) is not None:
                raise InputError(
                    f"The grid's {type(controller).__name__} writes {name!r}, and would undo the set point in every "
                    "step. Take that controller out of the scenario or the grid."
                )

    def advance(self, steps: int) -> None:
        try:
            self._loop = self._loop or init_time_series(self.grid, range(self._steps), True, False, **self._options)
            for self._row in range(self._row, self._row + steps):  # noqa: B020
                run_time_step(self.grid, self._row, self._loop, **self._options)
            self._row += bool(steps)
        except Exception as error:
            if isinstance(error, InputError | MemoryError) or not self._has_other_controllers:
                raise
            raise InputError(
                f"The run failed at step {self.steps_done} with {type(error).__name__}: {error}. "
                "Check that the controllers saved in the grid work in pandapower's run_timeseries."
            ) from error
