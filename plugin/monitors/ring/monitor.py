"""The monitor that raises alarms from the mean spectral radius."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.base.seeds import random_stream
from gridsentry.monitors.ring.areas import split_areas
from gridsentry.monitors.ring.correlation import chance_level
from gridsentry.monitors.ring.curves import Curves
from gridsentry.monitors.ring.innovations import InnovationRings
from gridsentry.monitors.ring.literal import SIGNAL_TO_NOISE
from gridsentry.monitors.ring.rings import AUGMENTED, MSR, RingRecipe, unit_rows
from gridsentry.monitors.ring.settings import check_settings, window_for
from gridsentry.monitors.ring.signals import (
    FACTOR_LAG,
    NOISE_DEVIATION,
    factor_signals,
    rank_factors,
    signal_areas,
    signal_levels,
)
from gridsentry.normal.filter import AGES
from gridsentry.protocol import Context, Episode, Finding, context_for, skipped_steps

if TYPE_CHECKING:
    import pandas as pd

# However still the baseline was, an alarm needs this score: a fall of three deviations.
LEAST_THRESHOLD = 2.0
# A factor may have moved this many steps before the meters showed it.
ONSET_STEPS = 12
LISTED_CHANNELS = 5


class RingMonitor:
    """The ring law's mean spectral radius (MSR) over a sliding window, and augmented matrices to find the cause.

    - `window_steps`: the paper's T. By default 240, or half the baseline where that is shorter than 240.
    - `factors`: channels or patterns that are possible causes.
    - `rule`: "calibrated" alarms when new steps lower the MSR of the innovations. "inner-ring" is the
      paper's rule: an alarm while the MSR is under the inner radius, blamed on the lowest augmented MSR.
    - `areas`: lists of channels or patterns by name, each with its own ring.
    - `products`: the paper's L, the number of windows in a row whose matrices are multiplied.
    - `signal_to_noise`: the paper's rho, for the copies of a factor.
    - `test_function`: a name in `TEST_FUNCTIONS`, whose linear eigenvalue statistic is logged as `les`.
    """

    kind = "ring"
    reads_gaps = True

    def __init__(
        self,
        window_steps: int | None = None,
        factors: Sequence[str] = (),
        rule: str = "calibrated",
        areas: Mapping[str, Sequence[str]] | None = None,
        products: int = 1,
        signal_to_noise: float = SIGNAL_TO_NOISE,
        test_function: str | None = None,
        name: str | None = None,
    ) -> None:
        check_settings(window_steps, factors, rule, areas, products, signal_to_noise, test_function)
        self.window_steps, self.rule, self.areas, self.name = window_steps, rule, areas, name
        self.factors = list(() if factors is None else factors)
        self.products, self.signal_to_noise, self.test_function = int(products), signal_to_noise, test_function
        self._context: Context | None = None
        self._seed = 0
        if rule == "inner-ring":
            # The paper's alarm lasts while the signal is in the window, whatever the readings do.
            self.ended = self._back_in_ring

    @property
    def alarm_rule(self) -> str | float:
        """Under the paper's rule the score is the MSR's depth under the inner radius."""
        return "calibrated" if self.rule == "calibrated" else 0.0

    @property
    def reads_statuses(self) -> bool:
        return self.rule == "calibrated"

    def recipe(self, baseline_steps: int) -> RingRecipe:
        """How it turns windows into rings, after a baseline of this length."""
        steps = window_for(baseline_steps, self.window_steps, self.products)
        return RingRecipe(steps, self.products, self.signal_to_noise, self.rule == "calibrated", self.test_function)

    def prepare(self, context: Context) -> None:
        split_areas(context.meters, self.recipe(context.baseline_steps).window_steps, self.areas)
        self._context, self._seed = context, int(context.random.integers(2**63))

    def fit(self, baseline: pd.DataFrame) -> RingMonitor:
        self._fitted = context = context_for(baseline, self._context, self.factors)
        names = baseline.columns.map(str)
        self._columns = [names.get_indexer(part) for part in (context.meters, context.factors, context.statuses)]
        meters, factors, statuses = self._split(baseline.to_numpy(float))
        recipe = self.recipe(len(baseline))
        areas = split_areas(context.meters, recipe.window_steps, self.areas)
        self.series_labels = {"area_msr": [area.name for area in areas]}
        self._inner, self._augmented_inner = np.transpose(
            [(recipe.inner_radius(area), recipe.inner_radius(area, augmented=True)) for area in areas]
        )
        self._innovations = None
        if recipe.calibrated:
            self._innovations = InnovationRings(areas, recipe.window_steps)
            meters = self._innovations.fit(
                meters, statuses, skipped_steps(baseline), context, random_stream(self._seed, "past")
            )
            self.forecaster, self.least_threshold = self._innovations.forecaster, LEAST_THRESHOLD
        self._curves = Curves(recipe, areas, context.meters, context.factors, random_stream(self._seed))
        self._baseline_series = self._curves.fit(meters, factors)
        self._signal_levels = signal_levels(self._baseline_series["msr"][recipe.span - 1 :], recipe.window_steps)
        self._factor_wait = int(FACTOR_LAG * recipe.window_steps)
        self._correlations = deque([self._curves.correlations], AGES + ONSET_STEPS + self._factor_wait + 1)
        self._latest_start = -np.inf
        return self

    def baseline_series(self) -> dict[str, Floats]:
        return self._baseline_series

    def held_out_scores(self) -> Floats:
        return self._innovations.held_out_scores if self._innovations else np.empty(0)

    def score(self, values: Floats) -> float:
        meters, factors, statuses = self._split(np.asarray(values, float))
        if self._innovations:
            meters = self._innovations.advance(meters, statuses)
        self._curves.next(meters, factors)
        self._correlations.append(self._curves.correlations)
        return self._innovations.score() if self._innovations else self._depth

    def learn(self, values: Floats, quiet: bool) -> None:
        if quiet and self._innovations:
            self._innovations.learn()

    def series(self) -> dict[str, float | Floats]:
        return self._curves.series

    def explain(self, episode: Episode) -> Finding | None:
        """Blame a factor that moved with the meters, or else the element of the channel that moved most."""
        context, self._latest_start = self._fitted, max(self._latest_start, episode.start)
        if episode.age > self._factor_wait or episode.start < self._latest_start:
            return None
        suspects = episode.suspects or self._most_correlated()
        factor = self._blamed_factor(episode) or (episode.element if episode.element in context.factors else None)
        channels = tuple(context.meters[suspect] for suspect in suspects)
        return Finding(factor or context.elements[suspects[0]], channels=channels)

    def tables(self, scores: pd.DataFrame) -> dict[str, pd.DataFrame]:
        """`signals`, the signal areas; and with factors `factors`, their ranking."""
        curves = self._curves
        if not curves.factors:
            return {"signals": signal_areas(scores["msr"], curves.recipe.span, *self._signal_levels)}
        inner = float(curves.weights @ self._augmented_inner)
        return {
            "signals": factor_signals(scores, curves.factors, curves.recipe.span, *self._signal_levels, inner),
            "factors": rank_factors(scores, curves.factors, inner),
        }

    @property
    def _depth(self) -> float:
        return float(np.max(self._inner - self._curves.figures[:, MSR]))

    def _back_in_ring(self, episode: Episode) -> bool:
        return self._depth < -NOISE_DEVIATION / self._curves.recipe.window_steps

    def _split(self, values: Floats) -> list[Floats]:
        """The meters, the factors and the statuses."""
        return [values[..., columns] for columns in self._columns]

    def _most_correlated(self) -> tuple[int, ...]:
        rows = unit_rows(self._curves.window)
        return tuple(np.argsort(-np.einsum("rt,rt->r", rows @ (rows.T @ rows), rows))[:LISTED_CHANNELS].tolist())

    def _blamed_factor(self, episode: Episode) -> str | None:
        curves = self._curves
        if not curves.factors:
            return None
        if curves.recipe.calibrated:
            steps = min(episode.age + episode.lead_steps + ONSET_STEPS + 1, len(self._correlations))
            chance = chance_level(curves.recipe.window_steps) / len(curves.meters)
            evidence = curves.correlations - self._correlations[-steps] - chance
        else:
            evidence = np.max(self._augmented_inner[:, None] - curves.figures[:, AUGMENTED:], axis=0)
        return curves.factors[int(evidence.argmax())] if evidence.max() > 0 else None
