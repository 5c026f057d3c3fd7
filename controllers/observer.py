"""The controller that hands each step's readings to the monitors."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict
from typing import Any

import pandas as pd
from pandapower.auxiliary import pandapowerNet
from pandapower.control.basic_controller import Controller
from pandapower.timeseries import OutputWriter

from gridsentry.base.arguments import real_number, whole_number
from gridsentry.base.errors import InputError
from gridsentry.base.limits import MAX_MODEL_ERROR
from gridsentry.controllers.base import StageController
from gridsentry.controllers.channel_plan import ChannelPlan, plan_channels
from gridsentry.controllers.factors import OutsideFactors
from gridsentry.controllers.meters import Meters, power_noise_mw
from gridsentry.controllers.observation import Observation
from gridsentry.monitors.kinds import is_ours, kind_of, monitor_class, named_monitors, parameters_of
from gridsentry.protocol import HOLD_STEPS, Episode, Monitor
from gridsentry.results.result import Result
from gridsentry.results.scoring import GRACE_STEPS, MAX_DELAY
from gridsentry.settings import BASELINE_STEPS, Budget, check_settings

logger = logging.getLogger(__name__)


class Observer(StageController):
    """Reads `meters` once per step, feeds a `Sentry`, and scores it against the net's events.

    `baseline_steps` defaults to half the run, and at most 500. `factors` is a table of outside series by step.
    `on_detection` is called at the end of the step, and may edit the net.
    `model_error` is the relative error of line r and x in the grid model that monitors get.
    """

    # First of all, to see the net before any profile is written, and the results before others finish.
    rank = -2
    _observation: Observation | None = None
    _in_step = False
    # Observers saved in format 1 lack these.
    alarm_budget_per_day: float | None = None
    hold_steps = HOLD_STEPS

    def __init__(
        self,
        net: pandapowerNet,
        monitors: Iterable[Monitor] | Mapping[str, Monitor] | None = None,
        meters: Meters | str | Sequence[str] = "voltage",
        *,
        baseline_steps: int | None = None,
        alarm_budget_per_1000: float | None = None,
        alarm_budget_per_day: float | None = None,
        hold_steps: int = HOLD_STEPS,
        seed: int = 0,
        factors: pd.DataFrame | None = None,
        on_detection: Callable[[Episode], object] | None = None,
        keep_steps: int | None = None,
        max_delay: int = MAX_DELAY,
        grace_steps: int = GRACE_STEPS,
        step_seconds: float | None = None,
        model_error: float = 0.0,
    ) -> None:
        self.monitors = named_monitors(monitors)
        stated_baseline = BASELINE_STEPS if baseline_steps is None else baseline_steps
        check_settings(len(self.monitors), stated_baseline, seed, keep_steps, hold_steps)
        Budget(alarm_budget_per_1000, alarm_budget_per_day, step_seconds)
        self.alarm_budget_per_day, self.hold_steps = alarm_budget_per_day, hold_steps
        self.meters = meters if isinstance(meters, Meters) else Meters(meters)
        # Fixed now, because a profile leaves other loads behind for the next run.
        self.power_noise_mw = power_noise_mw(net)
        self.baseline_steps, self.alarm_budget_per_1000, self.seed = baseline_steps, alarm_budget_per_1000, seed
        self.factors = None if factors is None else OutsideFactors(factors)
        self.on_detection, self.keep_steps = on_detection, keep_steps
        self.max_delay = whole_number("max_delay", max_delay, minimum=1)
        self.grace_steps = whole_number("grace_steps", grace_steps, minimum=0)
        self.step_seconds = None if step_seconds is None else real_number("step_seconds", step_seconds, above=0)
        self.model_error = real_number("model_error", model_error, minimum=0, maximum=MAX_MODEL_ERROR)
        self.plan_channels(net)
        if "output_writer" not in net:
            # pandapower's default writer would leave pickles in the shared temporary folder.
            OutputWriter(net, log_variables=[])
        super().__init__(net)

    def plan_channels(self, net: pandapowerNet) -> ChannelPlan:
        """The channels that a run on `net` would have, with their noise."""
        outside = self.factors.names if self.factors else []
        monitors, has_callback = self.monitors.values(), self.on_detection is not None
        return plan_channels(net, self.meters, monitors, outside, self.power_noise_mw, self.seed, has_callback)

    @property
    def steps_seen(self) -> int:
        return self._observation.steps_seen if self._observation else 0

    def result(self) -> Result:
        """The latest run, as far as it got."""
        if (observation := self._observation) is None:
            raise InputError("This observer has seen no step yet. Call run_timeseries(net, ...) first.")
        return observation.result()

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
