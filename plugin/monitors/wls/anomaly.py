"""One cause in force: its finding, and the course of its size, which says when it is over."""

from __future__ import annotations

from collections import deque
from dataclasses import replace
from enum import Enum, auto

import numpy as np

from gridsentry.base.arrays import Floats, Integers
from gridsentry.diagnosis.changes import Kind
from gridsentry.diagnosis.findings import GENERATOR_TRIP, Cause, size_of
from gridsentry.diagnosis.history import HORIZONS, Mean
from gridsentry.diagnosis.least_squares import Fit
from gridsentry.diagnosis.normal import LEVEL
from gridsentry.diagnosis.screen import Screen
from gridsentry.diagnosis.tracker import Belief, Tracker
from gridsentry.protocol import Episode, Finding

# A size is back at zero within this share of what it was, or within these deviations if that is under half.
BACK_SHARE, BACK = 0.15, 3.5
# It must stay there for twice as long as it took to fall from that half, within these limits, since it may be swinging.
LEAST_STEPS, MOST_STEPS = 3, 30
# One that has been seen to move must stay for this long at least.
SWING_STEPS = 8
# A load that has been steady for this long is the new normal.
SETTLING_STEPS = 40
# A jump to this many times its size is another event.
ESCALATION = 3.0
# The ages from which a size's own wandering is that of each longer horizon, and of the level.
AGES = (*HORIZONS, 4 * HORIZONS[-1])


class Course(Enum):
    GOING_ON = auto()
    OVER = auto()
    # It has come to stay, or no longer stands out from the usual wandering.
    SETTLED = auto()


class Anomaly:
    """The `cause` is empty where no hypothesis fits. `origin` and `reference` are the grid before it."""

    def __init__(self, cause: Cause, finding: Finding, origin: Belief, reference: Mean, steps: int) -> None:
        self.cause, self.finding, self.origin, self.reference = cause, finding, origin, reference
        self.episode: Episode | None = None
        # Whether it is still to get an episode.
        self.is_waiting = True
        self.age, self.back_steps, self.is_moving = steps, 0, False
        self._window = 1

    def measure(self, sizes: Floats, zero: Floats | None = None) -> None:
        """Take its sizes from an exact fit. The tracker's are greater by `zero`, from the meters' lasting errors."""
        self.sizes = sizes
        if zero is not None:
            self._zero = zero
            self.restart()

    def restart(self) -> None:
        self._latest, self._place = deque[Floats](), -1
        self._steady, self._steady_steps, self._falling_steps, self.is_moving = self.sizes, 0, 0, False

    def follow(self, tracker: Tracker, screen: Screen) -> Course:
        """Take the tracker's latest step."""
        if not self.cause or not len(self.sizes) or not tracker.fit:
            return Course.GOING_ON
        fit = tracker.fit
        places = self._places(fit)
        if self._place < 0:
            # A faint change shows only in the mean of several steps.
            self._information = np.linalg.pinv(fit.covariance[places][:, places], hermitian=True)
            self._window = int(np.clip((2 * BACK / max(self._distance(self.sizes), 1)) ** 2, 1, HORIZONS[-1]))
            self._latest = deque(maxlen=self._window)
        if (place := int(np.searchsorted(AGES, max(self.age, self._window), "right")) - 1) != self._place:
            columns = fit.projection.columns[:, fit.projection.common + places]
            wander = columns.T @ screen.tests(place).projection.evidence(columns)
            noise = fit.covariance[places][:, places] / self._window
            self._information = np.linalg.pinv(noise + np.linalg.pinv(wander, hermitian=True), hermitian=True)
            self._place = place
        now = fit.parameters[places] - self._zero
        whole = self._distance(self.sizes)
        self._latest.append(now)
        mean = np.mean(self._latest, axis=0) if self._window > 1 else now
        distance = self._distance(mean)
        self.is_moving |= self._distance(mean - self.sizes) > screen.level and distance > whole / 2
        if self.is_moving and distance > whole:
            # A change that keeps moving, as a ramp or a swing does, is as large as it has ever been.
            self.sizes = mean
            size, unit = size_of(tracker.layout, self.cause, mean, self.finding.diagnosis)
            self.finding = replace(self.finding, size=size, unit=unit)
        self._steady_steps += 1
        if self._distance(mean - self._steady) > BACK:
            self._steady, self._steady_steps = mean, 0
        if self._place == LEVEL and max(whole, distance) < BACK:
            return Course.SETTLED
        if self.finding.diagnosis == GENERATOR_TRIP and abs(mean[0]) < abs(self.sizes[0]) / 2:
            # A unit comes back with the output that it is given then.
            distance = self._distance(np.append(0, mean[1:]))
        # It is also back where the meters agree with the model as they did in the baseline.
        if min(distance, self._distance(mean + self._zero)) < min(max(BACK_SHARE * whole, BACK), whole / 2):
            self.back_steps += 1
            is_over = self.back_steps >= np.clip(
                2 * self._falling_steps, SWING_STEPS if self.is_moving else LEAST_STEPS, MOST_STEPS
            )
            return Course.OVER if is_over else Course.GOING_ON
        self.back_steps, self._falling_steps = 0, (self._falling_steps + 1) * (distance < whole / 2)
        is_settled = self.cause[0].kind == Kind.INJECTION and self._steady_steps > SETTLING_STEPS
        return Course.SETTLED if is_settled else Course.GOING_ON

    def has_escalated(self, fit: Fit | None, level: float) -> bool:
        """Whether its size has just jumped so far that this is another event."""
        if not (fit and self.cause and self._latest and self.age > HORIZONS[1]):
            return False
        jump = self._distance(fit.parameters[self._places(fit)] - self._zero - self._latest[-1])
        return jump > (ESCALATION - 1) * max(self._distance(self.sizes), level)

    @property
    def over_steps(self) -> int:
        """How many steps before the latest it ended."""
        return max(self.back_steps - 1, 0) + self._window // 2 * (self.back_steps > 0)

    def _places(self, fit: Fit) -> Integers:
        return np.concatenate([np.arange(len(fit.parameters))[fit.grid.parts[change]] for change in self.cause])

    def _distance(self, sizes: Floats) -> float:
        return float(abs(sizes @ self._information @ sizes)) ** 0.5
