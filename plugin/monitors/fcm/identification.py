"""One step of the method: forecast, identify the reading, and move on."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gridsentry.base.arrays import Flags, Floats
from gridsentry.monitors.fcm.model import Model

# While a channel is silent, its offset grows this much less certain per step, as a share of its variance.
SILENT_DOUBT = 0.05


class State(NamedTuple):
    """What one step hands to the next."""

    scores: Floats
    # The increments of the scores in the LS-SVM's window, and its forecast of the next.
    increments: Floats
    expected: Floats
    mean_remainder: Floats
    # Per channel: the running offset, its variance beyond the usual, and the steps for which it has been silent.
    offset: Floats
    offset_doubt: Floats
    silent: Floats
    # What known jumps have added to the first score since the fit. The offset has taken up the bend that far.
    shift: float = 0.0


@dataclass(slots=True)
class Verdict:
    """A reading against the feasible region. `errors`, `variances` and `doubt` have a row per band."""

    missing: Flags
    forecast: Floats
    scores: Floats
    memberships: Floats
    mean_remainder: Floats
    errors: Floats
    variances: Floats
    # The variance that gaps and jumps add.
    doubt: Floats
    # The worst error, in standard deviations.
    excess: float
    # Whether the reading came with a known jump, and whether it went to another known regime.
    jumped: bool = False
    switched: bool = False

    @property
    def ratios(self) -> Floats:
        """The squared errors in units of their variance."""
        return self.errors**2 / (self.variances + self.doubt)


def first_state(model: Model, before: State | None = None) -> State:
    """The state at the end of the model's history."""
    nothing = np.zeros((2, len(model.offset)))
    mean_remainder = model.region.identify(model.scores[-1], nothing.copy(), nothing)[1]
    doubt, silent = (before.offset_doubt, before.silent) if before else nothing
    expected = model.forecaster.next_increment(model.increments)
    return State(model.scores[-1], model.increments, expected, mean_remainder, model.offset, doubt, silent)


def identify(
    model: Model, state: State, reading: Floats, limit: float, widening: Floats, jump: Floats | None
) -> Verdict:
    """Judge a reading that may hold a known `jump`. Bands reach `limit` deviations; `widening` scales variances."""
    components, region = model.components, model.region
    expected = state.scores + state.expected
    forecast = components.mean + components.expand(expected) + state.mean_remainder + state.offset
    missing = np.isnan(reading) | model.unknown
    errors, doubt = np.empty((2, 2, len(reading)))
    errors[0] = reading - forecast
    doubt[:] = state.offset_doubt + region.doubt_beyond(expected[0], state.shift)
    doubt[0] += state.silent**2 * model.move_variance
    if missing.any():
        errors[0, missing] = components.fill(errors[0], missing)
        reading, doubt[:, missing] = forecast + errors[0], np.inf
    scores = components.project(reading)
    errors[1] = reading - components.mean - components.expand(scores) - state.offset
    shares, mean, variances, excess = region.identify(scores, errors, doubt, widening)
    verdict = Verdict(missing, forecast, scores, shares, mean, errors, variances, doubt, excess)
    if excess > limit and region.is_switch(expected, scores, errors[1] + mean + state.offset, missing, limit):
        verdict.switched, jump = True, errors[0]
    if jump is not None:
        # Covariance inflation: each band allows for the part of the jump that it sees.
        doubt[0] += jump**2
        doubt[1] += (components.remainder(jump) - (mean - state.mean_remainder)) ** 2
        verdict.jumped, verdict.excess = True, float(np.sqrt(verdict.ratios.max()))
    return verdict


def advance(model: Model, state: State, verdict: Verdict) -> State:
    """The offset is a Kalman filter, whose gain rises with its doubt. A jump is no increment to forecast from."""
    variance, doubt = verdict.variances[1], np.where(verdict.missing, 0, verdict.doubt[1])
    usual = model.region.gain * ~verdict.missing
    gain = np.maximum(usual, doubt / (variance + doubt))
    added = gain**2 - usual**2 + verdict.missing * SILENT_DOUBT
    increment = state.expected if verdict.jumped else verdict.scores - state.scores
    increments = np.concatenate([state.increments[-model.window_rows + 1 :], increment[None]])
    return State(
        verdict.scores,
        increments,
        model.forecaster.next_increment(increments),
        verdict.mean_remainder,
        state.offset + gain * verdict.errors[1],
        state.offset_doubt * (1 - gain) ** 2 + added * variance,
        (state.silent + 1) * verdict.missing,
        state.shift + verdict.scores[0] - state.scores[0] if verdict.jumped else state.shift,
    )
