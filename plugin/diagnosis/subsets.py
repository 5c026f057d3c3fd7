"""Which few changes explain a contrast best, to first order: stepwise selection among the promising signatures."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations, product

import numpy as np
from scipy import sparse

from gridsentry.base.arrays import Floats, Integers
from gridsentry.diagnosis.changed_grid import offset_signs
from gridsentry.diagnosis.changes import Change, Kind, Sizes
from gridsentry.diagnosis.layout import Layout
from gridsentry.diagnosis.least_squares import Projection
from gridsentry.diagnosis.signatures import Signatures

# Of each kind, this many are candidates, if they alone would remove this χ². Redispatch is among so many units.
PER_KIND, PROMISING, REDISPATCHED_UNITS, BRANCHES = 24, 9.0, 6, 3
# Of each kind, so many are weighed in full for each place in a subset.
WEIGHED = 2
MAX_MEMBERS, MOST_PARAMETERS = 24, 4
# A subset that is this much behind the best has no say in any probability.
HOPELESS = 25.0
RIDGE = 1e-8
# Two patterns bear on each other from this correlation.
NEARBY = 0.15

Subset = frozenset[Change]
# The penalty of some changes, from their sizes and the covariance of those.
Penalty = Callable[[Sequence[Change], Floats, Floats], float]


def candidates(layout: Layout, signatures: Signatures, squares: Floats) -> Iterator[Change]:
    """The changes that are worth weighing, given the square of each pattern's evidence."""
    network, count = layout.network, layout.count
    size, branches = network.size, np.arange(len(network.ends))

    def best(gains: Floats, most: int = PER_KIND) -> list[int]:
        order = np.argsort(-gains)[:most]
        return order[gains[order] > PROMISING].tolist()

    yield from (Change(Kind.METER, row, (row,)) for row in best(squares[:count]))
    at_nodes = squares[count : layout.size].reshape(2, -1)
    for node in best(at_nodes.max(axis=0)):
        rows = (count + node, count + size + node)
        if not network.slack[node]:
            yield Change(Kind.INJECTION, node, rows[:1])
        yield Change(Kind.VOLTAGE if network.regulated[node] else Kind.INJECTION, node, rows)
    units = layout.dispatchable[np.argsort(-at_nodes[0, layout.dispatchable])].tolist()
    # The partner of the clearest one may be a unit whose moves hardly stand out.
    for node, other in [
        *combinations(units[:REDISPATCHED_UNITS], 2),
        *product(units[:1], units[REDISPATCHED_UNITS : 4 * PER_KIND]),
    ]:
        if at_nodes[0, node] > PROMISING:
            yield Change(Kind.REDISPATCH, min(node, other), (count + min(node, other), count + max(node, other)))
    for node in units[:REDISPATCHED_UNITS]:
        if at_nodes[0, node] > PROMISING and all(device.role != "load" for device in network.devices_at[node]):
            yield Change(Kind.REDISPATCH, node, (count + node,))
    # The inside of an attacked area leaves no evidence, so the neighbours of what does are candidates too.
    attacked = best(squares[signatures.attacks : signatures.ends[0]].reshape(2, -1).max(axis=0), PER_KIND // 2)
    near = network.ends[np.isin(network.ends, attacked).any(axis=1) & network.closed]
    yield from (
        Change(Kind.ATTACK, node) for node in list(dict.fromkeys([*attacked, *near.ravel().tolist()]))[: 2 * PER_KIND]
    )
    by_end, is_line = squares[signatures.ends[:, None] + branches], network.model.is_line
    yield from (Change(Kind.FAULT, line) for line in best(by_end[:2].max(axis=0) * is_line))
    yield from (Change(Kind.HEAT, line) for line in best(squares[signatures.heat + branches] * is_line))
    yield from (Change(Kind.BRANCH, branch) for branch in best(by_end.sum(axis=0), BRANCHES))


def patterns_of(changes: Sequence[Change], signatures: Signatures, meters: int) -> sparse.csr_array:
    """A row for each parameter of these changes in turn."""
    rows: list[dict[int, float]] = []
    nodes = (signatures.ends[0] - signatures.attacks) // 2
    for change in changes:
        if change.rows:
            offsets = dict(zip(change.rows, offset_signs(change, meters), strict=True))
            rows += [offsets] if change.kind == Kind.REDISPATCH else [{row: sign} for row, sign in offsets.items()]
        else:
            firsts = {Kind.ATTACK: [signatures.attacks, signatures.attacks + nodes], Kind.HEAT: [signatures.heat]}
            rows += [
                {first + change.number: 1.0} for first in firsts.get(change.kind, signatures.ends)[: change.parameters]
            ]
    picks = sparse.csr_array(
        (
            np.array([sign for row in rows for sign in row.values()]),
            np.array([place for row in rows for place in row], int),
            np.cumsum([0, *map(len, rows)]),
        ),
        shape=(len(rows), signatures.patterns.shape[0]),
    )
    return picks @ signatures.patterns


class Subsets:
    """`costs` holds each subset that has been weighed: its penalty, less the χ² that it removes."""

    def __init__(
        self,
        changes: Sequence[Change],
        patterns: sparse.csr_array,
        projection: Projection,
        residuals: Floats,
        penalty: Penalty,
    ) -> None:
        self.changes, self._penalty = changes, penalty
        information, evidence = projection.information(patterns), patterns @ projection.evidence(residuals)
        # In units of each pattern's deviation, and with a last pattern of zeros that pads short lists.
        self._units = np.append(np.where(information.diagonal() > 0, information.diagonal(), np.inf) ** -0.5, 0)
        self._information = np.pad(information, (0, 1)) * np.outer(self._units, self._units)
        self._information[np.diag_indices(len(self._units))] = 1 + RIDGE
        self._evidence = np.append(evidence, 0) * self._units
        stops = np.cumsum([change.parameters for change in changes], dtype=int)
        self._places = {
            change: list(range(stop - change.parameters, stop)) for change, stop in zip(changes, stops, strict=True)
        }
        padded = [[*places, *[-1] * MOST_PARAMETERS][:MOST_PARAMETERS] for places in self._places.values()]
        self._padded: Integers = np.array(padded, int).reshape(-1, MOST_PARAMETERS)
        self._kinds = np.array([change.kind for change in changes], int)
        self.costs: dict[Subset, float] = {}

    def set_aside(self, outliers: dict[Change, Callable[[float], float]], penalty: float) -> None:
        """Allow for each of these meters' errors for good, if no change nearby explains more for its cost.

        Their functions give the cost of an error of some size as noise. A large grid has many at every step.
        """
        gains, aside = self._gains(frozenset()), []
        for change, cost_of in outliers.items():
            (place,) = self._places[change]
            net = self._evidence[place] ** 2 - (cost := cost_of(self._evidence[place] * self._units[place]))
            near = np.abs(self._information[place][self._padded]).max(axis=1) > NEARBY
            if cost < penalty and net > 0 and net > (gains[near] - penalty).max():
                aside.append(place)
        shared = self._information[aside]
        leaning = np.linalg.solve(shared[:, aside], shared)
        self._evidence = self._evidence - self._evidence[aside] @ leaning

    def sizes(self, subset: Iterable[Change]) -> Sizes:
        members = list(subset)
        sizes = self._solve(members)[0]
        return dict(zip(members, np.split(sizes, np.cumsum([change.parameters for change in members])), strict=False))

    def cost(self, subset: Subset) -> float:
        if subset not in self.costs:
            members = sorted(subset)
            sizes, covariance, removed = self._solve(members)
            self.costs[subset] = self._penalty(members, sizes, covariance) - removed
        return self.costs[subset]

    def singles(self) -> list[Subset]:
        """The best change of each kind, the best of all first."""
        return sorted(self._additions(frozenset(), 1), key=self.cost)

    def improved(self, subset: Subset, swaps: Callable[[Change], bool]) -> Subset:
        """Add, drop, or exchange a member that `swaps` allows, for as long as any of that lowers the cost."""
        while True:
            options = [subset, *(subset - {member} for member in subset)]
            if len(subset) < MAX_MEMBERS:
                options += self._additions(subset, WEIGHED)
            if (best := min(options, key=self.cost)) == subset:
                exchanged = (
                    new for member in filter(swaps, subset) for new in self._additions(subset - {member}, WEIGHED)
                )
                best = min([subset, *exchanged], key=self.cost)
            if best == subset:
                return subset
            subset = best

    def attacked_area(self, beside: Subset) -> Subset:
        """By backward elimination, since no single bus of an area explains much."""
        area, best = [change for change in self.changes if change.kind == Kind.ATTACK], beside
        while area:
            sizes, covariance, _ = self._solve([*area, *beside])
            squares = (sizes**2 / np.maximum(covariance.diagonal(), 1e-300))[: 2 * len(area)].reshape(-1, 2).sum(axis=1)
            if len(area) <= MAX_MEMBERS and squares.min() > PROMISING:
                best = min(best, beside.union(area), key=self.cost)
            del area[squares.argmin()]
        return best

    def weigh_rivals(self, subset: Subset, members: Iterable[Change]) -> None:
        """Weigh everything that could take the place of one of these members."""
        for member in members:
            rest = subset - {member}
            gains = self._gains(rest)
            self.cost(rest)
            for index in np.flatnonzero(gains > gains[self.changes.index(member)] - HOPELESS).tolist():
                self.cost(rest | {self.changes[index]})

    def _additions(self, subset: Subset, most: int) -> list[Subset]:
        gains = self._gains(subset)
        ranked = np.argsort(-gains)[: np.count_nonzero(gains > max(PROMISING, gains.max(initial=0) / 2 - HOPELESS))]
        kinds = self._kinds[ranked]
        chosen = [ranked[place] for kind in np.unique(kinds) for place in np.flatnonzero(kinds == kind)[:most]]
        return [subset | {self.changes[index]} for index in chosen]

    def _gains(self, subset: Subset) -> Floats:
        """The χ² that each change would remove beside a subset."""
        places, padded = [place for member in subset for place in self._places[member]], self._padded
        shared = self._information[places]
        leaning = np.linalg.solve(shared[:, places], shared)
        evidence = (self._evidence - self._evidence[places] @ leaning)[padded]
        blocks = self._information[padded[:, :, None], padded[:, None, :]]
        blocks = (
            blocks - np.einsum("pci,pcj->cij", shared[:, padded], leaning[:, padded]) + RIDGE * np.eye(MOST_PARAMETERS)
        )
        gains = np.einsum("ci,ci->c", evidence, np.linalg.solve(blocks, evidence[..., None])[..., 0])
        # One place holds one change of a kind.
        taken = {change[:2] for change in subset}
        return gains * [change[:2] not in taken for change in self.changes]

    def _solve(self, members: Sequence[Change]) -> tuple[Floats, Floats, float]:
        places = [place for member in members for place in self._places[member]]
        covariance, units = np.linalg.inv(self._information[places][:, places]), self._units[places]
        sizes = covariance @ self._evidence[places]
        return sizes * units, covariance * units * units[:, None], float(sizes @ self._evidence[places])
