"""What a monitor must offer, what it may offer, and the records that pass between it and `Sentry`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

import numpy as np

from gridsentry.base.arrays import Floats

if TYPE_CHECKING:
    import pandas as pd

    from gridsentry.grid.model import GridModel


class Monitor(Protocol):
    """Two methods make a monitor. `Sentry` owns its threshold, its episodes and the verdict on each step.

    Optional methods, in the order in which they are first called:

    - `prepare(context)`: before the first step. Raise `InputError` here for what cannot work.
    - `held_out_scores()`: after `fit`, scores of baseline steps that were not fitted on, in order. Without
      it, a copy is fitted on the head of the baseline and scores the tail.
    - `baseline_series()`: after `fit`, `series()` for the baseline, as arrays with a row per step.
    - `explain(episode)`: a `Finding`, or None to keep the last one. Asked at each step of an open episode.
    - `absorb(episode)`: asked after `explain` until it is done. From then on scores leave this change out, so
      that another can open its own episode. Return False to wait for more evidence.
    - `ended(episode)`: whether an open episode is over, for a monitor that knows better than hysteresis.
      A calibrated monitor with neither `absorb` nor `ended` is fitted again after a lasting alarm.
    - `learn(values, quiet)`: after the verdict. A step is quiet if no unabsorbed episode is open.
    - `series()`: values to log for this step, by name. A float becomes a column of `result.scores`; an array
      becomes a row of the table `result.tables["<monitor>.<name>"]`, labelled by `series_labels[name]`.
    - `tables(scores)`: DataFrames for `result.tables`, by name, given the monitor's own logged columns.

    Optional attributes:

    - `kind`, `name`: its kind in scenario files, and its name in results, which defaults to the kind.
    - `alarm_rule`: "calibrated" (the default), or a number, the fixed level that theory gives. Read after `fit`.
    - `least_threshold`: a level that the threshold may not lie under just now. Read at each step after `fit`.
    - `factors`: a list of channels to treat as factors. A monitor that has one also reads the run's own factors.
    - `reads_gaps`: True to get NaN for a missing reading, and not the last one.
    - `reads_statuses`: True to get the status channels, and readings that still show known operations.
    - `reads_grid`: True to get `context.grid`.
    """

    def fit(self, baseline: pd.DataFrame) -> object:
        """Forget everything and learn from the baseline: a row per step, a column per channel."""

    def score(self, values: Floats) -> float:
        """Say how strange this step is; higher is stranger. Advance windows here, but never learn."""


@dataclass(frozen=True, eq=False)
class Context:
    """What a monitor may know before the first step. `values` holds the meters, factors and statuses in turn."""

    meters: tuple[str, ...]
    factors: tuple[str, ...]
    statuses: tuple[str, ...]
    # For each meter: the element that it blames, and its noise's standard deviation (NaN if unknown).
    elements: tuple[str, ...]
    noise: Floats
    grid: GridModel | None
    baseline_steps: int
    alarm_budget_per_1000: float
    random: np.random.Generator

    @property
    def channels(self) -> tuple[str, ...]:
        return self.meters + self.factors + self.statuses


@dataclass(frozen=True)
class Finding:
    """What a monitor makes of an episode. Positions are shares of the line's length from its from-bus."""

    # Alternatives are joined by "|", the likeliest first, and elements struck together by "+".
    element: str | None = None
    diagnosis: str | None = None
    position: float | None = None
    position_sigma: float | None = None
    # The channels to blame, most suspect first.
    channels: tuple[str, ...] = ()
    # How large the change is, in `unit`; its phases, such as "bc"; and the chance that this finding is right.
    size: float | None = None
    unit: str | None = None
    phase: str | None = None
    probability: float | None = None


@dataclass(eq=False)
class Episode:
    """One alarm, from the step that raised it. `Sentry` keeps it current; it can serve as a dictionary key."""

    monitor: str
    start: int
    peak_score: float
    # The threshold in force, and the steps seen since `start`: 0 at the step that raised the alarm.
    threshold: float
    age: int = 0
    # The step at which the change really ended, which is often known only later, and that at which the alarm went off.
    stop: int | None = None
    alarm_off: int | None = None
    absorbed: bool = False
    finding: Finding = field(default_factory=Finding)
    # "open" until the episode is closed; then "cleared", or "new_normal" for a change that has come to stay.
    outcome: str = "open"

    @property
    def element(self) -> str | None:
        return self.finding.element

    @property
    def diagnosis(self) -> str | None:
        return self.finding.diagnosis

    @property
    def position(self) -> float | None:
        return self.finding.position
