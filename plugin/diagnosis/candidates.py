"""The explanations that are worth an exact fit, chosen by their signatures."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.diagnosis.changes import END_PENALTY, MOVING_PENALTY, PENALTIES, RESIZE_PENALTY, Change, Kind
from gridsentry.diagnosis.lifetimes import MOVING_STEPS
from gridsentry.diagnosis.records import Belief, Frame
from gridsentry.diagnosis.signatures import Signatures
from gridsentry.diagnosis.trips import suspects
from gridsentry.grid.equations import Place

# Of each kind, this many are fitted, if their signatures explain this share of what the best one does.
PER_KIND, WORTH = 2, 0.5
# Known changes that may have ended or moved: the latest ones.
REVISITED = 6


class Edit(NamedTuple):
    """The changes that would hold from an onset, and the χ² that this story must gain to be believed."""

    changes: tuple[Change, ...]
    penalty: float
    # The χ² that its signature would remove.
    promise: float = np.inf


def revisions(changes: tuple[Change, ...], steps: int) -> Iterator[Edit]:
    """A known change ends, takes another size, or has been moving for `steps`."""
    for change in changes[-REVISITED:]:
        if change.kind in (Kind.UNEXPLAINED, Kind.UNIT) or change.free_steps > steps:
            continue
        others = tuple(other for other in changes if other is not change)
        yield Edit(others, END_PENALTY)
        if change.kind != Kind.TRIP:
            yield Edit((*others, change.freed(1)), RESIZE_PENALTY + MOVING_PENALTY * (steps == 1))
            yield Edit((*others, change.freed(steps + MOVING_STEPS)), RESIZE_PENALTY + MOVING_PENALTY * (steps > 1))


def additions(
    belief: Belief, frame: Frame, signatures: Signatures, evidence: Floats, steps: int, case: int
) -> Iterator[Edit]:
    """A new change, from the `evidence` summed over the `steps` since its onset; the most promising first."""
    # A node's set points can change in only one way at a time.
    taken = {(change.kind, change.number) for change in belief.changes}
    either = (Kind.INJECTION, Kind.UNIT)
    taken |= {(other, number) for kind, number in taken if kind in either for other in either}
    for promise, change in sorted(_new_changes(belief, frame, signatures, evidence, steps), key=lambda new: -new[0]):
        if (change.kind, change.number) not in taken:
            taken.add((change.kind, change.number))
            change, penalty = replace(change, case=case, origin=belief.state), PENALTIES[change.kind] - change.support
            yield Edit((*belief.changes, change), penalty, promise)
            if steps > 1 and change.kind in (Kind.INJECTION, Kind.METER):
                yield Edit((*belief.changes, change.freed(steps + MOVING_STEPS)), penalty + MOVING_PENALTY, promise)


def _new_changes(
    belief: Belief, frame: Frame, signatures: Signatures, evidence: Floats, steps: int
) -> Iterator[tuple[float, Change]]:
    equations, kinds, numbers = frame.equations, signatures.kinds, signatures.numbers
    gains, sizes = signatures.explained(evidence, steps), signatures.sizes(evidence) / steps
    worth = max(WORTH * gains.max(), 0)
    for kind in np.unique(kinds):
        own = np.flatnonzero((kinds == kind) & (gains > worth))
        for index in own[np.argsort(-gains[own])[:PER_KIND]]:
            for change in _of_signature(frame, Kind(kind), int(numbers[index]), sizes[:, index]):
                yield gains[index], change
    closed = belief.closed(equations.network)
    for trip in suspects(belief, frame, closed, signatures, evidence / steps, worth / steps):
        yield np.inf, trip
    # A branch with several meters in doubt may have changed by too much for its signatures, or in a way that
    # has none. These come last, and are skipped once something else has explained the evidence.
    rows = np.flatnonzero(equations.places[: signatures.meter_count] == Place.END)
    doubt = closed * np.bincount(equations.numbers[rows] // 2, gains[kinds == Kind.METER][rows], len(closed))
    for branch in np.argsort(-doubt)[:PER_KIND]:
        if doubt[branch] > worth / 2:
            yield -1.0, Change(Kind.BRANCH, int(branch), np.zeros(4))
            for index in np.flatnonzero(np.isin(kinds, [Kind.FAULT, Kind.HEAT]) & (numbers == branch)):
                yield 0.0, next(_of_signature(frame, Kind(kinds[index]), int(branch), sizes[:, index]))


def _of_signature(frame: Frame, kind: Kind, number: int, sizes: Floats) -> Iterator[Change]:
    network = frame.equations.network
    if kind == Kind.INJECTION:
        rows = (len(frame.readings) + number, len(frame.readings) + network.size + number)
        if network.regulated[number] and not network.slack[number]:
            yield Change(Kind.UNIT, number, np.zeros(2), rows)
            yield Change(kind, number, np.zeros(1), rows[:1])
        else:
            yield Change(kind, number, np.zeros(2), rows)
    elif kind == Kind.METER:
        yield Change(kind, number, np.zeros(1), (number,))
    elif kind == Kind.FAULT:
        ends = np.maximum(sizes, 0) + 1e-12
        yield Change(kind, number, np.array([max(sizes.sum(), 1e-9), ends[1] / ends.sum()]))
    else:
        yield Change(kind, number, np.zeros({Kind.ATTACK: 2, Kind.HEAT: 1, Kind.TRIP: 0}[kind]))
