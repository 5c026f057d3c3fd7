"""What a monitor must offer, what it may offer, and the records that pass between it and `Sentry`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

import numpy as np

from gridsentry.base.arrays import Floats, Integers
from gridsentry.base.seeds import random_stream
from gridsentry.channels import element_of, is_status, select_channels

if TYPE_CHECKING:
    import pandas as pd

    from gridsentry.grid.model import GridModel

CLEARED, NEW_NORMAL = "cleared", "new_normal"
HOLD_STEPS = 500
# The key in a baseline's `attrs` of the steps that are missing before its rows.
SKIPPED = "skipped_steps"


class Monitor(Protocol):
    """Two methods make a monitor. `Sentry` owns its threshold, its episodes and the verdict on each step.

    Optional methods, in the order in which they are first called:

    - `prepare(context)`: before the first step. Raise `InputError` here for what cannot work.
    - `held_out_scores()`: after `fit`, scores of baseline steps that were not fitted on, in order. Without
      it, a copy is fitted on the head of the baseline and scores the tail.
    - `baseline_series()`: after `fit`, `series()` for the baseline, as arrays with a row per step.
    - `skip_steps(count)`: before `score`, when that many steps are missing from the numbers or the clock.
    - `explain(episode)`: a `Finding`, or None to keep the last one. Asked at each step of an open episode.
    - `explain_loss(finding)`: the `Finding` to report in the place of this one, for meters that fell silent or froze.
    - `jumped(jump, steps)`: the meters have jumped for a known reason, and the last `steps` scored steps already
      hold that. Take it out of the forecast. Without this hook, `Sentry` takes changes out of the readings.
    - `absorb(episode)`, `ended(episode)`: for a monitor that follows its own changes, in the place of the tracker.
      `absorb` is asked after `explain` until it is done, and False means wait; from then on scores leave this
      change out. `ended` says whether an open episode is over, or returns "new_normal" if its change stays.
    - `learn(values, quiet)`: after the verdict. A quiet step holds nothing strange that is not taken out.
    - `series()`: values to log for this step, by name. A float becomes a column of `result.scores`; an array
      becomes a row of the table `result.tables["<monitor>.<name>"]`, labelled by `series_labels[name]`.
    - `tables(scores)`: DataFrames for `result.tables`, by name, given the monitor's own logged columns.

    Optional attributes:

    - `kind`, `name`: its kind in scenario files, and its name in results, which defaults to the kind.
    - `alarm_rule`: "calibrated" (the default), or a number, the fixed level that theory gives. Read after `fit`.
    - `least_threshold`, `greatest_threshold`: bounds that theory sets to the threshold just now. Read at each step.
    - `factors`: a list of channels to treat as factors. A monitor that has one also reads the run's own factors.
    - `reads_gaps`: True to get NaN for a missing reading, and not the last one.
    - `reads_statuses`: True to get the status channels, and readings that still show known operations.
    - `hold_steps`: after how long a change is the new normal, in the place of the run's setting.
    - `forecaster`: a `Forecaster` that the monitor advances in `score`, and that its tracker then shares.
    - `limits_threads`: True if its steps need no limit on the threads of BLAS, which takes some microseconds to set.
    - `reads_grid`: True to get `context.grid`. Three phases have none, so such a monitor is refused there, unless
      its `needs_grid` is False.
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
    # A change that lasts this long is the new normal.
    hold_steps: int = HOLD_STEPS
    # For some statuses, how far one step of theirs is known to move each meter.
    operations: Mapping[str, Floats] = field(default_factory=dict)

    @property
    def channels(self) -> tuple[str, ...]:
        return self.meters + self.factors + self.statuses


def context_for(baseline: pd.DataFrame, prepared: Context | None, factors: Iterable[str] = ()) -> Context:
    """The context that a monitor was prepared with, or else one from the names alone, for use without a `Sentry`."""
    names = list(map(str, baseline.columns))
    if prepared and list(prepared.channels) == names:
        return prepared
    own = tuple(select_channels(factors, names))
    statuses = tuple(name for name in names if is_status(name) and name not in own)
    meters = tuple(name for name in names if name not in own and name not in statuses)
    elements, noise = tuple(map(element_of, meters)), np.full(len(meters), np.nan)
    return Context(meters, own, statuses, elements, noise, None, len(baseline), 1, random_stream(0))


def skipped_steps(baseline: pd.DataFrame) -> Integers:
    """For each row of a baseline, the steps that are missing before it."""
    skipped = baseline.attrs.get(SKIPPED, {})
    return np.array([skipped.get(row, 0) for row in range(len(baseline))], int)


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
    # Where its elements lie, in words.
    place: str | None = None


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
    # "open" until the episode is closed; then "cleared", or "new_normal" for a change that has come to stay.
    outcome: str = "open"
    absorbed: bool = False
    finding: Finding = field(default_factory=Finding)
    # What the tracker sees: the steps by which the change came before `start`, the places among the meters of
    # the channels that it moved, most suspect first, and whether it is too large for noise, and not to be learnt.
    lead_steps: int = 0
    suspects: tuple[int, ...] = ()
    strong: bool = False
    # A monitor that ends its own episodes may say here how many steps before the latest the change was over. It may
    # do so later too, for one that had become the new normal.
    over_steps: int | None = None

    def close(self, step: int, stop: int, outcome: str) -> None:
        """The alarm goes off at `step`, for a change that ended at `stop`."""
        self.alarm_off, self.stop, self.outcome = step, max(stop, self.start + 1), outcome

    @property
    def element(self) -> str | None:
        return self.finding.element

    @property
    def diagnosis(self) -> str | None:
        return self.finding.diagnosis

    @property
    def position(self) -> float | None:
        return self.finding.position
