"""The calibrated rule's score for a weak event: how deep the paper's U has become.

Two measures, each in deviations: the MSR under its quiet level, and the falls summed since the likeliest onset.
The sum is the earlier, since it leaves out the noise of the window's older steps.
"""

from collections.abc import Sequence

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.monitors.ring.areas import Area
from gridsentry.monitors.ring.settings import PAPER_WINDOW_STEPS
from gridsentry.monitors.ring.signals import NOISE_DEVIATION
from gridsentry.monitors.ring.window import Window

# One step adds at most this many deviations to a sum, so that a spike makes no U.
CLIP_DEVIATIONS = 3.0
# Taken off the scores of the sum, which tries many onsets, and of the level. On noise each then takes about a
# sixth of the budget.
SUM_PENALTY, LEVEL_PENALTY = 2.1, 0.4
# The quiet level follows about this many windows.
MEMORY_WINDOWS = 10
# A U is over when both measures are back under this many deviations; among several areas, a few more.
OVER_DEVIATIONS = 1.0


class DepthScore:
    """Takes two rows a step, with a column per area: the fall that the step caused, and the MSR.

    `onset_steps` is the likeliest age of the change behind the latest score.
    """

    def __init__(
        self, baseline: Floats, areas: Sequence[Area], window_steps: int, budget_per_1000: float, wanders: bool
    ) -> None:
        """`baseline` has its steps along the last axis. It `wanders` if a running level is taken off its readings."""
        self._window_steps, self._wanders = window_steps, wanders
        baseline = np.ma.masked_invalid(baseline)
        self._counts = np.maximum(baseline.count(axis=-1), 1.0)
        self._means, self._variances = baseline.mean(axis=-1).filled(0), baseline.var(axis=-1).filled(1)
        # Delayed copies repeat each chance correlation.
        self._least_unrest = np.sqrt([area.copies for area in areas])
        self._ages = np.arange(1, window_steps // 2 + 1)
        self._recent = Window(2 * len(areas), len(self._ages))
        # More areas and shorter windows are more chances of a false alarm.
        self._penalty = np.log(len(areas) * PAPER_WINDOW_STEPS / window_steps / min(budget_per_1000, 1))
        self._over = np.sqrt(OVER_DEVIATIONS**2 + 2 * np.log(len(areas)))
        self._known_for: int | None = None
        self._quiet_steps = self.onset_steps = 0

    def next(self, step: Floats, thinning: Floats) -> float:
        """Half the square of the deeper measure: a log likelihood ratio, which is small in quiet steps."""
        (fall, msr), usual_fall = step, self._means[0]
        if np.isnan(msr).all():
            return 0.0
        # The fall of a part of the rows is biased as well as noisy, and a sum would pile that up.
        self._recent.push(np.append(usual_fall + (fall - usual_fall) / thinning**2, msr))
        recent = self._recent.matrix.reshape(*step.shape, -1)
        summed, level = self._deviations(recent)
        if self._known_for is not None:
            self._known_for += 1
            if self._known_for > len(self._ages) // 2 and max(summed[:, -1].max(), level.max()) < self._over:
                self._known_for = None
        # A step is learnt late, when it can no longer be the start of a U. A U that never ends is the new level.
        self._quiet_steps += self._known_for is None or self._known_for > self._window_steps
        if self._quiet_steps >= len(self._ages):
            self._learn(recent[..., 0])
        # A wandering MSR needs a whole window to show how far it goes.
        if self._known_for is not None or (self._wanders and self._counts[1].max() < self._window_steps):
            return 0.0
        # Falls add up to nothing once a running level has taken up the change, or while the MSR is far above its own.
        summed[self._wanders | (level < -CLIP_DEVIATIONS)] = 0
        self.onset_steps = int(summed.max(axis=0).argmax())
        ratio = max(max(summed.max(), 0) ** 2 / 2 - SUM_PENALTY, max(level.max(), 0) ** 2 / 2 - LEVEL_PENALTY)
        return float(max(ratio - self._penalty, 0))

    def absorb(self) -> None:
        """The U that may follow belongs to a known change, and scores nothing."""
        self._known_for = self._quiet_steps = 0

    def _deviations(self, recent: Floats) -> tuple[Floats, Floats]:
        """For each area: the sum of the falls from each onset, newest first, and the depth of the MSR."""
        (fall_count, msr_count), (usual_fall, quiet_msr) = self._counts, self._means
        fall_deviation, msr_deviation = np.sqrt(self._variances) + np.finfo(float).eps
        # A baseline holds few independent MSRs, so their deviation is at least that of noise. Where the load makes
        # it more, the falls wander too.
        noise = NOISE_DEVIATION / self._window_steps
        unrest = np.maximum(msr_deviation / noise, self._least_unrest)
        ages = self._ages[: recent.shape[-1]]
        falls = (recent[0, :, ::-1] - usual_fall[:, None]) / fall_deviation[:, None]
        sums = np.nancumsum(np.minimum(np.maximum(falls, -CLIP_DEVIATIONS), CLIP_DEVIATIONS), axis=1)
        # The usual fall and the quiet MSR are estimates, with errors of their own.
        summed = sums / (unrest[:, None] * np.sqrt(ages + ages**2 / fall_count[:, None]))
        doubt = np.sqrt(1 + 1 / (1 + msr_count / self._window_steps))
        return summed, (quiet_msr - recent[1, :, -1]) / (noise * unrest * doubt)

    def _learn(self, step: Floats) -> None:
        self._counts = np.minimum(self._counts + 1, MEMORY_WINDOWS * self._window_steps)
        read = ~np.isnan(step)
        gain, change = read / self._counts, np.where(read, step - self._means, 0)
        self._means += gain * change
        self._variances = (1 - gain) * (self._variances + gain * change**2)
