"""The hypothesis that explains a contrast best, and its rivals. Signatures propose, and exact fits decide."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, combinations, pairwise

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from gridsentry.base.arrays import Flags, Floats
from gridsentry.diagnosis.changed_grid import ChangedGrid
from gridsentry.diagnosis.changes import Change, Kind, Sizes, tripped_branches
from gridsentry.diagnosis.contrast import Contrast
from gridsentry.diagnosis.history import HORIZONS
from gridsentry.diagnosis.layout import BALANCED, NOMINAL_FACTORS
from gridsentry.diagnosis.least_squares import Covariance, Fit, Projection, minimise
from gridsentry.diagnosis.normal import ANYWHERE, LEVEL
from gridsentry.diagnosis.outliers import PERSISTENCE_STEPS
from gridsentry.diagnosis.priors import NEIGHBOUR, RARITY, change_penalty, occam
from gridsentry.diagnosis.screen import Screen
from gridsentry.diagnosis.signatures import Signatures
from gridsentry.diagnosis.subsets import HOPELESS, PROMISING, Subset, Subsets, candidates, patterns_of
from gridsentry.diagnosis.tails import loss
from gridsentry.diagnosis.tracker import Belief
from gridsentry.diagnosis.trips import SUSPECTS, Signs
from gridsentry.diagnosis.units import trip_gains

MAX_ROUNDS = 4
# Beyond this χ² a change is too large for its signature to fit it well. Its rivals are then those whose signatures
# explain this share of what the best does.
NONLINEAR, RIVAL_SHARE = 1000.0, 0.7
# More changes at once than this fit no hypothesis. Nor does a χ² of this multiple of its mean, and this much more.
MAX_CHANGES, MISFIT, MISFIT_MARGIN = 3, 3.0, 100.0
# Against the baseline, a load has changed only from this multiple of the alarm level.
STRAYING = 2.5
# Loads beyond a bridge may have been misjudged by this share, if no meter showed them.
LOST_LOAD_ERROR = 0.3


def identify(
    screen: Screen,
    ask: Callable[[], Contrast],
    before: Belief,
    earlier: Mapping[Subset, float] | None = None,
    known: Sizes | None = None,
) -> Search:
    """An event may drive units to their reactive limits. A first search, which trusts none to hold, shows which."""
    if len(rows := screen.normal.limits.rows):
        asked = ask()
        asked.covariance.variances[rows] += (ANYWHERE * screen.normal.limits.ranges) ** 2
        if (first := Search(screen, asked, before).run(known)).is_explained:
            screen.follow_limits(first.fit.grid, first.fit.state, first.fit.parameters)
    return Search(screen, ask(), before, earlier).run(known)


class Search:
    """A hypothesis is the set of changes that begin, and of the trips that end, beside those in force `before`.

    `costs` holds minus twice the log of each one's posterior, up to a constant, and `fit` is that of the `best`.
    A mean of many steps shows the meters' errors better, and a jump of the set points worse. So the costs of an
    `earlier` search on its first steps still count.
    """

    def __init__(
        self, screen: Screen, contrast: Contrast, before: Belief, earlier: Mapping[Subset, float] | None = None
    ) -> None:
        self._earlier = earlier or {}
        self.layout, self.contrast, self._screen, self._before = screen.layout, contrast, screen, before
        self._change_penalty = change_penalty(screen.level)
        self._old = ChangedGrid(contrast.equations, before.grid.changes)
        self._signs = Signs(contrast, self._old, screen.normal.noise, screen.lost_share)
        place = int(np.searchsorted(HORIZONS[:-1], contrast.steps / 2))
        self._variances = screen.tests(LEVEL if contrast.reference is screen.normal.level else place).variances
        self._linear: dict[Subset, tuple[Signatures, Projection]] = {}
        self.costs: dict[Subset, float] = {}
        self.fit: Fit
        self.best: Subset = frozenset()
        self.is_common_jump = False

    def run(self, known: Sizes | None = None) -> Search:
        """Start from the changes that are `known` from fewer steps, if any."""
        point = None
        if known:
            self._try(known)
            if any(change.kind == Kind.TRIP for change in known):
                self._try_trips()
            point = self.best
        elif self._try_trips() and self.fit.cost < self._cost_at_start() / 4:
            point = self.best if self._signs.support(self.fit.grid) >= 0 else None
        if tripped_branches(self.best) and self._cost_at_start() < NONLINEAR:
            # A faint trip has rivals without one: a loss of load, or meters whose link has failed.
            point = None
        for _ in range(MAX_ROUNDS):
            rivals = self._propose(point)
            if self.best == point or (point is None and not self.best):
                self.costs = rivals | self.costs
                break
            point = self.best
        if len(self.begun) > 2 or not self.is_explained:
            self._try_common_jump()
        self._allow_for_outliers()
        return self

    @property
    def begun(self) -> list[Change]:
        return sorted(self.best.difference(self._old.changes))

    @property
    def evidence(self) -> float:
        """The root of the χ² that the best hypothesis removes."""
        return max(self._cost_at_start() - self.fit.cost, 0) ** 0.5

    @property
    def silent_voltages(self) -> tuple[str, ...]:
        """The channels that have just fallen silent."""
        return tuple(name for row in np.flatnonzero(self._signs.no_voltage) for name in self.layout.meters.sources[row])

    @property
    def abnormal(self) -> list[Change]:
        """Units may be redispatched. And in the long run, loads stray further than any baseline has shown."""
        fit, is_lasting = self.fit, self.contrast.reference is self._screen.normal.level

        def has_strayed(change: Change) -> bool:
            part = fit.grid.parts[change]
            squares = fit.parameters[part] ** 2 / fit.covariance.diagonal()[part]
            return is_lasting and change.kind == Kind.INJECTION and squares.max() < (STRAYING * self._screen.level) ** 2

        units = [
            change
            for change in self.begun
            if change.kind in (Kind.REDISPATCH, Kind.INJECTION)
            and len(change.rows) == 1
            and change.number in self.layout.dispatchable
        ]
        moves = [fit.sizes[change][0] for change in units]
        balanced = units if abs(sum(moves)) < BALANCED * max(map(abs, moves), default=0) else []
        return [
            change
            for change in self.begun
            if not (change.kind == Kind.REDISPATCH or change in balanced or has_strayed(change))
        ]

    @property
    def is_explained(self) -> bool:
        causes = {
            change.kind if change.kind in (Kind.TRIP, Kind.ATTACK, Kind.REDISPATCH) else change for change in self.begun
        }
        freedom = np.isfinite(self.contrast.covariance.variances[: self.layout.count]).sum()
        # A voltage that is gone, amid other changes, is a blackout that no branch explains, and no bad meter.
        if len(causes) > 1 and any(
            change.kind == Kind.METER and self._signs.is_dead[change.number] for change in self.begun
        ):
            return False
        return len(causes) <= MAX_CHANGES and self.fit.cost < MISFIT * freedom + MISFIT_MARGIN

    def exact(self, sizes: Sizes, contrast: Contrast) -> Fit:
        """Fit a hypothesis, from these first guesses of its sizes."""
        before = self._before
        kept = [change for change in self._old.changes if change not in sizes]
        grid = ChangedGrid(
            contrast.equations, [*kept, *(change for change in sizes if change not in self._old.changes)]
        )
        state, parameters = grid.revived(before.state, self._old), grid.parameters(before.sizes | sizes)
        return minimise(grid, contrast.targets, self._covariance(grid, contrast), contrast.noise, state, parameters)

    def _try(self, sizes: Sizes) -> Subset:
        hypothesis = frozenset(sizes)
        if hypothesis not in self.costs:
            fit = self.exact(sizes, self.contrast)
            begun = [change for change in fit.grid.changes if change in hypothesis]
            places = [place for change in begun for place in range(len(fit.parameters))[fit.grid.parts[change]]]
            cost = fit.cost + self._penalty(begun, fit.parameters[places], fit.covariance[places][:, places], False)
            cost += self._change_penalty / 2 * (len(hypothesis) > len(begun)) - self._signs.support(fit.grid)
            cost += self._earlier_penalty(hypothesis)
            if any(change.kind == Kind.HEAT and fit.sizes[change][0] < -1 for change in begun):
                # No resistance is negative.
                cost = np.inf
            if np.isfinite(cost):
                cost -= sum(max([0, *trip_gains(fit, change).values()]) for change in begun)
            self.costs[hypothesis] = np.nan_to_num(cost, nan=np.inf, posinf=np.inf)
            if self.costs[hypothesis] < self.costs.get(self.best, np.inf) or len(self.costs) == 1:
                self.best, self.fit = hypothesis, fit
        return hypothesis

    def _try_trips(self) -> bool:
        """The trips that the meters themselves point to, and the ends of those in force."""
        signatures, projection = self._linearised(frozenset(), self._old, self._before.state)
        count, network = self.layout.count, self.layout.network
        evidence = projection.evidence(self._residuals(self._old, self._before.state, self._before.parameters))
        powers = slice(count, count + network.size)
        variances = np.nan_to_num(self._variances[powers], posinf=0)
        worth = max(self._change_penalty, np.max(evidence[powers] ** 2 / self._variances[powers]) / 2)
        old = tripped_branches(self._old.changes)
        back = {branch for branch in old if self._signs.carrying[branch] and network.closed[branch]}
        suspects = list(self._signs.suspects(signatures.flows, -evidence[powers], variances, worth))
        ended = [back, back.union(old.intersection(network.ties))] if back else [*({branch} for branch in old), old]
        suspects += self._switchings(signatures, projection, evidence)
        for branches in [*suspects, *filter(None, ended), *(each | back for each in suspects[:1] if back)]:
            self._try({Change(Kind.TRIP, branch): np.zeros(0) for branch in branches})
        return bool(self.costs)

    def _switchings(self, signatures: Signatures, projection: Projection, evidence: Floats) -> Iterator[set[int]]:
        """Those of the open ties across which the readings show a transfer of power."""
        ties, grid = self.layout.network.ties, self._old
        if not len(ties := ties[~grid.closed[ties]]):
            return
        transfers = grid.healthy.flow_response(self._before.state, ties, np.tile([1.0, -1.0], (len(ties), 1)))
        patterns = sparse.csr_array(transfers.T)
        scores, information = patterns @ evidence, projection.information(patterns).diagonal()
        sizes = np.divide(scores, information, out=np.zeros(len(ties)), where=information > 0)
        for place in np.argsort(-scores * sizes)[:SUSPECTS]:
            if scores[place] * sizes[place] > max(self._change_penalty, RIVAL_SHARE * max(scores * sizes)):
                yield from self._signs.switchings(int(ties[place]), sizes[place], signatures.flows)

    def _propose(self, point: Subset | None) -> dict[Subset, float]:
        """Look for better hypotheses to first order, about one that has been fitted. Return the costs of its rivals."""
        trips = frozenset(change for change in point or () if change.kind == Kind.TRIP)
        fit = self.fit if point is not None and np.isfinite(self.costs[point]) else None
        grid, state = (fit.grid, fit.state) if fit else (self._old, self._before.state)
        residuals = self._residuals(grid, state, fit.parameters if fit else self._before.parameters)
        signatures, projection = self._linearised(trips, grid, state, fit.sizes if fit else None)
        own = sorted(point - trips) if fit and point else []
        squares = self._squares(signatures, projection, residuals)
        left = squares[signatures.trips : signatures.heat] * grid.closed * (self._signs.carrying == 0)
        changes = list(candidates(self.layout, signatures, squares))
        if fit and own:
            sizes = np.concatenate([fit.sizes[change] for change in own])
            residuals = residuals + sizes @ patterns_of(own, signatures, self.layout.count)
            squares = self._squares(signatures, projection, residuals)
            changes += [*own, *candidates(self.layout, signatures, squares)]
        taken = {change[:2] for change in self._old.changes}
        changes = [
            change for change in dict.fromkeys(changes) if change[:2] not in taken and self._is_live(change, grid)
        ]
        subsets = Subsets(
            changes, patterns_of(changes, signatures, self.layout.count), projection, residuals, self._penalty
        )
        if np.isfinite(self.contrast.noise.degrees):
            meters = [change for change in changes if change.kind == Kind.METER and change not in own]
            subsets.set_aside({change: partial(self._as_outlier, change) for change in meters}, self._change_penalty)
        singles = subsets.singles()
        most = -subsets.cost(singles[0]) if singles else 0
        # What a large change leaves of χ² is mostly its signature's own error, and more changes would only fit that.
        if fit is None and most > NONLINEAR:
            start = singles[0]
        else:
            start = subsets.improved(frozenset(own).intersection(changes), lambda change: change.kind != Kind.ATTACK)
        if len(named := self._named(subsets, start)) > 1:
            area = subsets.improved(subsets.attacked_area(start.difference(named)), lambda change: False)
            start = min(start, area, key=subsets.cost)
        proposals = [start]
        if most > NONLINEAR and (fit is None or len(named) > 1):
            proposals += [single for single in singles if -subsets.cost(single) > RIVAL_SHARE * most]
        if most < NONLINEAR and point is None:
            proposals.append(frozenset())
        fixed = dict.fromkeys(trips, np.zeros(0))
        for proposal in proposals:
            self._try(fixed | self._named(subsets, proposal))
        for branch in np.argsort(-left)[:SUSPECTS]:
            if left[branch] > max(PROMISING, RIVAL_SHARE * most * (not own)):
                self._try(fixed | {Change(Kind.TRIP, int(branch)): np.zeros(0)})
        if fit and point:
            self._vary(point, fit)
        return self._rivals(subsets, start, trips) if self.best == point else {}

    def _squares(self, signatures: Signatures, projection: Projection, residuals: Floats) -> Floats:
        """Roughly, each pattern's χ². The screen's variances are too large for a meter that has moved far."""
        evidence = signatures.patterns @ projection.evidence(residuals)
        variances, weights = self._variances.copy(), projection.weights
        variances[: len(weights)] = np.minimum(variances[: len(weights)], np.where(weights > 0, weights, np.inf))
        return evidence**2 / variances

    def _vary(self, point: Subset, fit: Fit) -> None:
        """Try what signatures cannot weigh: one trip less, and a likelier kind for a branch's change."""
        for change in sorted(point.difference(self._old.changes))[: MAX_CHANGES + 1]:
            rest = {other: fit.sizes.get(other, np.zeros(0)) for other in point - {change}}
            if change.kind == Kind.TRIP and rest:
                self._try(rest)
            elif change.kind == Kind.BRANCH:
                for kind in (Kind.TRIP, Kind.HEAT, Kind.FAULT)[
                    : 3 if self.layout.network.model.is_line[change.number] else 1
                ]:
                    other = Change(kind, change.number)
                    self._try(
                        rest
                        | {
                            other: np.full(
                                other.parameters, abs(fit.sizes[change][:2].sum()) / 2 * (kind == Kind.FAULT)
                            )
                        }
                    )

    def _rivals(self, subsets: Subsets, start: Subset, trips: Subset) -> dict[Subset, float]:
        named = self.best - trips
        own = start.difference(self._named(subsets, start)) | named
        if not named.issubset(subsets.changes):
            return {}
        subsets.weigh_rivals(own, named)
        rivals: dict[Subset, float] = {}
        for subset, cost in sorted(subsets.costs.items(), key=lambda item: item[1]):
            # Another change beside these says nothing of them.
            # One that seems far better lost its exact fit, and shows only where the signatures fail.
            if -PROMISING < (behind := cost - subsets.cost(own)) < HOPELESS and not named <= subset:
                rival = trips.union(self._named(subsets, subset))
                rivals.setdefault(
                    rival,
                    self.costs[self.best]
                    + max(behind + self._earlier_penalty(rival) - self._earlier_penalty(self.best), 0),
                )
        return rivals

    def _try_common_jump(self) -> None:
        """Many changes at once may be one jump of the common factors, which is normal."""
        covariance = self.contrast.covariance
        variances = covariance.factor_variances.copy()
        variances[:NOMINAL_FACTORS] += ANYWHERE**2
        wide = self.contrast._replace(covariance=covariance._replace(factor_variances=variances))
        fit = self.exact({}, wide)
        if (
            fit.cost + self._change_penalty < self.costs[self.best]
            and np.abs(fit.common_moves[:NOMINAL_FACTORS]).max() < 1.5 * ANYWHERE
        ):
            self.contrast, self.best, self.is_common_jump = wide, frozenset(), True
            self.fit, self.costs = fit, {self.best: fit.cost}

    def _allow_for_outliers(self) -> None:
        """A bad meter that has lasted only a few steps is as likely as its persistence says, and no more."""
        contrast = self.contrast
        for change in self.begun:
            if (
                change.kind == Kind.METER
                and np.isfinite(contrast.noise.degrees)
                and contrast.steps <= PERSISTENCE_STEPS
            ):
                margin, rest = contrast.persistence[change.number] ** 2 - self._screen.level**2, self.best - {change}
                self.costs[rest] = min(self.costs.get(rest, np.inf), self.costs[self.best] + max(margin, 0))

    def _earlier_penalty(self, hypothesis: Subset) -> float:
        if not self._earlier:
            return 0.0
        places = {change[:2] for change in hypothesis}
        costs = [cost for earlier, cost in self._earlier.items() if places.issuperset(change[:2] for change in earlier)]
        return min(min(costs, default=np.inf) - min(self._earlier.values()), HOPELESS) / 2

    def _named(self, subsets: Subsets, subset: Subset) -> Sizes:
        """Without the meters whose errors are within their tails. Exact fits allow for those by themselves."""
        sizes = subsets.sizes(sorted(subset))
        return {
            change: own for change, own in sizes.items() if not self._as_outlier(change, own[0]) < self._change_penalty
        }

    def _as_outlier(self, change: Change, size: float) -> float:
        """The cost of a meter's error as noise, or infinity."""
        noise = self.contrast.noise
        if change.kind != Kind.METER or math.inf in (noise.degrees, noise.scales[change.number]):
            return np.inf
        return float(loss((size / noise.scales[change.number]) ** 2, noise.degrees))

    def _penalty(self, changes: Sequence[Change], sizes: Floats, covariance: Floats, outliers: bool = True) -> float:
        total = 0.0
        for change, span in zip(changes, pairwise([0, *accumulate(c.parameters for c in changes)]), strict=False):
            part = slice(*span)
            if outliers and (as_outlier := self._as_outlier(change, sizes[span[0]])) < self._change_penalty:
                total += as_outlier
                continue
            total += self._change_penalty + RARITY[change.kind] + occam(change, sizes[part], covariance[part, part])
        for kind in (Kind.ATTACK, Kind.TRIP):
            if len(numbers := [change.number for change in changes if change.kind == kind]) > 1:
                total -= (self._change_penalty + RARITY[kind] - NEIGHBOUR) * self._neighbours(kind, numbers)
        return total

    def _neighbours(self, kind: Kind, numbers: list[int]) -> int:
        """How many of these nodes or branches only extend a group of those that touch each other."""
        ends, closed = self.layout.network.ends, self.layout.network.closed
        if kind == Kind.ATTACK:
            links = [set(pair) for pair in ends[np.isin(ends, numbers).all(axis=1)].tolist()]
        else:
            # A tie is closed so that another branch can be opened, wherever that lies.
            links = [
                {one, other}
                for one, other in combinations(numbers, 2)
                if set(ends[one]) & set(ends[other]) or closed[one] != closed[other]
            ]
        groups = [{number} for number in numbers]
        for link in links:
            groups = [group for group in groups if not group & link] + [set().union(*(g for g in groups if g & link))]
        return len(numbers) - len(groups)

    def _is_live(self, change: Change, grid: ChangedGrid) -> bool:
        if change.rows:
            return bool(
                grid.live[list(change.rows)].all() and np.isfinite(self.contrast.covariance.variances[change.rows[0]])
            )
        return bool((grid.supplied if change.kind == Kind.ATTACK else grid.closed)[change.number])

    def _linearised(
        self, trips: Subset, grid: ChangedGrid, state: Floats, sizes: Sizes | None = None
    ) -> tuple[Signatures, Projection]:
        """With the changes in force free, and these trips begun or ended."""
        if trips not in self._linear:
            kept = [change for change in grid.changes if change.kind == Kind.TRIP or change in self._old.changes]
            grid = ChangedGrid(grid.healthy, kept)
            parameters, covariance = grid.parameters(sizes or self._before.sizes), self._covariance(grid, self.contrast)
            is_current = tripped_branches(kept) == self._screen.tripped
            signatures = self._screen.signatures if is_current else Signatures(grid, state, parameters)
            weights, columns = grid.live / covariance.variances, grid.columns(state, parameters)
            self._linear[trips] = signatures, Projection(grid.jacobian(state, parameters), weights, covariance, columns)
        return self._linear[trips]

    def _residuals(self, grid: ChangedGrid, state: Floats, parameters: Floats) -> Floats:
        return grid.healthy.difference(self.contrast.targets, grid.values(state, parameters))

    def _cost_at_start(self) -> float:
        projection = self._linearised(frozenset(), self._old, self._before.state)[1]
        residuals = self._residuals(self._old, self._before.state, self._before.parameters)
        return float(residuals @ projection.evidence(residuals))

    def _with_transfer(self, contrast: Contrast, moved: Flags) -> Covariance:
        """Loads that pass to another feeder may have been a larger or smaller part of their own, in P and in Q."""
        layout, (rows, factors, common) = self.layout, contrast.covariance
        edges = layout.network.ends[layout.network.closed & (moved[layout.network.ends].sum(axis=1) == 1)]
        loads = contrast.targets[layout.count :].reshape(2, -1) * moved
        loads[:, edges[~moved[edges]][:1]] = -loads.sum(axis=1, keepdims=True)
        patterns = layout.of_set_points(block_diag(*loads).T * layout.points.is_power[:, None])
        return Covariance(rows, np.hstack([factors, patterns]), np.append(common, [LOST_LOAD_ERROR**2] * 2))

    def _covariance(self, grid: ChangedGrid, contrast: Contrast) -> Covariance:
        """Loads that lose or regain their supply are known only roughly, and so is what their feeder then draws."""
        covariance, network = contrast.covariance, self.layout.network
        if (transferred := grid.transferred != self._old.transferred).any():
            covariance = self._with_transfer(contrast, transferred)
        if not (turned := grid.supplied != self._old.supplied).any():
            return covariance
        variances, set_points = covariance.variances.copy(), contrast.targets[self.layout.count :].reshape(2, -1)
        errors = LOST_LOAD_ERROR * np.abs(set_points * turned * self.layout.points.is_power.reshape(2, -1))
        feeders = network.ends[turned[network.ends].sum(axis=1) == 1].ravel()
        if (turned & ~grid.supplied).any():
            errors[:, feeders] = errors.sum() * self.layout.points.is_power.reshape(2, -1)[:, feeders]
        variances[self.layout.count :] += errors.ravel() ** 2
        return covariance._replace(variances=variances)
