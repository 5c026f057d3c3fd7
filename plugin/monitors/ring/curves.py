"""The paper's sliding analysis of a stream: a window of meters and factors, and its rings at each step."""

from collections.abc import Sequence

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.conditioning.gaps import GapFiller
from gridsentry.monitors.ring.areas import Area
from gridsentry.monitors.ring.correlation import detrended, shared_variance, whitening_gain
from gridsentry.monitors.ring.rings import AUGMENTED, LES, MSR, VSR, Ring, RingRecipe, moving, unit_rows
from gridsentry.monitors.ring.tidy import Tidier
from gridsentry.monitors.ring.window import Window


class Curves:
    """After each step, `figures` has a row per area, as `RingRecipe.figures` gives it, and `correlations` a value
    per factor.
    """

    def __init__(
        self,
        recipe: RingRecipe,
        areas: Sequence[Area],
        meters: Sequence[str],
        factors: Sequence[str],
        random: np.random.Generator,
    ) -> None:
        self.recipe, self.areas, self.meters, self.factors = recipe, areas, meters, factors
        self.weights = np.array([area.rows for area in areas]) / sum(area.rows for area in areas)
        self.correlations: Floats = np.zeros(len(factors))
        self._random = random
        self._factor_series = [f"{name}[{factor}]" for name in ("msr", "correlation") for factor in factors]

    def fit(self, meters: Floats, factors: Floats) -> dict[str, Floats]:
        """Run through the baseline, and return its series."""
        span, count = self.recipe.span, len(meters)
        self._tidier = Tidier(meters, self.meters, self._random)
        self._holder = GapFiller(revive=True)
        tidy = np.array([self._tidier.next(values) for values in meters])
        steps = np.hstack([tidy, self._holder.fit(factors)])
        self._gain = whitening_gain(tidy) if self.factors else 0.0
        level_free, self._level = detrended(steps, self._gain)
        self._readings = Window(steps.shape[1], span)
        self._detrended = Window(steps.shape[1], self.recipe.window_steps)
        series: dict[str, Floats] = {}
        for row in range(count):
            self._readings.push(steps[row])
            self._detrended.push(level_free[row])
            if row + 1 >= span:
                self._analyse()
                for name, value in self.series.items():
                    if name not in series:
                        series[name] = np.full((count, *np.shape(value)), np.nan)
                    series[name][row] = value
        return series

    def next(self, meters: Floats, factors: Floats) -> None:
        """Take a step. The window waits out a long gap in all the meters."""
        step = np.concatenate([self._tidier.next(meters, self.window), self._holder.next(factors)])
        if self._tidier.blacked_out:
            return
        self._readings.push(step)
        if self.factors:
            self._detrended.push(step - self._level)
            self._level += self._gain * (step - self._level)
        self._analyse()

    @property
    def window(self) -> Floats:
        """The meters' latest window."""
        return self._readings.matrix[: len(self.meters), -self.recipe.window_steps :]

    def _analyse(self) -> None:
        recipe, span, count = self.recipe, self._readings.matrix, len(self.meters)
        rings, factors = [Ring(area.matrix(self.window)) for area in self.areas], np.ascontiguousarray(span[count:])
        self.figures = np.array(
            [
                recipe.figures(area, ring, span[:count], factors, self._random)
                for area, ring in zip(self.areas, rings, strict=True)
            ]
        )
        if self.factors:
            at_hand = len(rings) == 1 and len(rings[0].rows) == count and not self._gain
            rows = rings[0].rows if at_hand else unit_rows(self._detrended.matrix[:count])
            shared = shared_variance(rows, self._detrended.matrix[count:])
            self.correlations = np.where(moving(factors[:, -recipe.window_steps :]), shared, 0)

    @property
    def series(self) -> dict[str, float | Floats]:
        """The values to log. Over several areas, a radius is the mean over all their rings' eigenvalues."""
        overall = (self.weights @ self.figures).tolist()
        series = {"msr": overall[MSR], "vsr": overall[VSR]}
        if self.recipe.test_function:
            series["les"] = self.figures[:, LES].sum()
        if len(self.areas) > 1:
            series["area_msr"] = self.figures[:, MSR]
        return series | dict(zip(self._factor_series, (*overall[AUGMENTED:], *self.correlations), strict=True))
