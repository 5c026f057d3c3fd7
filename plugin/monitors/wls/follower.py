"""Following the grid in one layout: track, screen, and at an alarm look for the hypothesis that explains it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.diagnosis.changed_grid import ChangedGrid
from gridsentry.diagnosis.changes import Kind, Sizes
from gridsentry.diagnosis.contrast import Contrast, contrast
from gridsentry.diagnosis.findings import Cause, causes_of, finding, sharpened, unexplained
from gridsentry.diagnosis.history import HORIZONS, KEPT_STEPS, Mean, Step, reference_steps
from gridsentry.diagnosis.layout import Frame
from gridsentry.diagnosis.least_squares import Fit, minimise
from gridsentry.diagnosis.screen import Alarm, Screen
from gridsentry.diagnosis.search import Search
from gridsentry.diagnosis.subsets import Subset
from gridsentry.diagnosis.tracker import Belief
from gridsentry.monitors.wls.case import Case, Course
from gridsentry.monitors.wls.docket import Docket
from gridsentry.protocol import Finding

# A change is diagnosed again when it has lasted for these numbers of steps, and for those too while it is in doubt.
REVIEWS, REVIEWS_IN_DOUBT, SURE = (4, 24), (2, 10), 0.95
# An alarm under this multiple of the level may be one of the loads' own moves, and counts in their tail.
MARGINAL = 1.5


@dataclass
class Inquiry:
    """The steps since an onset, and the hypothesis that they have given so far."""

    steps: list[Step]
    # The means before it, the shortest first.
    references: list[Mean]
    persistence: Floats
    lag: int
    sizes: Sizes
    cases: list[Case]
    costs: dict[Subset, float] | None = None

    @property
    def before(self) -> Belief:
        return self.steps[0].before

    @property
    def is_due(self) -> bool:
        is_sure = all((case.finding.probability or 0) > SURE for case in self.cases)
        is_time = len(self.steps) in (REVIEWS if is_sure else REVIEWS + REVIEWS_IN_DOUBT)
        return is_time and not any(case.back_steps for case in self.cases)

    @property
    def reference(self) -> Mean:
        wanted = reference_steps(len(self.steps))
        return min(self.references, key=lambda mean: abs(np.log(mean.steps / wanted)))


class Follower:
    """`score` is the latest step's strongest evidence that nothing in force explains."""

    def __init__(self, screen: Screen, docket: Docket) -> None:
        self.tracker, self.screen, self.docket, self.normal = screen.tracker, screen, docket, screen.normal
        self.score, self.is_quiet = 0.0, False
        self._inquiry: Inquiry | None = None
        # While nothing fits, searches come ever more seldom.
        self._pause = self._paused = 0

    def start(self, frame: Frame, sizes: Sizes | None = None) -> None:
        self.tracker.start(frame, sizes)
        self.tracker.advance(frame)
        self.screen.restart()
        self.screen.update()
        self.score, self.is_quiet, self._inquiry = 0.0, False, None

    def end_baseline(self) -> None:
        """What the loads did in the baseline, or seemed to do, is normal. What broke in it is still broken."""
        for case in list(self.docket.cases):
            if not case.cause or case.cause[0].kind in (Kind.INJECTION, Kind.ATTACK, Kind.BRANCH):
                self.docket.settle(case)
                if self.tracker.fit:
                    self._drop(case, for_good=True)

    def advance(self, frame: Frame, lag: int) -> None:
        """Take a frame that comes `lag` steps after the last."""
        tracker, screen, history = self.tracker, self.screen, self.tracker.history
        tracker.advance(frame, lag)
        screen.update()
        alarm = screen.alarm(lag)
        self.score, self.is_quiet, self._paused = screen.score, screen.score <= screen.level, self._paused - 1
        self.docket.grow_older(lag)
        if inquiry := self._inquiry:
            inquiry.steps.append(history.steps[-1])
        if self._fits_again(alarm):
            return
        if grown := [case for case in self.docket.cases if case.has_escalated(tracker.fit, screen.level)]:
            self._investigate(Alarm(self.score, 1), lag, grown)
            return
        if (inquiry and alarm and alarm.is_persistence and alarm.steps + 1 >= len(inquiry.steps)) or (
            not (alarm and self._paused < 0 and self._investigate(alarm, lag)) and inquiry and inquiry.is_due
        ):
            self._review(inquiry)
        if self._inquiry and len(self._inquiry.steps) >= REVIEWS[-1]:
            self._inquiry = None
        if lag > 1 or not tracker.fit:
            history.cut(bool(tracker.fit))
        self._follow_cases()

    def _investigate(self, alarm: Alarm, lag: int, outgrown: Sequence[Case] = ()) -> bool:
        """Whether the alarm holds a change, which is then in force. That takes in what the `outgrown` cases were."""
        history = self.tracker.history
        if alarm.is_lasting or len(history) <= alarm.steps:
            references = [self.normal.level]
        else:
            lengths = {
                reference_steps(alarm.steps),
                *(reference_steps(steps) for steps in HORIZONS if steps > alarm.steps),
            }
            references = [history.mean(length, alarm.steps) for length in sorted(lengths)]
        first, *later = history.latest(alarm.steps)
        first = first._replace(before=first.before.without([change for case in outgrown for change in case.cause]))
        inquiry = Inquiry([first, *later], references, self.screen.persistence, lag, {}, [])
        search = self._search(inquiry)
        if outgrown and not search.is_explained:
            return False
        if search.is_explained and not (search.abnormal if alarm.is_lasting else search.best or outgrown):
            if not (self.docket.cases or search.is_common_jump):
                self.screen.count_as_noise()
            if search.is_common_jump or not self.tracker.fit:
                self._retrack(inquiry, search.fit, search.contrast)
            return False
        for case in outgrown:
            self.docket.close(case, 0)
        self._adopt(inquiry, search)
        return True

    def _review(self, inquiry: Inquiry) -> None:
        inquiry.persistence = np.maximum(inquiry.persistence, self.screen.persistence)
        search = self._search(inquiry)
        is_moving = any(case.is_moving for case in inquiry.cases)
        if not (search.best and search.is_explained):
            return
        if search.best != frozenset(inquiry.sizes):
            if not is_moving or len(search.best) <= len(inquiry.sizes):
                self._adopt(inquiry, search)
            return
        if search.abnormal == search.begun and (self.screen.persistence > self.screen.level).any():
            self._retrack(inquiry, search.fit, search.contrast)
        for case in inquiry.cases:
            found = self._finding(inquiry, search, case.cause)
            case.finding = replace(found, size=case.finding.size, unit=case.finding.unit) if case.is_moving else found
            if not case.is_moving:
                case.measure(_sizes(search.fit.sizes, case.cause))

    def _search(self, inquiry: Inquiry) -> Search:
        is_young = len(inquiry.steps) <= HORIZONS[1]
        asked = self._contrast(inquiry, inquiry.reference)
        search = Search(self.screen, asked, inquiry.before, None if is_young else inquiry.costs).run(inquiry.sizes)
        if is_young and search.is_explained:
            inquiry.costs = search.costs
        return search

    def _contrast(self, inquiry: Inquiry, reference: Mean) -> Contrast:
        return contrast(self.screen, inquiry.steps, reference, inquiry.persistence, inquiry.lag)

    def _finding(self, inquiry: Inquiry, search: Search, cause: Cause) -> Finding:
        return sharpened(finding(search, cause), search, cause, lambda: self._contrast(inquiry, self.normal.level))

    def _adopt(self, inquiry: Inquiry, search: Search) -> None:
        """Put the search's hypothesis in force from the inquiry's onset, in the place of the one that it had."""
        tracker, docket, steps = self.tracker, self.docket, len(inquiry.steps)
        self._inquiry, self.is_quiet = inquiry, False
        self.screen.restart()
        if not search.is_explained:
            if not any(not case.cause for case in docket.cases):
                inquiry.cases = [Case((), unexplained(search), inquiry.before, inquiry.reference, steps)]
                docket.replace([], inquiry.cases)
            self._paused = self._pause = min(2 * self._pause + 1, KEPT_STEPS)
            tracker.history.cut()
            return
        fit, self._pause = search.fit, 0
        inquiry.sizes = {change: fit.sizes.get(change, np.zeros(0)) for change in search.best}
        self._retrack(inquiry, fit, search.contrast)
        zeros = self._zeros(inquiry)
        cases = []
        for cause in causes_of(search.abnormal):
            cases.append(Case(cause, self._finding(inquiry, search, cause), inquiry.before, inquiry.reference, steps))
            cases[-1].measure(_sizes(fit.sizes, cause), _sizes(zeros, cause))
        # They get their episodes in this order.
        cases.sort(key=lambda case: (case.cause[0].kind != Kind.TRIP, -(case.finding.probability or 0)))
        docket.replace(inquiry.cases, cases)
        inquiry.cases = cases
        for case in list(docket.cases):
            if case.cause and case.cause[0] not in fit.grid.parts:
                docket.close(case, over_steps=steps - 1)
            elif case in cases and docket.ends_settled(case, steps - 1):
                self._drop(case, for_good=True)
        if normal := set(search.begun).difference(search.abnormal):
            tracker.drop(normal, for_good=False)
        elif cases and self.score < MARGINAL * self.screen.level:
            self.screen.count_as_noise()

    def _retrack(self, inquiry: Inquiry, fit: Fit, contrast: Contrast) -> None:
        tracker, meters = self.tracker, slice(self.normal.layout.count)
        tracker.believe(fit, contrast.readings, inquiry.before.forecast)
        # The errors that the move has brought out will stay, and are no outliers.
        variances = contrast.covariance.variances[meters]
        lasting = np.maximum(1 - 2 * self.normal.noise**2 / variances, contrast.persistence > self.screen.level)
        lasting *= np.isfinite(variances)
        errors = lasting * fit.residuals[meters] + contrast.covariance.factors[meters] @ fit.common_moves
        tracker.meters.restart((inquiry.references[-1].residuals - inquiry.before.forecast)[meters] + errors)
        tracker.history.cut()
        for number, step in enumerate(inquiry.steps):
            tracker.advance(step.frame, 1 if number else len(inquiry.steps), is_new=False)
            inquiry.steps[number] = step._replace(fitted=tracker.history.steps[-1].fitted)
        self.screen.update()

    def _zeros(self, inquiry: Inquiry) -> Sizes:
        """What the tracker makes of each change where there is none, since the meters' errors have moved on."""
        fit, layout = self.tracker.fit, self.normal.layout
        if not fit:
            return self.tracker.belief.grid.sizes(0 * self.tracker.belief.parameters)
        errors = (inquiry.references[-1].residuals - inquiry.before.forecast) * layout.is_meter
        return fit.grid.sizes(fit.projection.split(errors)[1][fit.projection.common :])

    def _follow_cases(self) -> None:
        courses = {case: case.follow(self.tracker, self.screen) for case in self.docket.cases}
        for case, course in courses.items():
            if course == Course.OVER:
                self.docket.close(case, case.over_steps)
                self._drop(case, for_good=False)
            elif course == Course.SETTLED:
                self.docket.settle(case)
                change = case.cause[0]
                # A meter's error is never adopted.
                self._drop(case, for_good=change.kind != Kind.METER)
                if change.kind == Kind.INJECTION and change.number in self.normal.layout.dispatchable:
                    self.normal.allow_moves(np.array([change.number]), np.abs(case.sizes[:1]))

    def _drop(self, case: Case, for_good: bool) -> None:
        self.tracker.drop(case.cause, for_good)
        self._inquiry = None

    def _fits_again(self, alarm: Alarm | None) -> bool:
        """Whether the grid is as it was before a case began, which ends that case and all since.

        A diagnosed change shows its own end. So this is asked of it only at an alarm, in case it was misdiagnosed.
        """
        tracker, cases = self.tracker, self.docket.cases
        step = tracker.history.steps[-1]
        for number, case in enumerate(cases):
            if case.age < 2 or (
                case.cause and not (alarm and alarm.score and number == 0 and len(tracker.history) > alarm.steps)
            ):
                continue
            if not (fit := self._fit_of_origin(case, step)):
                continue
            if case.cause and alarm and self._fit_of_origin(case, tracker.history.steps[-1 - alarm.steps]):
                continue
            is_over = bool(alarm) or not tracker.fit or case.age < HORIZONS[-1] or len(tracker.history) < HORIZONS[1]
            for later in cases[number:]:
                self.docket.close(later, (alarm.steps - 1) if alarm else 0) if is_over else self.docket.settle(later)
            tracker.believe(fit, step.frame.readings, case.origin.forecast)
            tracker.meters.restart((case.reference.residuals - case.origin.forecast)[: self.normal.layout.count])
            tracker.history.cut()
            tracker.advance(step.frame, is_new=False)
            self.screen.restart()
            self.screen.update()
            self._inquiry, self._pause, self._paused, self.score = None, 0, 0, 0.0
            return True
        return False

    def _fit_of_origin(self, case: Case, step: Step) -> Fit | None:
        layout, origin = self.normal.layout, case.origin
        asked = contrast(self.screen, [step], case.reference, np.zeros(layout.count), case.age)
        kept = {change for other in self.docket.cases[: self.docket.cases.index(case)] for change in other.cause}
        grid = ChangedGrid(step.frame.equations, [change for change in origin.grid.changes if change in kept])
        state = grid.revived(origin.state, origin.grid)
        fit = minimise(grid, asked.targets, asked.covariance, asked.noise, state, grid.parameters(origin.sizes))
        squares = asked.noise.losses(fit.residuals, grid.live / asked.covariance.variances)
        freedom = np.isfinite(asked.covariance.variances[: layout.count]).sum()
        return (
            fit
            if squares.max() < self.screen.level**2 and fit.cost < freedom + self.screen.level * freedom**0.5
            else None
        )


def _sizes(sizes: Sizes, cause: Cause) -> Floats:
    return np.concatenate([sizes[change] for change in cause])
