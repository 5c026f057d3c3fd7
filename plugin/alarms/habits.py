"""Jumps that come to recur after the baseline, as those of a unit that was not redispatched in it do."""

from gridsentry.alarms.change import Change
from gridsentry.base.arrays import Floats
from gridsentry.conditioning.outages import HABIT
from gridsentry.normal.forecaster import Forecaster
from gridsentry.normal.moves import MAX_FAMILIAR


class Habits:
    """Counts the lasting jumps of changes that have not come back. A fault comes back, however often it recurs."""

    def __init__(self) -> None:
        self._jumps: dict[Change, int] = {}

    def add(self, change: Change, forecaster: Forecaster) -> list[Floats]:
        """Take a jump of this change. If there have now been enough like it, give their directions."""
        self._jumps[change] = self._jumps.get(change, 0) + 1
        self._jumps = dict(list(self._jumps.items())[-MAX_FAMILIAR:])
        # Directions are compared apart from what the known jumps explain.
        covariance = forecaster.model.innovation_covariance.inflated(directions=forecaster.familiar.directions)
        solved = covariance.solve(change.direction)
        # Two are alike if more of one lies along the other than across it.
        least = solved @ change.direction / 2
        alike = {
            one: count
            for one, count in self._jumps.items()
            if (solved @ one.direction) ** 2 > least * (covariance.solve(one.direction) @ one.direction)
        }
        return [one.direction for one in alike] if sum(alike.values()) >= HABIT else []

    def came_back(self, change: Change) -> None:
        self._jumps.pop(change, None)
