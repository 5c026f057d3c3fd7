"""Which meters to add: one offer after another, each the best beside those that are there by then."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import expit

from gridsentry.base.arrays import Floats, Integers
from gridsentry.base.seeds import random_stream
from gridsentry.location.coverage import KINDS, Detectability, Events, Normal, separation
from gridsentry.location.signatures import TRIP

# Groups are judged on at most so many of the pairs of events that are still confused.
MOST_PAIRS = 6000
# An event counts as half found, or a pair as half told apart, at its limit. This is how sharply that changes.
SHARPNESS = 4.0


def proposals(
    events: Events, normal: Normal, present: Integers, offers: Sequence[Integers], sizes: Floats, needed: float
) -> Iterator[int]:
    """The offers in the order to buy them. An event of its size is found if it has the χ² that it `needed`."""
    left, is_spot = set(range(len(offers))), events.table["all"] & (events.table["kind"] != KINDS[TRIP])
    while left:
        detectability, gains = Detectability(events, present, normal.of(present)), _Gains(events, normal, present)
        energies = detectability.strengths[:, 0] ** 2
        blind = np.flatnonzero(is_spot & (energies * sizes**2 < needed))
        first, second, products = _confused(detectability, sizes)
        rows, places = np.unique(np.concatenate([blind, first, second]), return_inverse=True)
        at_blind, at_first, at_second = np.split(places, [len(blind), len(blind) + len(first)])
        scores = {}
        for offer, added in zip(sorted(left), gains.of([offers[one] for one in sorted(left)], rows), strict=True):
            energy = energies[rows] + np.einsum("ce,ce->e", added, added)
            shares = energy[at_blind] * sizes[blind] ** 2 / needed
            shared = products + np.einsum("cp,cp->p", added[:, at_first], added[:, at_second])
            cosines = shared / np.sqrt(energy[at_first] * energy[at_second])
            apart = separation(energy[at_first] * sizes[first] ** 2, cosines)
            # Where nothing is blind or confused, the most is to be learnt where least is known.
            scores[offer] = (
                np.sum(shares >= 1),
                _counted(shares),
                _counted(apart) + 1e-3 * np.log(energy / energies[rows]).sum() / max(len(rows), 1),
            )
        # Blind spots come first while an offer removes one.
        is_blind = any(removed for removed, *_ in scores.values())
        best = max(
            scores,
            key=lambda offer: (
                (scores[offer][0], scores[offer][2]) if is_blind else (scores[offer][2], scores[offer][1])
            ),
        )
        left.remove(best)
        present = np.append(present, offers[best])
        yield best


def _counted(ratios: Floats) -> float:
    return float(expit(SHARPNESS * np.log(ratios + 1e-30)).sum())


def _confused(detectability: Detectability, sizes: Floats) -> tuple[Integers, Integers, Floats]:
    """A sample of the pairs that are confused, and the inner products of their signatures."""
    random, found, groups = random_stream(0, "pairs"), [], list(detectability.groups(sizes))
    share = min(MOST_PAIRS / sum(np.count_nonzero(alike) for *_, alike in groups), 1)
    for rows, cosines, alike in groups:
        pairs = np.flatnonzero(alike)
        first, second = np.divmod(random.choice(pairs, round(share * len(pairs)), replace=False), len(rows))
        first, second = first[first != second], second[first != second]
        found.append((rows[first], rows[second], cosines[first, second]))
    first, second, cosines = map(np.concatenate, zip(*found, strict=True))
    return first, second, cosines * detectability.strengths[first, 0] * detectability.strengths[second, 0]


class _Gains:
    """Further meters add what the present ones could not have foretold of them: their innovations."""

    def __init__(self, events: Events, normal: Normal, present: Integers) -> None:
        self._moves, self._variances, self._patterns = (
            events.moves,
            normal.covariance.variances,
            normal.covariance.directions,
        )
        weighted = self._patterns[present] / self._variances[present, None]
        # Of the common factors, given the present meters: their covariance, and what each event makes them seem.
        self._covariance = np.linalg.inv(np.eye(weighted.shape[1]) + self._patterns[present].T @ weighted)
        self._seeming = np.nan_to_num(events.moves[:, present]) @ (weighted @ self._covariance)

    def of(self, offers: Sequence[Integers], rows: Integers) -> Iterator[Floats]:
        """For each offer, a row for each of its meters, whose outer products add to those of these events."""
        seeming = self._seeming[rows].T
        for meters in offers:
            patterns = self._patterns[meters]
            root = np.linalg.cholesky(np.diag(self._variances[meters]) + patterns @ self._covariance @ patterns.T)
            innovations = np.nan_to_num(self._moves.T[meters][:, rows]) - patterns @ seeming
            yield solve_triangular(root, innovations, lower=True, check_finite=False)
