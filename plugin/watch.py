"""One monitor at work: its feed, its alarm and its logs."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gridsentry.alarms.episodes import Alarm
from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError
from gridsentry.base.logs import StepLog
from gridsentry.conditioning.feed import Feed
from gridsentry.monitors.kinds import kind_of, parameters_of
from gridsentry.protocol import Context, Episode, Monitor

logger = logging.getLogger(__name__)


class Logs(NamedTuple):
    """A monitor's columns of `result.scores` and its tables, under their own names, and its facts for the summary."""

    scores: pd.DataFrame
    tables: dict[str, pd.DataFrame]
    facts: dict[str, Any]


class Watch:
    """Runs a monitor through its hooks. One that raises is stopped and named in `error`; its logs stay."""

    def __init__(self, name: str, monitor: Monitor, context: Context, feed: Feed, keep_steps: int | None):
        self.name, self.monitor = name, monitor
        self.alarm = Alarm(name, monitor, context.alarm_budget_per_1000)
        self.seconds = 0.0
        self.error: str | None = None
        self._context, self._feed, self._keep = context, feed, keep_steps
        self._verdicts = StepLog((3,), keep_steps)
        self._series: dict[str, StepLog] = {}
        self._final_logs: Logs | None = None
        self._fitted = False
        self._learn = getattr(monitor, "learn", None)
        self._own_series = getattr(monitor, "series", None)
        if hasattr(monitor, "prepare"):
            try:
                monitor.prepare(context)
            except InputError:
                raise
            except Exception as error:
                self._stop("before the first step", error)

    def fit(self, baseline: Floats, steps: pd.Index) -> None:
        self._guarded("on the baseline", self._fit, baseline, steps)
        self._fitted = True

    def update(self, row: int, step: int, readings: Floats, observed: bool) -> Sequence[Episode]:
        """Score a step and return the episodes that it opens. A step that was not `observed` gets no verdict."""
        return self._guarded(f"at step {step}", self._update, row, step, readings, observed) or ()

    def retire(self, rows: range, steps: pd.Index) -> None:
        """Keep what only the monitor can tell, before another run makes it forget."""
        self._final_logs = self.logs(rows, steps)
        self._series = {}

    def logs(self, rows: range, steps: pd.Index) -> Logs:
        if self._final_logs:
            return deepcopy(self._final_logs)
        score, threshold, alarm = self._verdicts.read(rows).T
        columns = {"score": score, "threshold": threshold, "alarm": alarm == 1}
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
        facts = {
            "ms_per_step": 1000 * self.seconds / rows.stop if rows.stop else None,
            "kind": kind_of(self.monitor),
            "parameters": parameters_of(self.monitor),
            "error": self.error,
        }
        return Logs(scores, tables, facts)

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

    def _fit(self, baseline: Floats, steps: pd.Index) -> None:
        self.alarm.fit(pd.DataFrame(self._feed.fit(baseline), steps, list(self._context.channels)))
        if hasattr(self.monitor, "baseline_series"):
            series = self.monitor.baseline_series()
            for row in range(len(baseline)):
                self._log_series(row, {name: values[row] for name, values in series.items()})

    def _update(self, row: int, step: int, readings: Floats, observed: bool) -> Sequence[Episode]:
        alarm = self.alarm
        values = self._feed.next(readings)
        score, threshold = float(self.monitor.score(values)), alarm.threshold
        judged = observed and not math.isnan(score)
        opened = alarm.judge(step, values, score) if judged else ()
        if self._learn and judged:
            self._learn(values, alarm.quiet)
        self._verdicts.write(row, (score, threshold, bool(alarm.open)))
        if self._own_series:
            self._log_series(row, self._own_series())
        return opened

    def _log_series(self, row: int, series: Mapping[str, Any]) -> None:
        for name, value in series.items():
            if name not in self._series:
                self._series[name] = StepLog(np.shape(value), self._keep)
            self._series[name].write(row, value)
