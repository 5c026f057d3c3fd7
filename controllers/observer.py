"""The controller that hands each step's readings to the monitors."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import asdict
from itertools import chain
from typing import Any

from pandapower.auxiliary import pandapowerNet
from pandapower.control.basic_controller import Controller
from pandapower.timeseries import OutputWriter

from gridsentry.base.errors import InputError
from gridsentry.controllers.base import StageController
from gridsentry.controllers.observation import Observation
from gridsentry.controllers.site import NetSite, is_open_to_users
from gridsentry.controllers.three_phase.site import ThreePhaseSite, names_phases
from gridsentry.monitors.kinds import is_ours, kind_of, monitor_class, parameters_of
from gridsentry.results.result import Result
from gridsentry.runs.observing import Observing
from gridsentry.runs.recorder import Recorder
from gridsentry.simulation.channel_plan import ChannelPlan
from gridsentry.simulation.factors import OutsideFactors
from gridsentry.simulation.meters import Meters

logger = logging.getLogger(__name__)


class Observer(Observing, StageController):
    """Reads `meters` once per step, feeds a `Sentry`, and scores it against the net's events.

    `baseline_steps` defaults to half the run, and at most 500. `factors` is a table of outside series by step.
    `on_detection` is called at the end of the step, and may edit the net.
    `model_error` is the relative error of line r and x in the grid model that monitors get.
    With `locate`, each change is matched against the signatures of that model.
    """

    # First of all, to see the net before any profile is written, and the results before others finish.
    rank = -2
    _observation: Observation | None = None
    _in_step = False

    def _join(self, net: pandapowerNet) -> None:
        self.plan_channels(net, 3 if self.wants_three_phases() else 1)
        if "output_writer" not in net:
            # pandapower's default writer would leave pickles in the shared temporary folder.
            OutputWriter(net, log_variables=[])
        StageController.__init__(self, net)

    def plan_channels(self, net: pandapowerNet, phases: int = 1) -> ChannelPlan:
        """The channels that a run on `net` would have, with their noise."""
        site = ThreePhaseSite if phases == 3 else NetSite
        return self.plan(site(net, with_controllers=True), is_open=is_open_to_users(net))

    def wants_three_phases(self) -> bool:
        meters, levels = self.meters, [one for one in vars(self.meters).values() if isinstance(one, Mapping)]
        channels = [] if isinstance(meters.channels, str) else meters.channels
        return any(map(names_phases, chain(channels, meters.factors, self.monitors_factors(), *levels)))

    @property
    def steps_seen(self) -> int:
        return self._observation.recorder.steps_seen if self._observation else 0

    @property
    def recorder(self) -> Recorder:
        if (observation := self._observation) is None:
            raise InputError("This observer has seen no step yet. Call run_timeseries(net, ...) first.")
        return observation.recorder

    def result(self) -> Result:
        """The latest run, as far as it got."""
        return self.recorder.result()

    def begin_run(self, net: pandapowerNet) -> None:
        try:
            self._observation = Observation(net, self, self._stage)
        except BaseException:
            # The result of the run before must not pass for this one's.
            self._observation = None
            raise

    def time_step(self, net: pandapowerNet, time: Any) -> None:
        super().time_step(net, time)
        self._in_step = True

    def finalize_control(self, net: pandapowerNet) -> None:
        # pandapower calls this only for a step that was solved.
        if self._in_step and self._observation:
            self._stage.regain_results(net)
            self._observation.snapshot(net)

    def finalize_step(self, net: pandapowerNet, time: Any) -> None:
        self._in_step = False
        if self._observation:
            self._observation.record(net)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"on_detection": None}

    def __deepcopy__(self, memo: dict[int, Any]) -> Observer:
        """The copy calls the same callback, unless that belongs to a controller, which is copied with the net."""
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__setstate__(deepcopy(self.__getstate__(), memo))
        callback = self.on_detection
        of_controller = isinstance(getattr(callback, "__self__", callback), Controller)
        twin.on_detection = deepcopy(callback, memo) if of_controller else callback
        return twin

    def to_dict(self) -> dict[str, Any]:
        left_out = [f"the monitor {name!r}" for name, monitor in self.monitors.items() if not is_ours(monitor)]
        left_out += ["the callback"] * bool(self.on_detection) + ["the logs"] * bool(self._observation)
        if left_out:
            logger.warning("The observer is saved without %s.", " and ".join(left_out))
        return self.__getstate__() | {
            "monitors": [
                {"name": name, "kind": kind_of(monitor), "parameters": parameters_of(monitor)}
                for name, monitor in self.monitors.items()
                if is_ours(monitor)
            ],
            "locate": bool(self.locate),
            "meters": asdict(self.meters),
            "factors": self.factors.to_dict() if self.factors else None,
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Observer:
        observer = super().from_dict(saved)
        observer.monitors = {one["name"]: monitor_class(one["kind"])(**one["parameters"]) for one in saved["monitors"]}
        observer.meters = Meters(**saved["meters"])
        observer.factors = OutsideFactors.from_dict(saved["factors"]) if saved["factors"] else None
        observer.on_detection = None
        return observer
