"""The diagnosis of one alarm, for a monitor that finds its alarms in another way."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gridsentry.base.errors import InputError
from gridsentry.diagnosis.baseline import Settings, learn_baseline
from gridsentry.diagnosis.findings import close_rivals, finding
from gridsentry.diagnosis.scan import WINDOWS, alarm_level
from gridsentry.diagnosis.stories import Stories
from gridsentry.grid.estimator import LOAD_UNCERTAINTY
from gridsentry.protocol import Context, Finding

# Frames before the onset that settle the forecast.
LEAD_IN_STEPS = 6
# The χ² that a change must remove, beyond its penalty, to be named when it raised no alarm of its own.
CONVINCING = 10.0


class Diagnoser:
    """Says what changed between the frames before an onset and those since.

    Building it fits the grid model and the forecast to the baseline, and raises `InputError` if the meters
    cannot be placed on `context.grid`. Frames are rows of `values`, as a monitor gets them.
    """

    def __init__(self, context: Context, baseline: pd.DataFrame | ArrayLike, calibrate: bool = True) -> None:
        if context.grid is None:
            raise InputError("A diagnosis needs a grid model. Pass `grid=`, and set `reads_grid` on the monitor.")
        settings = Settings(context.grid, context.meters, context.statuses, context.noise, LOAD_UNCERTAINTY)
        settings.check()
        self._settings, self._grid, _ = learn_baseline(settings, np.asarray(baseline, float), calibrate)
        # The forecast was fitted to this many steps, which is what the tests' caution goes by.
        self._grid.scan.steps = context.baseline_steps
        self._level = alarm_level(self._grid.signatures.count, context.alarm_budget_per_1000)

    def diagnose(self, before: ArrayLike, since: ArrayLike) -> Finding | None:
        """The strongest change that began with the first frame of `since`; None if the meters show none."""
        grid, settings = self._grid, self._settings
        grid.silence[:] = 0
        lead_in, frames = (
            [frame for row in rows if (frame := grid.frame(row[: len(settings.meters)], settings.named(row)))]
            for rows in (np.array(before, float, ndmin=2)[-LEAD_IN_STEPS:], np.array(since, float, ndmin=2))
        )
        if not lead_in or not frames:
            return None
        belief = grid.start(lead_in[0]).belief
        grid.refresh(belief)
        stories = Stories(grid, belief, np.inf)
        for frame in lead_in[1:]:
            stories.step(frame)
        stories.restart(stories.best.belief)
        stories.level = self._level
        for frame in frames:
            stories.step(frame)
        if not stories.best.belief.changes and stories.best.edited:
            unchanged = stories.best.cost
            stories.fork(min(stories.best.edited, WINDOWS[-1]))
            if stories.best.cost > unchanged - CONVINCING:
                return None
        change = max(stories.best.belief.changes, key=lambda each: each.peak, default=None)
        return finding(stories, change, close_rivals(stories, change)) if change else None
