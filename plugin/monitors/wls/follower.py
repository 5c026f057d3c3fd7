"""Following the grid from step to step: its layout, its operating point, and what is normal for it."""

from dataclasses import replace

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.diagnosis.baseline import Settings, layout_of
from gridsentry.diagnosis.changes import Change, Kind, tripped_branches
from gridsentry.diagnosis.grid_filter import GridFilter
from gridsentry.diagnosis.lifetimes import absorbed
from gridsentry.diagnosis.records import Step
from gridsentry.diagnosis.scan import Peak, alarm_level
from gridsentry.diagnosis.stories import Stories
from gridsentry.grid.equations import end_powers
from gridsentry.monitors.wls.handover import inherit, inherit_scan, surviving
from gridsentry.monitors.wls.lessons import Lessons

# Signatures are worked out afresh after this many steps; or at one of these checks, if the flows have moved
# by this share or other meters are in use.
REFRESH_STEPS, CHECK_STEPS, MOVED_SHARE = 100, 5, 0.25
# In the baseline, only a change this many times over the alarm level is explained. Any smaller is learnt from.
BASELINE_LEVELS = 3.0
# A change of load that has been steady for this long is the new normal.
SETTLING_STEPS = 40
# So is any change whose χ² is by then under this multiple of the alarm's.
WEAK = 3.0


class Follower:
    """Feeds frames to the stories, and keeps the filter that they use up to date."""

    def __init__(self, settings: Settings, grid: GridFilter, layout: tuple[float, ...], budget_per_1000: float) -> None:
        self.settings, self.grid, self._layout = settings, grid, layout
        self.stories: Stories | None = None
        self._budget, self._in_baseline = budget_per_1000, True
        self.level = BASELINE_LEVELS * alarm_level(grid.signatures.count, budget_per_1000)
        self._lessons = Lessons()
        # The latest step, if it had readings, and its strongest signature before and after it was explained.
        self.step: Step | None = None
        self.peaks: tuple[Peak, Peak] | None = None
        # The cases of the changes that became the new normal at that step.
        self.accepted: list[int] = []
        self._age = 0
        grid.silence[:] = 0

    def advance(self, values: Floats) -> None:
        meters, statuses = values[: len(self.settings.meters)], self.settings.named(values)
        self.step = self.peaks = None
        self.accepted = []
        if np.isnan(meters).all():
            self.grid.frame(meters, statuses)
        elif self.stories is None or layout_of(statuses) != self._layout:
            self._start(meters, statuses)
        elif frame := self.grid.frame(meters, statuses):
            self.stories.level = self.level
            self.peaks = self.stories.step(frame, self.grid.went_dark())
            self.step = self.stories.best.steps[-1]
            self._settle(self.stories)
            self._age += 1
            if self._age % CHECK_STEPS == 0 and self._is_stale(self.stories):
                self._refresh(self.stories)

    def learn(self) -> None:
        """Take in the latest step, with whatever was explained in it left out."""
        if not (self.peaks and self.step and self.stories) or self.step.fit.gross or self.stories.is_lost:
            return
        grid, fit, meters = self.grid, self.step.fit, slice(self.grid.meter_count)
        self._lessons.take(grid, self.stories.best, *self.peaks, self.level)
        grid.offsets.learn(fit.residuals[meters] * (fit.weights[meters] > 0))

    def end_baseline(self) -> None:
        """Start to look for changes."""
        self.level, self._in_baseline = self.level / BASELINE_LEVELS, False
        self._lessons.end_baseline(self._budget)
        if self.stories:
            # What the loads did, or seemed to do, in the baseline is normal. What broke in it is still broken.
            for change in self.stories.best.belief.changes:
                if change.kind in (Kind.INJECTION, Kind.ATTACK, Kind.BRANCH, Kind.UNEXPLAINED):
                    self._accept(self.stories, change, is_real=True)
            self._refresh(self.stories)
            self.stories.restart(self.stories.best.belief)

    def _start(self, meters: Floats, statuses: dict[str, float]) -> None:
        old, changes = self.grid, self.stories.best.belief.changes if self.stories else ()
        grid = old
        if layout_of(statuses) != self._layout:
            grid = self.settings.grid_filter(statuses)
            inherit(grid, old)
        frame = grid.frame(meters, statuses)
        if frame is None:
            return
        fit = grid.start(frame, tuple(surviving(changes, old, grid)))
        grid.refresh(fit.belief)
        if grid is not old:
            inherit_scan(grid, old)
        self.accepted = [change.case for change in changes if change.kind == Kind.INJECTION]
        self.grid, self._layout = grid, layout_of(statuses)
        self.stories = Stories(grid, fit.belief, self.level, self.stories.cases if self.stories else 0)
        self._lessons.forget()
        self.step = Step(fit.belief, frame, fit)

    def _settle(self, stories: Stories) -> None:
        """Let go of one change that has become normal, or that never grew."""
        for change in stories.best.belief.changes:
            is_weak = change.strength < WEAK * self.level**2 and not self._in_baseline
            if change.steady_steps > SETTLING_STEPS and (change.kind == Kind.INJECTION or is_weak):
                self._accept(stories, change, is_real=not is_weak)
                return

    def _accept(self, stories: Stories, change: Change, is_real: bool) -> None:
        forecast, meters = self.grid.forecast, self.grid.meter_count
        if is_real and change.kind == Kind.INJECTION:
            # A node that had no injection now has one, which may move like any other.
            new = [row - meters for row in change.rows if not forecast.persistence[row - meters]]
            forecast.variances[new] = np.median(forecast.variances[forecast.persistence > 0])
            forecast.persistence[new] = 1
        if change.kind == Kind.INJECTION:
            self.accepted.append(change.case)
        without = absorbed(stories.best.belief, change, meters, forecast.persistence > 0)
        stories.amend(replace(without, released=without.released or change.kind == Kind.ATTACK))

    def _is_stale(self, stories: Stories) -> bool:
        grid, belief = self.grid, stories.best.belief
        tripped = tripped_branches(belief.changes)
        flows = grid.signatures.flows
        moved = np.linalg.norm(end_powers(grid.network, grid.signatures.admittances, belief.state) - flows)
        return bool(
            self._age >= REFRESH_STEPS
            or self._lessons.tail.caution(self.level) > (1 + MOVED_SHARE) * grid.forecast.caution
            or tripped != grid.tripped
            or (moved > MOVED_SHARE * np.linalg.norm(flows) and self._age > CHECK_STEPS)
            or ((grid.tested_weights(belief) > 0) != (grid.signatures.gain.weights > 0)).any()
        )

    def _refresh(self, stories: Stories) -> None:
        grid = self.grid
        self._lessons.apply(grid, self.level)
        grid.offsets.apply()
        self._age = 0
        grid.refresh(stories.best.belief)
        stories.pool = [replace(story, belief=replace(story.belief, linear=None)) for story in stories.pool]
