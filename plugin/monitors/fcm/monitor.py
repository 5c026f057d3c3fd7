"""`FcmMonitor`: the pipeline behind the hooks of a monitor."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from gridsentry.alarms.calibration import Calibration, is_near
from gridsentry.alarms.change import RESTING_STEPS
from gridsentry.base.arguments import whole_number
from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError, unknown
from gridsentry.base.seeds import random_stream
from gridsentry.conditioning.gaps import fill_gaps, moves_of
from gridsentry.conditioning.outages import jump_sizes
from gridsentry.conditioning.profile import profile_of
from gridsentry.monitors.fcm.blame import Blame
from gridsentry.monitors.fcm.history import LEAST_ROWS, History
from gridsentry.monitors.fcm.limit import student_limit
from gridsentry.monitors.fcm.log import BandLog, model_tables
from gridsentry.monitors.fcm.pipeline import Pipeline
from gridsentry.monitors.fcm.settings import Settings
from gridsentry.protocol import NEW_NORMAL, Context, Episode, Finding, context_for, skipped_steps

RULES = ("calibrated", "student")
# Walk-forward validation scores the second half of the baseline, up to this many steps.
VALIDATED_STEPS = 1000


class FcmMonitor:
    """PCA, an LS-SVM forecast tuned by particle swarm, and limits from fuzzy c-means started by grasshoppers.

    After International Transactions on Electrical Energy Systems, 2023, article 7553080. The score is the worst
    channel's error as a share of its limit, so the alarm is at 1. The limits are Student's, widened to keep the alarm
    budget where errors have a heavier tail; `rule="student"` never widens them.

    `contribution` is the cumulative share that the components must reach. The LS-SVM sees `lags` steps and is
    fitted on `window_steps`. `penalty` (γ), `kernel_width` (σ) and `clusters` (c) are searched for unless given.
    A change that lasts for `hold_steps`, by default the run's, is the new normal. The tables of forecast and limits
    hold up to `logged_readings` cells each: the latest steps, and those around alarms.
    """

    kind = "fcm"
    alarm_rule = 1.0
    reads_gaps = True
    reads_grid, needs_grid = True, False

    def __init__(
        self,
        *,
        contribution: float = 0.99999,
        lags: int = 8,
        window_steps: int = 100,
        penalty: float | None = None,
        kernel_width: float | None = None,
        clusters: int | None = None,
        learning: bool = True,
        hold_steps: int | None = None,
        rule: Literal["calibrated", "student"] = "calibrated",
        logged_readings: int = 500_000,
        name: str | None = None,
    ) -> None:
        if rule not in RULES:
            raise unknown("rule", rule, RULES)
        self.contribution, self.penalty, self.kernel_width = contribution, penalty, kernel_width
        self.lags, self.window_steps = whole_number("lags", lags), whole_number("window_steps", window_steps)
        self.clusters, self.learning = clusters, learning
        self.hold_steps = None if hold_steps is None else whole_number("hold_steps", hold_steps, minimum=1)
        self.logged_readings = whole_number("logged_readings", logged_readings, minimum=0)
        self.rule, self.name = rule, name
        self._context: Context | None = None
        self._seed = 0
        self._settings()

    def prepare(self, context: Context) -> None:
        self._context, self._seed = context, int(context.random.integers(2**63))

    def fit(self, baseline: pd.DataFrame) -> "FcmMonitor":
        if len(baseline) < 2 * LEAST_ROWS:
            raise InputError(f"The baseline has {len(baseline)} steps, and `fcm` needs {2 * LEAST_ROWS} or more.")
        context, readings = context_for(baseline, self._context), baseline.to_numpy(float, copy=True)
        if context is not self._context:
            # Without a `Sentry` nothing takes statuses out, so every column is a meter.
            names = tuple(map(str, baseline.columns))
            context = replace(context, meters=names, elements=names, noise=np.full(len(names), np.nan))
        self._channels, self._budget = context.meters, context.alarm_budget_per_1000
        self._log, self._blame = BandLog(len(self._channels), self.logged_readings), Blame(context, readings)
        self._calibration: Calibration | None = None
        self._changes: Floats | float = 0.0

        skipped, shared = skipped_steps(baseline) > 0, (self._channels, context.noise, self._settings())
        self.pipeline = Pipeline(History(readings, skipped), *shared, random_stream(self._seed))
        head = max(len(readings) - VALIDATED_STEPS, (len(readings) + 1) // 2)
        history = History(readings[:head], skipped)
        trial = Pipeline(history, *shared, random_stream(self._seed), self.pipeline.model.tuning)
        moves, profile = np.nan_to_num(moves_of(readings)), profile_of(readings, self._channels, context.noise)
        # A spike is no jump: the limits must learn how often those come.
        jumped = (skipped | (jump_sizes(fill_gaps(readings), profile, skipped)[1] > 0))[1:]
        held_out = self._walk_forward(trial, readings[head:], (moves * jumped[:, None])[head - 1 :])
        if self.rule == "calibrated":
            self._calibration = Calibration(held_out, self._budget)
        return self

    def score(self, values: Floats) -> float:
        reading, self._limit = np.array(values, float), self._limit_of(self.pipeline)
        verdict = self.pipeline.identify(reading, self._limit)
        self._blame.see(reading)
        self._log.add(self.pipeline.step, verdict, self._limit, self._changes)
        return verdict.excess / self._limit

    def explain(self, episode: Episode) -> Finding | None:
        if episode not in self._blame.cases:
            self._blame.open(episode, np.sqrt(self.pipeline.verdict.ratios.max(axis=0)) / self._limit)
            self._log.mark_alarm()
        return self._blame.explain(episode)

    def jumped(self, jump: Floats, steps: int) -> None:
        unit = self.pipeline.model.components.unit
        # A change that only varies with the load is still the one that is being diagnosed.
        varies = steps and np.linalg.norm(jump / unit) < np.linalg.norm(self._changes / unit) / 2
        if self.pipeline.allow_for(jump, steps) and not varies:
            self._blame.cut(steps)
        if steps and self._blame.cases:
            self._changes = self._changes + jump

    def learn(self, values: Floats, quiet: bool) -> None:
        cases, verdict = self._blame.cases, self.pipeline.verdict
        if not cases and self._calibration and not (verdict.jumped or verdict.missing.all()):
            self._calibration.add(verdict.excess)
        for episode in [episode for episode in cases if episode.alarm_off is not None]:
            del cases[episode]
            if self._calibration:
                self._calibration.add_from_episode(episode.peak_score * self._limit, episode.age > 2 * RESTING_STEPS)
            if _is_sure(episode) and (episode.outcome == NEW_NORMAL or not any(map(_is_sure, cases))):
                self.pipeline.settle(normal=episode.outcome == NEW_NORMAL)
        if not cases:
            self._changes = 0.0
        self.pipeline.learn(in_doubt=any(map(_is_sure, cases)))

    def series(self) -> dict[str, float]:
        verdict = self.pipeline.verdict
        return {"limit": self._limit, "cluster": float(verdict.memberships.argmax()), "switch": float(verdict.switched)}

    def tables(self, scores: pd.DataFrame) -> dict[str, pd.DataFrame]:
        first_step = self.pipeline.step + 1 - len(scores)
        logged = self._log.tables(scores.index, first_step, self._channels)
        return logged | model_tables(self.pipeline.model, scores.index, first_step)

    def _walk_forward(self, trial: Pipeline, readings: Floats, jumps: Floats) -> Floats:
        """The worst errors of steps that the trial was not fitted on. No tracker is there to tell it of `jumps`."""
        held_out = []
        for reading, jump in zip(readings, jumps, strict=True):
            if jump.any():
                trial.allow_for(jump, 0)
            verdict = trial.identify(reading, limit := self._limit_of(trial))
            self._log.add(trial.step, verdict, limit)
            if not (verdict.jumped or verdict.missing.all()):
                held_out.append(verdict.excess)
            trial.learn()
        return np.array(held_out)

    def _limit_of(self, pipeline: Pipeline) -> float:
        model = pipeline.model
        student = student_limit(len(model.steps), len(self._channels), len(model.region.centres), self._budget)
        fitted = self._calibration.levels.threshold if self._calibration else np.inf
        return max(student, fitted) if np.isfinite(fitted) else student

    def _settings(self) -> Settings:
        return Settings(
            self.contribution,
            self.lags,
            self.window_steps,
            self.penalty,
            self.kernel_width,
            self.clusters,
            self.learning,
        )


def _is_sure(episode: Episode) -> bool:
    """An alarm that noise may have raised stops no learning, or a stale model would hold it for good."""
    return episode.strong or not is_near(episode.peak_score, centre=0, threshold=1)
