"""The method online: identifying steps, allowing for known jumps, and refitting on what was accepted."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.conditioning.profile import profile_of
from gridsentry.monitors.fcm.forecast import fit_forecaster, steady_increments
from gridsentry.monitors.fcm.history import History, Row
from gridsentry.monitors.fcm.identification import State, Verdict, advance, first_state, identify
from gridsentry.monitors.fcm.model import Model, Tuning, fit_model
from gridsentry.monitors.fcm.settings import Settings
from gridsentry.normal.filter import AGES

# The history is as long as the baseline, within these bounds; and a regime keeps its last visit beyond them.
MEMORY_STEPS, REGIME_STEPS = (500, 2000), 60
# Everything is refitted when this share of the history is new, and the LS-SVM when this share of its window is.
REFIT_SHARE, SLIDE_SHARE = 0.2, 0.5
# A jump of fewer deviations than this is lost in the noise.
LEAST_JUMP = 3.0
# The gain of the running variance of the errors. Bands widen while it is above the fitted one.
ROUGHNESS_GAIN = 0.02


@dataclass(slots=True)
class Taken:
    """A step, with all that is needed to take it again."""

    step: int
    state: State
    reading: Floats
    jump: Floats | None
    # Whether it came with a jump of normal operation.
    usual: bool = False


class Pipeline:
    """Call `identify` for each step, and `learn` after one that is accepted. Given a `tuning`, it starts from that."""

    def __init__(
        self,
        history: History,
        channels: Sequence[str],
        noise: Floats,
        settings: Settings,
        random: np.random.Generator,
        tuning: Tuning | None = None,
    ) -> None:
        self._channels, self._noise, self._settings, self._random = channels, noise, settings, random
        self._history, self.step = history, history.baseline_steps - 1
        self._memory = int(np.clip(history.baseline_steps, *MEMORY_STEPS))
        self._recent: deque[Taken] = deque(maxlen=AGES)
        self._coming: Floats | None = None
        self._doubted_since: int | None = None
        self.model: Model
        # Accepted steps until the searches, the refit and the LS-SVM's slide are due.
        self._until_search, self._until_fit, self._until_slide = len(history), 0.0, 0.0
        self._roughness, self._widening = np.ones((2, 2, len(channels)))
        self._last_errors = np.zeros((2, len(channels)))
        self._fit(tuning)
        self.state = first_state(self.model)
        self.verdict = identify(self.model, self.state, np.full(len(channels), np.nan), np.inf, self._widening, None)

    def identify(self, reading: Floats, limit: float) -> Verdict:
        self.step, self._limit = self.step + 1, limit
        taken, self._coming = Taken(self.step, self.state, reading, self._coming), None
        self._recent.append(taken)
        self.verdict = self._take(taken)
        taken.usual = self.verdict.jumped
        return self.verdict

    def allow_for(self, jump: Floats, steps: int) -> bool:
        """The last `steps` steps that were read hold a known jump. Say whether it is large enough to matter."""
        read = [taken for taken in self._recent if not np.isnan(taken.reading).all()]
        parts = np.array([jump, self.model.components.remainder(jump)])
        if steps > len(read) or (parts**2 / self.verdict.variances).max() < LEAST_JUMP**2:
            return False
        if not steps:
            self._coming = jump
            return True
        onset = read[-steps]
        onset.jump = jump if onset.jump is None else onset.jump + jump
        self.state = onset.state
        if not onset.usual:
            self._history.break_at(onset.step)
        for taken in list(self._recent)[onset.step - self.step - 1 :]:
            taken.state = self.state
            self._take(taken)
        return True

    def learn(self, in_doubt: bool = False) -> None:
        """Take the last step into the history. One `in_doubt` waits there for `settle`, and nothing is fitted."""
        if not self._settings.learning or np.isnan((taken := self._recent[-1]).reading).all():
            return
        self._history.add(self.step, Row(taken.reading, taken.usual, taken.jump is not None and not taken.usual))
        if in_doubt:
            self._doubted_since = self._doubted_since or self.step
            return
        self._follow_roughness()
        self._until_search, self._until_fit = self._until_search - 1, self._until_fit - 1
        self._until_slide -= 1
        if self._until_fit <= 0:
            self._history.forget(self._memory, self._regime_steps())
            self._fit(self.model.tuning if self._until_search > 0 else None)
            self.state = first_state(self.model, self.state)
            self._recent.clear()
        elif self._until_slide <= 0:
            self._slide()

    def settle(self, normal: bool) -> None:
        """The steps that were in doubt have proved `normal`, or are dropped."""
        if normal:
            self._until_fit = 0
        elif self._doubted_since:
            self._history.drop_since(self._doubted_since)
        self._doubted_since = None

    def _take(self, taken: Taken) -> Verdict:
        verdict = identify(self.model, self.state, taken.reading, self._limit, self._widening, taken.jump)
        self.state = advance(self.model, self.state, verdict)
        return verdict

    def _follow_roughness(self) -> None:
        """It is measured on the errors' differences, so that a bias or a drift does not widen its own band."""
        verdict = self.verdict
        errors = verdict.errors / np.sqrt(verdict.variances + verdict.doubt)
        squares = np.minimum((errors - self._last_errors) ** 2 / 2, self._limit**2) * self._widening
        self._roughness += ROUGHNESS_GAIN * ~verdict.missing * (squares - self._roughness)
        self._widening, self._last_errors = np.maximum(self._roughness, 1), errors

    def _slide(self) -> None:
        model, window_steps = self.model, self._settings.window_steps
        increments = steady_increments(self.state.increments)[0]
        forecaster = fit_forecaster(increments, model.forecaster.lags, window_steps, model.tuning.svm_settings)
        self.model, self._until_slide = replace(model, forecaster=forecaster), SLIDE_SHARE * len(increments)

    def _regime_steps(self) -> set[int]:
        model = self.model
        regimes = np.flatnonzero(model.region.regimes)
        return {step for cluster in regimes for step in model.steps[model.labels == cluster][-REGIME_STEPS:]}

    def _fit(self, tuning: Tuning | None) -> None:
        samples = self._history.samples()
        self._until_fit = REFIT_SHARE * len(self._history)
        self._until_slide = SLIDE_SHARE * self._settings.window_steps
        if tuning is None:
            self._until_search = len(self._history)
        profile = profile_of(samples.readings, self._channels, self._noise)
        self.model = fit_model(samples, profile, self._settings, tuning, self._random)
