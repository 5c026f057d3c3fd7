"""Which known cause a move of the readings belongs to, if any."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gridsentry.alarms.change import UNDONE_SHARE
from gridsentry.base.arrays import Floats
from gridsentry.normal.moves import Allowance, Move

# A new change may be this many times the largest part of the move, which is as good as anything.
_ANYTHING = 100


class Attribution(NamedTuple):
    """The strongest evidence that no cause explains; and each cause's share of the move, with its deviations."""

    left: float
    shares: list[Floats]
    deviations: list[float]


def undoing(move: Move, offsets: Sequence[Floats], level: float) -> Attribution | None:
    """If the move just undoes one of these changes, or one and all later ones.

    Changes that lie in one direction, as the stages of a fault do, could otherwise share it in any way.
    """
    places, table = np.arange(len(offsets)), np.array(offsets)
    choices = [chosen for place in places[::-1] for chosen in (places == place, places >= place)]
    chosen = min(choices, key=lambda chosen: move.deviations_of(move.size + chosen @ table))
    is_undone = move.deviations_of(move.size + chosen @ table) < UNDONE_SHARE * move.deviations_of(move.size)
    if not is_undone or (left := move.left_by_return(chosen @ table)) > level:
        return None
    shares = list(-table * chosen[:, None])
    return Attribution(left, shares, [move.deviations_of(share) for share in shares])


def attribute(move: Move, causes: Sequence[Allowance], level: float) -> Attribution:
    """Where evidence above `level` is left, the shares leave room for a new cause."""
    if not causes:
        return Attribution(move.strongest, [], [])
    left, shares = move.explained_by(causes)
    if left.max() > level:
        largest = np.abs(move.size / move.model.noise).max() * move.model.noise
        # Where a known cause may have moved a channel this far by itself, the move stays with it.
        strange = (left[: len(move.size)] > level) & (move.size**2 > sum(cause.variances for cause in causes))
        factors = move.model.factor_patterns.T[left[len(move.size) :] > level] * (not strange.any())
        new = Allowance(list(_ANYTHING * np.abs(move.series).max() * factors), strange * (_ANYTHING * largest) ** 2)
        shares = move.explained_by([*causes, new])[1][:-1]
        # Two changes that all but cancel are no explanation of a move far smaller than either.
        if max(map(move.deviations_of, shares)) > 2 * move.deviations_of(move.size):
            shares = [0 * share for share in shares]
    return Attribution(float(left.max()), shares, [move.deviations_of(share) for share in shares])
