"""The signature of every event that may strike some buses, and the lines and units at them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gridsentry.base.arrays import Complexes, Flags, Floats, Integers
from gridsentry.location.response import BETWEEN_PHASES, Response
from gridsentry.location.terminals import Terminals
from gridsentry.simulation.effects import PHASES

LOAD, REACTIVE, FAULT, HEAT, TRIP, UNIT = "load", "reactive", "fault", "heat", "trip", "unit"


class Connection(NamedTuple):
    """The phases that an event strikes, "" for all that its element has, and the share of its power on each."""

    phases: str
    shares: Complexes
    grounded: bool = True


_SINGLE = [Connection(phase, shares) for phase, shares in zip(PHASES, np.eye(3, dtype=complex), strict=True)]
_BETWEEN = [Connection(pair, shares, False) for pair, shares in BETWEEN_PHASES.items()]
_PAIRS = [Connection(pair, (shares != 0) / (2 + 0j)) for pair, shares in BETWEEN_PHASES.items()]


class Family(NamedTuple):
    """Events of one kind on the same phases, with an entry or a row for each.

    One of size a moves the meters by a · (`along` + t · `across`). For a load, a is in MW and t is its Q over its P.
    For a fault, t is its distance from the line's middle, and for a trip a is 1 at the nominal loads. For a hot line,
    a is the rise of its resistance as a share. In a mesh a large rise acts in part as one of reactance, which is t.
    """

    kind: str
    phases: str
    elements: Sequence[str]
    # In the outline: a load's bus, a line's branch, or the unit.
    places: Integers
    along: Floats
    across: Floats
    # Whether t is the level of all loads, less 1.
    follows_level: bool = False


class Signatures:
    """`usual` leaves out all but load steps, faults and trips of lines, on all phases and on the fewest possible."""

    def __init__(self, response: Response, terminals: Terminals, buses: Integers, usual: bool = False) -> None:
        self._response, self._terminals, self._usual = response, terminals, usual
        self._outline = outline = response.outline
        self._buses, self._grounded = buses, response.point.grounded
        is_chosen = np.isin(np.arange(len(outline.buses)), buses)
        is_branch = (
            outline.is_line
            if usual
            else np.char.startswith(np.array(outline.branches, str), "trafo.") | outline.is_line
        )
        self._branches = np.flatnonzero(is_branch & is_chosen[outline.ends].any(axis=1))
        self._units = [place for place, unit in enumerate(outline.units) if is_chosen[unit.bus] and not usual]

    def families(self, kinds: Sequence[str] = (LOAD, FAULT, HEAT, TRIP, UNIT)) -> Iterator[Family]:
        outline = self._outline
        asked = np.union1d(self._buses, outline.ends[self._branches[: 0 if list(kinds) == [LOAD] else None]])
        self._rows, self._moves = (
            np.cumsum(np.isin(np.arange(len(outline.buses)), asked)) - 1,
            self._response.to_power(asked),
        )
        makers = {
            LOAD: self._loads,
            FAULT: self._faults,
            HEAT: self._hot_lines,
            TRIP: self._trips,
            UNIT: self._unit_events,
        }
        return (family for kind in kinds for family in makers[kind]() if len(family.places))

    def _loads(self) -> Iterator[Family]:
        buses = self._buses
        for phases, chosen, shares in self._connections(self._outline.bus_phases[buses], self._grounded[buses], False):
            active, reactive = (
                self._drawn(buses[chosen], power * shares, self._first_loads(buses[chosen])) for power in (1, 1j)
            )
            elements = [self._outline.buses[bus] for bus in buses[chosen]]
            yield Family(LOAD, phases, elements, buses[chosen], active, reactive)
            if not phases and not self._usual:
                yield Family(REACTIVE, phases, elements, buses[chosen], reactive, active)

    def _first_loads(self, buses: Integers) -> Integers | None:
        """A balanced scenario's load step is one of its bus's first load. -1 for a bus without one."""
        if not (self._usual and self._outline.is_balanced):
            return None
        loads = [
            (unit.bus, place) for place, unit in enumerate(self._outline.units) if unit.element.startswith("load.")
        ]
        first = dict(loads[::-1])
        return np.array([first.get(bus, -1) for bus in buses.tolist()], int)

    def _faults(self) -> Iterator[Family]:
        outline, lines = self._outline, self._branches[self._outline.is_line[self._branches]]
        grounded = self._grounded[outline.ends[lines]].min(axis=1, initial=True)
        for phases, chosen, shares in self._connections(outline.branch_phases[lines], grounded, True):
            start, end = (self._into(lines[chosen], side, shares) for side in (0, 1))
            yield self._of_branches(FAULT, phases, lines[chosen], (start + end) / 2, end - start)

    def _hot_lines(self) -> Iterator[Family]:
        if (heating := self._response.point.heating) is not None:
            lines = self._branches[self._outline.is_line[self._branches]]
            along, across = (
                self._into(lines, 0, turn * heating[lines, 0]) + self._into(lines, 1, turn * heating[lines, 1])
                for turn in (1, -1j)
            )
            yield self._of_branches(HEAT, "", lines, along, across)

    def _trips(self) -> Iterator[Family]:
        """Beyond a bridge all goes dead. The rest of the grid only loses what it fed into it."""
        outline, terminals = self._outline, self._terminals
        bridges, sides = outline.bridges
        meshed = np.setdiff1d(self._branches, bridges)
        moves = self._response.to_outage([outline.branches[branch] for branch in meshed])
        yield self._of_branches(TRIP, "", meshed, *moves)._replace(follows_level=outline.is_balanced)
        bridges, sides = (one[np.isin(bridges, self._branches)] for one in (bridges, sides))
        own = outline.branch_phases[bridges]
        for broken in [None, *([] if outline.is_balanced or self._usual else _SINGLE)]:
            struck = own if broken is None else own & (broken.shares != 0)
            chosen = struck.any(axis=1) & ((struck != own).any(axis=1) | (broken is None))
            lost = -(self._response.point.flows[bridges, sides] * struck)[chosen]
            along, across = (self._into(bridges[chosen], sides[chosen], turn * lost) for turn in (1, 1j))
            dead = outline.are_beyond(outline.ends[bridges, 1 - sides][chosen], terminals.bus)
            dead &= ~(terminals.phases & (broken.shares == 0)).any(axis=1) if broken else True
            dead &= terminals.is_flow | terminals.is_magnitude
            along, across = np.where(dead, -np.nan_to_num(self._response.point.readings), along), across * ~dead
            if broken:
                # Loads between phases, transformers and generators beyond the break feed its phase from the others.
                lines = [outline.branches[branch] for branch in bridges[chosen]]
                solved = self._response.to_outage(lines, broken.phases)[0]
                along = np.where(np.isnan(solved), along, solved)
            yield self._of_branches(TRIP, broken.phases if broken else "", bridges[chosen], along, across)

    def _unit_events(self) -> Iterator[Family]:
        """A generator's loss, and a step of a load or a generator that its own meter shows."""
        outline, terminals = self._outline, self._terminals
        units = np.array(self._units, int)
        if not len(units):
            return
        names, buses, powers = map(np.array, zip(*(outline.units[unit] for unit in units), strict=True))
        holds = np.array(list(map(outline.holds_voltage, names)))
        moves = self._response.to_outage(names[holds].tolist())
        yield Family(UNIT, "", names[holds].tolist(), units[holds], *moves, follows_level=True)
        feeds = ~holds & np.array([outline.units[unit].delivers for unit in units]) & powers.any(axis=1)
        along, across = (self._drawn(buses[feeds], -turn * powers[feeds], units[feeds]) for turn in (1, 1j))
        yield Family(UNIT, "", names[feeds].tolist(), units[feeds], along, across)
        metered = np.isin(terminals.of_units(units), terminals.terminal[terminals.is_flow])
        own = outline.bus_phases[buses[metered]]
        shares = own / own.sum(axis=1, keepdims=True)
        along, across = (self._drawn(buses[metered], turn * shares, units[metered]) for turn in (1, 1j))
        yield Family(LOAD, "", [outline.buses[bus] for bus in buses[metered]], buses[metered], along, across)

    def _connections(self, own: Flags, grounded: Flags, is_fault: bool) -> Iterator[tuple[str, Flags, Complexes]]:
        """Each way to strike elements with these phases: its name, the elements that allow it, and their shares."""
        count = own.sum(axis=1)
        shares = own / np.maximum(count, 1)[:, None] + 0j
        if not self._outline.is_balanced:
            for pair in _BETWEEN:
                shares[~grounded & (own == (pair.shares != 0)).all(axis=1)] = pair.shares
        yield "", (chosen := count > ~grounded), shares[chosen]
        for connection in [] if self._outline.is_balanced else [*_SINGLE, *_BETWEEN, *_PAIRS]:
            struck = connection.shares != 0
            chosen = (own >= struck).all(axis=1) & (count > struck.sum())
            if connection.grounded:
                chosen &= grounded & (len(connection.phases) == 1 or not self._usual)
            elif self._usual or not is_fault:
                chosen &= ~grounded
            else:
                chosen |= grounded & (own == struck).all(axis=1)
            yield connection.phases, chosen, np.tile(connection.shares, (chosen.sum(), 1))

    def _unmetered(self, buses: Integers, powers: Complexes) -> Floats:
        moves = np.zeros((len(buses), self._moves.shape[2]))
        for phase in np.flatnonzero(powers.any(axis=0)):
            moves += (powers[:, phase, None].conj() * self._moves[self._rows[buses], phase]).real
        return moves

    def _drawn(self, buses: Integers, powers: Complexes, units: Integers | None = None) -> Floats:
        moves = self._unmetered(buses, powers)
        self._terminals.add_reading(moves, buses, powers)
        if units is not None:
            self._terminals.add_reading(moves, self._terminals.of_units(units), powers * (units >= 0)[:, None])
        return moves

    def _into(self, branches: Integers, sides: Integers | int, powers: Complexes) -> Floats:
        """Power that enters a branch at one end, and stays in it."""
        moves = self._unmetered(self._outline.ends[branches, sides], powers)
        self._terminals.add_reading(moves, self._terminals.of_ends(branches, sides), powers)
        return moves

    def _of_branches(self, kind: str, phases: str, branches: Integers, along: Floats, across: Floats) -> Family:
        return Family(kind, phases, [self._outline.branches[branch] for branch in branches], branches, along, across)
