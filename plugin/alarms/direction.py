"""Where a change lies: its direction without the noise, and the channels to blame."""

from typing import NamedTuple

import numpy as np

from gridsentry.base.arrays import Floats, Integers
from gridsentry.base.threads import single_threaded
from gridsentry.normal.filter import AGES
from gridsentry.normal.forecaster import Forecaster
from gridsentry.normal.moves import Allowance, Move

BLAMED_CHANNELS = 10
# A change lies within the factors if no channel has this share of their evidence.
IN_FACTORS_SHARE = 0.5
# About this many rows of the history show how far each series is usually spread.
SPREAD_ROWS = 256


class Place(NamedTuple):
    direction: Floats
    evidence: float
    suspects: Integers


def place_of(forecaster: Forecaster, move: Move) -> Place:
    """The pattern that fits the move best, and what stands out from the noise beside it."""
    model, channels = move.model, len(move.size)
    evidence = np.abs(forecaster.steps.of_move(move.series, move.variances))
    column = int(evidence.argmax())
    clear = move.evidence(move.size, move.covariance) ** 2 > 2 * np.log(len(move.series)) + 2
    patterns = [model.join(forecaster.steps.pattern(column)), *model.factor_patterns.T[clear[channels:]]]
    # The posterior mean, under a prior that is wide in these and nil elsewhere.
    wide = 3 * np.linalg.norm(move.size / model.noise)
    prior = Allowance([wide * pattern for pattern in patterns], clear[:channels] * (wide * model.noise) ** 2)
    direction = prior.share(move.covariance.inflated(prior.variances, prior.directions).solve(move.size))
    blame = np.maximum(evidence[:channels], np.abs(move.covariance.channel_evidence(move.size)))
    if blame.max() < IN_FACTORS_SHARE * evidence[column]:
        blame = np.abs(direction) / model.noise
    return Place(direction, float(evidence[column]), np.argsort(-blame, kind="stable")[:BLAMED_CHANNELS])


@single_threaded
def off_course(forecaster: Forecaster) -> Move:
    """How far the latest steps lie from the usual course of the readings."""
    model, history, cycle = forecaster.model, forecaster.history, forecaster.cycle
    times = history.latest_times(AGES // 2)
    deviation = (history.at(times) - cycle.at(times)).mean(axis=0) - forecaster.changes
    spread = model.split(cycle.deviations[:: 1 + len(cycle.deviations) // SPREAD_ROWS]).var(axis=0)
    return Move(model, model.split(deviation), np.maximum(spread, model.deviation**2 / len(times)))


def slow_place(forecaster: Forecaster) -> tuple[Place, Floats]:
    """Where the latest steps are out of their usual level or restless, and how far they move from one to the next."""
    model, level = forecaster.model, off_course(forecaster)
    errors = np.sqrt(np.mean([step.innovations**2 for step in forecaster.filter.steps], axis=0))
    unrest = Move(model, np.maximum(errors - 1, 0) * model.deviation, model.deviation**2 / (2 * AGES))
    place = place_of(forecaster, max(level, unrest, key=lambda move: move.strongest))
    moves = np.abs(unrest.size)
    moves[place.suspects[0]] += model.noise[place.suspects[0]]
    return place, moves
