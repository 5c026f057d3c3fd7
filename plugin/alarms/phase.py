"""Which phases a change lies on, from how it moved the meters that stand side by side on the phases."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.channels import parse_channel
from gridsentry.protocol import Episode

# Where two fit alike, the earlier is named.
CHOICES = ("a", "b", "c", "ab", "bc", "ac", "abc")
_STRUCK = np.array([[phase in choice for phase in "abc"] for choice in CHOICES], float)
# The meters that say it best come first. A fault or a load takes its active power from its own phases alone.
MEASURES = ("p_mw", "i_ka", "vm_pu", "q_mvar", "va_degree")
# A meter has moved if it is out by this many deviations of its noise, and by this share of the most.
MOVED, LARGE_SHARE = 3.0, 0.25
# A phase that loses this much of its voltage is the one. The powers then move on all phases.
COLLAPSED_PU = 0.7
# Voltages cannot tell every pair from a single phase, nor a loss of load from a gain, so the rarer must fit better.
RARER = 0.9


class PhaseNamer:
    """Gives a finding its `phase`, unless its monitor has. It is false where no meter is on a single phase."""

    def __init__(self, meters: Sequence[str]) -> None:
        found: dict[str, dict[tuple[str, str], list[int]]] = {measure: {} for measure in MEASURES}
        for place, channel in enumerate(map(parse_channel, meters)):
            if channel and channel.phase and channel.measure in found:
                places = found[channel.measure].setdefault((channel.element, channel.side), [-1] * 3)
                places["abc".index(channel.phase)] = place
        # For each measure, a row of three places among the meters for each terminal; -1 for a phase without one.
        self._places = {measure: np.array(list(rows.values())) for measure, rows in found.items() if rows}
        # For each open episode, the direction that was last judged, and its phases.
        self._named: dict[Episode, tuple[Floats | None, str | None]] = {}

    def __bool__(self) -> bool:
        return bool(self._places)

    def describe(self, episode: Episode, direction: Floats, noise: Floats) -> None:
        judged, named = self._named.get(episode, (None, None))
        if episode.finding.phase in (None, named):
            if judged is not direction:
                self._named = {one: kept for one, kept in self._named.items() if one.alarm_off is None}
                self._named[episode] = direction, (named := self.name(direction, noise))
            if episode.finding.phase != named:
                episode.finding = replace(episode.finding, phase=named)

    def name(self, move: Floats, noise: Floats) -> str | None:
        """The phases whose pattern fits best, at the terminals that moved. None if no meter of a single phase did."""
        if "vm_pu" in self._places:
            falls = -np.append(move, 0)[self._places["vm_pu"]].min(axis=0)
            if falls.max() > COLLAPSED_PU:
                return "".join(phase for phase, fall in zip("abc", falls, strict=True) if fall > COLLAPSED_PU)
        deviations = np.append(np.abs(move / noise), 0)
        # A change too small to stand out anywhere is judged where it is largest.
        least = min(MOVED, deviations.max())
        for measure, places in self._places.items() if least else ():
            largest = deviations[places].max(axis=1)
            if len(moved := places[largest >= max(least, LARGE_SHARE * largest.max())]):
                seen = moved >= 0
                scale = (noise[moved] * seen).max(axis=1, keepdims=True)
                return _best_fit(move[moved] * seen / scale, seen, measure == "vm_pu")
        return None


def _best_fit(moves: Floats, seen: np.ndarray, of_voltages: bool) -> str:
    """Each terminal has an amplitude of its own. A voltage falls at all of them, but a flow has either sign."""
    choices, patterns, weights = _voltage_patterns() if of_voltages else (np.arange(len(CHOICES)), _STRUCK, 1)
    along = moves @ patterns.T
    explained = (np.maximum(along, 0) if of_voltages else along) ** 2 / np.maximum(seen @ patterns.T**2, 1e-12)
    # A choice counts only if meters that moved are on each of its phases.
    fit = weights * explained.sum(axis=0) * (_STRUCK[choices] <= seen.any(axis=0)).all(axis=1)
    return CHOICES[choices[np.argmax(fit >= (1 - 1e-9) * fit.max())]]


@cache
def _voltage_patterns() -> tuple[np.ndarray, Floats, Floats]:
    """How the three magnitudes move under more or less demand on each choice, behind lines of the usual kinds."""
    voltages, rows = np.exp(-2j * np.pi / 3 * np.arange(3)), []
    for choice, struck in enumerate(_STRUCK):
        between = struck * (voltages - voltages @ struck / struck.sum())
        for currents in (struck * voltages, between)[: 2 if struck.sum() == 2 else 1]:
            # The angle of the impedance, less that by which the current lags; and the mutual impedance's share.
            for angle in np.radians(np.arange(0, 76, 15)):
                # Without a ground, the phases all shift alike.
                for mutual in (0, 0.3, 0.5) if angle else (0, 0.3, 0.5, 0.99):
                    drop = np.exp(1j * angle) * ((1 - mutual) * currents + mutual * currents.sum())
                    pattern, weight = -(drop * voltages.conj()).real, RARER if struck.sum() == 2 else 1
                    rows += [(choice, pattern, weight), (choice, -pattern, weight * RARER)]
    choices, patterns, weights = map(np.array, zip(*rows, strict=True))
    return choices, patterns, weights
