"""The online loop: every power-flow tool, recording and live feed reaches the monitors through `Sentry`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from threading import RLock
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakValueDictionary

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.linalg.blas import ddot

from gridsentry.base.arguments import whole_number
from gridsentry.base.arrays import Flags, Floats
from gridsentry.base.errors import InputError
from gridsentry.base.logs import StepLog, StepRecord
from gridsentry.base.seeds import random_stream
from gridsentry.base.threads import single_thread
from gridsentry.channels import element_of, is_status, select_channels
from gridsentry.conditioning.clock import seconds_of
from gridsentry.conditioning.conditioner import Conditioner
from gridsentry.feed import Feed
from gridsentry.monitors.kinds import factors_of, named_monitors
from gridsentry.noise import NoiseSpec, stated_noise
from gridsentry.protocol import HOLD_STEPS, Context, Episode, Monitor
from gridsentry.readings import ChannelOrder
from gridsentry.results.records import HITS
from gridsentry.results.result import Result, run_facts
from gridsentry.results.scoring import GRACE_STEPS, MAX_DELAY, Scorer, detection_table, hit_table
from gridsentry.settings import BASELINE_STEPS, Budget, check_settings, checked_channels
from gridsentry.watch import Watch

if TYPE_CHECKING:
    from gridsentry.grid.model import GridModel
    from gridsentry.location.locator import Locator
    from gridsentry.location.response import Responses

# No meter reads more. Loggers write such numbers for "no value", and their squares overflow.
MAX_READING = 1e30
# The Sentry that each monitor serves, by the monitor's id: users' monitors need not be hashable or take attributes.
_SERVED: WeakValueDictionary[int, Sentry] = WeakValueDictionary()
_HANDOVER = RLock()


class Sentry:
    """Feeds steps to monitors, raises their alarms, and logs it all.

    `noise` states the meters' standard deviations, by quantity, channel or pattern. `factors` names the
    channels that are possible causes and not meters. `elements` says which element stands for another in a
    finding, such as {"load.97": "bus.116"}. `keep_steps` bounds the per-step logs; counts stay exact.
    `operations` has a row for a status and a column for a meter: how far one step of that status moves it.
    With `locate`, each change is matched against the signatures of the `grid`, or of a three-phase grid's `Responses`.

    A monitor serves one Sentry at a time. Once another takes it, this one keeps its result and takes no more steps.
    """

    def __init__(
        self,
        monitors: Iterable[Monitor] | Mapping[str, Monitor] | None = None,
        channels: Iterable[str] = (),
        *,
        baseline_steps: int = BASELINE_STEPS,
        alarm_budget_per_1000: float | None = None,
        alarm_budget_per_day: float | None = None,
        step_seconds: float | None = None,
        hold_steps: int = HOLD_STEPS,
        grid: GridModel | None = None,
        noise: NoiseSpec | Floats | None = None,
        seed: int = 0,
        keep_steps: int | None = None,
        on_detection: Callable[[Episode], object] | None = None,
        factors: Iterable[str] = (),
        elements: Mapping[str, str] | None = None,
        operations: pd.DataFrame | None = None,
        locate: bool | Responses = False,
    ) -> None:
        self.monitors = named_monitors(monitors)
        self.channels = checked_channels(channels)
        check_settings(len(self.monitors), baseline_steps, seed, keep_steps, hold_steps)
        self._budget = Budget(alarm_budget_per_1000, alarm_budget_per_day, step_seconds)
        self._baseline_steps, self._hold_steps, self._seed = int(baseline_steps), int(hold_steps), int(seed)
        self._keep, self._on_detection, self._elements = keep_steps, on_detection, dict(elements or {})
        self._shared_factors, self._grid = select_channels(factors, self.channels), grid
        self._noise = stated_noise(noise, self.channels).known
        self._operations = {} if operations is None else dict(operations.iterrows())
        if operations is not None:
            select_channels(operations.index, list(filter(is_status, self.channels)), "status in `operations`")
            select_channels(operations.columns, self.channels, "channel in `operations`")
        if locate is True and grid is None:
            raise InputError("`locate` needs the `grid`. Build it with gridsentry.controllers.grid_model(net).")
        self._locate = locate
        self._order = ChannelOrder(self.channels)
        self._steps = StepRecord()
        self._readings = StepLog((len(self.channels),), keep_steps)
        self._times = StepLog((), keep_steps, object, None)
        self._episode_times: dict[Episode, Any] = {}
        self._baseline: list[tuple[Floats, Any]] = []
        self._left_out: list[dict[str, Any]] = []
        self._missing_steps = 0
        self._lock = RLock()
        self._watches: list[Watch] = []
        self._lost_monitor: str | None = None
        self._take_monitors()

    def update(self, step: int, values: ArrayLike | Mapping[str, float] | None, time: Any = None) -> list[Episode]:
        """Take a float per channel, in order or by name, NaN where missing; return the detections that this opens.

        `values` is None for a step that has no state to read, such as one whose power flow did not converge.
        """
        if self._lost_monitor is not None and not self._steps:
            self._take_monitors()
        with self._lock:
            opened = self._advance(whole_number("step", step), values, time)
        if self._on_detection:
            for episode in opened:
                self._on_detection(episode)
        return opened

    def update_block(self, steps: range, values: Floats, solved: Flags) -> list[Episode]:
        """`update` for a row of values at each of the next steps, which have no times, with less work for each."""
        if self._lost_monitor is not None or self._budget.needs_clock or (self._steps and steps[0] <= self._steps.last):
            rows = zip(steps, values, solved, strict=True)
            return [one for step, row, is_solved in rows for one in self.update(step, row if is_solved else None)]
        values = np.array(values, float)
        doubtful = np.flatnonzero(~(solved & (np.einsum("ij,ij->i", values, values) < MAX_READING**2)))
        values[doubtful] = np.where(
            solved[doubtful, None] & (abs(values[doubtful]) <= MAX_READING), values[doubtful], np.nan
        )
        missing = set(doubtful[np.isnan(values[doubtful][:, self._meter_columns]).all(axis=1)].tolist())
        opened: list[Episode] = []
        with self._lock, single_thread():
            first = len(self._steps)
            if not self._watches:
                self._readings.write_rows(first, values)
                self._missing_steps += len(missing)
                self._steps.extend(steps)
            for row, (step, is_solved) in enumerate(zip(steps, solved.tolist(), strict=True) if self._watches else ()):
                self._missing_steps += row in missing
                opened += self._take(first + row, step, values[row], is_solved, None)
        if self._on_detection:
            for episode in opened:
                self._on_detection(episode)
        return opened

    @property
    def steps_seen(self) -> int:
        return len(self._steps)

    def result(
        self,
        truth: pd.DataFrame | None = None,
        *,
        max_delay: int = MAX_DELAY,
        grace_steps: int = GRACE_STEPS,
        step_seconds: float | None = None,
    ) -> Result:
        """Everything so far. With `truth`, a row per event, the detections are scored; without, none is false."""
        # The loop, which may run in another thread, waits only while its state is copied.
        with self._lock:
            record, missing_steps = deepcopy(self._steps), self._missing_steps
            rows, steps = self._kept_steps()
            readings, times = self._readings.read(rows), self._times.read(rows)
            logs = {watch.name: watch.logs(rows, steps) for watch in self._watches}
            copies = {episode: copy(episode) for watch in self._watches for episode in watch.episodes}
            episode_times = {twin: self._episode_times.get(episode) for episode, twin in copies.items()}
        time = pd.Series(times, steps, name="time").infer_objects()
        if time.dtype == object:
            # A stored column has one type, and labels may have several.
            time = time.map(str, na_action="ignore")
        step_seconds = step_seconds or self._budget.step_seconds
        if step_seconds is None and time.dtype.kind == "M" and time.count() > 1:
            step_seconds = time.diff().median().total_seconds() or None
        scorer = Scorer(truth, record, self._baseline_steps, max_delay, grace_steps, self._elements, self.channels)
        tables = {"time": time.to_frame()} if time.notna().any() else {}
        if not np.isnan(self._noise).all():
            tables["noise"] = pd.DataFrame({"sigma": self._noise}, pd.Index(self.channels, name="channel"))
        columns, detections, figures = [pd.DataFrame(index=steps)], [], {}
        for name, (scores, own_tables, facts) in logs.items():
            episodes = [episode for episode in copies.values() if episode.monitor == name]
            judged, counts = scorer.judge(episodes, scores, step_seconds)
            columns.append(scores.add_prefix(f"{name}."))
            tables |= {f"{name}.{own_name}": table for own_name, table in own_tables.items()}
            detections += judged
            figures[name] = counts | facts
        if truth is not None:
            tables[HITS] = hit_table(detections)
        summary = run_facts() | {
            "steps": len(record),
            "missing_steps": missing_steps,
            "baseline_steps": self._baseline_steps,
            "step_seconds": step_seconds,
            "seed": self._seed,
            "alarm_budget_per_1000": float(self._budget.per_1000),
            "alarm_budget_per_day": self._budget.per_day,
            "hold_steps": self._hold_steps,
            "left_out": deepcopy(self._left_out),
            "max_delay": scorer.max_delay,
            "grace_steps": scorer.grace_steps,
            "scored": truth is not None,
            "factors": self._factors,
            "monitors": figures,
        }
        return Result(
            detections=detection_table(detections, episode_times if "time" in tables else None),
            truth=scorer.truth,
            scores=pd.concat(columns, axis=1),
            measurements=pd.DataFrame(readings, steps, list(self.channels), copy=False),
            summary=summary,
            tables=tables,
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=RLock())
        if self._lost_monitor is None:
            for monitor in self.monitors.values():
                _SERVED.setdefault(id(monitor), self)

    def _advance(self, step: int, values: Any, time: Any) -> list[Episode]:
        if self._lost_monitor is not None:
            raise InputError(
                f"The monitor {self._lost_monitor!r} has since been given to another Sentry or Observer, and has "
                "forgotten this run. Make an instance for each run that goes on at the same time."
            )
        row = len(self._steps)
        if row and step <= self._steps.last:
            raise InputError(f"Steps must increase, but step {step} came after step {self._steps.last}.")
        if self._budget.needs_clock and math.isnan(seconds_of(time)):
            raise InputError(
                "`alarm_budget_per_day` needs the length of a step. Give `step_seconds`, or each step's `time`."
            )
        try:
            readings = np.full(len(self.channels), np.nan) if values is None else self._order.readings(values)
        except InputError as error:
            raise InputError(f"Step {step}: {error}") from None
        if not ddot(readings, readings) < MAX_READING**2:
            readings[np.abs(readings) > MAX_READING] = np.nan
            self._missing_steps += bool(np.isnan(readings[self._meter_columns]).all())
        with single_thread() if self._watches else nullcontext():
            return self._take(row, step, readings, values is not None, time)

    def _take(self, row: int, step: int, readings: Floats, is_solved: bool, time: Any) -> list[Episode]:
        self._readings.write(row, readings)
        if time is not None:
            self._times.write(row, time)
        self._steps.add(step)
        if row < self._baseline_steps:
            self._baseline.append((readings, time))
            if row + 1 == self._baseline_steps:
                self._fit()
            return []
        if not self._watches:
            return []
        opened: list[Episode] = []
        sample = self._conditioner.next(step, time, readings, is_solved)
        for watch in self._watches:
            opened += watch.update(row, step, sample)
        for episode in opened:
            self._episode_times[episode] = time
        return opened

    def _kept_steps(self) -> tuple[range, pd.Index]:
        seen = len(self._steps)
        rows = range(max(0, seen - (self._keep or seen)), seen)
        return rows, pd.Index(self._steps.latest(len(rows)), name="step")

    def _take_monitors(self) -> None:
        """Start the monitors afresh. That ends the run of any other Sentry that they have served."""
        with _HANDOVER:
            for monitor in self.monitors.values():
                if (former := _SERVED.get(id(monitor), self)) is not self:
                    former._give_up(monitor)
                _SERVED[id(monitor)] = self
            self._watches, self._lost_monitor = self._start_watches(), None

    def _give_up(self, monitor: Monitor) -> None:
        with self._lock:
            if self._lost_monitor is None:
                self._lost_monitor = next(name for name, own in self.monitors.items() if own is monitor)
                for watch in self._watches:
                    watch.retire(*self._kept_steps())

    def _start_watches(self) -> list[Watch]:
        shared_factors = self._shared_factors
        own_factors = {
            name: select_channels([*named, *shared_factors], self.channels)
            for name, monitor in self.monitors.items()
            if (named := factors_of(monitor)) is not None
        }
        factors = set(shared_factors).union(*own_factors.values())
        self._factors = [name for name in self.channels if name in factors]
        statuses = tuple(name for name in self.channels if is_status(name) and name not in factors)
        others = factors.union(statuses)
        self._meter_columns = np.flatnonzero([name not in others for name in self.channels])
        self._status_columns = np.flatnonzero(np.isin(self.channels, statuses))
        meters = tuple(self.channels[column] for column in self._meter_columns)
        if not meters:
            raise InputError("No channel is a meter: all are factors or statuses. Add a meter.")
        shared = Context(
            meters=meters,
            factors=(),
            statuses=(),
            elements=tuple(self._elements.get(element, element) for element in map(element_of, meters)),
            noise=self._noise[self._meter_columns],
            grid=self._grid,
            baseline_steps=self._baseline_steps,
            alarm_budget_per_1000=self._budget.per_1000,
            random=random_stream(self._seed),
            operations={
                name: np.nan_to_num(row.reindex(meters).to_numpy(float)) for name, row in self._operations.items()
            },
        )
        watches, held = [], [name for name in self.channels if name in others]
        locator = _locators(self._locate, self._grid, meters, held)
        for name, monitor in self.monitors.items():
            shown = getattr(monitor, "reads_statuses", False)
            context = replace(
                shared,
                factors=tuple(own_factors.get(name, ())),
                statuses=statuses if shown else (),
                noise=shared.noise.copy(),
                random=random_stream(self._seed, "monitor", name),
                hold_steps=getattr(monitor, "hold_steps", None) or self._hold_steps,
            )
            feed = Feed(monitor, context, held, statuses)
            watches.append(Watch(name, monitor, context, feed, self._keep, locator()))
        return watches

    def _fit(self) -> None:
        (rows, times), self._baseline = zip(*self._baseline, strict=True), []
        steps = pd.Index(self._steps.latest(len(rows)), name="step")
        if self._budget.needs_clock:
            self._budget = replace(self._budget, step_seconds=float(np.median(np.diff(list(map(seconds_of, times))))))
            self._watches = self._start_watches()
        if not self._watches:
            return
        with single_thread():
            columns = self.channels, self._meter_columns, self._status_columns
            self._conditioner = Conditioner(np.array(rows), steps.tolist(), times, *columns, self._budget.per_1000)
            self._left_out = self._conditioner.left_out
            for watch in self._watches:
                watch.fit(self._conditioner, steps)
        del self._conditioner.meters, self._conditioner.held


def _locators(
    locate: bool | Responses, grid: GridModel | None, meters: tuple[str, ...], held: list[str]
) -> Callable[[], Locator | None]:
    """What makes one for each monitor. They share their signatures."""
    if not locate:
        return lambda: None
    # Only now, since a run without a grid needs none of its mathematics.
    from gridsentry.location.locator import Atlases, Locator
    from gridsentry.location.model_response import ModelResponses

    responses = ModelResponses(cast("GridModel", grid)) if locate is True else locate
    return partial(Locator, Atlases(responses, meters, held))
