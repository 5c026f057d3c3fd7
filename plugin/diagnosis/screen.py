"""Tests every signature over every horizon, to say when a hypothesis is worth looking for, and since when."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, pdtrc

from gridsentry.alarms.calibration import Calibration
from gridsentry.base.arrays import Floats
from gridsentry.diagnosis.changed_grid import ChangedGrid
from gridsentry.diagnosis.changes import tripped_branches
from gridsentry.diagnosis.history import HORIZONS, KEPT_STEPS, OVERLAP, SILENT_STEPS, reference_steps
from gridsentry.diagnosis.least_squares import Covariance
from gridsentry.diagnosis.normal import LEVEL
from gridsentry.diagnosis.signatures import Signatures, Tests
from gridsentry.diagnosis.tracker import GROSS, Tracker
from gridsentry.grid.equations import Quantity, end_powers

# The shares of the budget that the tests would use up if all were independent and normal, and that the loads' own
# heavier tails may.
BUDGET_SHARE, LOADS_SHARE = 0.4, 0.4
# The horizons and the level are tested at every so many steps.
STRIDES = (1, 2, 8, 16)
# The tests are worked out afresh after this many steps, or sooner if the flows have moved by this share.
REFRESH_STEPS, MOVED_SHARE = 200, 0.25
# An alarm for which no hypothesis was found is raised again when its score has grown by this factor.
GROWTH = 1.15


class Alarm(NamedTuple):
    score: float
    # The latest steps that hold the change.
    steps: int
    # Whether they differ from the baseline, and not from the steps before them; and whether a meter's own test says so.
    is_lasting: bool = False
    is_persistence: bool = False


class Screen:
    """`level` is the evidence that all tests together pass no more often than the budget allows."""

    def __init__(self, tracker: Tracker, budget_per_1000: float, loads: Calibration) -> None:
        self.tracker, self.normal, self.layout, self.loads = tracker, tracker.normal, tracker.layout, loads
        tests = self.layout.size + 2 * self.layout.network.size + 4 * len(self.layout.network.ends)
        self.level = float(-ndtri(BUDGET_SHARE * budget_per_1000 / 1000 / (2 * tests * len(HORIZONS))))
        self.score = self.load_score = self.lost_share = 0.0
        # Each meter's evidence for an error that lasts, which no outlier gives.
        self.persistence = np.zeros(self.layout.count)
        self._age, self._tolerated = 0, np.zeros(LEVEL + 2)
        self._pending: deque[list[tuple[int, Floats, Floats]]] = deque()
        self._slow = np.zeros((2, self.layout.count))
        self._budget, self._steps, self._heard = budget_per_1000, 0, np.ones(self.layout.count, bool)
        self._magnitudes = np.flatnonzero(self.layout.equations.quantities[: self.layout.count] == Quantity.MAGNITUDE)
        self._released_until = np.zeros(len(self.normal.released), int)
        self._built_for: object = None
        self._tests: dict[int, Tests] = {}

    def tests(self, place: int) -> Tests:
        if place not in self._tests:
            covariance = self.normal.of_horizon(place)
            is_used = self.tracker.belief.grid.live.copy()
            is_used[: self.layout.count] &= self._heard & (self.normal.level.heard | (place < LEVEL))
            covariance = Covariance(np.where(is_used, covariance.variances, np.inf), *covariance[1:])
            self._tests[place] = Tests(
                self.signatures.jacobian, covariance, self.layout.count, self.signatures.patterns
            )
        return self._tests[place]

    def update(self) -> None:
        """Keep the signatures and the variances current."""
        tracker, belief = self.tracker, self.tracker.belief
        self._age += 1
        self._steps += 1
        self.lost_share += (np.mean(tracker.history.silence == 1) - self.lost_share) / min(self._steps, REFRESH_STEPS)
        self.follow_limits(belief.grid, belief.state, belief.parameters)
        # Where readings are often lost, some meter is falling silent at every step.
        is_due = not self._built_for or self._age >= STRIDES[-2]
        heard = tracker.history.silence < SILENT_STEPS if is_due else self._heard
        built_for = tripped_branches(belief.grid.changes), heard.tobytes()
        if (
            built_for == self._built_for
            and self._age < REFRESH_STEPS
            and not (self._age % STRIDES[-1] == 0 and self._moved())
        ):
            return
        for place, tests in self._tests.items():
            self.normal.variances[place].learn_noted(
                tests, STRIDES[place] / (OVERLAP * HORIZONS[min(place, LEVEL - 1)])
            )
        self.signatures = Signatures(belief.grid, belief.state, belief.parameters)
        self._tests = {}
        self._built_for, self.tripped, self._heard, self._age = built_for, built_for[0], heard, 0
        self.normal.inflation = (
            max((self.loads.levels.threshold / self.level) ** 2, 1) if self.loads.levels.threshold < np.inf else 1
        )
        tracker.meters.refit(self.tests(0).redundancies)
        tracker.refresh()

    def follow_limits(self, grid: ChangedGrid, state: Floats, parameters: Floats) -> None:
        """Free the rows of units that may have switched, for as long as any contrast looks back to this state."""
        if not len(self._released_until):
            return
        has_switched, is_off = self.normal.limits.modes(grid, state, parameters)
        self._released_until = np.where(has_switched, self._steps + KEPT_STEPS, self._released_until * ~is_off)
        if ((released := self._released_until > self._steps) != self.normal.released).any():
            self.normal.released, self._built_for = released, None
            self.tracker.refresh()

    def alarm(self, lag: int) -> Alarm | None:
        """Test the latest step, and return the shortest horizon's alarm."""
        history, count = self.tracker.history, self.layout.count
        self.score = self.load_score = 0.0
        self._evidence: list[tuple[int, Floats, Floats]] = []
        if not self.tracker.fit:
            self.score = GROSS
            return Alarm(self.score, 1)
        if lag > 1 or self._went_dark(1):
            return Alarm(0.0, 1)
        alarms = [self._test(place) for place, stride in enumerate(STRIDES) if not self._age % stride]
        persistence = self.tracker.meters.persistence()
        self.persistence = np.maximum(persistence.max(axis=0), self._slow.max(axis=0))
        steps = int(persistence.argmax()) // count + 1
        if self._is_news(LEVEL + 1, persistence.max()):
            alarms.append(Alarm(persistence.max(), min(steps, len(history) - 1), is_persistence=True))
        if len(history) > SILENT_STEPS and self._went_dark(SILENT_STEPS):
            alarms.append(Alarm(0.0, SILENT_STEPS))
        return next(filter(None, alarms), None)

    def learn(self) -> None:
        """From the latest test. That waits as long as the longest horizon, so that a slow change is found first."""
        self.tracker.meters.learn()
        self.loads.add(self.load_score)
        self._pending.append(self._evidence)
        if len(self._pending) > HORIZONS[-1]:
            for place, evidence, moves in self._pending.popleft():
                self.normal.variances[place].note(evidence, moves)

    def count_as_noise(self) -> None:
        """The latest alarm may have been the loads' own move."""
        self.loads.add(self.load_score)

    def restart(self) -> None:
        """The grid has changed: what led up to that is not learnt, and no earlier alarm is still tolerated."""
        self._pending.clear()
        self._tolerated[:], self._slow[:] = 0, 0

    def _test(self, place: int) -> Alarm | None:
        history, layout, steps = self.tracker.history, self.layout, HORIZONS[min(place, LEVEL - 1)]
        if len(history) < 2 * steps:
            return None
        latest = history.mean(steps)
        reference = history.mean(reference_steps(steps), steps) if place < LEVEL else self.normal.level
        contrast, variances = latest.residuals - reference.residuals, self.normal.variances[place].rows[: layout.count]
        lasting = layout.lasting_variances(latest.readings - reference.readings)
        contrast[: layout.count] *= np.sqrt(variances / (variances + lasting))
        tests = self.tests(place)
        evidence, moves = tests.evidence_and_moves(contrast)
        widths = 1 + tests.load_shares * (self.normal.inflation - 1) * (place < LEVEL)
        if place < LEVEL:
            if reference.steps == reference_steps(steps):
                self._evidence.append((place, evidence[: layout.size], moves[: self.normal.factors.shape[1]]))
            else:
                evidence *= np.sqrt((1 / steps + 1 / reference_steps(steps)) / (1 / steps + 1 / reference.steps))
            self.load_score = max(self.load_score, float(tests.load_scores(evidence, self.normal.is_undispatched)))
        squares = evidence**2 / widths
        if steps == HORIZONS[-1]:
            self._slow[LEVEL - place] = np.sqrt(squares[: layout.count])
        strongest = int(squares.argmax())
        if not self._is_news(place, score := float(squares[strongest]) ** 0.5):
            return None
        return Alarm(score, steps, True) if place == LEVEL else Alarm(score, self._onset(tests, strongest, steps))

    def _went_dark(self, steps: int) -> bool:
        """Whether more voltages have been missing for just so many steps than are lost by chance."""
        count = np.count_nonzero(self.tracker.history.silence[self._magnitudes] == steps)
        by_chance = self.lost_share**steps * len(self._magnitudes)
        return bool(count * steps > 1 and pdtrc(count - 1, by_chance) < self._budget / 1000)

    def _is_news(self, test: int, score: float) -> bool:
        self.score = max(self.score, score)
        if score <= self.level:
            self._tolerated[test] = 0
        elif score > self._tolerated[test] and len(self.tracker.history) > 1:
            self._tolerated[test] = GROWTH * score
            return True
        return False

    def _onset(self, tests: Tests, signature: int, steps: int) -> int:
        """How many steps ago a signature's size most likely stepped."""
        functional = tests.projection.evidence(self.signatures.patterns[[signature]].toarray()[0])
        series = self.tracker.history.series(functional, steps + reference_steps(steps))[::-1]
        lengths = np.arange(1, min(2 * steps, len(series) - 1) + 1)
        sums = np.cumsum(series - series.mean())[lengths - 1]
        return int(lengths[np.argmax(sums**2 / (lengths * (len(series) - lengths)))])

    def _moved(self) -> bool:
        belief, flows = self.tracker.belief, self.signatures.flows
        now = end_powers(self.layout.network, belief.grid.equations(belief.parameters).admittances, belief.state)
        return bool(np.linalg.norm(now - flows) > MOVED_SHARE * np.linalg.norm(flows))
