"""`FcmMonitor`: the pipeline behind the hooks of a monitor."""

from typing import Literal

import numpy as np
import pandas as pd

from gridsentry.base.arguments import whole_number
from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError, unknown
from gridsentry.base.seeds import random_stream
from gridsentry.channels import element_of, measure_of
from gridsentry.monitors.fcm.blame import Blame, Case
from gridsentry.monitors.fcm.history import LEAST_ROWS
from gridsentry.monitors.fcm.limit import TailLimit, student_limit
from gridsentry.monitors.fcm.log import BandLog, model_tables
from gridsentry.monitors.fcm.pipeline import Pipeline
from gridsentry.monitors.fcm.rehearsal import head_steps, rehearse
from gridsentry.monitors.fcm.settings import Settings
from gridsentry.protocol import Context, Episode, Finding

RULES = ("calibrated", "student")
# A power flow leaves as much round-off on a reading of zero as on one of this size.
LEAST_SIZES = {"p_mw": 10.0, "q_mvar": 10.0, "va_degree": 1.0, "i_ka": 0.1}


class FcmMonitor:
    """PCA, an LS-SVM forecast tuned by particle swarm, and limits from fuzzy c-means started by grasshoppers.

    After International Transactions on Electrical Energy Systems, 2023, article 7553080. The score is the worst
    channel's error as a share of its limit, so the alarm is at 1. The limits are Student's, widened to keep the alarm
    budget where errors have a heavier tail; `rule="student"` never widens them.

    `contribution` is the cumulative share that the components must reach. The LS-SVM sees `lags` steps and is
    fitted on `window_steps`. `penalty` (γ), `kernel_width` (σ) and `clusters` (c) are searched for unless given.
    A change is kept out of the training data for `hold_steps`, and then taken as permanent. The tables of forecast
    and limits hold up to `logged_readings` cells each: the latest steps, and those around alarms.
    """

    kind = "fcm"
    alarm_rule = 1.0
    reads_gaps = True
    reads_grid = True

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
        hold_steps: int = 120,
        rule: Literal["calibrated", "student"] = "calibrated",
        logged_readings: int = 500_000,
        name: str | None = None,
    ) -> None:
        if rule not in RULES:
            raise unknown("rule", rule, RULES)
        self.contribution, self.penalty, self.kernel_width = contribution, penalty, kernel_width
        self.lags, self.window_steps = whole_number("lags", lags), whole_number("window_steps", window_steps)
        self.clusters, self.learning, self.hold_steps = clusters, learning, hold_steps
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
        context, readings = self._context or _bare_context(baseline), baseline.to_numpy(float, copy=True)
        self._channels = context.meters
        least_size = np.array([LEAST_SIZES.get(measure_of(name), 0.0) for name in self._channels])
        shared = context.noise, least_size, self._settings(), random_stream(self._seed)
        self.pipeline = Pipeline(readings, *shared)
        self._log, self._blame = BandLog(len(self._channels), self.logged_readings), Blame(context, readings)
        self._cases: dict[Episode, Case] = {}
        self._budget = context.alarm_budget_per_1000
        self._tail: TailLimit | None = None

        head, held_out = head_steps(len(readings)), []
        trial = Pipeline(readings[:head], *shared, self.pipeline.model.tuning)
        for verdict, fair in rehearse(trial, readings[head:], self.pipeline.model):
            self._log.add(trial.step, verdict, self._limit_of(trial), held=False)
            held_out += [verdict.excess] if fair else []
        if self.rule == "calibrated":
            self._tail = TailLimit(np.array(held_out), self._budget)
        return self

    def score(self, values: Floats) -> float:
        reading = np.array(values, float)
        verdict, self._limit = self.pipeline.judge(reading), self._limit_of(self.pipeline)
        self._blame.see(reading)
        self._log.add(self.pipeline.step, verdict, self._limit, held=bool(self.pipeline.changes))
        return verdict.excess / self._limit

    def explain(self, episode: Episode) -> Finding | None:
        return self._blame.explain(self._case(episode))

    def absorb(self, episode: Episode) -> bool:
        self._case(episode)
        return True

    def ended(self, episode: Episode) -> bool:
        return not self._case(episode).change.is_open

    def learn(self, values: Floats, quiet: bool) -> None:
        verdict = self.pipeline.verdict
        if quiet and self._tail and not verdict.missing.all():
            self._tail.add(verdict.excess, self._limit)
        self.pipeline.finish(accepted=quiet)

    def series(self) -> dict[str, float]:
        verdict = self.pipeline.verdict
        return {"limit": self._limit, "cluster": float(verdict.memberships.argmax()), "switch": float(verdict.switched)}

    def tables(self, scores: pd.DataFrame) -> dict[str, pd.DataFrame]:
        first_step = self.pipeline.step + 1 - len(scores)
        logged = self._log.tables(scores.index, first_step, self._channels)
        return logged | model_tables(self.pipeline.model, scores.index, first_step)

    def _case(self, episode: Episode) -> Case:
        if episode not in self._cases:
            self._cases = {known: case for known, case in self._cases.items() if known.stop is None}
            self._cases[episode] = self._blame.open(self.pipeline.hold(self._limit))
            self._log.mark_alarm()
        return self._cases[episode]

    def _limit_of(self, pipeline: Pipeline) -> float:
        model = pipeline.model
        student = student_limit(len(model.steps), len(self._channels), len(model.region.centres), self._budget)
        return max(student, self._tail.deviations) if self._tail else student

    def _settings(self) -> Settings:
        return Settings(
            self.contribution,
            self.lags,
            self.window_steps,
            self.penalty,
            self.kernel_width,
            self.clusters,
            self.learning,
            self.hold_steps,
        )


def _bare_context(baseline: pd.DataFrame) -> Context:
    """For use without a `Sentry`."""
    meters = tuple(map(str, baseline.columns))
    unknown_noise = np.full(len(meters), np.nan)
    return Context(
        meters, (), (), tuple(map(element_of, meters)), unknown_noise, None, len(baseline), 1, random_stream(0)
    )
