"""All that a `Sentry` has seen and found, as plain data, and the `Result` that it makes."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gridsentry.base.arrays import Flags, Floats
from gridsentry.base.logs import StepRecord
from gridsentry.base.notes import Notes
from gridsentry.protocol import Episode
from gridsentry.results.records import HITS
from gridsentry.results.result import Result, run_facts
from gridsentry.results.scoring import GRACE_STEPS, MAX_DELAY, Scorer, detection_table, hit_table
from gridsentry.settings import Budget
from gridsentry.watch import Logs, verdict_columns


class Record(NamedTuple):
    """Of one monitor: its facts for the summary, each step's verdict, and the scores that its threshold rests on."""

    facts: dict[str, Any]
    verdicts: Floats
    memory: Floats
    # What it was made with, and whether that is enough to make it again.
    arguments: dict[str, Any]
    is_ours: bool


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The arrays have a row for each of the latest steps. `settings` are keywords of `Sentry`."""

    channels: tuple[str, ...]
    settings: dict[str, Any]
    steps: StepRecord
    readings: Floats
    times: NDArray
    unsolved: Flags
    # Each with the time of its start.
    episodes: dict[Episode, Any]
    monitors: dict[str, Record]
    factors: list[str]
    missing_steps: int
    left_out: list[dict[str, Any]]
    notes: Notes

    @property
    def index(self) -> pd.Index:
        return pd.Index(self.steps.latest(len(self.readings)), name="step")

    @property
    def first_row(self) -> int:
        return len(self.steps) - len(self.readings)

    def result(
        self,
        logs: Mapping[str, Logs] | None = None,
        truth: pd.DataFrame | None = None,
        max_delay: int = MAX_DELAY,
        grace_steps: int = GRACE_STEPS,
        step_seconds: float | None = None,
    ) -> Result:
        """Without the monitors' `logs`, it has their scores and detections, but not their own series and tables."""
        settings, steps = self.settings, self.index
        if logs is None:
            logs = {
                name: Logs(pd.DataFrame(verdict_columns(record.verdicts), steps), {}, record.facts)
                for name, record in self.monitors.items()
            }
        budget = Budget(settings["alarm_budget_per_1000"], settings["alarm_budget_per_day"], settings["step_seconds"])
        time = pd.Series(self.times, steps, name="time").infer_objects()
        if time.dtype == object:
            # A stored column has one type, and labels may have several.
            time = time.map(str, na_action="ignore")
        step_seconds = step_seconds or budget.step_seconds
        if step_seconds is None and time.dtype.kind == "M" and time.count() > 1:
            step_seconds = time.diff().median().total_seconds() or None
        baseline_steps, elements = settings["baseline_steps"], settings["elements"]
        scorer = Scorer(truth, self.steps, baseline_steps, max_delay, grace_steps, elements, self.channels)
        tables = {"time": time.to_frame()} if time.notna().any() else {}
        if not np.isnan(settings["noise"]).all():
            tables["noise"] = pd.DataFrame({"sigma": settings["noise"]}, pd.Index(self.channels, name="channel"))
        columns, detections, figures = [pd.DataFrame(index=steps)], [], {}
        for name, (scores, own_tables, facts) in logs.items():
            judged, counts = scorer.judge([one for one in self.episodes if one.monitor == name], scores, step_seconds)
            columns.append(scores.add_prefix(f"{name}."))
            tables |= {f"{name}.{own_name}": table for own_name, table in own_tables.items()}
            detections += judged
            figures[name] = counts | facts
        if truth is not None:
            tables[HITS] = hit_table(detections)
        summary = run_facts() | {
            "steps": len(self.steps),
            "missing_steps": self.missing_steps,
            "baseline_steps": baseline_steps,
            "step_seconds": step_seconds,
            "seed": settings["seed"],
            "alarm_budget_per_1000": float(budget.per_1000),
            "alarm_budget_per_day": budget.per_day,
            "hold_steps": settings["hold_steps"],
            "left_out": deepcopy(self.left_out),
            "max_delay": scorer.max_delay,
            "grace_steps": scorer.grace_steps,
            "scored": truth is not None,
            "factors": self.factors,
            "monitors": figures,
        }
        self.notes.add_to(summary)
        return Result(
            detections=detection_table(detections, self.episodes if "time" in tables else None),
            truth=scorer.truth,
            scores=pd.concat(columns, axis=1),
            measurements=pd.DataFrame(self.readings, steps, list(self.channels), copy=False),
            summary=summary,
            tables=tables,
        )
