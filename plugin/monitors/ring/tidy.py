"""Making an untidy stream fit for a correlation matrix, which needs every row whole and moving."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Flags, Floats
from gridsentry.channels import measure_of

# A gap up to this long holds the last reading. A longer one would leave a flat stretch, so it gets noise.
HELD_STEPS = 3
# Variation under this share of a channel's level is a power flow's round-off.
ROUND_OFF = 1e-9
# Dither for a channel that never moved, as a share of its level: well above round-off, far below any event.
STILL_DITHER = 1e-7
# Dither for any other, as a share of its deviation: it keeps duplicates and stuck meters from losing rank.
MOVING_DITHER = 1e-3
# A channel that repeats its reading this often is quantised or deadbanded. Two that tick at the same step
# would look perfectly correlated, so each is dithered by a share of its tick.
REPEATING_SHARE = 0.3
TICK_DITHER = 0.6


def dither_sizes(baseline: Floats, names: Sequence[str]) -> Floats:
    """The deviation of the noise to add to each channel. `baseline` has a row per step and may hold gaps."""
    readings = pd.DataFrame(baseline)
    measures = [measure_of(name) for name in names]
    level = readings.abs().mean().fillna(0)
    # A flow that happens to be zero has the round-off of the other flows.
    level = level.where(level > ROUND_OFF**0.5, 1.0)
    moves = readings.diff().abs()
    ticks = moves.where(moves > ROUND_OFF * level)
    repeating = 1 - ticks.count() / moves.count().clip(lower=1)
    tick = ticks.min().where(repeating > REPEATING_SHARE)
    deviation = readings.std().fillna(0)
    still = deviation <= ROUND_OFF * level
    # One that has not ticked yet will tick like the others of its kind.
    tick = tick.fillna(tick.groupby(measures).transform("median").where(still))
    least = (STILL_DITHER * level).where(still, MOVING_DITHER * deviation)
    return np.fmax(least, TICK_DITHER * repeating * tick).to_numpy()


class Tidier:
    """Dithers each reading, and stands in for a missing one.

    `returned` marks the channels just back from a long gap, and `still_steps` counts the steps since any moved.
    """

    def __init__(self, baseline: Floats, names: Sequence[str], random: np.random.Generator) -> None:
        readings = pd.DataFrame(baseline)
        self._random = random
        self._dither = dither_sizes(baseline, names)
        self._deviation = np.hypot(readings.std().fillna(0).to_numpy(), self._dither)
        self._last = readings.bfill().iloc[0].to_numpy(copy=True)
        self._level = readings.mean().to_numpy(copy=True)
        self._missing_for = np.zeros(len(names), int)
        # A channel that was silent in the baseline has no known level or size, and stays noise.
        self._known = ~np.isnan(self._level)
        self._level[~self._known] = self._last[~self._known] = 0
        self._round_off = self._dither * (ROUND_OFF / STILL_DITHER)
        self.still_steps = 0

    def next(self, values: Floats, window: Floats | None = None) -> tuple[Floats, Flags]:
        """The step as the window should hold it, and which of its channels were really read."""
        present = self._known & np.isfinite(values)
        noise = self._random.standard_normal(len(values))
        moved = (np.abs(values - self._last) > self._round_off)[present].any()
        self.still_steps = 0 if moved else self.still_steps + 1
        np.copyto(self._last, values, where=present)
        self.returned = present & (self._missing_for > HELD_STEPS)
        self._missing_for += 1
        self._missing_for[present] = 0
        tidy = self._last + self._dither * noise
        if not present.all():
            if window is not None:
                dying = self._missing_for == HELD_STEPS + 1
                self._level[dying] = window[dying].mean(axis=1)
            tidy = np.where(self._missing_for > HELD_STEPS, self._level + self._deviation * noise, tidy)
        return tidy, present

    @property
    def blacked_out(self) -> bool:
        """Whether every channel is in a long gap, so that the step holds nothing but made-up noise."""
        return bool(self._missing_for.min() > HELD_STEPS)
