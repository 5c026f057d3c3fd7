"""Fuzzy c-means with fuzzifier 2, and the choice of its cluster count and first centres."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from gridsentry.base.arrays import Floats
from gridsentry.monitors.fcm.grasshopper import grasshopper_search
from gridsentry.monitors.fcm.swarm import Objective, Search

# Added to squared distances, so that a point on a centre belongs to it wholly.
TOUCHING = 1e-30
# The search only has to find the right basin, so it works on a sketch of the points.
SKETCH_POINTS, SKETCH_DIMENSIONS = 150, 3

Searcher = Callable[[Objective, Floats, Floats, np.random.Generator], Search]


@dataclass(frozen=True)
class Clustering:
    """The chosen centres, and for each count that was tried, its final objective and its search."""

    centres: Floats
    objectives: dict[int, float]
    searches: dict[int, Search]


def memberships(points: Floats, centres: Floats) -> Floats:
    """A row per point and a column per cluster, in inverse proportion to the squared distance."""
    closeness = _closeness(points, centres)
    return closeness / closeness.sum(axis=1, keepdims=True)


def objective(points: Floats, centres: Floats) -> Floats:
    """J = Σ u² d² at the best memberships, for one set of centres or for each of a stack of them."""
    closeness = _closeness(centres.reshape(-1, points.shape[1]), points)
    return (1 / closeness.reshape(*centres.shape[:-1], len(points)).sum(axis=-2)).sum(axis=-1)


def fuzzy_c_means(points: Floats, centres: Floats, tolerance: float = 1e-4, rounds: int = 100) -> Floats:
    """Move `centres` until a round lowers the objective by less than the share `tolerance`."""
    last = np.inf
    for _ in range(rounds):
        closeness = _closeness(points, centres)
        cost = 1 / closeness.sum(axis=1)
        weights = (closeness * cost[:, None]) ** 2
        centres = weights.T @ points / weights.sum(axis=0)[:, None]
        if cost.sum() >= (1 - tolerance) * last:
            break
        last = cost.sum()
    return centres


def knee(objectives: dict[int, float]) -> int:
    """The paper's inflection point: the count at which ln J lies farthest below its chord."""
    counts = np.array(list(objectives))
    logs = np.log(list(objectives.values()))
    chord = np.interp(counts, counts[[0, -1]], logs[[0, -1]])
    return int(counts[np.argmax(chord - logs)])


def find_clusters(
    points: Floats, counts: Sequence[int], random: np.random.Generator, search: Searcher = grasshopper_search
) -> Clustering:
    """Search for centres once for each of the rising `counts`, refine them, and keep those at the knee.

    The first columns of `points` should be those that vary most, as principal components do.
    """
    sketch = random.permutation(points)[:SKETCH_POINTS, :SKETCH_DIMENSIONS]
    searches = {count: _search_centres(sketch, count, random, search) for count in counts}
    centres = {}
    for count, found in searches.items():
        start = np.tile(points.mean(axis=0), (count, 1))
        start[:, :SKETCH_DIMENSIONS] = found.best.reshape(count, -1)
        centres[count] = fuzzy_c_means(points, start)
    objectives = {count: float(objective(points, centres[count])) for count in counts}
    chosen = centres[knee(objectives)]
    return Clustering(chosen[np.argsort(chosen[:, 0])], objectives, searches)


def _search_centres(points: Floats, count: int, random: np.random.Generator, search: Searcher) -> Search:
    return search(
        lambda agents: objective(points, agents.reshape(len(agents), count, -1)),
        np.tile(points.min(axis=0), count),
        np.tile(points.max(axis=0), count),
        random,
    )


def _closeness(points: Floats, centres: Floats) -> Floats:
    return 1 / (cdist(points, centres, "sqeuclidean") + TOUCHING)
