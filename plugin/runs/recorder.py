"""From a run's true values, through the instruments, to a `Sentry` and its result."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from copy import deepcopy
from threading import RLock
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Flags, Floats
from gridsentry.base.limits import MAX_READINGS, check_limit
from gridsentry.base.logs import StepLog
from gridsentry.base.notes import warn
from gridsentry.grid.model import GridModel
from gridsentry.protocol import Episode, Monitor
from gridsentry.results.records import right_diagnosis
from gridsentry.results.result import Result
from gridsentry.runs.observing import Observing
from gridsentry.sentry import Sentry
from gridsentry.settings import default_baseline_steps
from gridsentry.simulation.channel_plan import ChannelPlan
from gridsentry.simulation.effects import MeterEffect, MeterReplay
from gridsentry.simulation.elements import buses_of_elements
from gridsentry.simulation.events.event import Event
from gridsentry.simulation.instruments import Instruments
from gridsentry.simulation.layout import layout_tables
from gridsentry.simulation.tables import Grid, channel_names
from gridsentry.simulation.tampering import Tamperer, Tampering
from gridsentry.simulation.timetable import Timetable

if TYPE_CHECKING:
    from gridsentry.location.response import Responses

logger = logging.getLogger(__name__)

# The longest block of steps.
MOST_STEPS = 512


class Truths(NamedTuple):
    """The true values of all channels, with a row for each of some steps. Only a single step has a `label`."""

    steps: range
    values: Floats
    solved: Flags
    tampering: Tampering | None = None
    label: Any = None
    # The channels that the recorder's `state_names` name.
    state: Floats | None = None


class Recorder:
    """One run of the `steps`, which a run's loop may call by other `labels`. `result` may be called from any thread."""

    def __init__(
        self,
        observing: Observing,
        plan: ChannelPlan,
        grid: Grid,
        events: Sequence[Event],
        steps: pd.Index,
        labels: pd.Index,
        model: GridModel | None,
        locate: bool | Responses,
    ) -> None:
        self._locate = locate if observing.monitors else False
        self._observing, self.plan, self._events, self._steps = observing, plan, events, steps
        self._baseline_steps = observing.baseline_steps or default_baseline_steps(len(steps))
        if observing.monitors and self._baseline_steps >= len(steps):
            warn(logger, "All %d steps are baseline, so nothing can be detected.", len(steps))
        kept_steps = min(len(steps), observing.keep_steps or len(steps))
        check_readings(kept_steps, len(plan.channels))
        self._outside = observing.factors.by_step(steps, labels) if observing.factors else None
        self.tamperer = Tamperer(plan.meters)
        lags = [lag for event in events for lag in check_meters(event, self.tamperer)]
        longest_lag = min(max(lags, default=0), len(steps))
        check_limit("readings to replay", longest_lag * len(plan.channels), MAX_READINGS, "Shorten `lag_steps`.")
        self._instruments = Instruments(
            plan.channels, plan.errors, observing.seed, plan.factors, observing.meters.factor_every, longest_lag
        )
        self._elements = buses_of_elements(grid)
        self._layout = layout_tables(grid, self._elements)
        self.state_names = (
            channel_names(grid, [("bus", "vm_pu"), ("bus", "va_degree")]) if model and observing.grid_readers() else []
        )
        self._true_state = StepLog((len(self.state_names),), observing.keep_steps and observing.keep_steps + MOST_STEPS)
        # A level stated against the signal is known only at the baseline's end, so steps wait here until then.
        self._waiting: list[tuple[Truths, Floats | None]] | None = [] if plan.errors.needs_baseline else None
        self._timetable = Timetable(events)
        self._lock = RLock()
        self._rows = 0
        # The readings of the last step, unless they have to wait, and the detections that the last steps opened.
        self.latest: Floats | None = None
        self.opened: list[Episode] = []
        self._operations: pd.DataFrame | None = None
        self.use_model(model)

    @property
    def steps_seen(self) -> int:
        return self._rows if self._waiting else self._sentry.steps_seen

    def new_sentry(self, deviations: Floats) -> Sentry:
        """One that takes the monitors over from this run, for other readings of its channels."""
        return self._new_sentry(self._observing.monitors, deviations)

    def use_model(self, model: GridModel | None) -> None:
        """Only before the first step."""
        with self._lock:
            self._model = model
            self._sentry = self._new_sentry(self._observing.monitors, self.plan.errors.noise.known)

    def know_operations(self, operations: pd.DataFrame) -> None:
        """Only before the first step."""
        self._operations = operations
        self.use_model(self._model)

    def record(self, truths: Truths) -> None:
        """Take the next steps, at most `MOST_STEPS`. The columns of outside factors are filled in here."""
        with self._lock:
            self.opened = self._record(truths)
        if self._observing.on_detection:
            for episode in self.opened:
                self._observing.on_detection(episode)

    def acting(self) -> list[dict[str, Any]]:
        """The truth of the events that acted in the last step."""
        step = self._steps[self._rows - 1]
        rows = (event.truth() for event in self._timetable.active(step))
        return [
            row | {"diagnosis": row["diagnosis"] or right_diagnosis(row["kind"])}
            for row in rows
            if row and (row["stop"] is None or step < row["stop"])
        ]

    def result(self) -> Result:
        with self._lock:
            return self._result()

    def _record(self, truths: Truths) -> list[Episode]:
        rows = slice(self._rows, self._rows + len(truths.steps))
        if self._outside is not None:
            truths.values[:, len(self.plan.own) :] = self._outside[rows]
        truths.values[~truths.solved] = np.nan
        if truths.state is not None:
            self._true_state.write_rows(rows.start, truths.state)
        waits = self._waiting is not None and self.plan.errors.readings_wait
        readings = None if waits else self._instruments.read(truths.values, truths.tampering)
        self.latest = None if readings is None else readings[-1]
        if self._waiting is None:
            assert readings is not None
            self._rows = rows.stop
            return _update(self._sentry, truths, readings)
        self._waiting.append((truths, readings))
        self._rows = rows.stop
        if self._rows < self._baseline_steps:
            return []
        # An interruption must find either all steps waiting, with the instruments as they were, or none.
        instruments = deepcopy(self._instruments)
        sentry, opened = self._read_waiting(self._observing.monitors, instruments)
        self._sentry, self._instruments, self._waiting = sentry, instruments, None
        return opened

    def _read_waiting(self, monitors: Mapping[str, Monitor], instruments: Instruments) -> tuple[Sentry, list[Episode]]:
        waiting = self._waiting or []
        baseline = np.concatenate([truths.values for truths, _ in waiting])[: self._baseline_steps]
        sentry, opened = self._new_sentry(monitors, instruments.calibrate(baseline)), []
        for truths, readings in waiting:
            read = instruments.read(truths.values, truths.tampering) if readings is None else readings
            opened += _update(sentry, truths, read)
        return sentry, opened

    def _result(self) -> Result:
        observing, sentry = self._observing, self._sentry
        if self._waiting:
            # Copies, because the monitors may serve another run by now.
            sentry, _ = self._read_waiting(deepcopy(observing.monitors), deepcopy(self._instruments))
        seen = sentry.steps_seen
        end = self._steps[seen - 1] + 1 if seen else -np.inf
        truths = [
            (event, row if row and row["start"] < end else None) for event in self._events for row in [event.truth()]
        ]
        # An event that never settles changes to the end.
        rows = [row if row["last_change"] is not None else row | {"last_change": end} for _, row in truths if row]
        result = sentry.result(
            pd.DataFrame(rows),
            max_delay=observing.max_delay,
            grace_steps=observing.grace_steps,
            step_seconds=observing.step_seconds,
        )
        result.summary["locate"] = bool(self._locate)
        result.summary["complete"] = seen == len(self._steps)
        for event, row in truths if result.summary["complete"] else ():
            if row is None:
                warn(logger, "%s on %s never fired, and is left out of the truth.", event.kind, event.element)
            elif self._steps.get_loc(row["start"]) < self._baseline_steps and observing.monitors:
                warn(logger, "%s on %s starts in the baseline, and is learnt as normal.", event.kind, event.element)
        result.tables |= self._layout
        _drop_unmoved(result, self.plan.watched)
        if self.state_names:
            steps = result.measurements.index
            state = self._true_state.read(range(seen - len(steps), seen))
            result.tables["true_state"] = pd.DataFrame(state, steps, self.state_names, copy=False)
        return result

    def _new_sentry(self, monitors: Mapping[str, Monitor], deviations: Floats) -> Sentry:
        observing = self._observing
        return Sentry(
            monitors,
            self.plan.channels,
            baseline_steps=self._baseline_steps,
            alarm_budget_per_1000=observing.alarm_budget_per_1000,
            alarm_budget_per_day=observing.alarm_budget_per_day,
            step_seconds=observing.step_seconds,
            hold_steps=observing.hold_steps,
            grid=self._model,
            noise=deviations,
            seed=observing.seed,
            keep_steps=observing.keep_steps,
            factors=self.plan.shared_factors,
            elements=self._elements,
            operations=self._operations,
            locate=self._locate,
        )


def check_readings(kept_steps: int, channels: int) -> None:
    check_limit("readings", kept_steps * channels, MAX_READINGS, "Set keep_steps, or use fewer meters.")


def check_meters(event: Event, tamperer: Tamperer) -> list[int]:
    """Refuse an event on meters that are not there. Return how far back its replays reach."""
    event.check_meters(tamperer.meters)
    effects = [effect for effect in event.first_effects() if isinstance(effect, MeterEffect)]
    for effect in effects:
        tamperer.columns(effect.channels)
    return [effect.lag_steps for effect in effects if isinstance(effect, MeterReplay)]


def _update(sentry: Sentry, truths: Truths, readings: Floats) -> list[Episode]:
    if len(truths.steps) > 1:
        return sentry.update_block(truths.steps, readings, truths.solved)
    return sentry.update(truths.steps[0], readings[0] if truths.solved[0] else None, truths.label)


def _drop_unmoved(result: Result, statuses: tuple[str, ...]) -> None:
    if statuses:
        readings = result.measurements[list(statuses)]
        unmoved = readings.columns[~(readings.max() > readings.min())]
        result.measurements = result.measurements.drop(columns=unmoved)
        if "noise" in result.tables:
            result.tables["noise"] = result.tables["noise"].drop(unmoved)
