"""Going on from a snapshot: the monitors are fitted on its calm steps, and score the rest once more in silence.

While the snapshot still holds the first baseline, that repeats the run exactly.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gridsentry.base.arrays import Floats, Integers
from gridsentry.protocol import CLEARED, NEW_NORMAL, Episode
from gridsentry.state.snapshot import Snapshot

# A state holds this many steps beyond a baseline, or as many as have this many readings.
RECENT_STEPS, RECENT_READINGS = 4000, 4_000_000
# An episode's change may have begun this many steps before it, and its second finding may come this many later.
LEAD_STEPS, LATER_STEPS = 64, 20
# So many calm steps are kept from the fit, to compare their new scores with the old.
CHECKED_STEPS = 500
# Scores are on the same scale if their usual range has moved by less than this share of the way to the threshold.
SAME_SCALE = 0.15


def saved_steps(baseline_steps: int, hold_steps: int, channels: int) -> int:
    """At least so many that a baseline fits before any episode that is open."""
    return baseline_steps + max(min(RECENT_STEPS, RECENT_READINGS // channels), hold_steps + 2 * LEAD_STEPS)


def baseline_places(snapshot: Snapshot) -> Integers:
    """Among the snapshot's steps, those to fit on: as many as show one normal operation, without any episode."""
    count, steps = snapshot.settings["baseline_steps"], snapshot.index.to_numpy()
    if not snapshot.first_row:
        return np.arange(count)
    starts = [one.start for one in snapshot.episodes if one.outcome == "open"]
    end = max(int(steps.searchsorted(min(starts, default=steps[-1]))) - LEAD_STEPS, count)
    flaws, normals = np.isnan(snapshot.readings[:end]).all(axis=1).astype(int), np.zeros(end, int)
    for episode in snapshot.episodes:
        if not math.isnan(episode.threshold):
            first, off = steps.searchsorted([episode.start, episode.alarm_off or steps[-1]])
            flaws[max(first - episode.lead_steps - 1, 0) : off] = 2
            # One that became normal sooner did so because it no longer stood out.
            hold_steps = (
                snapshot.monitors[episode.monitor].arguments.get("hold_steps") or snapshot.settings["hold_steps"]
            )
            normals[first:] += episode.outcome == NEW_NORMAL and episode.age >= hold_steps
    calm = np.flatnonzero(flaws == 0)
    for normal in np.flatnonzero(np.bincount(normals[calm], minlength=1) >= count)[-1:]:
        places = calm[normals[calm] == normal]
        return places[: max(len(places) - min(CHECKED_STEPS, len(places) // 4), count)]
    # Where too few steps are calm, the least flawed make up the number.
    return np.sort(np.lexsort((-np.arange(end), flaws))[:count])


def same_scale(before: Floats, again: Floats) -> bool:
    """Whether a monitor's verdicts on the same steps agree so well that its old threshold holds for it."""
    calm = np.isfinite(before[:, :2]).all(axis=1) & np.isfinite(again[:, 0]) & (before[:, 2] == 0) & (again[:, 2] == 0)
    if calm.sum() < LEAD_STEPS:
        return False
    old, new = (np.quantile(verdicts[calm, 0], [0.5, 0.9]) for verdicts in (before, again))
    return bool(np.abs(new - old).max() <= SAME_SCALE * (before[calm, 1][-1] - old[0]))


class Carryover:
    """Lets the `episodes` from before a restart go on, and keeps their twins, which were found again, `hidden`."""

    def __init__(self, saved: Mapping[Episode, Any], found_again: Sequence[Episode]) -> None:
        self.episodes, self.hidden = list(saved), set(found_again)
        self._twins: dict[Episode, Episode] = {}
        self._orphans = [episode for episode in saved if episode.outcome == "open"]
        still_open = [episode for episode in found_again if episode.outcome == "open"]
        pairs = [(old, new) for old in self._orphans for new in still_open if _is_like(old, new)]
        for old, new in sorted(pairs, key=lambda pair: abs(pair[0].start - pair[1].start)):
            if old in self._orphans and new in still_open:
                self._pair(old, new)
                still_open.remove(new)
        # What the new fit finds, and the old one did not, would otherwise hide all that follows in its place.
        self.untold = [new for new in still_open if not any(_overlap(old, new) for old in saved)]
        self._ends = {
            old: next((new.outcome for new in found_again if _overlap(new, old) and new.outcome == CLEARED), NEW_NORMAL)
            for old in self._orphans
        }
        self._steps = 0

    @property
    def is_busy(self) -> bool:
        return bool(self._twins or self._orphans or self.untold)

    def follow(self, step: int, opened: Sequence[Episode]) -> list[Episode]:
        """After each step, with the episodes that it has opened. Returns those of them that are news."""
        news, self.untold, self._steps = [one for one in self.untold if one.outcome == "open"], [], self._steps + 1
        self.hidden.difference_update(news)
        for new in opened:
            old = next((old for old in self._orphans if _is_like(old, new) and old.element == new.element), None)
            if old:
                self._pair(old, new)
            else:
                news.append(new)
        for old, new in list(self._twins.items()):
            old.age += old.outcome == "open"
            _mirror(new, old)
            if old.outcome == CLEARED:
                del self._twins[old]
        while self._orphans and self._steps >= LATER_STEPS:
            old = self._orphans.pop()
            old.close(step, step, self._ends[old])
        return news

    def _pair(self, old: Episode, new: Episode) -> None:
        self._twins[old] = new
        self._orphans.remove(old)
        self.hidden.add(new)


def _is_like(one: Episode, other: Episode) -> bool:
    """Of the same monitor, and both or neither about lost readings, which have no threshold."""
    return one.monitor == other.monitor and math.isnan(one.threshold) == math.isnan(other.threshold)


def _overlap(earlier: Episode, later: Episode) -> bool:
    off = math.inf if earlier.alarm_off is None else earlier.alarm_off
    return _is_like(earlier, later) and earlier.start - LEAD_STEPS <= later.start < off


def _mirror(new: Episode, old: Episode) -> None:
    old.peak_score, old.threshold = max(old.peak_score, new.peak_score), new.threshold
    old.finding = new.finding if new.element or not old.element else replace(old.finding, size=new.finding.size)
    if new.alarm_off is not None and new.stop is not None:
        old.close(new.alarm_off, new.stop, new.outcome)
