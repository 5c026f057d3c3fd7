"""Making an untidy stream fit for a correlation matrix, which needs every row whole and moving."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Floats
from gridsentry.conditioning.profile import profile_of

# A gap up to this long holds the last reading. A longer one would leave a flat stretch, so it gets noise.
HELD_STEPS = 3


class Tidier:
    """Dithers each reading by its channel's resolution, and stands in for a missing one."""

    def __init__(self, baseline: Floats, names: Sequence[str], random: np.random.Generator) -> None:
        readings = pd.DataFrame(baseline)
        self._random = random
        self._dither = profile_of(baseline, names).least_noise
        self._deviation = np.hypot(readings.std().fillna(0).to_numpy(), self._dither)
        # A channel that was silent in the baseline has no known level or size, and stays noise.
        self._known = readings.notna().any().to_numpy()
        self._last = readings.bfill().iloc[0].fillna(0).to_numpy(copy=True)
        self._level = readings.mean().fillna(0).to_numpy(copy=True)
        self._missing_for = np.zeros(len(names), int)

    def next(self, values: Floats, window: Floats | None = None) -> Floats:
        """The step as the window should hold it."""
        present = self._known & np.isfinite(values)
        noise = self._random.standard_normal(len(values))
        np.copyto(self._last, values, where=present)
        self._missing_for += 1
        self._missing_for[present] = 0
        tidy = self._last + self._dither * noise
        if present.all():
            return tidy
        if window is not None:
            dying = self._missing_for == HELD_STEPS + 1
            self._level[dying] = window[dying].mean(axis=1)
        return np.where(self._missing_for > HELD_STEPS, self._level + self._deviation * noise, tidy)

    @property
    def blacked_out(self) -> bool:
        """Whether every channel is in a long gap, so that the step holds nothing but made-up noise."""
        return bool(self._missing_for.min() > HELD_STEPS)
