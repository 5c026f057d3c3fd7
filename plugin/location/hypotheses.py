"""Which signature fits a change: a Bayes factor for each event, against no event."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from gridsentry.base.arrays import Flags, Floats, Integers
from gridsentry.location.darkness import DARK_VOLTAGE, Darkness, emptied
from gridsentry.location.outline import Outline
from gridsentry.location.signatures import FAULT, HEAT, LOAD, REACTIVE, TRIP, UNIT, Family
from gridsentry.location.whitener import Whitener
from gridsentry.normal.covariance import Covariance

METER = "meter"


class Prior(NamedTuple):
    """What is expected of one kind of event, before the meters are read."""

    # Its share of all events, which its elements divide among them.
    share: float
    # The range of the t of its signature.
    lowest: float
    highest: float
    # The chance that its size is of the usual order, and else that it is negative.
    usual: float
    negative: float


# Half of all load steps are resistive, as heaters, chargers and inverters are.
PRIORS = {
    LOAD: (Prior(0.15, 0, 0, 0.6, 0.3), Prior(0.15, -0.1, 0.75, 0.6, 0.3)),
    REACTIVE: (Prior(0.02, 0, 0, 0.5, 0.5), Prior(0.01, -1.5, 1.5, 0.5, 0.5)),
    FAULT: (Prior(0.25, -0.5, 0.5, 0, 0),),
    HEAT: (Prior(0.03, 0, 1, 0, 0),),
    TRIP: (Prior(0.2, -0.6, 0.4, 0.95, 0.2),),
    UNIT: (Prior(0.07, -0.6, 0.4, 0.98, 0),),
    METER: (Prior(0.15, 0, 0, 0, 0.5),),
}
SHAPES = 5
# An unusual size is equally likely in each of so many e-folds.
SIZE_RANGE = 9.0
# No load step is more than this many times the grid's whole load, and no rise of a resistance so many times that.
MOST_LOAD, MOST_HEAT = 2.0, 10.0
# Beside an event on all phases or on one, that on two is this likely. So is a load step at a bus without a load.
RARER = 0.1
# A trip darkens a flow of whose reading it leaves less than the first share. A linear signature counts the losses
# on the way twice, and so may overshoot by the second.
EMPTIED, OVERSHOOT = 0.1, 0.4


class Level(NamedTuple):
    """That of the loads, as a share of the nominal ones, with its deviation. A trip's size goes with it."""

    mean: float
    spread: float


# Nominal loads are seldom passed. Where the meters show the level, each part of the grid still strays by this share.
ANY_LEVEL, STRAYING = Level(0.8, 0.5), 0.15
# The size of a trip whose t is the level of the loads.
EXACT = Level(1.0, 2 * STRAYING)


def level_of(powers: Floats, nominal: Floats) -> Level:
    """From the readings of active powers, if those have kept their proportions."""
    powers, nominal = (one[np.isfinite(powers + nominal)] for one in (powers, nominal))
    if not (powers @ nominal > 0):
        return ANY_LEVEL
    mean = float(powers @ nominal / (nominal @ nominal))
    share = STRAYING + 2 * float(np.linalg.norm(powers - mean * nominal) / np.linalg.norm(powers))
    return Level(mean, share * mean) if share < ANY_LEVEL.spread else ANY_LEVEL


class Fit(NamedTuple):
    """For each hypothesis: its log odds, the χ² that it explains, its size a, and its t with the deviation of that."""

    odds: Floats
    explained: Floats
    sizes: Floats
    shapes: Floats
    shape_sigmas: Floats
    # The covariance was multiplied by this.
    scale: float


class Projections(NamedTuple):
    """Inner products under Σ⁻¹, of the move y and each signature's parts u and v."""

    uy: Floats
    vy: Floats
    uu: Floats
    uv: Floats
    vv: Floats


class Hypotheses:
    """Those of the `families`, and last an error of each meter. Each array has an entry for a hypothesis.

    `readings` are those at the nominal loads.
    """

    def __init__(self, outline: Outline, families: Iterable[Family], meters: list[str], readings: Floats) -> None:
        self._readings = readings
        self.outline, listed = outline, list(families)
        none = [np.zeros((0, len(meters)))]
        self._along, self._across = (np.vstack([*none, *(one[part] for one in listed)]) for part in (4, 5))
        solved = np.isfinite(self._along).all(axis=1)
        self._along[~solved] = 0
        listed.append(Family(METER, "", meters, np.arange(len(meters)), none[0], none[0]))
        starts = np.cumsum([0, *(len(family.places) for family in listed)])
        parts = [
            (family, start, prior)
            for family, start in zip(listed, starts, strict=False)
            for prior in PRIORS[family.kind]
        ]
        counts = [len(family.places) for family, *_ in parts]
        self._pairs = np.concatenate([start + np.arange(len(family.places)) for family, start, _ in parts])
        self.kinds, self.phases = (np.repeat([family[column] for family, *_ in parts], counts) for column in (0, 1))
        self._follows_level = np.repeat([family.follows_level for family, *_ in parts], counts)
        self.elements = [element for family, *_ in parts for element in family.elements]
        self.places: Integers = np.concatenate([family.places for family, *_ in parts])
        self._prior = Prior(*np.repeat([prior for *_, prior in parts], counts, axis=0).T)
        is_load, is_trip = np.isin(self.kinds, (LOAD, REACTIVE)), np.isin(self.kinds, (TRIP, UNIT))
        loads, usual = (
            np.where(is_load, one[self.places * is_load], 1) for one in (outline.load_mw, outline.usual_load_mw)
        )
        self._is_trip, self._usual_load = is_trip, np.maximum(loads, usual)
        self._largest = np.select([is_load, self.kinds == HEAT], [MOST_LOAD * outline.whole_load_mw, MOST_HEAT], np.inf)
        weights = np.where(loads > 0, 1, RARER) * np.where(np.char.str_len(self.phases) == 2, RARER, 1)
        kinds = np.unique(self.kinds, return_inverse=True)[1]
        shares = np.array([len(PRIORS[kind]) for kind in self.kinds]) / np.bincount(kinds, weights)[kinds]
        self._log_prior = np.log(self._prior.share * weights * shares)

    def project(self, move: Floats, covariance: Covariance) -> Projections:
        whiten, none = Whitener(covariance), np.zeros(len(move))
        y, u, v = whiten(move), whiten(self._along), whiten(self._across)
        own = u @ y, v @ y, *(np.einsum("ij,ij->i", *pair) for pair in ((u, u), (u, v), (v, v)))
        columns = zip(own, (covariance.solve(move), none, whiten.precisions, none, none), strict=True)
        return Projections(*(np.concatenate(column)[self._pairs] for column in columns))

    def signature(self, fit: Fit, which: int) -> Floats:
        """The move that one hypothesis explains."""
        if self.kinds[which] == METER:
            return fit.sizes[which] * (np.arange(self._along.shape[1]) == self.places[which])
        return fit.sizes[which] * (
            self._along[self._pairs[which]] + fit.shapes[which] * self._across[self._pairs[which]]
        )

    def across(self, which: int) -> Floats:
        return self._across[self._pairs[which]]

    def darkened(self, fit: Fit, darkness: Darkness) -> Integers:
        """How many of the dark meters each one explains, less twice the lit ones that it would darken."""
        dark, is_meter = np.flatnonzero(darkness.dark), self.kinds == METER
        along, across = (one[:, dark][self._pairs[~is_meter]] for one in (self._along, self._across))
        fitted = fit.sizes[~is_meter, None] * (along + fit.shapes[~is_meter, None] * across) / darkness.falls
        with np.errstate(all="ignore"):
            left = 1 + along / self._readings[dark]
        by_trips = (left > -OVERSHOOT) & (left < np.where(darkness.is_voltage[dark], DARK_VOLTAGE, EMPTIED))
        explained = np.where(self._is_trip[~is_meter, None], by_trips, np.abs(fitted - 1) < 1 / 2).sum(axis=1)
        counts = np.append(explained, darkness.dark[self.places[is_meter]])
        counts[self._is_trip] -= 2 * self._cut_off[:, darkness.lit].sum(axis=1)
        return counts

    @cached_property
    def _cut_off(self) -> Flags:
        return emptied(self._along[self._pairs[self._is_trip]], self._readings)

    def fit(self, projections: Projections, level: Level, scale: float = 1.0) -> Fit:
        """With the covariance multiplied by `scale`."""
        (uy, vy, uu, uv, vv), prior = (one / scale for one in projections), self._prior
        with np.errstate(all="ignore"):
            free = np.nan_to_num((uu * vy - uv * uy) / (vv * uy - uv * vy))
            # Where u and v are alike, only the prior of the size can choose t. So a few are tried beside the free one.
            shapes = np.vstack(
                [np.clip(free, prior.lowest, prior.highest), np.linspace(prior.lowest, prior.highest, SHAPES)]
            )
            match, energy = uy + shapes * vy, np.maximum(uu + shapes * (2 * uv + shapes * vv), 1e-300)
            sizes, explained = match / energy, np.where(energy > 1e-100, match**2 / energy, 0)
            sigmas = (sizes**2 * np.maximum(vv - (uv + shapes * vv) ** 2 / energy, 0)) ** -0.5
            sigmas = np.nan_to_num(sigmas, nan=np.inf, posinf=np.inf)
            narrowed = np.fmin(np.sqrt(2 * np.pi) * sigmas / (prior.highest - prior.lowest), 1)
            centre, spread = np.where(self._follows_level, np.array(EXACT)[:, None], np.array(level)[:, None])
            centre, precision = centre * self._is_trip, np.where(self._is_trip, spread, self._usual_load) ** -2
            pulled = (match + centre * precision) ** 2 / (energy + precision)
            usual = (pulled - centre**2 * precision - np.log1p(energy / precision)) / 2
            ratio = np.sqrt(explained)
            signs = np.logaddexp(
                np.log1p(-prior.negative) + log_ndtr(ratio * np.sign(match)),
                np.log(prior.negative) + log_ndtr(-ratio * np.sign(match)),
            )
            unusual = explained / 2 + signs + np.log(np.sqrt(2 * np.pi) / SIZE_RANGE / np.maximum(ratio, 1))
            odds = np.logaddexp(np.log(prior.usual) + usual, np.log1p(-prior.usual) + unusual)
            # A trip that only darkened meters has the usual size.
            sizes = np.where(self._is_trip, (match + centre * precision) / (energy + precision), sizes)
            odds -= np.maximum(np.abs(sizes) / self._largest - 1, 0) * explained / 2
            best = odds.argmax(axis=0), np.arange(len(uy))
            odds = self._log_prior + odds[best] + np.log(narrowed[best])
            return Fit(odds, explained[best] * scale, sizes[best], shapes[best], sigmas[best], scale)
