"""The method online: judging steps, holding changes, and refitting on what was accepted."""

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.monitors.fcm.changes import RECENT_GAIN, VARIATION, Change, State
from gridsentry.monitors.fcm.history import History
from gridsentry.monitors.fcm.model import Model, Tuning, fit_model
from gridsentry.monitors.fcm.scaling import fit_scaling
from gridsentry.monitors.fcm.settings import Settings
from gridsentry.monitors.fcm.tracker import Tracker, Verdict

# The history is as long as the baseline, within these bounds; and a regime keeps its last visit beyond them.
MEMORY_STEPS, REGIME_STEPS = (500, 2000), 60
# Everything is refitted when this share of the history is new, and searched anew when all of it is.
REFIT_SHARE = 0.2
# The LS-SVM's window slides after this share of its length.
SLIDE_SHARE = 0.2
# A refit waits this long after a jump, since it takes its state from the end of the history.
SETTLING_STEPS = 10
# This many modest changes at once mean that the model is stale. Holding them would keep it from learning.
PILE_UP = 3
# While a change is held, bands allow twice the recent squared error, where that is clearly above the usual.
RECENT_ALLOWANCE, USUAL_ALLOWANCE = 2.0, 3.0
# They also allow this share of the change itself, which moves with the load.
LASTING_SHARE = 0.005
# What the rise of a held change scores, so that it opens no second alarm even if the limit has moved a little.
JUST_INSIDE = 0.8


class Pipeline:
    """Call `judge`, then `hold` if it raised an alarm, then `finish`. Given a `tuning`, it never searches."""

    def __init__(
        self,
        baseline: Floats,
        noise: Floats,
        least_size: Floats,
        settings: Settings,
        random: np.random.Generator,
        tuning: Tuning | None = None,
    ) -> None:
        self._noise, self._least_size, self._settings, self._random = noise, least_size, settings, random
        self.history, self.step = History(baseline), len(baseline) - 1
        self._memory = int(np.clip(len(baseline), *MEMORY_STEPS))
        self.changes: list[Change] = []
        # The recent squared errors while a change is held.
        self._recent: Floats | None = None
        self._finished, self._settling = True, 0
        # Accepted steps until the searches, the refit and the forecaster's slide are due.
        self._until_search = self._until_fit = self._until_slide = np.inf
        self._tracker = Tracker(self._fit(tuning), settings.window_steps)

    @property
    def model(self) -> Model:
        return self._tracker.model

    def judge(self, reading: Floats) -> Verdict:
        self.finish(accepted=False)
        self.step, self._reading, self._finished, self._restart = self.step + 1, reading, False, False
        self.verdict = verdict = self._judge_without(self._shift())
        if self.changes and not verdict.missing.all():
            self._follow_changes(verdict)
        return verdict

    def hold(self, limit: float) -> Change:
        """Keep the change that this step shows out of later verdicts."""
        modest = [change for change in self.changes if not change.glaring]
        if len(modest) >= PILE_UP:
            for change in modest:
                change.state = State.LET_GO
            self._until_fit = 0
        change = Change(self.step, self.verdict, limit, self._settings.hold_steps)
        self.changes.append(change)
        self._make_room(change)
        return change

    def skip(self) -> None:
        """Take this step as a jump to a new level, without holding it."""
        self._restart = True

    def finish(self, accepted: bool) -> None:
        """Move past the judged step, and learn from it if it was `accepted`."""
        if self._finished:
            return
        self._finished, verdict = True, self.verdict
        self._settling = SETTLING_STEPS if self._restart or verdict.switched else self._settling - 1
        if self._restart:
            self._tracker.restart(self._judge_without(self._shift()))
        else:
            self._tracker.advance(verdict)
            if self._recent is not None:
                self._recent += RECENT_GAIN * ~verdict.missing * (verdict.errors**2 - self._recent)
        self._close_changes()
        if accepted and self._settings.learning and not np.isnan(self._reading).all():
            self.history.add(self.step, self._reading)
            self._learn()

    def _shift(self, without: Change | None = None) -> Floats | None:
        held = [change.shift for change in self.changes if change.state is State.HELD and change is not without]
        return np.sum(held, axis=0) if held else None

    def _judge_without(self, shift: Floats | None) -> Verdict:
        widening = None
        if self._recent is not None:
            usual = USUAL_ALLOWANCE * self.verdict.variances
            widening = np.maximum(RECENT_ALLOWANCE * self._recent - usual, 0)
            widening += sum((LASTING_SHARE * change.errors) ** 2 for change in self.changes)
        if shift is None:
            return self._tracker.judge(self._reading, widening, None)
        return self._tracker.judge(self._reading - shift, widening, VARIATION * shift)

    def _follow_changes(self, verdict: Verdict) -> None:
        for change in reversed(self.changes):
            others = self._shift(without=change)
            own = change.shift if change.state is State.HELD else 0
            reading = self._reading if others is None else self._reading - others
            reading = np.where(verdict.missing, verdict.forecast + verdict.surprise + own, reading)
            misfit = self._tracker.misfit(reading, None if others is None else VARIATION * others)[0]
            remaining = change.follow(verdict, misfit, alone=others is None)
            self._restart |= remaining is not None or (not change.is_open and np.ndim(own) > 0)
            if remaining is not None:
                verdict.excess = min(verdict.excess, remaining)
                return
        if (newest := self.changes[-1]).grows(verdict):
            verdict.excess = JUST_INSIDE * newest.limit
            self._make_room(newest)

    def _make_room(self, change: Change) -> None:
        """It may still be growing, by about as much again."""
        onset = change.errors**2 / RECENT_ALLOWANCE
        self._recent = onset if self._recent is None else np.maximum(self._recent, onset)
        self._restart = True

    def _close_changes(self) -> None:
        for change in self.changes:
            if change.state is State.ENDED and change.sure and not self._woke_a_channel(change):
                self.history.drop_since(change.step)
            elif change.state is State.PERMANENT:
                self.history.shift_before(change.step, change.shift)
                self._until_search, self._until_fit, self._settling = 0, -np.inf, 0
        self.changes = [change for change in self.changes if change.is_open]
        if not self.changes:
            self._recent = None

    def _woke_a_channel(self, change: Change) -> bool:
        """Among moving channels, one that never moved must learn from its first alarm how large a digit is."""
        still = self.model.scaling.still
        return bool(still[change.blame.argmax()] and still.mean() < 0.5)

    def _learn(self) -> None:
        self._until_slide, self._until_fit = self._until_slide - 1, self._until_fit - 1
        self._until_search -= 1
        # Sure changes put a refit off, but not for ever.
        overdue = self._until_fit < -2 * self._settings.hold_steps
        free = not any(change.sure for change in self.changes)
        if overdue or (self._until_fit <= 0 and self._settling <= 0 and free):
            self.history.forget(self._memory, self._regime_steps())
            self._tracker = Tracker(self._fit(self._kept_tuning()), self._settings.window_steps, self._tracker)
        elif self._until_slide <= 0 and free:
            self._tracker.slide()
            self._until_slide = SLIDE_SHARE * self._settings.window_steps

    def _kept_tuning(self) -> Tuning | None:
        return self.model.tuning if self._until_search > 0 else None

    def _regime_steps(self) -> set[int]:
        model = self.model
        clusters = range(len(model.region.centres)) if model.tuning.switching else ()
        return {step for cluster in clusters for step in model.steps[model.labels == cluster][-REGIME_STEPS:]}

    def _fit(self, tuning: Tuning | None) -> Model:
        samples = self.history.samples()
        for change in self.changes:
            if change.state is State.HELD:
                samples.readings[samples.steps >= change.step] -= change.shift
        scaling = fit_scaling(samples.readings, self._noise, self._least_size)
        self._until_fit = REFIT_SHARE * len(self.history)
        self._until_slide = SLIDE_SHARE * self._settings.window_steps
        if tuning is None:
            self._until_search = len(self.history)
        return fit_model(samples, scaling, self._settings, tuning, self._random)
