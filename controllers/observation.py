"""One run as an `Observer` sees it: from the net's tables, through the instruments, to a `Sentry`."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from copy import deepcopy
from threading import RLock
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pandapower.auxiliary import pandapowerNet

from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError
from gridsentry.base.limits import MAX_READINGS, check_limit
from gridsentry.base.logs import StepLog
from gridsentry.controllers.elements import buses_of_elements
from gridsentry.controllers.event import Event
from gridsentry.controllers.layout import layout_tables
from gridsentry.controllers.meter_events import MeterEvent
from gridsentry.controllers.meters import find_channels
from gridsentry.controllers.model import NominalGrid
from gridsentry.controllers.readout import Readout
from gridsentry.controllers.stage import Stage
from gridsentry.protocol import Episode, Monitor
from gridsentry.results.result import Result
from gridsentry.sentry import Sentry
from gridsentry.settings import default_baseline_steps
from gridsentry.simulation.instruments import Instruments, Tampering

if TYPE_CHECKING:
    from gridsentry.controllers.observer import Observer

logger = logging.getLogger(__name__)


class Observation:
    """`snapshot` after the step's last solve, if there was one; `record` at the end of every step."""

    def __init__(self, net: pandapowerNet, observer: Observer, stage: Stage) -> None:
        self._observer, self._stage = observer, stage
        self._baseline_steps = observer.baseline_steps or default_baseline_steps(len(stage.steps))
        if observer.monitors and self._baseline_steps >= len(stage.steps):
            logger.warning("All %d steps are baseline, so nothing can be detected.", len(stage.steps))
        plan = self._plan = observer.plan_channels(net)
        kept_steps = min(len(stage.steps), observer.keep_steps or len(stage.steps))
        check_limit("readings", kept_steps * len(plan.channels), MAX_READINGS, "Set keep_steps, or use fewer meters.")
        self._readout = Readout(plan.own, len(plan.channels))
        self._outside = observer.factors.by_step(stage.steps, stage.labels) if observer.factors else None
        self._instruments = Instruments(
            plan.channels, plan.errors, observer.seed, plan.factors, observer.meters.factor_every
        )
        self._events = sorted((one for one in stage.members if isinstance(one, Event)), key=lambda one: one.index)
        self._meter_events = [event for event in self._events if isinstance(event, MeterEvent)]
        for event in self._meter_events:
            event.check_meters(self._plan.meters)
        self._elements = buses_of_elements(net)
        self._layout = layout_tables(net, self._elements)
        self._grid, self._state_names = None, []
        if any(getattr(monitor, "reads_grid", False) for monitor in observer.monitors.values()):
            self._grid = NominalGrid(net, observer.model_error, observer.seed)
            self._state_names = find_channels(net, ["bus.*.vm_pu", "bus.*.va_degree"])
        self._state_readout = Readout(self._state_names, len(self._state_names))
        self._true_state = StepLog((len(self._state_names),), observer.keep_steps)
        # A level stated against the signal is known only at the baseline's end, so steps wait here until then.
        self._waiting: list[tuple[int, Any, Floats, Tampering | None]] | None = (
            [] if plan.errors.needs_baseline else None
        )
        self._sentry = self._new_sentry(observer.monitors, plan.errors.noise.known)
        # `result` may be called from another thread.
        self._lock = RLock()
        self.steps_seen = 0
        self._snapshot: tuple[Floats, Tampering | None] | None = None

    def snapshot(self, net: pandapowerNet) -> None:
        options = net.get("_options", {})
        if not options.get("ac", True) or options.get("mode") == "pf_3ph":
            raise InputError("The meters need a balanced AC power flow. Use runpp or fast_power_flow as `run`.")
        tampering = None
        for event in self._meter_events:
            if event.is_active():
                count = len(self._plan.meters)
                tampering = tampering or Tampering(self._plan.meters, np.zeros(count), np.zeros(count, bool))
                event.tamper(net, tampering, self._stage.step - event.start)
                event.mark_fired()
        self._snapshot = self._readout.results(net), tampering
        if self._state_names:
            with self._lock:
                self._true_state.write(self._stage.row, self._state_readout.results(net))

    def record(self, net: pandapowerNet) -> None:
        with self._lock:
            opened = self._record(net)
        if self._observer.on_detection:
            for episode in opened:
                self._observer.on_detection(episode)

    def result(self) -> Result:
        with self._lock:
            return self._result()

    def _record(self, net: pandapowerNet) -> list[Episode]:
        stage = self._stage
        if not self.steps_seen and self._grid and self._grid.follow(stage.options):
            self._sentry = self._new_sentry(self._observer.monitors, self._plan.errors.noise.known)
        true, tampering = self._snapshot or (self._readout.blank(), None)
        if solved := self._snapshot is not None:
            self._readout.add_statuses(net, true, stage.injectors)
            if self._outside is not None:
                true[len(self._plan.own) :] = self._outside[stage.row]
        self._snapshot, self.steps_seen = None, stage.row + 1
        if self._waiting is None:
            readings = self._instruments.read(true[None], tampering)[0]
            return self._sentry.update(stage.step, readings if solved else None, stage.label)
        self._waiting.append((stage.step, stage.label, true, tampering))
        if len(self._waiting) == self._baseline_steps:
            self._sentry, self._waiting = self._read_waiting(self._observer.monitors, self._instruments), None
        return []

    def _result(self) -> Result:
        observer, sentry = self._observer, self._sentry
        if self._waiting:
            # Copies, because the monitors may serve another run by now.
            sentry = self._read_waiting(deepcopy(observer.monitors), deepcopy(self._instruments))
        truths = [(event, event.truth()) for event in self._events]
        truth = pd.DataFrame([row for _, row in truths if row])
        result = sentry.result(
            truth, max_delay=observer.max_delay, grace_steps=observer.grace_steps, step_seconds=observer.step_seconds
        )
        seen = result.summary["steps"]
        result.summary["complete"] = seen == len(self._stage.steps)
        for event, row in truths if result.summary["complete"] else ():
            if row is None:
                logger.warning("%s on %s never fired, and is left out of the truth.", event.kind, event.element)
            elif self._stage.steps.get_loc(row["start"]) < self._baseline_steps and observer.monitors:
                logger.warning("%s on %s starts in the baseline, and is learnt as normal.", event.kind, event.element)
        result.tables |= self._layout
        _drop_unmoved(result, self._plan.watched)
        if self._state_names:
            steps = result.measurements.index
            state = self._true_state.read(range(seen - len(steps), seen))
            result.tables["true_state"] = pd.DataFrame(state, steps, self._state_names, copy=False)
        return result

    def _read_waiting(self, monitors: Mapping[str, Monitor], instruments: Instruments) -> Sentry:
        waiting = self._waiting or []
        sentry = self._new_sentry(monitors, instruments.calibrate(np.array([true for _, _, true, _ in waiting])))
        for step, label, true, tampering in waiting:
            readings = instruments.read(true[None], tampering)[0]
            sentry.update(step, None if np.isnan(true).all() else readings, label)
        return sentry

    def _new_sentry(self, monitors: Mapping[str, Monitor], deviations: Floats) -> Sentry:
        observer = self._observer
        return Sentry(
            monitors,
            self._plan.channels,
            baseline_steps=self._baseline_steps,
            alarm_budget_per_1000=observer.alarm_budget_per_1000,
            alarm_budget_per_day=observer.alarm_budget_per_day,
            step_seconds=observer.step_seconds,
            hold_steps=observer.hold_steps,
            grid=self._grid.model if self._grid else None,
            noise=deviations,
            seed=observer.seed,
            keep_steps=observer.keep_steps,
            factors=self._plan.shared_factors,
            elements=self._elements,
        )


def _drop_unmoved(result: Result, statuses: tuple[str, ...]) -> None:
    if statuses:
        readings = result.measurements[list(statuses)]
        unmoved = readings.columns[~(readings.max() > readings.min())]
        result.measurements = result.measurements.drop(columns=unmoved)
        if "noise" in result.tables:
            result.tables["noise"] = result.tables["noise"].drop(unmoved)
