"""The monitor that raises alarms from the mean spectral radius."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.base.seeds import random_stream
from gridsentry.channels import element_of, select_channels
from gridsentry.monitors.ring.areas import split_areas
from gridsentry.monitors.ring.depth import DepthScore
from gridsentry.monitors.ring.falls import HORIZONS, FallScore
from gridsentry.monitors.ring.incident import Incident, Shift
from gridsentry.monitors.ring.literal import SIGNAL_TO_NOISE
from gridsentry.monitors.ring.rings import AUGMENTED, MSR, RingRecipe
from gridsentry.monitors.ring.settings import check_settings, window_for
from gridsentry.monitors.ring.signals import (
    NOISE_DEVIATION,
    factor_signals,
    rank_factors,
    signal_areas,
    signal_levels,
)
from gridsentry.monitors.ring.surprises import chance_level, channel_changes
from gridsentry.monitors.ring.tracker import FALL, LEVEL, Tracker
from gridsentry.protocol import Context, Episode, Finding

if TYPE_CHECKING:
    import pandas as pd

# A change may have begun this many steps before its alarm.
ONSET_STEPS = int(HORIZONS.max())
# A change is absorbed at this age, when its size is known, and its episode ends after so many calm steps.
ABSORB_AGE = 8
CALM_STEPS = 10
# A factor is sampled less often than the meters, so an episode waits this share of a window for it to move.
FACTOR_WAIT = 0.25
LISTED_CHANNELS = 5
# This many changes may overlap and still have their ends recognised.
REMEMBERED_SHIFTS = 4
# The end of a change may move the MSR this many times as much as its start did.
ENDING_MARGIN = 2.0
# A baseline is too short to score depths out of sample. Its falls are raised so much, to leave those their share.
DEPTH_ALLOWANCE = 1.04


class RingMonitor:
    """The ring law's mean spectral radius (MSR) over a sliding window, and augmented matrices to find the cause.

    - `window_steps`: the paper's T. By default 240, or half the baseline where that is shorter than 240.
    - `factors`: channels or patterns that are possible causes.
    - `rule`: "calibrated" alarms when the MSR jumps, or sinks out of its quiet range. "inner-ring" is the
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

    @property
    def alarm_rule(self) -> str | float:
        """Under the paper's rule the score is the MSR's depth under the inner radius."""
        return "calibrated" if self.rule == "calibrated" else 0.0

    def recipe(self, baseline_steps: int) -> RingRecipe:
        """How it turns windows into rings, after a baseline of this length."""
        steps = window_for(baseline_steps, self.window_steps, self.products)
        return RingRecipe(steps, self.products, self.signal_to_noise, self.rule == "calibrated", self.test_function)

    def prepare(self, context: Context) -> None:
        split_areas(context.meters, self.recipe(context.baseline_steps).window_steps, self.areas)
        self._context, self._seed = context, int(context.random.integers(2**63))

    def fit(self, baseline: pd.DataFrame) -> RingMonitor:
        names = list(map(str, baseline.columns))
        context = self._context if self._context and list(self._context.channels) == names else None
        self._is_factor = np.isin(names, context.factors if context else select_channels(self.factors, names))
        meters, factors = (np.array(names)[chosen].tolist() for chosen in (~self._is_factor, self._is_factor))
        self._elements = context.elements if context else tuple(map(element_of, meters))
        recipe = self.recipe(len(baseline))
        areas = split_areas(meters, recipe.window_steps, self.areas)
        self.series_labels = {"area_msr": [area.name for area in areas]}
        self._inner, self._augmented_inner = np.transpose(
            [(recipe.inner_radius(area), recipe.inner_radius(area, augmented=True)) for area in areas]
        )
        self._tracker = tracker = Tracker(recipe, areas, meters, factors, random_stream(self._seed))
        readings = baseline.to_numpy(float)
        self._baseline_series, effects = tracker.fit(readings[:, ~self._is_factor], readings[:, self._is_factor])
        self._falls = FallScore(effects[:LEVEL], recipe.window_steps) if recipe.calibrated else None
        budget = context.alarm_budget_per_1000 if context else 1
        self._depth = DepthScore(effects[[FALL, LEVEL]], areas, recipe.window_steps, budget, wanders=tracker.gain > 0)
        self._signal_levels = signal_levels(self._baseline_series["msr"][recipe.span - 1 :], recipe.window_steps)
        self._correlations = deque([tracker.correlations], ONSET_STEPS + recipe.window_steps // 2)
        self._shifts: list[Shift] = []
        self._incident: Incident | None = None
        self._endings: deque[float] = deque(maxlen=ABSORB_AGE)
        self._score, self._lead_steps = -np.inf, 0
        return self

    def baseline_series(self) -> dict[str, Floats]:
        return self._baseline_series

    def held_out_scores(self) -> Floats:
        return DEPTH_ALLOWANCE * self._falls.baseline_scores if self._falls else np.empty(0)

    def score(self, values: Floats) -> float:
        tracker, values = self._tracker, np.asarray(values, float)
        tracker.next(values[~self._is_factor], values[self._is_factor])
        self._correlations.append(tracker.correlations)
        if self._falls:
            self._score = self._calibrated_score(self._falls)
        else:
            self._score = float(np.max(self._inner - tracker.figures[:, MSR]))
        return self._score

    def series(self) -> dict[str, float | Floats]:
        return self._tracker.series

    def explain(self, episode: Episode) -> Finding | None:
        """Blame a factor that moved with the meters, or else the element of the channel that moved most."""
        tracker = self._tracker
        if self._incident is None or episode.start > self._incident.start:
            before = list(self._correlations)[-(self._lead_steps + ONSET_STEPS + 1) :][0]
            self._incident = Incident(episode.start, self._lead_steps, before)
        incident = self._incident
        if incident.start != episode.start or episode.age > max(ABSORB_AGE, self._factor_wait):
            return None
        if episode.age <= ABSORB_AGE or not incident.suspects:
            changes = channel_changes(tracker.surprise_window, self._recent_steps(episode))
            incident.suspects = tuple(np.argsort(-changes)[:LISTED_CHANNELS].tolist())
        if tracker.factors:
            incident.factor = self._blamed_factor(incident) or incident.factor
        channels = tuple(tracker.meters[suspect] for suspect in incident.suspects)
        return Finding(element=incident.factor or self._elements[incident.suspects[0]], channels=channels)

    def absorb(self, episode: Episode) -> bool:
        """The paper's rule absorbs nothing: its alarm lasts while the signal is in the window."""
        if self._falls is None or episode.age < ABSORB_AGE:
            return False
        self._falls.absorb()
        self._depth.absorb()
        shift = Shift(self._tracker.window, self._recent_steps(episode), self._falls.largest_fall())
        if shift.lasting:
            self._shifts = [*self._shifts, shift][-REMEMBERED_SHIFTS:]
        return True

    def ended(self, episode: Episode) -> bool:
        incident = self._incident
        if incident is None or incident.start != episode.start:
            return True
        if self._falls is None:
            return self._score < -NOISE_DEVIATION / self._tracker.recipe.window_steps
        if self._score > episode.threshold:
            incident.last_high = episode.age
        waiting = episode.age < self._factor_wait and incident.factor is None
        return episode.age - incident.last_high >= CALM_STEPS and not waiting

    def tables(self, scores: pd.DataFrame) -> dict[str, pd.DataFrame]:
        """`signals`, the signal areas; and with factors `factors`, their ranking."""
        tracker = self._tracker
        if not tracker.factors:
            return {"signals": signal_areas(scores["msr"], tracker.recipe.span, *self._signal_levels)}
        inner = float(tracker.weights @ self._augmented_inner)
        return {
            "signals": factor_signals(scores, tracker.factors, tracker.recipe.span, *self._signal_levels, inner),
            "factors": rank_factors(scores, tracker.factors, inner),
        }

    @property
    def _factor_wait(self) -> float:
        return FACTOR_WAIT * self._tracker.recipe.window_steps if self._tracker.factors else 0

    def _recent_steps(self, episode: Episode) -> int:
        lead = self._incident.lead_steps if self._incident else 0
        return min(lead + episode.age + 1, self._tracker.recipe.window_steps // 2)

    def _calibrated_score(self, falls: FallScore) -> float:
        """Neither the end of a known change nor its steady growth is a new event."""
        for shift in self._shifts:
            shift.follow(self._tracker.window[:, -1])
        self._endings.append(ENDING_MARGIN * sum(shift.fall for shift in self._shifts if shift.undone))
        if any(shift.undone or shift.growing for shift in self._shifts):
            self._depth.absorb()
        self._shifts = [shift for shift in self._shifts if not shift.undone]
        effects = self._tracker.effects
        sudden = falls.next(effects[:LEVEL], expected=max(self._endings))
        deep = self._depth.next(effects[[FALL, LEVEL]], falls.thinning)
        score, self._lead_steps = (deep, self._depth.onset_steps) if deep > sudden else (sudden, 0)
        if any(shift.growing for shift in self._shifts):
            falls.absorb()
        # Where no reading has moved lately, a high score would be the dither's own doing.
        return min(score, falls.quiet_score) if self._tracker.tidier.still_steps > ONSET_STEPS else score

    def _blamed_factor(self, incident: Incident) -> str | None:
        tracker = self._tracker
        if self._falls:
            chance = chance_level(tracker.recipe.window_steps) / len(tracker.meters)
            evidence = tracker.correlations - incident.correlations_before - chance
        else:
            evidence = np.max(self._augmented_inner[:, None] - tracker.figures[:, AUGMENTED:], axis=0)
        return tracker.factors[int(evidence.argmax())] if evidence.max() > 0 else None
