"""Wrong switches, service flags and taps. A status is no small change, so each is tried by fitting everything anew."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice

import numpy as np

from gridsentry.audit.hypotheses import MOST_RIVALS, SIZE_PENALTY, least_gain
from gridsentry.audit.links import Links
from gridsentry.audit.mistakes import STATUS, Mistake
from gridsentry.base.arrays import Flags
from gridsentry.grid.network import connect
from gridsentry.grid.setup import Setup

# The statuses that are tried in one round: so many over the number of buses, within these limits.
TRIAL_BUSES, LEAST_TRIALS, MOST_TRIALS = 4000, 3, 32

# The χ² of the whole fit with these statuses mended.
Cost = Callable[[Sequence[Mistake]], float]


class StatusSearch:
    """`recorded` holds the status channels as they mostly read."""

    def __init__(self, setup: Setup, recorded: dict[str, float]) -> None:
        self._model, self._recorded, self.links = setup.model, recorded, Links(setup.model)
        self._least = least_gain(len(setup.meters))
        self.mistakes: list[Mistake] = []
        # The links whose statuses were tried, and found right.
        self.cleared: set[int] = set()
        self._rivals: dict[tuple[str, ...], list[Mistake]] = {}

    def try_links(self, links: Sequence[int], to_beat: float, cost: Cost) -> bool:
        """Mend the one status at these links that helps most, and say whether there was one that helps enough."""
        most = int(np.clip(TRIAL_BUSES // len(self._model.buses), LEAST_TRIALS, MOST_TRIALS))
        channels = dict.fromkeys(chain.from_iterable(map(self.links.statuses, links)))
        supplied = self._supplied(self.mistakes)
        # Meters in the dark would drop out of the sum, and not be explained.
        possible = (
            change
            for channel in channels
            for change in self._changes(channel)
            if (self._supplied(self._with(change)) >= supplied).all()
        )
        if changes := list(islice(possible, most)):
            now = cost(self.mistakes)
            costs = dict(self._climbed(change, now, cost) for change in changes)
            best = min(costs, key=costs.__getitem__)
            gain = now - costs.pop(best)
            if gain > self._least + SIZE_PENALTY + max(to_beat, 0):
                close = [change for change in sorted(costs, key=costs.__getitem__) if now - costs[change] > gain / 2]
                self._rivals[best.names] = close[:MOST_RIVALS]
                self.mistakes, self.cleared = self._with(best._replace(evidence=gain**0.5)), set()
                return True
        self.cleared.update(links)
        return False

    def review(self, cost: Cost) -> bool:
        """Weigh each status against its rivals and against being right, and say whether that changed any."""
        has_changed = False
        for one in list(self.mistakes):
            others, taken = [other for other in self.mistakes if other is not one], {m.names for m in self.mistakes}
            choices = [one, *(rival for rival in self._rivals.get(one.names, ()) if rival.names not in taken)]
            # The one in place keeps it in a tie.
            costs = {choice: cost([*others, choice]) - (choice is one) for choice in choices}
            best, *rest = sorted(costs, key=costs.__getitem__)
            gain, self._rivals[best.names] = cost(others) - costs[best], rest
            rivals = tuple(rival.names[0] for rival in rest if costs[rival] < costs[best] + self._least)
            self.mistakes = (
                [*others, best._replace(evidence=gain**0.5, rivals=rivals)] if gain > self._least else others
            )
            has_changed |= best is not one or gain <= self._least
        return has_changed

    def _value(self, channel: str) -> float:
        mended = (one.estimate for one in self.mistakes if one.names == (channel,))
        return next(mended, self.links.given(channel, self._recorded))

    def _changes(self, channel: str) -> Iterator[Mistake]:
        now, is_tap = self._value(channel), channel in self._model.tap_changers
        for value in (now - 1, now + 1) if is_tap else (1 - now,):
            if self._is_possible(channel, value):
                yield Mistake(STATUS, (channel,), value, given=self.links.given(channel, self._recorded))

    def _is_possible(self, channel: str, value: float) -> bool:
        changer = self._model.tap_changers.get(channel)
        return bool(changer.positions[0] <= value <= changer.positions[-1]) if changer else value in (0, 1)

    def _climbed(self, change: Mistake, now: float, cost: Cost) -> tuple[Mistake, float]:
        """Move a tap on for as long as that helps. Return the change and the χ² with it."""
        step, own = change.estimate - self._value(change.names[0]), cost(self._with(change))
        while own < now and self._is_possible(change.names[0], change.estimate + step):
            further = change._replace(estimate=change.estimate + step)
            if (new := cost(self._with(further))) >= own:
                break
            change, own = further, new
        return change, own

    def _with(self, change: Mistake) -> list[Mistake]:
        others = [one for one in self.mistakes if one.names != change.names]
        return others if change.estimate == change.given else [*others, change]

    def _supplied(self, mistakes: Sequence[Mistake]) -> Flags:
        network = connect(self._model, self._recorded | {one.names[0]: one.estimate for one in mistakes})
        return network.supplied[network.node_of_point]
