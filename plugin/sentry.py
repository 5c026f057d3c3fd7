"""The online loop: every power-flow tool, recording and live feed reaches the monitors through `Sentry`."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterable, Mapping
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from threading import RLock
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakValueDictionary

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.linalg.blas import ddot

from gridsentry.base.arguments import whole_number
from gridsentry.base.arrays import Flags, Floats
from gridsentry.base.claims import claimed
from gridsentry.base.errors import InputError
from gridsentry.base.logs import StepLog, StepRecord
from gridsentry.base.notes import Notes
from gridsentry.base.seeds import random_stream
from gridsentry.base.threads import single_thread
from gridsentry.channels import element_of, is_status, select_channels
from gridsentry.conditioning.clock import seconds_of
from gridsentry.conditioning.conditioner import Conditioner
from gridsentry.feed import Feed
from gridsentry.monitors.kinds import factors_of, is_ours, named_monitors
from gridsentry.noise import NoiseSpec, stated_noise
from gridsentry.protocol import HOLD_STEPS, Context, Episode, Monitor
from gridsentry.readings import ChannelOrder
from gridsentry.results.ownership import holds_state
from gridsentry.results.result import Result
from gridsentry.results.scoring import GRACE_STEPS, MAX_DELAY
from gridsentry.settings import BASELINE_STEPS, BUDGET_KEYS, Budget, check_locate, check_settings, checked_channels
from gridsentry.state.agreement import arguments_of, check_agreement, check_channels, saved_monitors
from gridsentry.state.folder import check_free, read_state, write_state
from gridsentry.state.resuming import LEAD_STEPS, Carryover, baseline_places, same_scale, saved_steps
from gridsentry.state.snapshot import Record, Snapshot
from gridsentry.state.stored import SENTRY, restored, stored
from gridsentry.watch import Watch

if TYPE_CHECKING:
    from gridsentry.grid.model import GridModel
    from gridsentry.location.locator import Locator
    from gridsentry.location.response import Responses

logger = logging.getLogger(__name__)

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
        check_locate(locate, grid)
        self._locate = locate
        self._order = ChannelOrder(self.channels)
        self._steps = StepRecord()
        # However few steps a result keeps, a saved state needs enough to fit on.
        self._saved_steps = saved_steps(self._baseline_steps, self._hold_steps, len(self.channels))
        self._logged = keep_steps and max(keep_steps, self._saved_steps)
        self._start_logs()
        # After a load: the first row that was saved, the row that the watches count from, and a longer baseline.
        self._oldest_row = self._first_row = 0
        self._fitted_steps = self._baseline_steps
        self._carryover, self._notes = Carryover({}, ()), Notes()
        self._arguments = {name: arguments_of(monitor) for name, monitor in self.monitors.items()}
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
        return opened and self._told(opened)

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
        return self._told(opened)

    @property
    def steps_seen(self) -> int:
        return len(self._steps)

    @property
    def last_step(self) -> int | None:
        """The number of the latest step, which the next must pass."""
        return self._steps.last if self._steps else None

    @property
    def episodes(self) -> list[Episode]:
        """Every detection so far. Those that are open are kept current."""
        own = (episode for watch in self._watches for episode in watch.episodes)
        return [*self._carryover.episodes, *(episode for episode in own if episode not in self._carryover.hidden)]

    @property
    def errors(self) -> dict[str, str]:
        """For each monitor that has been stopped, what it raised."""
        return {watch.name: watch.error for watch in self._watches if watch.error}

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
            rows = self._latest_rows(self._keep)
            logs = {watch.name: watch.logs(*self._own_rows(rows)) for watch in self._watches}
            snapshot = self._snapshot(rows)
        return snapshot.result(logs, truth, max_delay, grace_steps, step_seconds)

    def snapshot(self) -> Snapshot:
        """What `save` stores."""
        with self._lock:
            rows = self._latest_rows(self._saved_steps)
            # A start that moves only now and then lets most of a folder's files stay.
            return self._snapshot(
                range(rows.start + -rows.start % LEAD_STEPS * (len(rows) == self._saved_steps), rows.stop)
            )

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False) -> Path:
        """Store the settings, the latest readings, the thresholds and the episodes, whole or not at all.

        It replaces an earlier state of the same channels, monitors and settings, and any other with `overwrite`.
        """
        with claimed(Path(folder), "watch") as path:
            if not holds_state(path):
                check_free(path)
            elif not overwrite:
                if (state := read_state(path)).get("watch"):
                    raise InputError(f"{path} holds the state of a watch. Choose another folder, or overwrite=True.")
                self._check_agreement(restored(state, path), path)
            write_state(path, {SENTRY: stored(self.snapshot())})
        return path

    @classmethod
    def load(
        cls,
        folder: str | PathLike[str],
        monitors: Iterable[Monitor] | Mapping[str, Monitor] | None = None,
        channels: Iterable[str] | None = None,
        **settings: Any,
    ) -> Sentry:
        """Go on from a saved state. Give `monitors` if some are your own, and `on_detection` again.

        Whatever else is given is compared with the state, which is refused if it differs.
        """
        return cls.resume(
            restored(read_state(Path(folder)), Path(folder)), Path(folder), monitors, channels, **settings
        )

    @classmethod
    def resume(
        cls,
        saved: Snapshot,
        folder: Path,
        monitors: Iterable[Monitor] | Mapping[str, Monitor] | None = None,
        channels: Iterable[str] | None = None,
        **settings: Any,
    ) -> Sentry:
        """`load`, for a snapshot that has been read from `folder`."""
        monitors = saved_monitors(saved, folder) if monitors is None else monitors
        names = saved.channels if channels is None else checked_channels(channels)
        check_channels(saved, folder, names)
        budgets: dict[str, Any] = dict.fromkeys(BUDGET_KEYS if any(map(settings.get, BUDGET_KEYS)) else ())
        if saved.settings["locate"] is None and "locate" not in settings:
            logger.warning("Changes are no longer located, since a state cannot hold how. Give the grid again.")
        sentry = cls(monitors, names, **(saved.settings | budgets | settings))
        sentry._check_agreement(saved, folder)
        sentry._go_on_from(saved)
        return sentry

    def forget_episodes(self, keep: int) -> None:
        """Keep only so many of the latest episodes, and those that a saved state needs, to bound an endless run."""
        with self._lock:
            oldest = min(self._steps.latest(self._saved_steps)[:1], default=0)
            ends = {one: one.alarm_off for one in list(self._episode_times)[:-keep]}
            old = {episode for episode, end in ends.items() if end is not None and end < oldest}
            for episodes in (self._carryover.episodes, *(watch.episodes for watch in self._watches)) if old else ():
                episodes[:] = [episode for episode in episodes if episode not in old]
            self._episode_times = {one: time for one, time in self._episode_times.items() if one not in old}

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
        row = self._steps.count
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
        if self._limits_threads:
            return self._take(row, step, readings, values is not None, time)
        with single_thread():
            return self._take(row, step, readings, values is not None, time)

    def _take(self, row: int, step: int, readings: Floats, is_solved: bool, time: Any) -> list[Episode]:
        self._readings.write(row, readings)
        if time is not None:
            self._times.write(row, time)
        if not is_solved:
            self._unsolved.write(row, True)
        self._steps.add(step)
        row -= self._first_row
        if row < self._fitted_steps:
            self._baseline.append((readings, time))
            if row + 1 == self._fitted_steps:
                self._fit()
            return []
        if not self._watches:
            return []
        opened: list[Episode] = []
        sample = self._conditioner.next(step, time, readings, is_solved)
        for watch in self._watches:
            opened += watch.update(row, step, sample)
        if self._carryover.is_busy:
            opened = self._carryover.follow(step, opened)
        for episode in opened:
            self._episode_times.setdefault(episode, time)
        return opened

    def _told(self, opened: list[Episode]) -> list[Episode]:
        for episode in opened if self._on_detection else ():
            try:
                self._on_detection(episode)  # type: ignore[misc]
            except Exception:
                logger.exception("`on_detection` raised for the detection at step %d. The run goes on.", episode.start)
        return opened

    def _start_logs(self) -> None:
        self._readings = StepLog((len(self.channels),), self._logged)
        self._times = StepLog((), self._logged, object, None)
        self._unsolved = StepLog((), self._logged, bool, False)

    def _latest_rows(self, count: int | None) -> range:
        seen = len(self._steps)
        return range(max(self._oldest_row, seen - (count or seen)), seen)

    def _own_rows(self, rows: range) -> tuple[range, pd.Index]:
        """The latest rows as the watches count them, and their steps."""
        own = range(rows.start - self._first_row, rows.stop - self._first_row)
        return own, pd.Index(self._steps.latest(len(rows)), name="step")

    def _settings(self) -> dict[str, Any]:
        """The keywords that make this Sentry again."""
        return {
            "baseline_steps": self._baseline_steps,
            "alarm_budget_per_1000": self._budget.stated_per_1000,
            "alarm_budget_per_day": self._budget.per_day,
            "step_seconds": self._budget.step_seconds,
            "hold_steps": self._hold_steps,
            "grid": self._grid,
            "noise": self._noise,
            "seed": self._seed,
            "keep_steps": self._keep,
            "factors": self._shared_factors,
            "elements": self._elements,
            "operations": pd.DataFrame(self._operations).T if self._operations else None,
            # None stands for `Responses`, which are code.
            "locate": self._locate if isinstance(self._locate, bool) else None,
        }

    def _snapshot(self, rows: range) -> Snapshot:
        own, _ = self._own_rows(rows)
        records = {
            watch.name: Record(
                watch.facts(own.stop),
                watch.verdicts.read(own),
                watch.calibration.memory() if watch.calibration else np.zeros(0),
                self._arguments[watch.name],
                is_ours(watch.monitor),
            )
            for watch in self._watches
        }
        return Snapshot(
            channels=self.channels,
            settings=self._settings(),
            steps=deepcopy(self._steps),
            readings=self._readings.read(rows),
            times=self._times.read(rows),
            unsolved=self._unsolved.read(rows),
            episodes={copy(episode): self._episode_times.get(episode) for episode in self.episodes},
            monitors=records,
            factors=self._factors,
            missing_steps=self._missing_steps,
            left_out=self._left_out,
            notes=deepcopy(self._notes),
        )

    def _check_agreement(self, saved: Snapshot, folder: Path) -> None:
        settings = self._settings()
        if None in (settings["step_seconds"], saved.settings["step_seconds"]):
            # It may be learnt from the baseline's times.
            settings["step_seconds"] = saved.settings["step_seconds"]
        check_agreement(saved, folder, self.channels, self.monitors, self._arguments, settings)

    def _go_on_from(self, saved: Snapshot) -> None:
        baseline, steps = baseline_places(saved).tolist(), saved.index.tolist()
        places = [*baseline[: len(steps)], *range(baseline[-1] + 1, len(steps))]
        self._fitted_steps, first = len(baseline), len(steps) - len(places)
        with single_thread():
            for row, place in enumerate(places):
                self._take(row, steps[place], saved.readings[place], not saved.unsolved[place], saved.times[place])
                if first and row + 1 == len(baseline):
                    for watch in self._watches:
                        watch.drop_series()
        for watch in self._watches:
            record, again = saved.monitors[watch.name], watch.verdicts.read(range(-first, len(steps) - first))
            if saved.first_row and watch.calibration and len(record.memory) and same_scale(record.verdicts, again):
                watch.calibration.recall(record.memory)
            watch.verdicts.write_rows(-first, record.verdicts)
        self._carryover = Carryover(saved.episodes, self.episodes)
        self._episode_times = saved.episodes | {one: self._episode_times[one] for one in self._carryover.untold}
        self._steps, self._oldest_row, self._first_row = saved.steps, saved.first_row, saved.first_row + first
        self._missing_steps, self._left_out, self._notes = saved.missing_steps, saved.left_out, saved.notes
        self._start_logs()
        for log, rows in (self._readings, saved.readings), (self._times, saved.times), (self._unsolved, saved.unsolved):
            log.write_rows(saved.first_row, rows)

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
                    watch.retire(*self._own_rows(self._latest_rows(self._keep)))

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
            watches.append(Watch(name, monitor, context, feed, self._keep, self._logged, locator()))
        self._limits_threads = all(watch.limits_threads for watch in watches)
        return watches

    def _fit(self) -> None:
        (rows, times), self._baseline = zip(*self._baseline, strict=True), []
        steps = pd.Index(self._steps.latest(len(rows)), name="step")
        if self._budget.needs_clock:
            self._budget = replace(self._budget, step_seconds=float(np.median(np.diff(list(map(seconds_of, times))))))
            self._watches = self._start_watches()
        if not self._watches:
            return
        with single_thread(), self._notes.collecting():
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
