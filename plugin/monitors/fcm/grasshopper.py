"""The grasshopper ("locust") search, with the paper's opposition-based start and Cauchy decline."""

from collections.abc import Callable

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.monitors.fcm.swarm import Objective, Search

# The usual constants of the grasshopper algorithm: strength and reach of attraction, and the last coefficient.
ATTRACTION, REACH = 0.5, 1.5
LAST_COEFFICIENT = 4e-5
# The force fades beyond 4, so distances are mapped to this range. It repels below 2.08 and attracts above.
NEAREST, FARTHEST = 1.0, 4.0
# The share of the search after which the Cauchy curve has halved.
CAUCHY_WIDTH = 0.3


def social_force(distance: Floats) -> Floats:
    return ATTRACTION * np.exp(-distance / REACH) - np.exp(-distance)


def linear_decline(progress: Floats) -> Floats:
    """The original coefficient, for `progress` from 0 to 1."""
    return 1 - (1 - LAST_COEFFICIENT) * progress


def cauchy_decline(progress: Floats) -> Floats:
    """The paper's coefficient: a Cauchy density, rescaled to the same two ends."""
    curve, end = 1 / (1 + (progress / CAUCHY_WIDTH) ** 2), 1 / (1 + CAUCHY_WIDTH**-2)
    return linear_decline((1 - curve) / (1 - end))


def opposition_start(objective: Objective, points: Floats, lower: Floats, upper: Floats) -> Floats:
    """The better half of `points` and their opposites."""
    both = np.vstack([points, lower + upper - points])
    return both[np.argsort(objective(both))[: len(points)]]


def grasshopper_search(
    objective: Objective,
    lower: Floats,
    upper: Floats,
    random: np.random.Generator,
    agents: int = 12,
    rounds: int = 15,
    opposition: bool = True,
    decline: Callable[[Floats], Floats] = cauchy_decline,
) -> Search:
    """Minimise `objective` inside a box. The agents land around the best point, spread by their mutual forces."""
    positions: Floats = random.uniform(lower, upper, (agents, len(lower)))
    if opposition:
        positions = opposition_start(objective, positions, lower, upper)
    cost = objective(positions)
    best, costs = positions[cost.argmin()], [cost.min()]
    for coefficient in decline(np.arange(rounds) / rounds):
        spread = coefficient**2 * (upper - lower) / 2
        positions = np.clip(best + spread * _net_forces(positions), lower, upper)
        cost = objective(positions)
        if cost.min() < costs[-1]:
            best = positions[cost.argmin()]
        costs.append(min(cost.min(), costs[-1]))
    return Search(best, np.array(costs))


def _net_forces(positions: Floats) -> Floats:
    towards = positions[None] - positions[:, None]
    distances = np.sqrt(np.einsum("ijd,ijd->ij", towards, towards)) + np.finfo(float).tiny
    mapped = NEAREST + (FARTHEST - NEAREST) * distances / distances.max()
    return np.einsum("ij,ijd->id", social_force(mapped), towards / distances[..., None])
