"""Weighing one measured change against hypotheses, with what a signature cannot know allowed for."""

from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, expit, logsumexp

from gridsentry.base.arrays import Flags, Floats, Integers
from gridsentry.base.errors import InputError
from gridsentry.diagnosis.findings import TEMPERING, UNKNOWN
from gridsentry.location.darkness import Darkness
from gridsentry.location.hypotheses import METER, PRIORS, RARER, Fit, Hypotheses, Projections, level_of
from gridsentry.location.naming import finding_of, together
from gridsentry.location.places import PlaceNames
from gridsentry.location.recent import Measure
from gridsentry.location.response import OperatingPoint
from gridsentry.location.signatures import LOAD
from gridsentry.location.terminals import Terminals
from gridsentry.protocol import Finding

# A signature does not know the loads of the hour, nor the true gains and impedances. So it is wrong by the first share
# at each terminal, and by the second as a whole, however many meters see it.
CHANNEL_ERROR, COMMON_ERROR = 0.02, 0.02
# A current that doubles may turn, so that its size is off by this share.
CURRENT_ERROR = 0.15
# An event's reactive losses are up to this many times its power, times the fall of the voltage.
LOSS_SHARE = 3.0
# The log odds against a meter that goes dark for no reason.
DARK_ODDS = 7.0
# The log odds that an alarm is for an event, beyond what the readings say.
ALARM_ODDS = 2.0
# Silent meters are put down to a trip if that is this likely.
TRIP_NOT_LINK = 0.8
# No hypothesis fits if the best leaves this share of the change. A channel has moved by so many deviations.
MISFIT, MOVED = 0.25, 3.0
# Noise may have up to this many times the variance that the model gives it, as so many channels can show.
NOISIER, TELLING_CHANNELS = 2.0, 20
# Two events must leave under this share of what one leaves beyond the noise, and that must be this χ² at least.
PAIR_MISFIT, PAIR_LEAST = 0.1, 50.0
# The two are chosen in at most so many turns.
PAIR_TURNS = 4


class Match(NamedTuple):
    """`odds` are the logarithm of those for any event against none. The finding is empty if no signature has a say."""

    finding: Finding
    odds: float
    explains_silence: bool = False


class Trial(NamedTuple):
    """A first fit of some hypotheses, with the dark meters that each explains, and the place of the best."""

    hypotheses: Hypotheses
    projections: Projections
    fit: Fit
    dark: Integers
    best: int


class Weighing:
    def __init__(self, measure: Measure, terminals: Terminals, point: OperatingPoint) -> None:
        _check_units(measure.before, point.readings, terminals)
        self._measure, self._terminals, self._point, (move, normal) = measure, terminals, point, measure.contrast
        self.darkness = Darkness(terminals, measure.before, measure.after, measure.noise, measure.is_silent)
        self._used = ~(np.isnan(move) | self.darkness.unusable) & terminals.has_signature
        self._move = move = np.where(self._used, move, 0)
        # The curvature of the power flow grows with the fall of the voltage.
        self._curvature = np.abs(move[terminals.is_magnitude]).max(initial=0)
        turns = terminals.is_current * np.fmin(np.abs(move) / (np.abs(measure.before) + measure.noise), 1)
        errors = (np.hypot(CHANNEL_ERROR, self._curvature) + CURRENT_ERROR * turns) * terminals.magnitudes(move)
        self._covariance = normal.inflated(errors**2 + 1e14 * ~self._used * normal.variances)
        self._moved = int(np.sum(self._used & (np.abs(normal.channel_evidence(move)) > MOVED)))
        is_active = terminals.measures == "p_mw"
        self._level = level_of(measure.before[is_active], point.readings[is_active])

    def trial(self, hypotheses: Hypotheses, other: Trial | None = None) -> Trial:
        """Meters that an `other` event darkens count for none of these."""
        projections = hypotheses.project(self._move, self._covariance)
        fit = hypotheses.fit(projections, self._level)
        dark = hypotheses.darkened(fit, self.darkness)
        if other and other.dark[other.best] >= self.darkness.dark.sum():
            dark = np.minimum(dark, 0)
        return Trial(hypotheses, projections, fit, dark, int(np.argmax(fit.odds + DARK_ODDS * dark)))

    def match(self, trial: Trial, place_names: PlaceNames) -> Match:
        """One event, unless it leaves much of the move and two explain it."""
        fit, excess, is_misfit = self._tempered(trial)
        one = self._match(trial, fit, is_misfit, place_names)
        if excess > PAIR_LEAST and (pair := self._pair(trial, PAIR_MISFIT * excess, place_names)):
            return one._replace(finding=pair)
        return one

    def _pair(self, first: Trial, most_left: float, place_names: PlaceNames) -> Finding | None:
        """Each of the two is chosen in turn, with the other's size left free."""
        hypotheses, trials, weighings = first.hypotheses, [first], []
        for _ in range(PAIR_TURNS):
            weighings.append(self._beside(trials[-1]))
            trials.append(weighings[-1].trial(hypotheses, trials[-1]))
            # Beside an event, one wrong meter is an outlier.
            if hypotheses.kinds[trials[-1].best] == METER:
                return None
            if len(trials) > 2 and trials[-1].best == trials[-3].best:
                break
        fits = []
        for weighing, trial in zip(weighings[-2:], trials[-2:], strict=True):
            fit, excess, _ = weighing._tempered(trial)
            if excess > most_left:
                return None
            fits.append(fit)
        fits.sort(key=lambda fit: -fit.odds.max())
        return together(*(finding_of(hypotheses, fit, self._terminals, place_names, self._point.level) for fit in fits))

    def _beside(self, other: Trial) -> "Weighing":
        """The same move, of which another event may be a part."""
        weighing, (hypotheses, _, fit, _, best) = copy(self), other
        directions = [hypotheses.signature(fit, best)]
        if hypotheses.kinds[best] != METER:
            directions.append(fit.sizes[best] * hypotheses.across(best))
        weighing._covariance = self._covariance.inflated(directions=directions)
        return weighing

    def _match(self, trial: Trial, fit: Fit, is_misfit: bool, place_names: PlaceNames) -> Match:
        dark = self.darkness.dark
        odds, darkened = float(logsumexp(fit.odds)), trial.dark[np.argmax(fit.odds)]
        # A voltage or a few flows may go dark by chance.
        if is_misfit or 2 * darkened < max(np.sum(dark & self._terminals.is_magnitude) - 1, dark.sum() - 3):
            return Match(Finding(diagnosis=UNKNOWN), odds)
        silent = self._terminals.bus[dark & self._measure.is_silent]
        if not len(silent) and fit.explained.max() < MOVED**2 and darkened <= 0:
            return Match(Finding(diagnosis=UNKNOWN if dark.any() else None), odds)
        # The alarm may be a false one. Or the link to silent meters has failed, though seldom that to several stations.
        chance = PRIORS[METER][0].share / len(dark) * RARER ** min(len(set(silent)) - 1, 2)
        share = float(expit(odds - (np.log(chance) + DARK_ODDS * len(silent) if len(silent) else -ALARM_ODDS)))
        if len(silent) and share < 1 / 2:
            return Match(Finding(), odds)
        found = finding_of(trial.hypotheses, fit, self._terminals, place_names, self._point.level)
        found = replace(found, probability=found.probability and share * found.probability)
        return Match(found, odds, 0 < len(silent) <= darkened and share > TRIP_NOT_LINK)

    def _tempered(self, trial: Trial) -> tuple[Fit, float, bool]:
        """The fit, with the χ² that the best leaves taken as a further error; that χ²; and whether it is too much."""
        (hypotheses, projections, fit, dark, best), move, covariance = trial, self._move, self._covariance
        if hypotheses.kinds[best] == LOAD and self._curvature > CHANNEL_ERROR:
            # Its own reactive losses would make a large fault look like a load.
            losses = LOSS_SHARE * self._curvature * fit.sizes[best] * hypotheses.across(best)
            covariance = covariance.inflated(directions=[losses])
            fit = hypotheses.fit(projections := hypotheses.project(move, covariance), self._level)
        left, energy = move - hypotheses.signature(fit, best), float(move @ covariance.solve(move))
        noise, excess = _noise_and_excess(energy - fit.explained[best], covariance.channel_evidence(left), self._used)
        common = (COMMON_ERROR**2 + self._curvature**2 / 4) * fit.explained[best]
        fit = hypotheses.fit(projections, self._level, TEMPERING * noise + excess / max(self._moved, 1) + common)
        fit.sizes[-len(move) :][self.darkness.dark] = self.darkness.falls
        is_misfit = excess > max(MISFIT * (energy - self._used.sum()), MOVED**2)
        return fit._replace(odds=fit.odds + DARK_ODDS * dark), excess, is_misfit


def _check_units(levels: Floats, nominal: Floats, terminals: Terminals) -> None:
    for is_kind, what, most in (
        (terminals.is_magnitude, "voltages", 3),
        (terminals.is_flow, "powers or currents", 100),
    ):
        known = is_kind & np.isfinite(levels + nominal)
        if np.linalg.norm(levels[known]) > most * (model := np.linalg.norm(nominal[known])) > 0:
            raise InputError(
                f"The meters' {what} are about {np.linalg.norm(levels[known]) / model:,.0f} times those of the grid's "
                "model. Give them in pu, MW, Mvar and kA, as with a `scale` in the map."
            )


def _noise_and_excess(left: float, evidence: Floats, used: Flags) -> tuple[float, float]:
    """From the χ² that a fit leaves, and its evidence by channel: the scale of the noise, and the χ² beyond that."""
    count = int(used.sum())
    noise = np.median(evidence[used] ** 2) / chdtri(1, 1 / 2) if count > TELLING_CHANNELS else 1
    noise = float(np.clip(noise, 1, NOISIER))
    return noise, max(left - noise * (count + 2 * np.sqrt(2 * count)), 0)
