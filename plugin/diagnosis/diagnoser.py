"""The diagnosis of one alarm, for a monitor that finds its alarms in another way."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gridsentry.audit import audit_baseline
from gridsentry.base.errors import InputError
from gridsentry.diagnosis.baseline import learn_baseline
from gridsentry.diagnosis.changes import Sizes
from gridsentry.diagnosis.contrast import contrast
from gridsentry.diagnosis.findings import causes_of, finding, sharpened, unexplained
from gridsentry.diagnosis.history import HORIZONS, Step
from gridsentry.diagnosis.layout import Frame
from gridsentry.diagnosis.search import MISFIT, MISFIT_MARGIN, Search, identify
from gridsentry.grid.estimator import LOAD_UNCERTAINTY
from gridsentry.grid.setup import Setup
from gridsentry.protocol import Context, Finding


class Diagnoser:
    """Says what changed between the frames before an onset and those since.

    Building it audits the baseline and learns what is normal from it, and raises `InputError` if the meters
    cannot be placed on `context.grid`. Frames are rows of `values`, as a monitor gets them.
    """

    def __init__(self, context: Context, baseline: pd.DataFrame | ArrayLike, calibrate: bool = True) -> None:
        if context.grid is None:
            raise InputError("A diagnosis needs a grid model. Pass `grid=`, and set `reads_grid` on the monitor.")
        setup = Setup(context.grid, context.meters, context.statuses, context.noise, LOAD_UNCERTAINTY)
        setup.check()
        rows = np.asarray(baseline, float)
        self._audit = audit = audit_baseline(setup, rows, calibrate)
        rows = audit.correct(rows)
        self._screen, _ = learn_baseline(audit, rows, np.zeros(len(rows), int), context.alarm_budget_per_1000)

    def diagnose(self, before: ArrayLike, since: ArrayLike) -> Finding | None:
        """The likeliest change that began with the first frame of `since`; None if the meters show none."""
        screen, tracker, layout = self._screen, self._screen.tracker, self._screen.layout
        lead_in, frames = (
            [
                frame
                for row in self._audit.correct(np.array(rows, float, ndmin=2))
                if np.isfinite((frame := layout.frame(row)).readings[: layout.count]).any()
            ]
            for rows in (before, since)
        )
        if not lead_in or not frames:
            return None
        self._follow(lead_in, {})
        if not (tracker.fit and tracker.fit.cost < MISFIT * layout.count + MISFIT_MARGIN):
            # An earlier change still stands.
            steps = [Step(frame, tracker.belief, np.zeros(layout.count)) for frame in lead_in]
            asked = contrast(screen, steps, screen.normal.level, np.full(layout.count, np.inf))
            if (standing := Search(screen, asked, tracker.belief).run()).is_explained:
                self._follow(lead_in, standing.fit.sizes)
        steps = [Step(frame, tracker.belief, np.zeros(layout.count)) for frame in frames]
        # An error that shows in the mean of many steps has persisted.
        persistence = np.full(layout.count, np.inf if len(steps) >= HORIZONS[1] else 0)
        reference = tracker.history.mean(len(lead_in))
        search = identify(screen, lambda: contrast(screen, steps, reference, persistence), tracker.belief)
        if not search.is_explained:
            return unexplained(search)
        found = {cause: finding(search, cause) for cause in causes_of(search.abnormal)}
        if not found:
            return None
        cause = max(found, key=lambda cause: found[cause].probability or 0)
        return sharpened(found[cause], search, cause, lambda: contrast(screen, steps, screen.normal.level, persistence))

    def _follow(self, frames: list[Frame], sizes: Sizes) -> None:
        tracker = self._screen.tracker
        tracker.start(frames[0], sizes)
        for frame in frames:
            tracker.advance(frame)
        self._screen.update()
