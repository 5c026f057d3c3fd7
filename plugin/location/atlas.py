"""The signatures of one setting of the switches, worked out when a change first needs them, and their best match."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, expit, logsumexp

from gridsentry.base.arrays import Flags, Floats
from gridsentry.base.errors import InputError
from gridsentry.diagnosis.findings import TEMPERING, UNKNOWN
from gridsentry.location.darkness import Darkness
from gridsentry.location.hypotheses import ANY_LEVEL, METER, PRIORS, RARER, Hypotheses, level_of
from gridsentry.location.naming import finding_of
from gridsentry.location.places import Gazetteer
from gridsentry.location.recent import Measure
from gridsentry.location.response import Response
from gridsentry.location.signatures import LOAD, Signatures
from gridsentry.location.terminals import NOWHERE, Terminals
from gridsentry.normal.covariance import Covariance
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
# A grid of more buses times meters than the first number is searched by regions of the second.
MOST_CELLS, REGION_CELLS, FEWEST_BUSES, SEARCHES = 600_000, 150_000, 24, 3
# The first region is found among so many times as many buses.
SCREENED = 8


class Match(NamedTuple):
    """`odds` are the logarithm of those for any event against none. The finding is empty if no signature has a say.

    The next search starts at the bus `centre`.
    """

    finding: Finding
    odds: float
    centre: int
    explains_silence: bool = False


class Atlas:
    def __init__(self, response: Response, meters: Sequence[str]) -> None:
        self._response, self._outline, self._meters = response, response.outline, list(meters)
        cells = len(meters) * self._outline.bus_phases.shape[1] ** 2
        self._most_buses = min(response.most_buses, max(REGION_CELLS // cells, FEWEST_BUSES))
        self._is_whole = len(self._outline.live) <= min(response.most_buses, max(MOST_CELLS // cells, FEWEST_BUSES))
        # The hypotheses at hand, and the buses whose neighbours are all among them.
        self._region: Hypotheses | None = None
        self._core: set[int] = set()

    @cached_property
    def gazetteer(self) -> Gazetteer:
        return Gazetteer(self._outline)

    @cached_property
    def _terminals(self) -> Terminals:
        terminals = Terminals(self._outline, self._response.point, self._meters)
        if not terminals.has_signature.any():
            raise InputError("The grid's model knows none of these meters. Add voltages or powers.")
        return terminals

    def match(self, measure: Measure, centre: int | None = None) -> Match:
        readings, terminals, (move, normal) = self._response.point.readings, self._terminals, measure.contrast
        _check_units(measure.before, readings, terminals)
        darkness = Darkness(terminals, measure.before, measure.after, measure.noise, measure.is_silent)
        used = ~(np.isnan(move) | darkness.unusable) & terminals.has_signature
        move = np.where(used, move, 0)
        # The curvature of the power flow grows with the fall of the voltage.
        curvature = np.abs(move[terminals.is_magnitude]).max(initial=0)
        turns = terminals.is_current * np.fmin(np.abs(move) / (np.abs(measure.before) + measure.noise), 1)
        errors = (np.hypot(CHANNEL_ERROR, curvature) + CURRENT_ERROR * turns) * terminals.magnitudes(move)
        covariance = normal.inflated(errors**2 + 1e14 * ~used * normal.variances)
        evidence = np.abs(normal.channel_evidence(move)) * used
        is_active = terminals.measures == "p_mw"
        level = level_of(measure.before[is_active], readings[is_active])
        if centre is None:
            centre = NOWHERE if self._is_whole else self._first_guess(move, covariance, darkness)
        for _ in range(SEARCHES):
            hypotheses = self._hypotheses(centre)
            fit = hypotheses.fit(projections := hypotheses.project(move, covariance), level)
            dark = hypotheses.darkened(fit, darkness)
            best = int(np.argmax(fit.odds + DARK_ODDS * dark))
            if self._is_whole or (centre := self._bus_of(hypotheses.elements[best])) in self._core:
                break
        if hypotheses.kinds[best] == LOAD and curvature > CHANNEL_ERROR:
            # Its own reactive losses would make a large fault look like a load.
            losses = LOSS_SHARE * curvature * fit.sizes[best] * hypotheses.across(best)
            covariance = covariance.inflated(directions=[losses])
            fit = hypotheses.fit(projections := hypotheses.project(move, covariance), level)
        left, energy = move - hypotheses.signature(fit, best), float(move @ covariance.solve(move))
        noise, excess = _noise_and_excess(energy - fit.explained[best], covariance.channel_evidence(left), used)
        # What the best one leaves is taken as a further error in the channels that moved.
        scale = TEMPERING * noise + excess / max(int((evidence > MOVED).sum()), 1)
        fit = hypotheses.fit(projections, level, scale + (COMMON_ERROR**2 + curvature**2 / 4) * fit.explained[best])
        fit = fit._replace(odds=fit.odds + DARK_ODDS * dark)
        fit.sizes[-len(move) :][darkness.dark] = darkness.falls
        odds, darkened = float(logsumexp(fit.odds)), dark[np.argmax(fit.odds)]
        # A voltage or a few flows may go dark by chance.
        is_left_dark = 2 * darkened < max(np.sum(darkness.dark & terminals.is_magnitude) - 1, darkness.dark.sum() - 3)
        if is_left_dark or excess > max(MISFIT * (energy - used.sum()), MOVED**2):
            return Match(Finding(diagnosis=UNKNOWN), odds, centre)
        found = finding_of(hypotheses, fit, terminals, self.gazetteer, self._response.point.level)
        if not len(silent := terminals.bus[darkness.dark & measure.is_silent]):
            if fit.explained.max() < MOVED**2 and darkened <= 0:
                return Match(Finding(diagnosis=UNKNOWN if darkness.dark.any() else None), odds, centre)
            # The alarm may also be a false one.
            real = float(expit(odds + ALARM_ODDS))
            return Match(replace(found, probability=found.probability and real * found.probability), odds, centre)
        # The link to these meters may have failed instead, though seldom that to several stations at once.
        chance = PRIORS[METER][0].share / len(move) * RARER ** min(len(set(silent)) - 1, 2)
        link = float(np.log(chance)) + DARK_ODDS * len(silent)
        share = float(expit(odds - link))
        found = replace(found, probability=found.probability and share * found.probability)
        return Match(
            found if odds > link else Finding(), odds, centre, darkened >= len(silent) and share > TRIP_NOT_LINK
        )

    def _first_guess(self, move: Floats, covariance: Covariance, darkness: Darkness) -> int:
        """The dark bus that is nearest to the supply, or else that at which a load step fits best."""
        order = self._outline.tree[0]
        if len(dark := order[np.isin(order, self._terminals.bus[darkness.dark & self._terminals.is_magnitude])]):
            return int(dark[0])
        odds = self._screen.fit(self._screen.project(move, covariance), ANY_LEVEL).odds
        return self._bus_of(self._screen.elements[int(np.argmax(odds))])

    @cached_property
    def _screen(self) -> Hypotheses:
        """Load steps at buses from all over the grid."""
        live, count = self._outline.live, min(SCREENED * self._most_buses, self._response.most_buses)
        signatures = Signatures(self._response, self._terminals, live[:: -(-len(live) // count)])
        return Hypotheses(self._outline, signatures.families([LOAD]), self._meters, self._response.point.readings)

    def _hypotheses(self, centre: int) -> Hypotheses:
        """Those of all buses, or else of the nearest to the centre."""
        outline, buses = self._outline, self._outline.live
        if self._region is None or not (self._is_whole or centre in self._core):
            if not self._is_whole:
                near = outline.outwards(np.array([centre if centre >= 0 else buses[0]]))[0][: self._most_buses]
                self._core, buses = {centre, *near[: len(near) // 2].tolist()}, np.intersect1d(buses, near)
            families = Signatures(self._response, self._terminals, buses).families()
            self._region = Hypotheses(outline, families, self._meters, self._response.point.readings)
        return self._region

    def _bus_of(self, name: str) -> int:
        return next(iter(self.gazetteer.buses_of(name)), NOWHERE)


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
