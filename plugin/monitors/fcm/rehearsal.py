"""Running the method over the second half of the baseline, for scores that it was not fitted on."""

from collections.abc import Iterator

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.monitors.fcm.model import Model
from gridsentry.monitors.fcm.pipeline import Pipeline
from gridsentry.monitors.fcm.tracker import Verdict

MOST_REHEARSED_STEPS = 1000
# A regime is learnt from this many readings.
LEARNT_READINGS = 20
# No alarm is raised in a rehearsal. Beyond this many deviations a step is taken as a new level.
JUMP_DEVIATIONS = 10.0


def head_steps(baseline_steps: int) -> int:
    return max(baseline_steps - MOST_REHEARSED_STEPS, (baseline_steps + 1) // 2)


def rehearse(trial: Pipeline, tail: Floats, final: Model) -> Iterator[tuple[Verdict, bool]]:
    """Yield each step's verdict, and whether it is a fair sample of how the `final` model will score.

    It is not, in a regime that the final model knows and the trial has yet to learn.
    """
    for reading in tail:
        verdict = trial.judge(reading)
        fair = not verdict.missing.all()
        if fair and final.tuning.switching:
            cluster = final.labels[np.searchsorted(final.steps, trial.step)]
            learnt = final.labels[final.steps <= trial.model.steps[-1]]
            fair = int(np.count_nonzero(learnt == cluster)) >= LEARNT_READINGS
        yield verdict, fair
        if verdict.excess > JUMP_DEVIATIONS:
            trial.skip()
        trial.finish(accepted=True)
