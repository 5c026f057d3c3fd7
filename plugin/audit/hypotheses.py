"""The gross mistakes that could explain a calibration's residuals, as changes of the readings and the impedances.

All are screened by their scores. The few that stand out are then weighed exactly, and against each other.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from gridsentry.audit.calibration import Calibration, standardised
from gridsentry.audit.links import Links
from gridsentry.audit.mistakes import IMPEDANCE, OFFSET, SCALE, SIGN, STATUS, SWAPPED, Mistake, furthest_from_one
from gridsentry.audit.model_edits import CONSTANTS
from gridsentry.audit.selection import AS_GOOD, Hypothesis, Quadratic, options, select
from gridsentry.base.arrays import Flags, Floats, Integers
from gridsentry.channels import measure_of

# A hypothesis must remove a χ² of twice the logarithm of the number of meters, and this much more.
PENALTY = 10.0
# Further penalties, for each size that is fitted and for being the less usual explanation.
SIZE_PENALTY, UNUSUAL_PENALTY = 8.0, 2.0
# Another place is named too if it is worse by less than this χ².
RIVAL, MOST_RIVALS = 6.0, 7
# How many channels, branches and links are weighed exactly in one round.
SHORTLISTS = (20, 8, 16)
# Smaller errors of gains and impedances are allowed for, and not listed. Nor is an offset of so few deviations.
SMALL_GAIN, SMALL_IMPEDANCE, SMALL_OFFSET = 0.02, 0.1, 3.0
# No offset that a voltage meter may have is this large, in per unit.
LARGEST_VOLTAGE_OFFSET = 0.15
# A meter is beyond repair only if it often misses by this share. One that misses by less is only left out of the fit.
USELESS_SHARE, USELESS_VOLTAGE = 0.1, 0.003
# Columns that are solved for at once.
BATCH = 32
BEYOND_REPAIR = "beyond repair"


class Verdict(NamedTuple):
    mistakes: list[Mistake]
    # What mending them adds to the calibration's residuals, and the χ² that this removes.
    change: Floats
    gain: float
    # Links whose status may be wrong, and the χ² that a change of status has to beat.
    links: list[int]
    to_beat: float
    # Those who nearly got the blame, to be weighed again in the next round.
    suspects: set[str]


def least_gain(meters: int) -> float:
    return 2 * np.log(meters) + PENALTY


def shows_its_sign(fit: Calibration) -> Flags:
    """The channels whose swapped sign would be found."""
    readings = np.nan_to_num(fit.pooled.readings)
    pulls = (fit.channels.T @ fit.pulls[:, 1:]).reshape(*readings.shape, -1)
    return np.mean(np.einsum("bc,bcp->cp", 2 * readings, pulls) ** 2, axis=1) > 2 * least_gain(readings.shape[1])


def _to_beat(problem: Quadratic, hypotheses: Sequence[Hypothesis], chosen: list[Hypothesis], link: Hypothesis) -> float:
    """A status must explain most of what any flow through its link would, and as much as another cause of that."""
    own = options(problem, [link], chosen)[0][0]
    ranked = options(problem, hypotheses, chosen)[:MOST_RIVALS]
    rivals = [gain for gain, one in ranked if options(problem, [link], [*chosen, one])[0][0] < own / 4]
    return AS_GOOD * max([AS_GOOD * own, *rivals])


class Search:
    """One round. `raw` holds the points' readings as recorded, and `noise` the deviation of a single mended one."""

    def __init__(self, fit: Calibration, raw: Floats, noise: Floats, still: Flags, links: Links) -> None:
        self._still = still
        self._fit, self._raw, self._noise, self._links = fit, np.nan_to_num(raw), noise, links
        self._points = len(raw)
        self._meters = fit.layouts[0].meters.channels
        self._branches = fit.layouts[0].network.model.branches.elements
        self._penalty = least_gain(len(self._meters))
        self._usual = pd.Series(noise).groupby([measure_of(name) for name in self._meters]).median()
        self._mended = np.nan_to_num(fit.pooled.readings)

    def verdict(self, known: Sequence[Mistake], suspects: set[str], cleared: set[int], caution: float) -> Verdict:
        """Revise the `known` mistakes, and add to them. `cleared` links have a status that was found right."""
        channels, branches, links = self._shortlists(suspects.union(*(one.names for one in known)), cleared)
        if not len(channels) + len(branches) + len(links):
            return Verdict([], np.zeros(len(self._fit.residuals)), 0.0, [], 0.0, set())
        basis, undone = self._basis(channels, branches, links)
        now = self._quadratic(basis)
        problem = now._replace(pulls=now.pulls + now.curvature @ undone)
        sizes = [self._points] * len(channels) + [CONSTANTS] * len(branches) + [2 * self._points] * len(links)
        places = iter(np.split(np.arange(len(undone)), np.cumsum(sizes)))
        of_channels: dict[int, Integers] = dict(zip(channels.tolist(), places, strict=False))
        hypotheses = [one for channel, own in of_channels.items() for one in self._of_meter(now, channel, own)]
        hypotheses += [one for branch in branches for one in self._of_branch(branch, next(places))]
        hypotheses += self._swaps(now, of_channels, known)
        stoppers = [self._of_link(link, next(places)) for link in links]
        start = [self._standing_for(one, hypotheses) for one in known]
        chosen, pending = select(problem, hypotheses, [one for one in start if one], stoppers, caution)

        changes = problem.given(chosen)[1] + undone
        mistakes, suspects = [], set()
        for one in chosen:
            others = [other for other in chosen if other is not one]
            ranked = options(problem, hypotheses, others)
            own = next(gain for gain, other in ranked if other is one)
            close = [str(name) for gain, other in ranked if gain > 0.8 * own - RIVAL for name in other.subjects]
            suspects.update(list(dict.fromkeys(close))[: MOST_RIVALS + 1])
            mistakes.append(self._mistake(one, problem.given(others)[0].test(one).sizes, own, ranked))
        to_beat = _to_beat(problem, hypotheses, chosen, pending[0]) if pending else 0.0
        gain = -float((2 * now.pulls + now.curvature @ changes) @ changes)
        pending_links = [int(one.subjects[0]) for one in pending]  # type: ignore[call-overload]
        return Verdict(mistakes, basis @ changes, gain, pending_links, to_beat, suspects)

    def _shortlists(self, named: set[str], cleared: set[int]) -> list[Integers]:
        fit, points = self._fit, self._points
        pulls = (fit.channels.T @ fit.pulls).reshape(points, len(self._meters), -1)
        by_channel = np.max(
            [
                standardised(np.einsum("bc,bcp->cp", np.nan_to_num(self._raw), pulls)),
                standardised(pulls.sum(axis=0)),
                standardised(pulls).sum(axis=0) - 3 * points,
            ],
            axis=0,
        )
        pulls = (fit.by_parameter.T @ fit.pulls)[len(self._meters) :].reshape(CONSTANTS, len(self._branches), -1)
        by_branch = np.max([*standardised(pulls), *standardised(pulls.cumsum(axis=0)[1:])], axis=0)
        by_branch *= [name.startswith(("line.", "trafo.")) for name in self._branches]
        pulls = (self._links.flows(fit).T @ fit.pulls).reshape(points, 2, -1, fit.pulls.shape[1])
        by_link = np.maximum(
            standardised(pulls).sum(axis=(0, 1)) - 3 * points, standardised(pulls.sum(axis=0)).sum(axis=0)
        )
        by_link[list(cleared)] = 0
        best = max(one.max(initial=0) for one in (by_channel, by_branch, by_link))
        least = max(self._penalty * 0.9, best * 0.003)
        found = []
        for scores, most, names in zip(
            (by_channel, by_branch, by_link), SHORTLISTS, (self._meters, self._branches, ()), strict=True
        ):
            top = np.argsort(-scores)[:most]
            again = [number for number, name in enumerate(names) if name in named] if named else []
            found.append(
                np.union1d(top[scores[top] > (least if names else max(least, 0.05 * best))], again).astype(int)
            )
        return found

    def _basis(self, channels: Integers, branches: Integers, links: Integers) -> tuple[sparse.csc_array, Floats]:
        """What a unit of each change adds to the residuals, and the changes that would undo all mending so far."""
        fit, count, each = self._fit, len(self._meters), np.arange(self._points)
        columns = [
            fit.channels[:, (channels[:, None] + count * each).ravel()],
            -fit.by_parameter[:, count + (branches[:, None] + len(self._branches) * np.arange(CONSTANTS)).ravel()],
            self._links.flows(fit)[:, (links[:, None] + len(self._links) * np.arange(2 * self._points)).ravel()],
        ]
        basis = sparse.hstack(columns, format="csc")
        basis.resize(len(fit.residuals), basis.shape[1])
        undone = [(self._raw - self._mended)[:, channels].T.ravel(), -fit.pooled.logs[:, branches].T.ravel()]
        return basis, np.concatenate([*undone, np.zeros(columns[2].shape[1])])

    def _quadratic(self, basis: sparse.csc_array) -> Quadratic:
        gain = self._fit.gain
        weighted = sparse.csr_array(basis.T.multiply(gain.weights))
        pulled = sparse.csc_array(gain.pull @ basis)
        explained = [
            pulled.T @ gain.solve(pulled[:, first : first + BATCH].toarray())
            for first in range(0, basis.shape[1], BATCH)
        ]
        whole = (weighted @ basis).toarray()
        curvature = whole - np.hstack(explained)
        return Quadratic(weighted @ self._fit.residuals, (curvature + curvature.T) / 2, 1e-9 * np.diag(whole))

    def _of_meter(self, now: Quadratic, channel: int, entries: Integers) -> Iterator[Hypothesis]:
        name, raw, none = self._meters[channel], self._raw[:, channel], np.zeros(self._points)
        measure, sized = measure_of(name), self._penalty + SIZE_PENALTY
        anything = Hypothesis(BEYOND_REPAIR, (name,), entries, none, np.eye(len(raw)), sized + SIZE_PENALTY * len(raw))
        told = self._mended[:, channel] + now.test(anything).sizes
        yield anything
        # Whatever a meter that never moves is mended to, it tells nothing.
        if self._still[channel]:
            return
        # Noise alone has no sign to get wrong.
        if measure in ("p_mw", "q_mvar") and np.abs(raw).max() > 2 * min(self._noise[channel], self._usual[measure]):
            yield Hypothesis(SIGN, (name,), entries, -2 * raw, np.empty((len(raw), 0)), self._penalty)
        # A voltage hardly varies, so its offset and its scale look alike.
        is_offset_usual = measure == "vm_pu" and abs(np.median(raw) - 1) < LARGEST_VOLTAGE_OFFSET
        if measure != "va_degree" and np.abs(told).max() > 2 * self._usual[measure]:
            # A negative scale is two mistakes in one meter.
            penalty = sized + UNUSUAL_PENALTY * is_offset_usual + 2 * SIZE_PENALTY * bool(raw @ told < 0)
            # Scaling the readings down would also remove a part of their noise.
            ratio = np.sqrt((raw @ raw + 1e-300) / (told @ told + 1e-300))
            penalty += 2 * len(raw) * np.clip(np.log(ratio), -0.4, 0.4)
            yield Hypothesis(SCALE, (name,), entries, none, raw[:, None], penalty)
        yield Hypothesis(
            OFFSET, (name,), entries, none, none[:, None] + 1, sized + UNUSUAL_PENALTY * (not is_offset_usual)
        )

    def _of_branch(self, branch: int, entries: Integers) -> Iterator[Hypothesis]:
        sized = self._penalty + SIZE_PENALTY
        each = np.eye(CONSTANTS)
        shapes = [(each[:, :2].sum(axis=1, keepdims=True), sized)]
        if self._fit.is_line[branch]:
            # A wrong length, one wrong constant, or a wrong type of line.
            shapes += [(np.ones((CONSTANTS, 1)), sized - UNUSUAL_PENALTY)]
            shapes += [(each[:, [part]], sized + UNUSUAL_PENALTY) for part in range(CONSTANTS)]
            shapes += [(each[:, :count], sized + (count - 1) * SIZE_PENALTY) for count in (2, CONSTANTS)]
        for free, penalty in shapes:
            yield Hypothesis(IMPEDANCE, (self._branches[branch],), entries, np.zeros(CONSTANTS), free, penalty)

    def _of_link(self, link: int, entries: Integers) -> Hypothesis:
        """Any flow through it: what a wrong status adds, and more."""
        return Hypothesis(
            STATUS,
            (link,),
            entries,
            np.zeros(len(entries)),
            np.eye(len(entries)),
            self._penalty + SIZE_PENALTY + len(entries),
        )

    def _swaps(self, now: Quadratic, channels: dict[int, Integers], known: Sequence[Mistake]) -> Iterator[Hypothesis]:
        """Pairs of a kind that are known to be swapped, or would fit better so than they do now."""
        named = [set(one.names) for one in known]
        for pair in combinations(channels, 2):
            names = tuple(self._meters[channel] for channel in pair)
            kinds = {measure_of(name) for name in names}
            if len(kinds) == 1 or kinds == {"p_mw", "q_mvar"}:
                entries = np.concatenate([channels[channel] for channel in pair])
                swapped, none = self._raw[:, pair[::-1]].T.ravel(), np.empty((len(entries), 0))
                shift, penalty = swapped - self._raw[:, pair].T.ravel(), self._penalty + SIZE_PENALTY
                from_now = Hypothesis(SWAPPED, names, entries, swapped - self._mended[:, pair].T.ravel(), none, penalty)
                if set(names) in named or all({name} in named for name in names) or now.test(from_now).gain > 0:
                    yield Hypothesis(SWAPPED, names, entries, shift, none, penalty)

    def _standing_for(self, mistake: Mistake, hypotheses: Sequence[Hypothesis]) -> Hypothesis | None:
        problem = BEYOND_REPAIR if mistake.is_beyond_repair else mistake.problem
        found = [one for one in hypotheses if (one.problem, one.subjects) == (problem, mistake.names)]
        if problem == IMPEDANCE:
            logs = np.log(mistake.factors)
            found = [one for one in found if np.allclose(one.free @ np.linalg.pinv(one.free) @ logs, logs)]
        return found[0] if found else None

    def _mistake(self, one: Hypothesis, sizes: Floats, own: float, ranked: list[tuple[float, Hypothesis]]) -> Mistake:
        names = tuple(map(str, one.subjects))
        close = [other for gain, other in ranked if gain > max(own - RIVAL, 0) and other is not one]
        rivals = [str(other.subjects[0]) for other in close if other.problem == one.problem != SWAPPED]
        rivals = [name for name in dict.fromkeys(rivals) if name not in names][:MOST_RIVALS]
        mistake = Mistake(one.problem, names, evidence=max(own + one.penalty, 0) ** 0.5, rivals=tuple(rivals))
        if one.problem == SWAPPED:
            return mistake
        if one.problem == SIGN:
            return mistake._replace(estimate=-1.0)
        if one.problem == IMPEDANCE:
            branch = self._branches.index(names[0])
            # The logarithm of a factor far from one is reached in several rounds.
            now = self._fit.pooled.logs[:, branch]
            step = one.free @ sizes - now
            logs = np.clip(now + step / max(np.abs(step).max(), 1), -5, 5) * one.free.any(axis=1)
            factor = furthest_from_one(np.exp(logs))
            factors = tuple(np.exp(logs).tolist())
            return mistake._replace(estimate=factor, factors=factors, is_small=abs(factor - 1) <= SMALL_IMPEDANCE)
        channel = self._meters.index(names[0])
        raw, noise = self._raw[:, channel], self._noise[channel]
        if one.problem == OFFSET:
            # A gain is a share of the true value, and not of the reading.
            could_be_gain = any(other.problem == SCALE and other.subjects == names for other in close)
            small = max(SMALL_OFFSET * noise, could_be_gain * SMALL_GAIN * np.abs(raw + sizes[0]).mean())
            return mistake._replace(estimate=-float(sizes[0]), is_small=bool(abs(sizes[0]) <= small))
        if one.problem == SCALE:
            scale = 1 / float(1 + sizes[0])
            return mistake._replace(estimate=scale, is_small=abs(scale - 1) <= SMALL_GAIN)
        misses = np.abs(sizes) - (USELESS_VOLTAGE if measure_of(names[0]) == "vm_pu" else USELESS_SHARE) * np.abs(
            raw + sizes
        )
        return mistake._replace(problem=SCALE, is_small=bool(np.quantile(misses, 0.6) <= SMALL_OFFSET * noise))
