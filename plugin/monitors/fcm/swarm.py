"""Particle swarm optimisation, which tunes the LS-SVM, and the record that both searches return."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gridsentry.base.arrays import Floats

# Clerc and Kennedy's constriction values, under which a swarm converges without a speed limit.
INERTIA = 0.7298
PULL = 1.4962

# Maps a population, a row per member, to a cost for each.
Objective = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Search:
    """The best point found, and the least cost at the start and after each round."""

    best: Floats
    costs: Floats


def particle_swarm(
    objective: Objective,
    lower: Floats,
    upper: Floats,
    random: np.random.Generator,
    particles: int = 10,
    rounds: int = 15,
) -> Search:
    """Minimise `objective` inside a box. Each particle is pulled to its own best point and to the swarm's."""
    positions = random.uniform(lower, upper, (particles, len(lower)))
    velocities = (random.uniform(lower, upper, positions.shape) - positions) / 2
    own_best, own_cost = positions.copy(), objective(positions)
    costs = [own_cost.min()]
    for _ in range(rounds):
        own_pull, swarm_pull = PULL * random.random((2, *positions.shape))
        leader = own_best[own_cost.argmin()]
        velocities = INERTIA * velocities + own_pull * (own_best - positions) + swarm_pull * (leader - positions)
        positions = np.clip(positions + velocities, lower, upper)
        cost = objective(positions)
        better = cost < own_cost
        own_best[better], own_cost[better] = positions[better], cost[better]
        costs.append(own_cost.min())
    return Search(own_best[own_cost.argmin()], np.array(costs))
