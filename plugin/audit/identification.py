"""The course of an audit: pool the steps, calibrate, mend what is grossly wrong, and again until nothing changes."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gridsentry.audit.calibration import Calibration, Parameters, Pooled, standardised
from gridsentry.audit.hypotheses import Search, least_gain
from gridsentry.audit.mistakes import CLOCK, IMPEDANCE, SWAPPED, Mends, Mistake, mends_of
from gridsentry.audit.model_edits import CONSTANTS, with_statuses
from gridsentry.audit.priors import Priors
from gridsentry.audit.recording import Recording
from gridsentry.audit.snapshot import LEVELS, Snapshot, robust_states, snapshots_of
from gridsentry.audit.statuses import StatusSearch
from gridsentry.audit.steps import mean_of
from gridsentry.base.arrays import Floats, Integers
from gridsentry.channels import element_of, measure_of
from gridsentry.grid.model import GridModel
from gridsentry.grid.setup import Setup

logger = logging.getLogger(__name__)

MAX_PASSES, MAX_ROUNDS = 6, 25
# A round that removes less χ² than this has changed nothing.
SETTLED = 4.0
# A meter whose residuals stay this many times their variance saw something that no mistake explains.
OVERDISPERSED = 4.0
# Two fits that are as good differ by up to this factor in χ² while other mistakes are still in them.
REFIT = 1.1


class Identification:
    """A pass takes the noise and the points' readings from the steps. Its rounds work on those readings alone."""

    def __init__(self, setup: Setup, rows: Floats) -> None:
        self.setup, self.recording = setup, Recording(setup, rows)
        self.priors = Priors([measure_of(name) for name in setup.meters], setup.model.is_line)
        self._columns = {name: number for number, name in enumerate((*setup.meters, *setup.statuses))}
        self._statuses = StatusSearch(setup, setup.named(self.recording.points[0].statuses))
        # The mistakes of meters and impedances, and those of clocks.
        self._found: list[Mistake] = []
        self._clocks: list[Mistake] = []
        self._suspects: set[str] = set()
        self._orders: dict[int, Integers | None] = {}
        self._snapshots = self._snapshots_with([])
        states, widths = self.recording.first_states(self._snapshots), self.priors.widths
        self.estimate = Parameters(states, 0 * widths, widths, np.ones((len(states), LEVELS)))

    @property
    def mistakes(self) -> list[Mistake]:
        return [*self._found, *self._statuses.mistakes, *self._clocks]

    @property
    def mends(self) -> Mends:
        return mends_of(self.mistakes, self._columns)

    @property
    def logs(self) -> Floats:
        """The logarithms by which gross mistakes scale the branches' resistances, reactances and charging."""
        elements = self.setup.model.branches.elements
        logs = np.zeros((CONSTANTS, len(elements)))
        for one in self._found:
            if one.problem == IMPEDANCE:
                logs[:, elements.index(one.names[0])] = np.log(one.factors)
        return logs

    @property
    def listed(self) -> list[Mistake]:
        """The gravest first."""
        return sorted((one for one in self.mistakes if not one.is_small), key=lambda one: -one.evidence)

    def errors(self, fit: Calibration) -> Floats:
        """By channel: the mean of its readings less what the fit took for them."""
        return mean_of(self._raw - fit.pooled.readings)

    def model_with(self, statuses: Sequence[Mistake] | None = None) -> GridModel:
        """The model with its statuses mended. Those that the recording has are mended there."""
        statuses = self._statuses.mistakes if statuses is None else statuses
        values = {one.names[0]: one.estimate for one in statuses if one.names[0] not in self._columns}
        return with_statuses(self.setup.model, values)

    def run(self) -> Calibration:
        for number in range(MAX_PASSES):
            if number == 1:
                self._forget_far_impedances()
            before, is_first = self._findings(), number == 0
            has_doubtful_clocks = self._pool(is_first)
            fit = self._rounds()
            if self._statuses.review(self._cost):
                self._restart()
                fit = self._rounds()
            # What the first pass calibrated was a part of the noise that it measured.
            is_stale = has_doubtful_clocks or (is_first and bool(self.priors.widths.any() or self._found))
            if self._findings() == before and not is_stale:
                break
        return fit

    def _findings(self) -> set[tuple[str, tuple[str, ...], bool]]:
        return {(one.problem, one.names, one.is_beyond_repair) for one in self.listed}

    def _pool(self, is_first: bool) -> bool:
        """Follow the steps and set the clocks. Say whether any clock was left for a later pass."""
        recording, meters = self.recording, self.setup.meters
        gains, logs = self.estimate.split(len(meters))
        for _ in range(MAX_PASSES):
            recording.follow(self._snapshots, self.estimate.states, self.mends, gains, logs + self.logs)
            lags, before = recording.lags(self.mends), {one[:3] for one in self._clocks}
            # A wrong model can pass for a wrong clock, so at first only those are mended that are plainly late.
            self._clocks = [
                Mistake(CLOCK, (meters[channel],), float(lag.steps), lag.gain**0.5)
                for channel, lag in lags.items()
                if lag.is_plain or not is_first
            ]
            if before == {one[:3] for one in self._clocks}:
                break
        self._raw, self._fitted, self._variances = recording.pooled(self.mends, is_first)
        return len(self._clocks) < len(lags)

    def _forget_far_impedances(self) -> None:
        """Let those far from the model's be found again. Among few meters, one can take up a meter's wandering."""
        far = [one for one in self._found if one.problem == IMPEDANCE and abs(np.log(one.estimate)) > 1]
        if far:
            self._found = [one for one in self._found if one not in far]
            self._restart()

    def _rounds(self) -> Calibration:
        priors, statuses, is_inflated = self.priors, self._statuses, False
        for _ in range(MAX_ROUNDS):
            fit = self._calibrate(self._snapshots, self.estimate)
            if priors.admit(fit):
                continue
            search = Search(fit, self._raw, self.recording.noise, self.recording.still, statuses.links)
            verdict = search.verdict(self._found, self._suspects, statuses.cleared, priors.excess(fit))
            logger.debug("χ² %.0f, less %.0f for %s", fit.cost, verdict.gain, [one[:4] for one in verdict.mistakes])
            is_same = {one[:2] for one in verdict.mistakes} == {one[:2] for one in self._found}
            if not is_same:
                priors.reconsider()
            self._found, self._suspects, self.estimate = (
                verdict.mistakes,
                verdict.suspects,
                fit.solution(verdict.change),
            )
            self._refill(fit, verdict.change)
            # Several wrong meters on one branch may be one wrong status.
            crowded = statuses.links.crowded(element_of(one.names[0]) for one in self._found if not one.is_small)
            if links := verdict.links or [link for link in crowded if link not in statuses.cleared]:
                if is_same:
                    self._try_links(links, verdict.to_beat, fit.cost)
                continue
            has_moved = priors.update(fit, fit.residuals + fit.gain.unexplained(verdict.change))
            if is_same and fit.is_converged and abs(verdict.gain) < SETTLED and not has_moved:
                if is_inflated or not self._inflate(fit):
                    break
                is_inflated = True
        return fit

    def _try_links(self, links: Sequence[int], to_beat: float, cost: float) -> None:
        """A status may take the place of the mistakes on its branch, and must then fit as well as they did."""
        found, statuses = self._found, self._statuses
        blamed = {element_of(one.names[0]) for one in found}
        places = [statuses.links.elements_at(link) for link in links]
        near = {element for place in places if blamed.intersection(place[:1]) for element in place}
        if replaced := [one for one in found if element_of(one.names[0]) in near and one.problem != SWAPPED]:
            self._found = [one for one in found if one not in replaced]
            spared = len(replaced) * least_gain(len(self.setup.meters))
            if statuses.try_links(links, self._cost(statuses.mistakes) - REFIT * cost - spared, self._cost):
                return self._restart()
            self._found = found
        if statuses.try_links(links, to_beat, self._cost):
            self._restart()

    @property
    def _left_out(self) -> list[int]:
        return [self._columns[one.names[0]] for one in self._found if one.is_beyond_repair]

    def _calibrate(self, snapshots: Sequence[Snapshot], start: Parameters) -> Calibration:
        readings = self.mends.applied(self._raw)
        readings[:, self._left_out] = self._fitted[:, self._left_out]
        start = replace(start, widths=self.priors.widths, inflation=self.priors.inflation)
        return Calibration(Pooled(snapshots, readings, self._variances, self.logs), start, self._orders)

    def _refill(self, fit: Calibration, change: Floats) -> None:
        """A meter that is left out reads what the others say."""
        for channel in self._left_out:
            columns = fit.channels[:, channel :: len(self.setup.meters)]
            moves = change[: fit.rows] @ columns / np.maximum(columns.power(2).sum(axis=0), 1e-300)
            self._fitted[:, channel] = fit.pooled.readings[:, channel] + moves

    def _inflate(self, fit: Calibration) -> bool:
        """Trust those meters less that differ between the points by more than their noise and any mistake explain."""
        squares = ((fit.channels.T @ fit.pulls) ** 2).reshape(*self._raw.shape, -1)
        ratios = standardised(np.sqrt(np.einsum("bc,bcp->cp", np.nan_to_num(self._variances), squares)))
        is_over = ratios > max(OVERDISPERSED, 1 + 2 * least_gain(len(ratios)) / len(self._raw))
        self._variances = self._variances * np.where(is_over, ratios, 1)
        return bool(is_over.any())

    def _snapshots_with(self, statuses: Sequence[Mistake]) -> list[Snapshot]:
        setup, mends = self.setup._replace(model=self.model_with(statuses)), mends_of(statuses, self._columns)
        blank = np.zeros(len(setup.meters))
        settings = [setup.named(mends.applied(np.append(blank, point.statuses))) for point in self.recording.points]
        return snapshots_of(setup, settings, self.recording.present)

    def _afresh(self, statuses: Sequence[Mistake]) -> Calibration:
        """The fit with these statuses mended, from states that owe nothing to the fits so far."""
        snapshots = self._snapshots_with(statuses)
        states = robust_states(snapshots, self.mends.applied(self._raw), self.recording.noise)
        fit = self._calibrate(snapshots, replace(self.estimate, states=states, values=0 * self.estimate.values))
        if fit.is_converged:
            return fit
        return self._calibrate(snapshots, replace(fit.solution(), levels=self.estimate.levels))

    def _cost(self, statuses: Sequence[Mistake]) -> float:
        return self._afresh(statuses).cost

    def _restart(self) -> None:
        fit = self._afresh(self._statuses.mistakes)
        self._snapshots, self.estimate = list(fit.pooled.snapshots), fit.solution()
