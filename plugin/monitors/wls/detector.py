"""Detection and identification in one layout: estimate, test, and at an alarm find the hypothesis that explains it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.diagnosis.changed_grid import ChangedGrid
from gridsentry.diagnosis.changes import DEFECTS, Kind, Sizes
from gridsentry.diagnosis.contrast import Contrast, contrast
from gridsentry.diagnosis.findings import Cause, causes_of, finding, possible_outage, sharpened, unexplained
from gridsentry.diagnosis.history import HORIZONS, KEPT_STEPS, Mean, Step, reference_steps
from gridsentry.diagnosis.layout import Frame
from gridsentry.diagnosis.least_squares import Fit, minimise
from gridsentry.diagnosis.screen import Alarm, Screen
from gridsentry.diagnosis.search import Search, identify
from gridsentry.diagnosis.subsets import Subset
from gridsentry.diagnosis.tracker import Belief
from gridsentry.monitors.wls.active import ActiveAnomalies
from gridsentry.monitors.wls.anomaly import Anomaly, Course
from gridsentry.protocol import Finding

# A change is diagnosed again when it has lasted for these numbers of steps, and for those too while it is in doubt.
REVIEWS, REVIEWS_IN_DOUBT, SURE = (4, 24), (2, 10), 0.95
# An alarm under this multiple of the level may be one of the loads' own moves, and counts in their tail.
MARGINAL = 1.5


@dataclass
class Onset:
    """The steps since an onset, and the hypothesis that they have given so far."""

    steps: list[Step]
    # The means before it, the shortest first.
    references: list[Mean]
    persistence: Floats
    lag: int
    sizes: Sizes
    anomalies: list[Anomaly]
    costs: dict[Subset, float] | None = None

    @property
    def before(self) -> Belief:
        return self.steps[0].before

    @property
    def is_due(self) -> bool:
        is_sure = all((anomaly.finding.probability or 0) > SURE for anomaly in self.anomalies)
        is_time = len(self.steps) in (REVIEWS if is_sure else REVIEWS + REVIEWS_IN_DOUBT)
        return is_time and not any(anomaly.back_steps for anomaly in self.anomalies)

    @property
    def reference(self) -> Mean:
        wanted = reference_steps(len(self.steps))
        return min(self.references, key=lambda mean: abs(np.log(mean.steps / wanted)))


class Detector:
    """`score` is the latest step's strongest evidence that nothing in force explains."""

    def __init__(self, screen: Screen, active: ActiveAnomalies) -> None:
        self.tracker, self.screen, self.active, self.normal = screen.tracker, screen, active, screen.normal
        self.score, self.is_quiet = 0.0, False
        self._onset: Onset | None = None
        # The trips that may be behind the latest silent voltages, though a loss of readings is likelier.
        self.outage: Finding | None = None
        # While nothing fits, searches come ever more seldom.
        self._pause = self._paused = 0

    def start(self, frame: Frame, sizes: Sizes | None = None) -> None:
        self.tracker.start(frame, sizes)
        self.tracker.advance(frame)
        self.screen.restart()
        self.screen.update()
        self.score, self.is_quiet, self._onset = 0.0, False, None

    def compare_with(self, reference: Mean, lag: int) -> None:
        """Look for a change between the steps of another layout and the frame that this one has started from."""
        onset = Onset(self.tracker.history.latest(1), [reference], np.zeros(self.normal.layout.count), lag, {}, [])
        search = self._search(onset)
        if search.is_explained and search.abnormal:
            self.score = search.evidence
            self._adopt(onset, search)

    def end_baseline(self) -> None:
        """What the loads did in the baseline, or seemed to do, is normal. What broke in it is still broken."""
        for anomaly in list(self.active.anomalies):
            if not anomaly.cause or anomaly.cause[0].kind in (Kind.INJECTION, Kind.ATTACK, Kind.BRANCH):
                self.active.settle(anomaly)
                if self.tracker.fit:
                    self._drop(anomaly, for_good=True)

    def advance(self, frame: Frame, lag: int) -> None:
        """Take a frame that comes `lag` steps after the last."""
        tracker, screen, history = self.tracker, self.screen, self.tracker.history
        tracker.advance(frame, lag)
        screen.update()
        alarm = screen.alarm(lag)
        self.score, self.is_quiet, self._paused = screen.score, screen.score <= screen.level, self._paused - 1
        self.active.grow_older(lag)
        if onset := self._onset:
            onset.steps.append(history.steps[-1])
        if self._fits_again(alarm):
            return
        if grown := [anomaly for anomaly in self.active.anomalies if anomaly.has_escalated(tracker.fit, screen.level)]:
            self._investigate(Alarm(self.score, 1), lag, grown)
            return
        if (onset and alarm and alarm.is_persistence and alarm.steps + 1 >= len(onset.steps)) or (
            not (alarm and self._paused < 0 and self._investigate(alarm, lag)) and onset and onset.is_due
        ):
            self._review(onset)
        if self._onset and len(self._onset.steps) >= REVIEWS[-1]:
            self._onset = None
        if lag > 1 or not tracker.fit:
            history.cut(bool(tracker.fit))
        self._follow_anomalies()

    def _investigate(self, alarm: Alarm, lag: int, outgrown: Sequence[Anomaly] = ()) -> bool:
        """Whether the alarm holds a change, which is then in force. It replaces the `outgrown` anomalies."""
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
        first = first._replace(
            before=first.before.without([change for anomaly in outgrown for change in anomaly.cause])
        )
        onset = Onset([first, *later], references, self.screen.persistence, lag, {}, [])
        search = self._search(onset)
        if search.silent_voltages:
            self.outage = possible_outage(search)
        if outgrown and not search.is_explained:
            return False
        if search.is_explained and not (search.abnormal if alarm.is_lasting else search.best or outgrown):
            if not (self.active.anomalies or search.is_common_jump):
                self.screen.count_as_noise()
            if search.is_common_jump or not self.tracker.fit:
                self._retrack(onset, search.fit, search.contrast)
            return False
        for anomaly in outgrown:
            self.active.close(anomaly, 0)
        self._adopt(onset, search)
        return True

    def _review(self, onset: Onset) -> None:
        onset.persistence = np.maximum(onset.persistence, self.screen.persistence)
        search = self._search(onset)
        is_moving = any(anomaly.is_moving for anomaly in onset.anomalies)
        if not (search.best and search.is_explained):
            return
        if search.best != frozenset(onset.sizes):
            if not is_moving or len(search.best) <= len(onset.sizes):
                self._adopt(onset, search)
            return
        if search.abnormal == search.begun and (self.screen.persistence > self.screen.level).any():
            self._retrack(onset, search.fit, search.contrast)
        for anomaly in onset.anomalies:
            found = self._finding(onset, search, anomaly.cause)
            anomaly.finding = (
                replace(found, size=anomaly.finding.size, unit=anomaly.finding.unit) if anomaly.is_moving else found
            )
            if not anomaly.is_moving:
                anomaly.measure(_sizes(search.fit.sizes, anomaly.cause))

    def _search(self, onset: Onset) -> Search:
        is_young = len(onset.steps) <= HORIZONS[1]
        earlier = None if is_young else onset.costs
        search = identify(
            self.screen, lambda: self._contrast(onset, onset.reference), onset.before, earlier, onset.sizes
        )
        if is_young and search.is_explained:
            onset.costs = search.costs
        return search

    def _contrast(self, onset: Onset, reference: Mean) -> Contrast:
        return contrast(self.screen, onset.steps, reference, onset.persistence, onset.lag)

    def _finding(self, onset: Onset, search: Search, cause: Cause) -> Finding:
        return sharpened(finding(search, cause), search, cause, lambda: self._contrast(onset, self.normal.level))

    def _adopt(self, onset: Onset, search: Search) -> None:
        """Put the search's hypothesis in force from the onset, in the place of the one that it had."""
        tracker, active, steps = self.tracker, self.active, len(onset.steps)
        self._onset, self.is_quiet = onset, False
        self.screen.restart()
        if not search.is_explained:
            if not any(not anomaly.cause for anomaly in active.anomalies):
                onset.anomalies = [Anomaly((), unexplained(search), onset.before, onset.reference, steps)]
                active.replace([], onset.anomalies)
            self._paused = self._pause = min(2 * self._pause + 1, KEPT_STEPS)
            tracker.history.cut()
            return
        fit, self._pause = search.fit, 0
        onset.sizes = {change: fit.sizes.get(change, np.zeros(0)) for change in search.best}
        self._retrack(onset, fit, search.contrast)
        zeros = self._zeros(onset)
        anomalies = []
        for cause in causes_of(search.abnormal):
            anomalies.append(Anomaly(cause, self._finding(onset, search, cause), onset.before, onset.reference, steps))
            anomalies[-1].measure(_sizes(fit.sizes, cause), _sizes(zeros, cause))
        # They get their episodes in this order.
        anomalies.sort(key=lambda anomaly: (anomaly.cause[0].kind != Kind.TRIP, -(anomaly.finding.probability or 0)))
        active.replace(onset.anomalies, anomalies)
        onset.anomalies = anomalies
        for anomaly in list(active.anomalies):
            if anomaly.cause and anomaly.cause[0] not in fit.grid.parts:
                active.close(anomaly, over_steps=steps - 1)
            elif anomaly.cause and anomaly.cause[0].kind in DEFECTS and not fit.grid.closed[anomaly.cause[0].number]:
                active.close(anomaly, over_steps=steps - 1)
                self._drop(anomaly, for_good=False)
            elif anomaly in anomalies and active.ends_settled(anomaly, steps - 1):
                self._drop(anomaly, for_good=True)
        if normal := set(search.begun).difference(search.abnormal):
            tracker.drop(normal, for_good=False)
        elif anomalies and self.score < MARGINAL * self.screen.level:
            self.screen.count_as_noise()

    def _retrack(self, onset: Onset, fit: Fit, contrast: Contrast) -> None:
        tracker, meters = self.tracker, slice(self.normal.layout.count)
        tracker.believe(fit, contrast.readings, onset.before.forecast)
        # The errors that the move has brought out will stay, and are no outliers.
        variances = contrast.covariance.variances[meters]
        lasting = np.maximum(1 - 2 * self.normal.noise**2 / variances, contrast.persistence > self.screen.level)
        lasting *= np.isfinite(variances)
        factors = contrast.covariance.factors[meters]
        errors = lasting * fit.residuals[meters] + factors @ fit.common_moves[: factors.shape[1]]
        tracker.meters.restart((onset.references[-1].residuals - onset.before.forecast)[meters] + errors)
        tracker.history.cut()
        for number, step in enumerate(onset.steps):
            tracker.advance(step.frame, 1 if number else len(onset.steps), is_new=False)
            onset.steps[number] = step._replace(fitted=tracker.history.steps[-1].fitted)
        self.screen.update()

    def _zeros(self, onset: Onset) -> Sizes:
        """What the tracker makes of each change where there is none, since the meters' errors have moved on."""
        fit, layout = self.tracker.fit, self.normal.layout
        if not fit:
            return self.tracker.belief.grid.sizes(0 * self.tracker.belief.parameters)
        errors = (onset.references[-1].residuals - onset.before.forecast) * layout.is_meter
        return fit.grid.sizes(fit.projection.split(errors)[1][fit.projection.common :])

    def _follow_anomalies(self) -> None:
        courses = {anomaly: anomaly.follow(self.tracker, self.screen) for anomaly in self.active.anomalies}
        for anomaly, course in courses.items():
            if course == Course.OVER:
                self.active.close(anomaly, anomaly.over_steps)
                self._drop(anomaly, for_good=False)
            elif course == Course.SETTLED:
                self.active.settle(anomaly)
                change = anomaly.cause[0]
                # A meter's error is never adopted.
                self._drop(anomaly, for_good=change.kind != Kind.METER)
                if change.kind == Kind.INJECTION and change.number in self.normal.layout.dispatchable:
                    self.normal.allow_moves(np.array([change.number]), np.abs(anomaly.sizes[:1]))

    def _drop(self, anomaly: Anomaly, for_good: bool) -> None:
        self.tracker.drop(anomaly.cause, for_good)
        self._onset = None

    def _fits_again(self, alarm: Alarm | None) -> bool:
        """Whether the grid is as it was before an anomaly began, which ends that anomaly and all since.

        A diagnosed change shows its own end. So this is asked of it only at an alarm, in case it was misdiagnosed.
        """
        tracker, anomalies = self.tracker, self.active.anomalies
        step = tracker.history.steps[-1]
        for number, anomaly in enumerate(anomalies):
            if anomaly.age < 2 or (
                anomaly.cause and not (alarm and alarm.score and number == 0 and len(tracker.history) > alarm.steps)
            ):
                continue
            if not (fit := self._fit_of_origin(anomaly, step)):
                continue
            if anomaly.cause and alarm and self._fit_of_origin(anomaly, tracker.history.steps[-1 - alarm.steps]):
                continue
            is_over = bool(alarm) or not tracker.fit or anomaly.age < HORIZONS[-1] or len(tracker.history) < HORIZONS[1]
            for later in anomalies[number:]:
                self.active.close(later, (alarm.steps - 1) if alarm else 0) if is_over else self.active.settle(later)
            tracker.believe(fit, step.frame.readings, anomaly.origin.forecast)
            tracker.meters.restart((anomaly.reference.residuals - anomaly.origin.forecast)[: self.normal.layout.count])
            tracker.history.cut()
            tracker.advance(step.frame, is_new=False)
            self.screen.restart()
            self.screen.update()
            self._onset, self._pause, self._paused, self.score = None, 0, 0, 0.0
            return True
        return False

    def _fit_of_origin(self, anomaly: Anomaly, step: Step) -> Fit | None:
        layout, origin = self.normal.layout, anomaly.origin
        asked = contrast(self.screen, [step], anomaly.reference, np.zeros(layout.count), anomaly.age)
        kept = {
            change for other in self.active.anomalies[: self.active.anomalies.index(anomaly)] for change in other.cause
        }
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
