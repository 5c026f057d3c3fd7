"""Where each meter stands, and what it reads of a power that is drawn right through it."""

from collections.abc import Sequence

import numpy as np

from gridsentry.base.arrays import Complexes, Flags, Floats, Integers
from gridsentry.channels import parse_channel
from gridsentry.location.outline import Outline
from gridsentry.location.response import OperatingPoint
from gridsentry.simulation.effects import PHASES
from gridsentry.simulation.phases import BRANCH_SIDES, DELIVERING

NOWHERE = -1
# A radial line's flow may reverse if the generators beyond it are rated above this share of the loads there.
REVERSING = 0.3
_SLOPES = {"p_mw": 1, "q_mvar": 1j}
CURRENTS = ("i_ka", "loading_percent")


class Terminals:
    """A terminal is a bus, a branch's end or a unit, numbered in that order. Each array has an entry for a meter."""

    def __init__(self, outline: Outline, point: OperatingPoint, meters: Sequence[str]) -> None:
        self._first_end = len(outline.buses)
        self._first_unit = self._first_end + outline.ends.size
        units = {unit.element: place for place, unit in enumerate(outline.units)}
        self.terminal, self.bus = np.full((2, len(meters)), NOWHERE)
        self.phases = np.ones((len(meters), outline.bus_phases.shape[1]), bool)
        self.measures = np.zeros(len(meters), object)
        slopes = np.zeros(self.phases.shape, complex)
        for place, channel in enumerate(map(parse_channel, meters)):
            if channel is None:
                continue
            self.measures[place] = measure = channel.measure
            if channel.phase and not outline.is_balanced:
                self.phases[place] = [phase == channel.phase for phase in PHASES]
            slope: complex = _SLOPES.get(measure, 0) * (-1 if channel.table in DELIVERING else 1)
            if (bus := outline.bus_places.get(channel.element)) is not None:
                unit = units.get(channel.element)
                self.terminal[place], self.bus[place] = bus if unit is None else self.of_units(unit), bus
            elif (branch := outline.branch_places.get(channel.element)) is not None and channel.table != "trafo3w":
                flows, sides = point.flows[branch] @ self.phases[place], BRANCH_SIDES.get(channel.table, ())
                # A meter of the whole branch reads its sending end.
                side = sides.index(channel.side) if channel.side in sides else int(flows.real.argmax())
                self.terminal[place], self.bus[place] = self.of_ends(branch, side), outline.ends[branch, side]
                if measure in CURRENTS and flows[side]:
                    slope = np.nan_to_num(point.readings[place]) / np.conj(flows[side])
            slopes[place] = slope * self.phases[place]
        self._slopes = slopes.conj()
        self.is_magnitude = self.measures == "vm_pu"
        self.is_current = np.isin(self.measures.astype(str), CURRENTS)
        self.has_signature = np.isfinite(point.readings) & ~(self.is_current & self._may_mislead(outline))
        self.is_flow = np.isin(self.measures.astype(str), [*_SLOPES, *CURRENTS])
        kinds = np.unique(np.where(self.measures == "q_mvar", "p_mw", self.measures).astype(str), return_inverse=True)[
            1
        ]
        places = np.where(self.terminal == NOWHERE, -1 - np.arange(len(meters)), self.terminal)
        self._kinds = np.unique(places * len(meters) + kinds, return_inverse=True)[1]

    def _may_mislead(self, outline: Outline) -> Flags:
        """A current's size has a slope only while its direction is known. Beside P and Q it also adds nothing."""
        doubtful = np.all([np.isin(self.terminal, self.terminal[self.measures == one]) for one in _SLOPES], axis=0)
        bridges, sides = outline.bridges
        heads = dict(zip(bridges.tolist(), outline.ends[bridges, 1 - sides].tolist(), strict=True))
        buses, powers = (
            np.array([unit.bus for unit in outline.units], int),
            [unit.power.real.sum() for unit in outline.units],
        )
        for place in np.flatnonzero(self.is_current & (self.terminal != NOWHERE)).tolist():
            if (head := heads.get((self.terminal[place] - self._first_end) // 2)) is not None:
                beyond = outline.are_beyond(np.array([head]), buses)[0] * powers
                doubtful[place] |= -beyond[beyond < 0].sum() > REVERSING * beyond[beyond > 0].sum()
        return doubtful

    def of_ends(self, branches: Integers | int, sides: Integers | int) -> Integers:
        return np.asarray(self._first_end + 2 * branches + sides)

    def of_units(self, units: Integers | int) -> Integers:
        return np.asarray(self._first_unit + units)

    def magnitudes(self, move: Floats) -> Floats:
        """For each meter, the size of the move in all meters of its kind at its terminal, such as P and Q."""
        return np.sqrt(np.bincount(self._kinds, move**2))[self._kinds]

    def add_reading(self, moves: Floats, terminals: Integers, powers: Complexes) -> None:
        """To each row of `moves`, add what the meters at its terminal read of its powers, which are by phase."""
        rows, meters = np.nonzero(terminals[:, None] == self.terminal)
        moves[rows, meters] += np.einsum("ij,ij->i", powers[rows], self._slopes[meters]).real
