"""What a hypothesis must take off χ² to be believed: minus twice the log of its prior and of its Occam factor."""

import math

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.diagnosis.changes import Change, Kind

# Beside a change of load. Each 4.6 makes a kind ten times rarer.
RARITY = {
    Kind.INJECTION: 0.0,
    Kind.METER: 1.0,
    Kind.TRIP: 3.0,
    Kind.HEAT: 1.0,
    Kind.FAULT: 1.0,
    Kind.ATTACK: 4.0,
    Kind.VOLTAGE: 6.0,
    Kind.BRANCH: 18.0,
    Kind.REDISPATCH: -10.0,
}
# An attack or a trip that takes in a neighbour too, and a load that changes its reactive power more than its active.
NEIGHBOUR, REACTIVE_LOAD = 9.0, 6.0
# A rise of resistance beyond this share costs this much for each factor of e.
USUAL_HEAT, EXTREME_HEAT = 2.0, 6.0


def change_penalty(level: float) -> float:
    """The cost of any change at all, such that one with a single parameter breaks even at the alarm's `level`."""
    return level**2 - math.log1p(level**2)


def occam(change: Change, sizes: Floats, covariance: Floats) -> float:
    """Sizes have a prior without a scale, so each costs the log of its own χ². Impossible sizes cost their χ²."""
    values, variances = sizes.tolist(), np.maximum(covariance.diagonal(), 1e-300).tolist()
    kind, cost = change.kind, 0.0
    if kind in (Kind.FAULT, Kind.HEAT):
        cost += max(min(value, 0) ** 2 / variance for value, variance in zip(values, variances, strict=True))
    if kind == Kind.HEAT:
        cost += EXTREME_HEAT * math.log(max(values[0] / USUAL_HEAT, 1))
    elif kind == Kind.FAULT:
        # Its conductance, and a position that is uniform along the line.
        whole, shared = sum(values), 2 * covariance[0, 1]
        values, variances = [whole, whole * 0.8], [abs(sum(variances) + shared), abs(sum(variances) - shared)]
        cost = max(cost, min(whole, 0) ** 2 / (variances[0] + 1e-300))
    elif kind == Kind.INJECTION and len(values) == 2:
        cost += 1 + REACTIVE_LOAD * (abs(values[1]) > 2 * abs(values[0]))
    return cost + sum(
        math.log1p(value**2 / (variance + 1e-300)) for value, variance in zip(values, variances, strict=True)
    )
