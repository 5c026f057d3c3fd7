"""One step of the method: forecast, identify the reading, and move on."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from gridsentry.base.arrays import Flags, Floats
from gridsentry.monitors.fcm.forecast import fit_forecaster, steady_increments
from gridsentry.monitors.fcm.history import BRIDGED_STEPS
from gridsentry.monitors.fcm.model import Model

# While a channel is silent, its offset grows this much less certain per step, as a share of its variance.
SILENT_DOUBT = 0.05
# A step needs a switch or a returning channel to explain it only if it is this many deviations out.
JUMP_DEVIATIONS = 4.0
LONG_SILENCE = 10


@dataclass(slots=True)
class Verdict:
    """A reading against the feasible region. `errors`, `variances` and `doubt` have a row per band."""

    missing: Flags
    forecast: Floats
    # The reading minus the forecast, with missing channels filled in.
    surprise: Floats
    scores: Floats
    memberships: Floats
    mean_remainder: Floats
    # The remainder, less the clusters' mean: what the offset follows.
    deviation: Floats
    errors: Floats
    variances: Floats
    doubt: Floats
    # The worst error, in standard deviations.
    excess: float
    switched: bool = False
    # The step corrects scores that were guessed, so its increment is not the grid's.
    caught_up: bool = False

    @property
    def ratios(self) -> Floats:
        """The squared errors in units of their variance."""
        return self.errors**2 / (self.variances + self.doubt)


class Tracker:
    """The state between steps: the scores and their last increments, and each channel's running offset."""

    def __init__(self, model: Model, window_steps: int, before: "Tracker | None" = None) -> None:
        self.model, self._forecaster, self._window_steps = model, model.forecaster, window_steps
        self._lags = model.forecaster.models.inputs.shape[-1]
        self._increments = deque(model.increments, maxlen=window_steps + self._lags)
        self._scores, self._offset = model.scores[-1], model.offset
        self._latest = model.increments[-self._lags :]
        self._expected = self._forecaster.next_increment(self._latest)
        self._no_doubt = np.zeros((2, len(model.offset)))
        self._mean_remainder = model.region.identify(self._scores, self._no_doubt.copy(), self._no_doubt)[1]
        # The variance of the offset beyond the usual, and the steps for which each channel has been silent.
        self._offset_doubt: Floats = before._offset_doubt if before else self._no_doubt[0]
        self._silent: Floats = before._silent if before else self._no_doubt[0]

    def slide(self) -> None:
        """Fit the forecaster on the latest window."""
        increments = steady_increments(np.array(self._increments))[0]
        self._forecaster = fit_forecaster(increments, self._lags, self._window_steps, self.model.tuning.svm_settings)

    def judge(self, reading: Floats, widening: Floats | None, shift: Floats | None) -> Verdict:
        """Identify a reading. A held change has had its `shift` taken off, and adds `widening` to the variances."""
        model, components = self.model, self.model.components
        expected = self._scores + self._expected
        forecast = components.mean + components.expand(expected) + self._mean_remainder + self._offset
        missing = np.isnan(reading) | ~model.known
        errors = np.empty_like(self._no_doubt)
        errors[0] = reading - forecast
        if gaps := missing.any():
            errors[0, missing] = components.fill(errors[0], missing)
            reading = forecast + errors[0]
        scores = components.project(reading)
        remainder = reading - components.mean - components.expand(scores)
        errors[1] = remainder - self._offset
        doubt = self._offset_doubt + (self._no_doubt if widening is None else widening)
        doubt += model.region.doubt_beyond(expected[0])
        doubt[0] += self._silent**2 * model.move_variance
        if gaps:
            doubt[:, missing] = np.inf
        shares, mean, variances, excess = model.region.identify(scores, errors, doubt)
        verdict = Verdict(
            missing,
            forecast,
            reading - forecast,
            scores,
            shares,
            mean,
            remainder - mean,
            errors,
            variances,
            doubt,
            excess,
        )
        if excess > JUMP_DEVIATIONS and self._silent[~missing].max() - self._silent.min() >= LONG_SILENCE:
            _excuse_remainders(verdict)
        if model.tuning.switching and verdict.excess > JUMP_DEVIATIONS:
            self._try_switch(verdict, reading, expected, shift)
        return verdict

    def misfit(self, reading: Floats, shift: Floats | None = None) -> tuple[float, Floats, Floats]:
        """How far a reading is from its nearest cluster, in deviations; and its remainder's errors and variances."""
        components, region = self.model.components, self.model.region
        scores = components.project(reading)
        cluster = region.nearest(scores)
        errors = reading - components.mean - components.expand(scores) - region.mean_remainder(cluster)
        variances, spreads = region.remainder_spreads[cluster], region.score_spreads[cluster]
        if shift is not None:
            moved = shift / components.unit @ components.axes.T
            variances = variances + (shift - components.expand(moved)) ** 2
            spreads = spreads + moved**2
        inside = (scores - region.centres[cluster]) ** 2 / spreads
        return float(np.sqrt(max(inside.max(), (errors**2 / variances).max()))), errors, variances

    def advance(self, verdict: Verdict) -> None:
        """Take the reading as the next of a smooth series."""
        if verdict.switched:
            return self.restart(verdict)
        variance, doubt = verdict.variances[1], np.where(verdict.missing, 0, verdict.doubt[1])
        usual = self.model.region.gain * ~verdict.missing
        gain = np.maximum(usual, doubt / (variance + doubt))
        self._offset = self._offset + gain * verdict.errors[1]
        added = gain**2 - usual**2 + verdict.missing * SILENT_DOUBT
        self._offset_doubt = self._offset_doubt * (1 - gain) ** 2 + added * variance
        caught_up = verdict.caught_up or self._silent.min() > BRIDGED_STEPS
        self._move_to(verdict, self._expected if caught_up else verdict.scores - self._scores)

    def restart(self, verdict: Verdict) -> None:
        """Take the reading as a new level. The offset starts from it, and is as uncertain as one reading."""
        self._offset = verdict.deviation
        self._offset_doubt = np.maximum(self._offset_doubt * verdict.missing, verdict.variances[1])
        self._move_to(verdict, self._expected)

    def _move_to(self, verdict: Verdict, increment: Floats) -> None:
        self._increments.append(increment)
        self._latest = np.concatenate([self._latest[1:], increment[None]])
        self._expected = self._forecaster.next_increment(self._latest)
        self._scores, self._mean_remainder = verdict.scores, verdict.mean_remainder
        self._silent = (self._silent + 1) * verdict.missing

    def _try_switch(self, verdict: Verdict, reading: Floats, expected: Floats, shift: Floats | None) -> None:
        """A jump into another known cluster is judged by that cluster's own spread."""
        region = self.model.region
        if region.nearest(expected) != region.nearest(verdict.scores):
            misfit, errors, variances = self.misfit(reading, shift)
            if misfit < verdict.excess:
                verdict.switched, verdict.excess = True, misfit
                verdict.errors[:] = errors
                verdict.doubt = np.maximum(verdict.doubt, variances - verdict.variances)


def _excuse_remainders(verdict: Verdict) -> None:
    """A channel back from a long silence may correct a score that was guessed, and so move every remainder."""
    verdict.caught_up = True
    verdict.doubt[1] += verdict.errors[1] ** 2
    verdict.excess = float(np.sqrt(verdict.ratios.max()))
