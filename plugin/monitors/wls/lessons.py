"""What quiet steps teach about the normal: the tests' spreads, the forecast's variances, and the loads' tail."""

from collections import deque

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.diagnosis.changes import Kind
from gridsentry.diagnosis.forecast_learning import rescale
from gridsentry.diagnosis.grid_filter import GridFilter
from gridsentry.diagnosis.records import Story
from gridsentry.diagnosis.scan import LARGEST_SQUARE, MARGINAL, MEMORY_STEPS, WINDOWS, Peak
from gridsentry.monitors.wls.load_tail import LoadTail

# The forecast's variances count as learnt from this many steps more than the tests' spreads, which start later.
HEAD_START = 100
# Marginal alarms at two places within this many steps are taken for livelier weather, and are learnt from.
BURST_STEPS = 64
# Where loads need this much caution, one that gives a marginal alarm has its variance raised by the second factor.
LIVELY, SPIKY = 2.0, 3.0


class Lessons:
    """A lesson waits for as long as the longest window, so that a slow change is found before it is learnt."""

    def __init__(self) -> None:
        self.tail = LoadTail()
        self.delay = 0
        self._pending: deque[tuple[Floats, Floats, float]] = deque()
        self._squares: list[Floats] = []
        # The latest marginal alarm's signature, and the steps since.
        self._marginal, self._steps_since = -1, BURST_STEPS

    def end_baseline(self, budget_per_1000: float) -> None:
        self.tail.end_baseline(budget_per_1000)
        self.delay = WINDOWS[-1]

    def forget(self) -> None:
        """Drop what was not yet applied, as when the rows have changed."""
        self._pending.clear()
        self._squares.clear()

    def take(self, grid: GridFilter, story: Story, first: Peak, last: Peak, level: float) -> None:
        """Take a story's latest step, whose strongest signature went from `first` to `last` when it was explained."""
        caution, delay = grid.forecast.caution, self.delay
        self._steps_since += 1
        if first is not last:
            is_marginal = level < first.injection_score and first.score < MARGINAL * level
            is_burst = is_marginal and first.signature != self._marginal and self._steps_since < BURST_STEPS
            # A jump that only just passed the level may well be one of the loads' own.
            if is_burst or (is_marginal and not any(change.moving for change in story.belief.changes)):
                self.tail.add(first.injection_score * caution**0.5)
            if is_marginal:
                self._marginal, self._steps_since = first.signature, 0
            if (
                is_marginal
                and grid.forecast.caution > LIVELY
                and grid.signatures.kinds[first.signature] == Kind.INJECTION
            ):
                rescale(
                    grid, np.where(np.arange(2 * grid.network.size) % grid.network.size == first.signature, SPIKY, 1)
                )
            if is_burst:
                delay = 0
                self.tail.burst()
            else:
                # What has just been explained had been building up in these.
                self._pending.clear()
        own = caution**grid.wandering * grid.signatures.set_point_evidence(story.totals[-1] - story.totals[-2]) ** 2
        self._pending.append((last.squares, own, last.injection_score * caution**0.5))
        while len(self._pending) > delay:
            squares, own, score = self._pending.popleft()
            grid.scan.learn(squares)
            self._squares.append(own)
            self.tail.add(score)

    def apply(self, grid: GridFilter, level: float) -> None:
        """Bring the forecast up to date."""
        if steps := len(self._squares):
            ratios = np.minimum(np.nan_to_num(self._squares, nan=1), LARGEST_SQUARE).mean(axis=0)
            rescale(grid, 1 + (ratios - 1) * steps / (steps + min(grid.scan.steps + HEAD_START, MEMORY_STEPS)))
            self._squares.clear()
        grid.forecast.caution = self.tail.caution(level)
