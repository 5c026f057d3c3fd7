"""Jumps that turn out to be normal operation, as those of a unit that the baseline never redispatched do."""

from gridsentry.alarms.change import Change
from gridsentry.base.arrays import Floats
from gridsentry.normal.moves import VARIATION, Allowance, Move

# So many unfamiliar jumps are remembered.
REMEMBERED = 16


class Habits:
    """A fault has one pattern, which may grow, recur or be undone. A unit trades with changing partners.

    So two jumps are operation if they differ in size, and in nothing else but what the familiar jumps explain.
    """

    def __init__(self) -> None:
        self._jumps: list[tuple[Change, Floats]] = []

    def add(self, change: Change, move: Move) -> None:
        self._jumps = [*self._jumps[1 - REMEMBERED :], (change, move.size)]

    def match(self, move: Move, familiar: Allowance, level: float) -> tuple[Change, Floats] | None:
        """The earlier jump that this move shows to be operation, and the change that it was taken for."""
        # Among few channels, any move is a mixture of a few others.
        if 2 * len(familiar.directions) + 2 >= len(move.size) or move.explained_by([familiar])[0].max() < level:
            return None
        for place, (_, jump) in reversed(list(enumerate(self._jumps))):
            left, shares = move.explained_by([Allowance([2 * jump])])
            if is_mixed := left.max() > level:
                left, shares = move.explained_by([Allowance([2 * jump]), familiar])
            if left.max() > level:
                continue
            weights = move.covariance.solve(jump)
            multiple = weights @ shares[0] / (weights @ jump)
            # A fault may begin or end in the very step of a familiar jump.
            if abs(multiple + 1) < 2 * VARIATION:
                del self._jumps[place]
                return None
            if is_mixed and abs(multiple - 1) > 2 * VARIATION:
                return self._jumps.pop(place)
        return None
