"""The paper's sliding analysis of a stream: a window of meters and factors, and its rings at each step."""

from collections.abc import Sequence

import numpy as np

from gridsentry.base.arrays import Flags, Floats
from gridsentry.conditioning.gaps import GapFiller
from gridsentry.monitors.ring.areas import Area
from gridsentry.monitors.ring.rings import AUGMENTED, LES, MSR, VSR, Ring, RingRecipe, moving, unit_rows
from gridsentry.monitors.ring.surprises import shared_variance, surprises, whitening_gain
from gridsentry.monitors.ring.tidy import Tidier
from gridsentry.monitors.ring.window import Window

# A threshold needs about this many falls. If the baseline is not that much longer than the window, its early
# steps take the end of the baseline for their past.
WANTED_FALLS = 300
# Such a past leaves out this share of the baseline just after the step, which would give the step away.
GUARD_SHARE = 0.04
# The rows of a step's effects: the three that `FallScore` takes, and the MSR of the readings themselves.
FALL, SURPRISE_MSR, SHARE, LEVEL = range(4)


class Tracker:
    """After each step, `figures` has a row per area, as `RingRecipe.figures` gives it, `correlations` a value
    per factor, and `effects` a column per area.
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

    def fit(self, meters: Floats, factors: Floats) -> tuple[dict[str, Floats], Floats]:
        """Run through the baseline. Return its series, and the effects of its steps along the last axis."""
        span, count = self.recipe.span, len(meters)
        self.tidier = Tidier(meters, self.meters, self._random)
        self._holder = GapFiller(revive=True)
        tidy, present = map(np.array, zip(*map(self.tidier.next, meters), strict=True))
        steps = np.hstack([tidy, self._holder.fit(factors)])
        self.gain = whitening_gain(tidy)
        surprising, self._level = surprises(steps, self.gain)
        self._readings = Window(steps.shape[1], span)
        self._surprises = Window(steps.shape[1], self.recipe.window_steps)
        series: dict[str, Floats] = {}
        effects = np.full((4, len(self.areas), count), np.nan)
        for row in range(count):
            self._readings.push(steps[row])
            self._surprises.push(surprising[row])
            if row + 1 >= span:
                self._analyse(present[row])
                effects[..., row] = self.effects
                for name, value in self.series.items():
                    if name not in series:
                        series[name] = np.full((count, *np.shape(value)), np.nan)
                    series[name][row] = value
        guard = round(GUARD_SHARE * count)
        first = min(span - 1, max(count - WANTED_FALLS, guard))
        past = np.arange(1 - min(self.recipe.window_steps, count - guard), 1)
        for row in range(first, span - 1) if self.recipe.calibrated else ():
            rings = self._rings(surprising[row + past, : len(self.meters)].T)
            effects[[FALL, SHARE], :, row] = self._falls_and_shares(rings, present[row])
        return series, effects[..., first:]

    def next(self, meters: Floats, factors: Floats) -> None:
        """Take a step. The window waits out a long gap in all the meters."""
        tidy, present = self.tidier.next(meters, self.window)
        step = np.concatenate([tidy, self._holder.next(factors)])
        if self.tidier.blacked_out:
            self.effects = np.array([np.nan, np.nan, 0, np.nan]).repeat(len(self.areas)).reshape(4, -1)
            return
        if self.gain:
            # Over a long gap the level went stale, so a channel that returns starts a new one.
            back = np.flatnonzero(self.tidier.returned)
            self._level[back] = tidy[back]
        surprise = step - self._level
        self._level += self.gain * surprise
        self._readings.push(step)
        self._surprises.push(surprise)
        self._analyse(present)

    @property
    def window(self) -> Floats:
        """The meters' latest window."""
        return self._readings.matrix[: len(self.meters), -self.recipe.window_steps :]

    @property
    def surprise_window(self) -> Floats:
        return self._surprises.matrix[: len(self.meters)]

    def _rings(self, window: Floats) -> list[Ring]:
        return [Ring(area.matrix(window)) for area in self.areas]

    def _falls_and_shares(self, rings: Sequence[Ring], present: Flags) -> Floats:
        reads = [area.read_rows(present) for area in self.areas]
        return np.transpose([(ring.newest_fall(read), read.mean()) for ring, read in zip(rings, reads, strict=True)])

    def _analyse(self, present: Flags) -> None:
        recipe, span, count = self.recipe, self._readings.matrix, len(self.meters)
        rings, factors = self._rings(self.window), np.ascontiguousarray(span[count:])
        self.figures = np.array(
            [
                recipe.figures(area, ring, span[:count], factors, self._random)
                for area, ring in zip(self.areas, rings, strict=True)
            ]
        )
        self.effects = np.full((4, len(self.areas)), np.nan)
        if recipe.calibrated:
            self.effects[LEVEL] = [ring.spectrum.msr for ring in rings]
            rings = self._rings(self.surprise_window) if self.gain else rings
            self.effects[[FALL, SHARE]] = self._falls_and_shares(rings, present)
            self.effects[SURPRISE_MSR] = [ring.spectrum.msr for ring in rings]
        if self.factors:
            # A single ring of the surprises has their unit rows at hand.
            at_hand = len(rings) == 1 and len(rings[0].rows) == count and (recipe.calibrated or not self.gain)
            rows = rings[0].rows if at_hand else unit_rows(self.surprise_window)
            shared = shared_variance(rows, self._surprises.matrix[count:])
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
