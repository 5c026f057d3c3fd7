"""The calibrated rule's mathematics: how far a new column lowers the MSR of a window of quiet innovations.

The MSR's level would be a poor score: windows overlap, so a baseline holds few independent values of it, and it
stays low for a whole window after an event. A fall belongs to the latest steps alone.
"""

import math

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.base.gaussian import MAD_TO_DEVIATION
from gridsentry.monitors.ring.closed_form import Eigenbasis
from gridsentry.monitors.ring.laws import expected_msr
from gridsentry.monitors.ring.window import Window

# Quiet steps join the window in this many batches, so that it is seldom decomposed.
BATCHES = 8
# The usual fall follows about this many steps, and each counts for at most this many deviations.
MEMORY_STEPS, CLIP_DEVIATIONS = 500, 3.0
# On pure noise a fall has a deviation of 0.7 / T^1.5. However still the innovations are, it has half of that.
LEAST_DEVIATION = 0.35


class QuietRing:
    """The ring of one area's latest quiet innovations.

    Those are standardised already. So the rows share one scale, and a single row can stand out too.
    """

    def __init__(self, past: Floats) -> None:
        """`past` is a whole window, with a row per step."""
        self._steps, rows = past.shape
        self._rise = expected_msr(rows / (self._steps + 1)) - expected_msr(rows / self._steps)
        self._window = Window(rows, self._steps)
        for step in past:
            self._window.push(step)
        self._decompose()

    def falls(self, columns: Floats) -> Floats:
        """By how much the MSR would fall with each of these, which are given as rows."""
        energy = np.einsum("hr,hr->h", columns, columns) / self._energy
        msr = self._basis.msr_with(columns * self._scale) / np.sqrt(1 + energy)
        # A step of noise raises the MSR a little. One that is too still for that, or partly unread, is no fall.
        return self._basis.msr - msr - self._rise * np.maximum(1 - energy * self._steps, 0) ** 2

    def keep(self, step: Floats) -> None:
        self._window.push(step)
        self._waiting += 1
        if self._waiting * BATCHES >= self._steps:
            self._decompose()

    def _decompose(self) -> None:
        window = self._window.matrix
        scatter = window @ window.T
        # A row that rests, as a coarse meter does, is still taken to have its noise.
        np.fill_diagonal(scatter, np.maximum(scatter.diagonal(), self._steps))
        self._energy, self._waiting = scatter.trace(), 0
        self._scale = np.sqrt(len(scatter) / self._energy)
        self._basis = Eigenbasis(scatter * self._scale**2)


class UsualFalls:
    """The centre and the spread of quiet falls. Those have a row per area, and a column per horizon from 1 up."""

    def __init__(self, baseline: Floats, window_steps: int, scatter: Floats) -> None:
        """`baseline` has its steps along the first axis. `scatter` is each variance by theory, over a single step's."""
        self._least, self._scatter = LEAST_DEVIATION**2 / window_steps**3, scatter
        self._centre = np.median(baseline, axis=0)
        self._variance = (MAD_TO_DEVIATION * np.median(np.abs(baseline - self._centre), axis=0)) ** 2
        self._count = min(len(baseline), MEMORY_STEPS)
        self._bound()

    def score(self, falls: Floats) -> float:
        """The largest, in deviations while it is small. Then a root: falls grow with the square of the energy."""
        deviations = max(float(((falls - self._centre) / self._deviation).max()), 0)
        return 2 * (math.sqrt(1 + deviations) - 1)

    def learn(self, falls: Floats) -> None:
        self._count = min(self._count + 1, MEMORY_STEPS)
        limit = CLIP_DEVIATIONS * self._deviation
        change = np.minimum(np.maximum(falls - self._centre, -limit), limit)
        self._centre += change / self._count
        self._variance += (change**2 - self._variance) / self._count
        self._bound()

    def _bound(self) -> None:
        """Long horizons have few independent samples. They scatter at least as theory says."""
        self._deviation = np.sqrt(
            np.maximum(self._variance, self._scatter * np.maximum(self._variance[:, :1], self._least))
        )
