"""The calibrated rule along a stream. The ring law is about independent entries of unit variance. Readings are
not that, but their innovations are.
"""

from collections.abc import Sequence

import numpy as np

from gridsentry.base.arrays import Floats, Integers
from gridsentry.conditioning.gaps import fill_gaps
from gridsentry.monitors.ring.areas import Area
from gridsentry.monitors.ring.falls import QuietRing, UsualFalls
from gridsentry.monitors.ring.settings import PAPER_WINDOW_STEPS
from gridsentry.monitors.ring.window import Window
from gridsentry.normal.forecaster import Forecaster
from gridsentry.protocol import Context

# Innovations are summed over these numbers of steps. Scaled to unit variance, each sum is one more column of noise.
HORIZONS = np.array([1, 2, 4, 8, 16, 32])
# The forecaster is first fitted on this share of the baseline. The rest gives innovations as they will be live.
HEAD_SHARE = 0.4


class InnovationRings:
    """`fit` and `advance` return the meters less what known operations have added to them."""

    def __init__(self, areas: Sequence[Area], window_steps: int) -> None:
        # A fall is bounded. In a short window, the greatest would be only a few deviations.
        self._areas, self._window_steps = areas, max(window_steps, PAPER_WINDOW_STEPS)
        self._sums = (np.arange(HORIZONS.max(), 0, -1) <= HORIZONS[:, None]) / np.sqrt(HORIZONS)[:, None]
        self._columns: list[Floats] = []

    def fit(
        self, meters: Floats, statuses: Floats, skipped: Integers, context: Context, random: np.random.Generator
    ) -> Floats:
        self.forecaster = forecaster = Forecaster(
            meters,
            fill_gaps(statuses),
            skipped,
            context.meters,
            context.statuses,
            context.noise,
            HEAD_SHARE,
            stated=context.operations,
        )
        self._forget()
        offsets, steps = np.zeros(meters.shape), []
        for row in forecaster.walk_forward():
            offsets[row] = forecaster.operations.offset
            if row >= forecaster.head and (columns := self._next_columns()):
                steps.append(columns)
        self._rings, falls = [], np.zeros((max(len(steps), 1), len(self._areas), len(HORIZONS)))
        for number, area in enumerate(self._areas):
            own = np.reshape([step[number] for step in steps], (-1, len(HORIZONS), area.rows))
            self._rings.append(ring := QuietRing(_borrowed_past(own[:, 0], self._window_steps, random)))
            for row, sums in enumerate(own):
                falls[row, number] = ring.falls(sums)
                ring.keep(sums[0])
        scatter = np.array([_scatter(area.copies) for area in self._areas])
        self._usual = UsualFalls(falls, self._window_steps, scatter)
        self.held_out_scores = np.array([self._usual.score(step) for step in falls[: len(steps)]])
        return meters - offsets

    def advance(self, meters: Floats, statuses: Floats) -> Floats:
        self.forecaster.advance(meters, statuses)
        self._columns = self._next_columns()
        return meters - self.forecaster.operations.offset

    def score(self) -> float:
        if not self._columns:
            return 0.0
        self._falls = np.array([ring.falls(own) for ring, own in zip(self._rings, self._columns, strict=True)])
        return self._usual.score(self._falls)

    def learn(self) -> None:
        """That step was quiet."""
        if self._columns and self.forecaster.since_restart:
            self._usual.learn(self._falls)
            for ring, own in zip(self._rings, self._columns, strict=True):
                ring.keep(own[0])

    def _forget(self) -> None:
        """The forecaster has taken a jump out, which the latest innovations still hold."""
        self._restarted, channels = self.forecaster.restarted, len(self.forecaster.offset)
        steps = int(HORIZONS.max()) + max(area.copies for area in self._areas) - 1
        self._latest = Window(channels, steps, full=True)

    def _next_columns(self) -> list[Floats]:
        """For each area, its sums by horizon. A step that was not read, or that holds a known jump, has none."""
        forecaster, model, missing = self.forecaster, self.forecaster.model, self.forecaster.missing
        if self._restarted != forecaster.restarted:
            self._forget()
        if not forecaster.since_restart or (missing is not None and missing.all()):
            return []
        # Remainders and common factors go back into channels, now each with unit variance.
        series = model.as_gaussian(forecaster.filter.steps[-1].innovations)
        channels = model.join(series * np.sqrt(model.freedom)) / model.noise
        self._latest.push(channels if missing is None else np.where(missing, 0, channels))
        return [self._sums @ area.matrix(self._latest.matrix)[:, -HORIZONS.max() :].T for area in self._areas]


def _scatter(copies: int) -> Floats:
    """The variance of a column's energy at each horizon, over that of a single step. Sums of delayed copies overlap."""
    delays = np.arange(copies)
    correlations = np.maximum(1 - np.abs(delays - delays[:, None]) / HORIZONS[:, None, None], 0)
    return (correlations**2).sum(axis=(1, 2)) / copies


def _borrowed_past(steps: Floats, window_steps: int, random: np.random.Generator) -> Floats:
    """A window for the first of these steps: the last of them, and noise of their size where those are too few.

    Each step has left it long before its own turn, or it would give itself away.
    """
    count = max(window_steps + min(HORIZONS.max(), window_steps) - len(steps), 0)
    size = np.sqrt((steps**2).sum(axis=0) / max(len(steps), 1))
    return np.vstack([steps, size * random.standard_normal((count, steps.shape[1]))])[-window_steps:]
