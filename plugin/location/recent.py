"""The latest readings, and the best measure of a change that began among them."""

from collections import deque
from itertools import islice
from typing import NamedTuple

import numpy as np

from gridsentry.base.arrays import Flags, Floats
from gridsentry.conditioning.conditioner import Sample
from gridsentry.location.contrast import WINDOWS, Contrast, contrast_of
from gridsentry.normal.forecaster import Forecaster

# A change may have begun so many steps before its alarm. Its measure from there must have this many times the χ².
SLOW_STEPS, SLOW_MARGIN = (16, 64), 2.0
KEPT_STEPS = 3 * WINDOWS[-1]
# The steps in a mean of readings that are not steady.
SHORT_STEPS = 8
# A step holds its size to this share. The effect of a known operation is known as well.
STEADY = 0.25
# A meter is silent if it is missing in so many steps, or in one where no reading has been of late.
SILENT_STEPS = 3


class Measure(NamedTuple):
    """A change's contrast, and its χ² beyond that of noise. A step is measured better the longer it lasts."""

    contrast: Contrast
    energy: float
    is_step: bool
    # Each meter's level on both sides, its noise, and whether the meter has fallen silent.
    before: Floats
    after: Floats
    noise: Floats
    is_silent: Flags


class Recent:
    """Rows go by their `count` since the first. No mean reaches across a jump."""

    def __init__(self, forecaster: Forecaster) -> None:
        self._forecaster, history, offset = forecaster, forecaster.history, forecaster.operations.offset
        baseline = history.at(history.latest_times(KEPT_STEPS)) + forecaster.offset
        # The readings, and what known operations have added to them.
        self._rows = deque(((row, offset) for row in baseline), KEPT_STEPS)
        self._jumps: deque[int] = deque(maxlen=KEPT_STEPS)
        self.count = len(baseline)

    def add(self, sample: Sample) -> None:
        self._rows.append((sample.meters, self._forecaster.operations.offset))
        self.count += 1
        if self._forecaster.excused or sample.skipped:
            self.mark_jump(0)

    def mark_jump(self, age: int) -> int:
        """So many steps before the last. Return its count."""
        self._jumps.append(self.count - 1 - age)
        return self._jumps[-1]

    def measure(self, onset: int) -> Measure | None:
        start = max([self.count - len(self._rows), *(jump for jump in self._jumps if jump < onset)])
        stop = min([self.count, *(jump for jump in self._jumps if jump > onset)])
        if not start < onset < stop:
            return None
        model, longest = self._forecaster.model, WINDOWS[-1]
        (before, earlier), (after, later) = self._between(start, onset), self._between(onset, stop)
        levels, is_read = (_medians(before[-SHORT_STEPS:]), _medians(after[:SHORT_STEPS])), ~np.isnan(before)
        is_rare = len(after) >= SILENT_STEPS or (is_read == is_read[-1]).all()
        before, after = before - earlier, after - later
        contrast = contrast_of(model, before[-longest:], after[:longest])
        if not (is_step := _is_steady(contrast, after[:longest], model.noise)):
            contrast = contrast_of(model, before[-longest:], after[: 2 * SHORT_STEPS], is_step=False)
        energy, latest = _energy(contrast), after[-SHORT_STEPS:]
        least = SLOW_MARGIN * max(energy, np.sqrt(2 * len(model.noise)))
        for lead in (0, *SLOW_STEPS):
            gap = lead + len(after) - len(latest)
            if gap and lead < len(before):
                slow = contrast_of(model, before[: len(before) - lead][-len(latest) :], latest, gap, is_step=False)
                if (own := _energy(slow)) > least:
                    contrast, energy, least, is_step = slow, own, own, False
        if (operated := later[0] - earlier[-1]).any():
            contrast = contrast._replace(covariance=contrast.covariance.inflated(directions=[STEADY * operated]))
        return Measure(contrast, energy, is_step, *levels, model.noise, np.isnan(levels[1]) & is_rare)

    def _between(self, start: int, stop: int) -> tuple[Floats, Floats]:
        first = self.count - len(self._rows)
        readings, offsets = zip(*islice(self._rows, start - first, stop - first), strict=True)
        return np.array(readings), np.array(offsets)


def _energy(contrast: Contrast) -> float:
    unread = np.isnan(contrast.move)
    move = np.where(unread, 0, contrast.move)
    if unread.any():
        move[unread] = contrast.covariance.fill(move, unread)
    return float(move @ contrast.covariance.solve(move) - np.count_nonzero(~unread))


def _is_steady(contrast: Contrast, after: Floats, noise: Floats) -> bool:
    """Whether the change keeps its size from step to step, as far as the noise lets that be seen."""
    move = np.nan_to_num(contrast.move)
    weights = contrast.covariance.solve(move)
    if len(after) < 2 or not (whole := weights @ move):
        return True
    amounts = np.nan_to_num(after - _medians(after)) @ weights / whole
    return bool(amounts.var() < STEADY**2 + 2 * np.sum((weights * noise / whole) ** 2) + 2 / whole)


def _medians(rows: Floats) -> Floats:
    """NaN for a channel without a reading."""
    ordered, counts = np.sort(rows, axis=0), np.count_nonzero(~np.isnan(rows), axis=0)
    return ordered[counts // 2, np.arange(rows.shape[1])]
