"""Jumps that turn out to be normal operation, as those of a unit that the baseline never redispatched do."""

from collections import deque
from dataclasses import dataclass

from gridsentry.alarms.change import RESTING_STEPS, Change
from gridsentry.base.arrays import Floats
from gridsentry.conditioning.outages import HABIT
from gridsentry.normal.moves import VARIATION, Allowance, Move

REMEMBERED_JUMPS = 16


@dataclass(eq=False)
class Stray:
    """The unfamiliar `jump` that began a change. Later ones like it have brought the readings to `level` times it."""

    change: Change
    jump: Floats
    time: int
    level: float = 1.0
    stages: int = 1


class Habits:
    """A fault has one pattern, which grows or is undone. A unit trades with changing partners, or goes up and down."""

    def __init__(self) -> None:
        self._strays: deque[Stray] = deque(maxlen=REMEMBERED_JUMPS)

    def add(self, change: Change, move: Move, now: int) -> None:
        """Take the jump that began a change, unless it was a further stage of an earlier one."""
        if all(stray.time < now for stray in self._strays):
            self._strays.append(Stray(change, move.size, now))

    def match(self, move: Move, now: int, familiar: Allowance, level: float) -> Stray | None:
        """The earlier jump that this move shows to have been operation, if any."""
        # Among few channels, any move is a mixture of a few others.
        may_mix = 2 * len(familiar.directions) + 2 < len(move.size)
        for stray in reversed(self._strays) if move.explained_by([familiar])[0].max() > level else ():
            alike = Allowance([2 * stray.jump])
            left, shares = move.explained_by([alike])
            if is_mixed := may_mix and left.max() > level:
                left, shares = move.explained_by([alike, familiar])
            if left.max() > level:
                continue
            weights = move.covariance.solve(stray.jump)
            multiple = float(weights @ shares[0] / (weights @ stray.jump))
            # A fault may begin or end in the very step of a familiar jump.
            is_undone = abs(stray.level + multiple) < 2 * VARIATION * abs(stray.level)
            is_traded = is_mixed and abs(multiple - 1) > 2 * VARIATION
            if is_undone or is_traded or (now - stray.time < RESTING_STEPS and abs(multiple) > 2 * VARIATION):
                self._strays.remove(stray)
                return stray if is_traded and not is_undone else None
            if abs(multiple) > 2 * VARIATION:
                if stray.stages + 1 >= HABIT and multiple * stray.level < 0:
                    self._strays.remove(stray)
                    return stray
                stray.time, stray.level, stray.stages = now, stray.level + multiple, stray.stages + 1
        return None
