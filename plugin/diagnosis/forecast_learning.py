"""Fitting the forecast: run the filter, and scale each variance until its evidence is standard normal."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.base.gaussian import marchenko_pastur_edges
from gridsentry.diagnosis.grid_filter import GridFilter
from gridsentry.diagnosis.records import Fit
from gridsentry.diagnosis.tracker import advance

# Every pass fits the variances. The first and the last do nothing else.
PASSES, FACTOR_PASS, PERSISTENCE_PASSES = 5, 2, (1, 3)
# The most that one pass changes a variance by, as a factor.
LARGEST_CHANGE = 1e3
# One step counts for at most this multiple of the median square: about five deviations.
LARGEST_SQUARE = 50.0
# The two largest squares may be an event's start and end, and count for at most this multiple of the third.
EVENT_RATIO = 3.0
LEAST_PERSISTENCE = 0.1
# A frame whose meters' χ² is this many times the median holds an event, and is not learnt from.
OUTLYING = 4.0
# In median moves between frames, each about one deviation.
HELD_MARGIN = 4.0
# A pattern is a common factor if its eigenvalue is this far over the Marchenko-Pastur edge.
EDGE_MARGIN = 1.4
MAX_FACTORS, STEPS_PER_FACTOR = 12, 20
# A factor's variance is raised by this, since a daily curve is steeper at some hours, and has this floor.
FACTOR_CAUTION, LEAST_FACTOR_VARIANCE = 2.0, 1e-10


class Pass(NamedTuple):
    """A row for each step: the set points' evidence and own moves, the common move, and the set points."""

    evidence: Floats
    moves: Floats
    common: Floats
    set_points: Floats


def learn_forecast(grid: GridFilter, steps: Sequence[tuple[Floats, Mapping[str, float]]]) -> None:
    forecast = grid.forecast
    for number in range(PASSES):
        run = _run(grid, steps)
        if len(run.evidence) < 3:
            return
        evidence = np.nan_to_num(run.evidence)
        limit = LARGEST_SQUARE * np.maximum(np.median(evidence**2, axis=0), 1 if number else 0.1)
        limit = np.minimum(limit, EVENT_RATIO * np.sort(evidence**2, axis=0)[-3])
        kept = np.sqrt(np.minimum(limit / np.maximum(evidence**2, 1e-300), 1))
        evidence *= kept
        ratios = np.where(np.isnan(run.evidence[0]), 1, np.mean(evidence**2, axis=0))
        # MacKay's update: a fitted move shows only the share of its variance that the rows determine.
        shown = np.maximum(grid.signatures.factor_shares, 1e-9)
        variances = FACTOR_CAUTION * np.mean(run.common**2, axis=0) / shown
        forecast.factor_variances = np.maximum(variances, LEAST_FACTOR_VARIANCE)
        standard = evidence / np.sqrt(np.maximum(ratios, 1e-12))
        if number == 0:
            _hold_magnitudes(grid, run.set_points)
        elif number == FACTOR_PASS:
            ratios *= _add_factors(grid, standard, run.moves * kept)
        elif number in PERSISTENCE_PASSES:
            forecast.persistence = _persistence(forecast.persistence, standard)
        rescale(grid, np.clip(ratios, 1 / LARGEST_CHANGE, LARGEST_CHANGE))


def _hold_magnitudes(grid: GridFilter, set_points: Floats) -> None:
    """A held magnitude hardly moves, so a filter that started from one frame's noise would keep that for long."""
    points = grid.estimator.set_points
    jitter = np.median(np.abs(np.diff(set_points, axis=0)), axis=0)
    grid.forecast.held = set_points.mean(axis=0)
    grid.forecast.held_margins = HELD_MARGIN * jitter * ~(points.is_power | points.is_reference)


def _persistence(now: Floats, evidence: Floats) -> Floats:
    """The persistence that would leave successive errors uncorrelated.

    If the best one is 1 - θ and the one in use 1 - φ, the errors are ARMA(1, 1) with those coefficients.
    Their correlation at one step's lag then gives θ.
    """
    lagged = np.mean(evidence[1:] * evidence[:-1], axis=0)
    lagged[(now == 1) & (lagged > -2 / np.sqrt(len(evidence)))] = 0
    phi = 1 - now
    outer, middle = phi - lagged, 1 + phi**2 - 2 * phi * lagged
    theta = 2 * outer / (middle + np.sqrt(np.maximum(middle**2 - 4 * outer**2, 0)))
    return np.clip(1 - theta, LEAST_PERSISTENCE, 1) * (now > 0)


def rescale(grid: GridFilter, ratios: Floats) -> None:
    """Multiply the set points' own variances. Zero injections keep theirs."""
    forecast = grid.forecast
    scaled = np.maximum(forecast.variances * ratios, forecast.least_variances)
    forecast.variances = np.where(forecast.persistence > 0, scaled, forecast.variances)


def _run(grid: GridFilter, steps: Sequence[tuple[Floats, Mapping[str, float]]]) -> Pass:
    grid.silence[:] = 0
    grid.reweigh()
    frames = [frame for step in steps if (frame := grid.frame(*step))]
    belief = grid.start(frames[0]).belief
    fits: list[Fit] = []
    for frame in frames[1:]:
        fit = advance(grid.forecast, belief, frame)
        # One wild frame is passed over; after two in a row, the grid has changed.
        belief = belief if fit.gross and fits and not fits[-1].gross else fit.belief
        fits.append(fit._replace(belief=replace(fit.belief, linear=None)))
    grid.refresh(fits[len(fits) // 2].belief if fits else belief)
    signatures = grid.signatures
    # The first step after the start is forecast from too little.
    pairs = list(zip(fits, frames[1:], strict=True))[1:]
    misfits = np.array([(fit.weights * fit.residuals**2)[: grid.meter_count].sum() + 10 for fit, _ in pairs])
    pairs = list(compress(pairs, misfits <= OUTLYING * np.median(misfits))) if pairs else []
    evidence = [signatures.set_point_evidence(grid.evidence(fit, frame)) for fit, frame in pairs]
    moves = [-fit.residuals[grid.meter_count :] for fit, _ in pairs]
    common = [fit.common_move / frame.gap for fit, frame in pairs]
    return Pass(*map(np.array, (evidence, moves, common, [fit.belief.set_points for fit, _ in pairs])))


def _add_factors(grid: GridFilter, evidence: Floats, moves: Floats) -> Floats:
    """Add the patterns in which well-metered set points move together. Return the share of variance left to each."""
    forecast = grid.forecast
    seen = (grid.signatures.set_point_shares() > 0.3) & (forecast.persistence > 0)
    steps, size = len(evidence), int(seen.sum())
    if size < 2:
        return np.ones(len(seen))
    scores, strengths, _ = np.linalg.svd(evidence[:, seen] / np.sqrt(steps), full_matrices=False)
    count = int(np.sum(strengths**2 > EDGE_MARGIN * marchenko_pastur_edges(size / steps)[1]))
    scores = scores[:, : min(count, MAX_FACTORS, steps // STEPS_PER_FACTOR)] * np.sqrt(steps)
    factors = (moves.T @ scores / steps) * seen[:, None]
    forecast.factors = np.hstack([forecast.factors, factors])
    forecast.factor_variances = np.append(forecast.factor_variances, np.full(factors.shape[1], FACTOR_CAUTION))
    return np.clip(1 - (factors**2).sum(axis=1) / np.maximum(np.mean(moves**2, axis=0), 1e-300), 0.01, 1)
