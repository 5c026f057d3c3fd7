"""Stepwise regression: the set of hypotheses that explains the most, less a penalty for each."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gridsentry.base.arrays import Floats, Integers

# Linearisation leaves errors in proportion to the largest mistake, so much smaller ones wait for the next round.
SMALLEST_SHARE = 0.01
# A stopper counts as no worse than a hypothesis from this share of its gain.
AS_GOOD = 0.7
MAX_SWEEPS = 3


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """It adds `shift`, and any multiples of the columns of `free`, to the `entries` of the vector of changes."""

    problem: str
    # What it is about. Two that share a subject exclude each other.
    subjects: tuple[Hashable, ...]
    entries: Integers
    shift: Floats
    free: Floats
    penalty: float


class Outcome(NamedTuple):
    # The χ² that is removed, and the multiples of the free columns.
    gain: float
    sizes: Floats


class Quadratic(NamedTuple):
    """A vector of changes d adds 2 d·`pulls` + d·`curvature`·d to χ²."""

    pulls: Floats
    curvature: Floats
    # Far below the curvature that an entry would have if nothing could absorb it.
    ridge: Floats

    def test(self, one: Hypothesis) -> Outcome:
        pulls, curvature = self.pulls[one.entries], self.curvature[one.entries[:, None], one.entries]
        shifted = pulls + curvature @ one.shift
        gain = -float((pulls + shifted) @ one.shift)
        if not one.free.size:
            return Outcome(gain, np.empty(0))
        scores = shifted @ one.free
        sizes = -np.linalg.solve(self._normal(curvature, one.entries, one.free), scores)
        return Outcome(gain - float(scores @ sizes), sizes)

    def given(self, chosen: Sequence[Hypothesis]) -> tuple["Quadratic", Floats]:
        """What is left once these are fitted together, and the changes that they make."""
        changes, free = np.zeros(len(self.pulls)), [np.zeros((len(self.pulls), 0))]
        for one in chosen:
            changes[one.entries] += one.shift
            free.append(np.zeros((len(changes), one.free.shape[1])))
            free[-1][one.entries] = one.free
        columns, pulls = np.hstack(free), self.pulls + self.curvature @ changes
        if not columns.size:
            return self._replace(pulls=pulls), changes
        reach = self.curvature @ columns
        normal = self._normal(self.curvature, np.arange(len(changes)), columns)
        scales = np.diag(normal)[:, None] ** -0.5
        solved = scales * np.linalg.solve(
            scales * normal * scales.T, scales * np.column_stack([pulls @ columns, reach.T])
        )
        left = self._replace(pulls=pulls - reach @ solved[:, 0], curvature=self.curvature - reach @ solved[:, 1:])
        return left, changes - columns @ solved[:, 0]

    def _normal(self, curvature: Floats, entries: Integers, free: Floats) -> Floats:
        return free.T @ curvature @ free + np.diag(self.ridge[entries] @ free**2 + 1e-300)


def options(
    problem: Quadratic, hypotheses: Sequence[Hypothesis], others: Sequence[Hypothesis], caution: float = 1.0
) -> list[tuple[float, Hypothesis]]:
    """What each hypothesis that could join the `others` gains beyond its penalty, the best first."""
    left, taken = problem.given(others)[0], {subject for one in others for subject in one.subjects}
    gains = [(left.test(one).gain - caution * one.penalty, one) for one in hypotheses if taken.isdisjoint(one.subjects)]
    return sorted(gains, key=lambda option: -option[0])


def select(
    problem: Quadratic,
    hypotheses: Sequence[Hypothesis],
    start: Sequence[Hypothesis],
    stoppers: Sequence[Hypothesis],
    caution: float,
) -> tuple[list[Hypothesis], list[Hypothesis]]:
    """Replace, drop and add hypotheses. Also return those `stoppers` that are as good as what would be added next.

    Penalties count `caution` times for an addition.
    """
    singles = [one for one in hypotheses if len(one.subjects) == 1]
    chosen = _revised(problem, singles, list(start))
    count, largest = len(chosen), 0.0
    while True:
        best = options(problem, singles, chosen, caution)[:1]
        gain = best[0][0] if best else 0.0
        rivals = options(problem, stoppers, chosen, caution) if stoppers else []
        pending = [one for own, one in rivals if own > max(AS_GOOD * max(gain, rivals[0][0]), SMALLEST_SHARE * largest)]
        if pending or gain <= SMALLEST_SHARE * largest:
            break
        largest = max(largest, gain)
        chosen.append(best[0][1])
    if len(chosen) > max(count, 1):
        chosen = _revised(problem, singles, chosen)
    joints = [one for one in hypotheses if len(one.subjects) > 1 and not pending]
    return _merged(problem, joints, chosen), pending


def _revised(problem: Quadratic, singles: Sequence[Hypothesis], chosen: list[Hypothesis]) -> list[Hypothesis]:
    """Give each one's place to the best that could take it, if any."""
    for _ in range(MAX_SWEEPS):
        before = list(chosen)
        for one in before:
            others = [other for other in chosen if other is not one]
            ranked = options(problem, [*singles, one], others)
            own = next(gain for gain, other in ranked if other is one)
            # Only a clear improvement, since equals would take turns for ever.
            gain, best = ranked[0] if ranked[0][0] > own + 1 else (own, one)
            chosen = [*others, best] if gain > 0 else others
        if set(before) == set(chosen):
            break
    return chosen


def _merged(problem: Quadratic, joints: Sequence[Hypothesis], chosen: list[Hypothesis]) -> list[Hypothesis]:
    """Put a hypothesis of two subjects in the place of theirs. Chosen any earlier, it would join unrelated ones."""

    def improvement(joint: Hypothesis) -> float:
        covered = [one for one in chosen if set(one.subjects) & set(joint.subjects)]
        others = [one for one in chosen if one not in covered]
        if not covered or any(len(one.subjects) > 1 for one in covered):
            return 0.0
        apart = sum(options(problem, [one], others + covered[:place])[0][0] for place, one in enumerate(covered))
        return options(problem, [joint], others)[0][0] - apart

    while joints:
        gains = [improvement(joint) for joint in joints]
        if max(gains) <= 0:
            break
        best = joints[int(np.argmax(gains))]
        chosen = [*(one for one in chosen if not set(one.subjects) & set(best.subjects)), best]
    return chosen
