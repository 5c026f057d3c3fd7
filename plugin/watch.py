"""One monitor at work: its feed, its alarm and its logs."""

from __future__ import annotations

import logging
import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from gridsentry.alarms.alarm import Alarm, fit_threshold
from gridsentry.alarms.announced import AnnouncedAlarm
from gridsentry.alarms.bad_data import BadData
from gridsentry.alarms.calibration import Calibration, walk_forward
from gridsentry.alarms.tracker import Tracker
from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError
from gridsentry.base.logs import StepLog
from gridsentry.conditioning.conditioner import Conditioner, Sample
from gridsentry.feed import Feed
from gridsentry.monitors.kinds import kind_of, parameters_of
from gridsentry.protocol import Context, Episode, Monitor

if TYPE_CHECKING:
    from gridsentry.location.locator import Locator

logger = logging.getLogger(__name__)


class Logs(NamedTuple):
    """A monitor's columns of `result.scores` and its tables, under their own names, and its facts for the summary."""

    scores: pd.DataFrame
    tables: dict[str, pd.DataFrame]
    facts: dict[str, Any]


def verdict_columns(verdicts: Floats) -> dict[str, Any]:
    score, threshold, alarm = verdicts.T
    return {"score": score, "threshold": threshold, "alarm": alarm == 1}


class Watch:
    """Runs a monitor through its hooks. One that raises is stopped and named in `error`; its logs stay."""

    def __init__(
        self,
        name: str,
        monitor: Monitor,
        context: Context,
        feed: Feed,
        keep_steps: int | None,
        keep_verdicts: int | None,
        locator: Locator | None,
    ):
        self.name, self.monitor = name, monitor
        self.episodes: list[Episode] = []
        self._bad_data = BadData(name, context.meters, self.episodes, context.hold_steps)
        self.seconds = 0.0
        self.error: str | None = None
        self._context, self._feed, self._keep = context, feed, keep_steps
        self.verdicts = StepLog((3,), keep_verdicts)
        self._series: dict[str, StepLog] = {}
        self._final_logs: Logs | None = None
        self._fitted, self._locator = False, locator
        self._latest: deque[tuple[int, Floats]] | None = None
        self._learn = getattr(monitor, "learn", None)
        self._own_series = getattr(monitor, "series", None)
        if hasattr(monitor, "prepare"):
            try:
                monitor.prepare(context)
            except InputError:
                raise
            except Exception as error:
                self._stop("before the first step", error)

    @property
    def calibration(self) -> Calibration | None:
        """None before the fit, and for a fixed level."""
        rule = self._alarm.rule if self._fitted and not self.error else None
        return rule if isinstance(rule, Calibration) else None

    @property
    def limits_threads(self) -> bool:
        """Whether its steps keep BLAS to one thread by themselves."""
        return getattr(self.monitor, "limits_threads", False) and not self._locator

    def fit(self, conditioned: Conditioner, steps: pd.Index) -> None:
        self._guarded("on the baseline", self._fit, conditioned, steps)
        self._fitted = True

    def update(self, row: int, step: int, sample: Sample) -> Sequence[Episode]:
        """Score a step and return the episodes that it opens. A step that was not observed gets no verdict."""
        # This is `_guarded`, written out because it runs at every step.
        if self.error:
            return ()
        began = perf_counter()
        try:
            return self._update(row, step, sample)
        except Exception as error:
            self._stop(f"at step {step}", error)
            return ()
        finally:
            self.seconds += perf_counter() - began

    def retire(self, rows: range, steps: pd.Index) -> None:
        """Keep what only the monitor can tell, before another run makes it forget."""
        self._final_logs = self.logs(rows, steps)
        self.drop_series()

    def drop_series(self) -> None:
        self._series = {}

    def logs(self, rows: range, steps: pd.Index) -> Logs:
        if self._final_logs:
            return deepcopy(self._final_logs)
        columns = verdict_columns(self.verdicts.read(rows))
        tables = {}
        labels = getattr(self.monitor, "series_labels", {})
        for name, log in self._series.items():
            values = log.read(rows)
            if values.ndim == 1:
                columns.setdefault(name, values)
            else:
                names = labels[name] if name in labels else map(str, range(values.shape[1]))
                tables[name] = pd.DataFrame(values, steps, list(names), copy=False)
        scores = pd.DataFrame(columns, steps)
        if hasattr(self.monitor, "tables") and self._fitted:
            # A copy, because the monitor may go on writing in what it returns.
            tables |= deepcopy(self._guarded("in its tables", self.monitor.tables, scores) or {})
        return Logs(scores, tables, self.facts(rows.stop))

    def facts(self, steps: int) -> dict[str, Any]:
        return {
            "ms_per_step": 1000 * self.seconds / steps if steps else None,
            "kind": kind_of(self.monitor),
            "parameters": parameters_of(self.monitor),
            "error": self.error,
        }

    def _guarded(self, where: str, work: Callable[..., Any], *arguments: Any) -> Any:
        if self.error:
            return None
        began = perf_counter()
        try:
            return work(*arguments)
        except Exception as error:
            self._stop(where, error)
            return None
        finally:
            self.seconds += perf_counter() - began

    def _stop(self, where: str, error: Exception) -> None:
        self.error = f"{type(error).__name__} {where}: {error}"
        logger.error("Monitor %r was stopped. It raised %s", self.name, self.error)
        logger.debug("Where it was raised:", exc_info=error)

    def _fit(self, conditioned: Conditioner, steps: pd.Index) -> None:
        monitor, feed, context = self.monitor, self._feed, self._context
        baseline = feed.baseline(conditioned, steps)
        rule = fit_threshold(self.name, monitor, baseline, context.alarm_budget_per_1000)
        self._alarm: Alarm
        if hasattr(monitor, "absorb") or hasattr(monitor, "ended"):
            self._alarm = AnnouncedAlarm(self.name, monitor, rule, self.episodes)
        else:
            self._alarm = Tracker(self.name, monitor, rule, self.episodes, feed.follow_changes(conditioned), context)
            if self._alarm.cleans:
                feed.take_out_changes()
                self._latest = deque(maxlen=context.hold_steps)
                self._quiet = deque(zip(baseline.index.tolist(), baseline.to_numpy(), strict=True), len(baseline))
        # A monitor that follows its own changes on a model of the grid also diagnoses them.
        if self._locator and (isinstance(self._alarm, Tracker) or not getattr(monitor, "reads_grid", False)):
            self._locator.fit(feed.forecaster or feed.follow_changes(conditioned))
        if hasattr(monitor, "baseline_series"):
            series = monitor.baseline_series()
            for row in range(len(steps)):
                self._log_series(row, {name: values[row] for name, values in series.items()})

    def _update(self, row: int, step: int, sample: Sample) -> Sequence[Episode]:
        alarm, feed, bad_data = self._alarm, self._feed, self._bad_data
        if self._locator:
            self._locator.give_back()
        values = feed.next(sample)
        score, threshold = float(self.monitor.score(values)), alarm.threshold
        opened: Sequence[Episode] = ()
        if sample.observed and not math.isnan(score):
            if opened := alarm.judge(step, score, threshold):
                bad_data.reported.append((row, opened[0]))
            feed.tell_jumps()
            if self._learn:
                self._learn(values, alarm.quiet)
            if self._latest is not None:
                self._latest.append(latest := (step, values))
                if alarm.quiet:
                    self._quiet.append(latest)
                if alarm.stale:
                    self._refit(alarm.stale)
                elif alarm.stuck:
                    alarm.stuck = False
                    self.monitor.fit(self._frame_of(self._quiet))
        if sample.losses or bad_data.open or bad_data.excused:
            lost = bad_data.follow(row, step, sample.losses)
            if hasattr(self.monitor, "explain_loss"):
                for episode in lost:
                    episode.finding = self.monitor.explain_loss(episode.finding)
            opened = [*opened, *lost]
        if self._locator:
            self._locator.follow(step, sample, opened, bad_data.open)
        self.verdicts.write(row, (score, threshold, bool(alarm.open or bad_data.open)))
        if self._own_series:
            self._log_series(row, self._own_series())
        return opened

    def _refit(self, count: int) -> None:
        """A two-method monitor gets over a lasting change that is no step by being fitted on it."""
        assert self._latest
        self._alarm.stale = 0
        baseline = self._frame_of(latest := list(self._latest)[-count:])
        try:
            scores = walk_forward(self.monitor, baseline)
        except Exception:
            logger.debug("%d steps are too few for a new baseline of %r.", len(baseline), self.name, exc_info=True)
            return
        if np.isfinite(scores).any():
            self.monitor.fit(baseline)
            self._alarm.rule = Calibration(scores, self._context.alarm_budget_per_1000)
            self._quiet = deque(latest, self._quiet.maxlen)

    def _frame_of(self, latest: Iterable[tuple[int, Floats]]) -> pd.DataFrame:
        steps, rows = zip(*latest, strict=True)
        return pd.DataFrame(np.array(rows), pd.Index(steps, name="step"), list(self._context.channels))

    def _log_series(self, row: int, series: Mapping[str, Any]) -> None:
        for name, value in series.items():
            if name not in self._series:
                self._series[name] = StepLog(np.shape(value), self._keep)
            self._series[name].write(row, value)
