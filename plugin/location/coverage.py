"""What some meters can see of each load step, fault and trip, and which of those they cannot tell apart."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from gridsentry.base.arrays import Flags, Floats, Integers
from gridsentry.base.limits import MAX_SIGNATURE_NUMBERS, check_limit
from gridsentry.base.seeds import random_stream
from gridsentry.diagnosis.findings import LEAST_ODDS, TEMPERING
from gridsentry.location.darkness import FLOW, emptied
from gridsentry.location.outline import Outline
from gridsentry.location.response import Response
from gridsentry.location.signatures import FAULT, LOAD, TRIP, Signatures
from gridsentry.location.terminals import Terminals
from gridsentry.location.weighing import COMMON_ERROR
from gridsentry.location.whitener import Whitener
from gridsentry.normal.covariance import Covariance
from gridsentry.simulation.effects import PHASES

KINDS = {LOAD: "load_step", FAULT: "line_fault", TRIP: "line_trip"}
# Signatures are worked on in blocks of this many numbers.
BLOCK_NUMBERS = 2_000_000
# The angles between signatures are measured in a random sketch of at most so many dimensions.
SKETCH = 256
# Two trips differ if one would have to be this many times its size to pass for the other.
TRIP_RATIO = 3.0


class Events(NamedTuple):
    """`table` has the `kind`, `element`, `bus` and `phases` of each, and whether those are `all` or the `fewest`.

    `moves` has its signature: for 1 MW, or for a trip at the nominal loads. That is NaN for a trip without a solution.
    """

    table: pd.DataFrame
    moves: Floats
    # The meters' readings at the nominal loads.
    readings: Floats
    # For each load step in turn, what its bus's usual reactive power adds to its moves.
    reactive: Floats
    # For each trip that `follows_level` in turn, what its moves gain if all loads double.
    slopes: Floats

    def rivals(self) -> Iterator[Integers]:
        """The sets of events that may be confused: of one kind, and on the same few phases."""
        table = self.table[self.table["fewest"]]
        for _, rows in table.groupby(["kind", table["phases"].where(table["kind"] != KINDS[TRIP], "")]):
            yield rows.index.to_numpy()


class Normal(NamedTuple):
    """The meters in normal operation: the covariance of a step's estimate, and each one's standard deviation."""

    covariance: Covariance
    spreads: Floats

    def of(self, meters: Integers) -> "Normal":
        covariance = Covariance(self.covariance.variances[meters], self.covariance.directions[meters])
        return Normal(covariance, self.spreads[meters])


def usual_events(response: Response, meters: Sequence[str]) -> Events:
    outline, terminals, rows, parts = response.outline, Terminals(response.outline, response.point, meters), [], []
    most = (len(outline.live) + 2 * int(outline.is_line.sum())) * (1 if outline.is_balanced else 3)
    remedy = "Name fewer `candidates`, or plan for one area of the grid."
    check_limit("events times meters", most * len(meters), MAX_SIGNATURE_NUMBERS, remedy)
    # Neighbours share their lines, so they go into one block.
    buses, seen = outline.tree[0][np.isin(outline.tree[0], outline.live)], set[tuple[str, str, str]]()
    reactive, slopes = ([np.zeros((0, len(meters)), np.float32)] for _ in range(2))
    for block in np.array_split(buses, 1 + len(buses) * len(meters) * outline.bus_phases.shape[1] // BLOCK_NUMBERS):
        for family in Signatures(response, terminals, block, usual=True).families(list(KINDS)):
            keys = [(family.kind, element, family.phases) for element in family.elements]
            is_new = np.array([key not in seen for key in keys])
            seen.update(keys)
            moves = family.along[is_new]
            is_dark = emptied(moves, response.point.readings) & (family.kind == TRIP)
            parts.append(np.where(terminals.has_signature | is_dark, moves, 0).astype(np.float32))
            across = (family.across[is_new] * terminals.has_signature).astype(np.float32)
            if family.kind == LOAD:
                reactive.append(across * outline.reactive_shares[family.places[is_new], None].astype(np.float32))
            elif family.follows_level:
                slopes.append(across)
            rows += [
                (*_row(outline, *key, place), family.follows_level)
                for key, place, new in zip(keys, family.places, is_new, strict=True)
                if new
            ]
    table = pd.DataFrame(rows, columns=["kind", "element", "phases", "place", "bus", "all", "follows_level"])
    counts = table["phases"].str.len()
    table["fewest"] = counts == counts.groupby([table["kind"], table["element"]]).transform("min")
    moves = np.empty((len(table), len(meters)), np.float32)
    for stop in np.cumsum(list(map(len, parts)))[::-1].tolist():
        # One by one, so that they are never held twice.
        part = parts.pop()
        moves[stop - len(part) : stop] = part
    return Events(table, moves, np.nan_to_num(response.point.readings), np.vstack(reactive), np.vstack(slopes))


def _row(outline: Outline, kind: str, element: str, phases: str, place: int) -> tuple[object, ...]:
    own = (outline.bus_phases if kind == LOAD else outline.branch_phases)[place]
    letters = "" if outline.is_balanced else phases or "".join(np.array(list(PHASES))[own])
    return KINDS[kind], element, letters, place, place if kind == LOAD else outline.ends[place, 1], not phases


class Detectability:
    """The events as these `meters` see them, which are places among the columns of their moves.

    `strengths` has three measures for each event, in deviations: √(sᵀΣ⁻¹s); that in the one channel that shows it best,
    given all others; and the same of the raw readings. The smallest size that a monitor finds goes with their inverse.
    """

    def __init__(self, events: Events, meters: Integers, normal: Normal) -> None:
        self._events, self._spreads, random = events, normal.spreads, random_stream(0, "sketch")
        self._whiten = whiten = Whitener(normal.covariance)
        buckets = random.permutation(len(meters)) % SKETCH
        sketch = sparse.csr_array(
            (random.choice([-1.0, 1.0], len(meters)), (np.arange(len(meters)), buckets)),
            (len(meters), min(len(meters), SKETCH)),
        )
        strengths, directions = [], []
        # Two trips that darken different meters differ by their marks.
        readings, marks = events.readings[meters], []
        weights = random.random(len(meters)) * (np.abs(readings) > FLOW * np.sqrt(normal.covariance.variances))
        for block in np.array_split(events.moves, 1 + len(events.moves) * len(meters) // BLOCK_NUMBERS):
            white = whiten(moves := np.nan_to_num(block[:, meters]))
            strengths.append(self._strengths(moves, white))
            marks.append(emptied(moves, readings) @ weights)
            small = white @ sketch
            directions.append((small / (np.linalg.norm(small, axis=1, keepdims=True) + 1e-300)).astype(np.float32))
        self._marks = np.concatenate(marks)
        self.strengths, self._directions = np.vstack(strengths), np.vstack(directions)

    def strengths_of(self, moves: Floats) -> Floats:
        """Those of other moves, which have a column for each of these meters."""
        blocks = np.array_split(np.nan_to_num(moves), 1 + moves.size // BLOCK_NUMBERS)
        return np.vstack([self._strengths(block, self._whiten(block)) for block in blocks])

    def _strengths(self, moves: Floats, white: Floats) -> Floats:
        whiten = self._whiten
        by_channel = np.abs(whiten.transposed(white)) / np.sqrt(whiten.precisions), np.abs(moves) / self._spreads
        largest = [one.max(axis=1, initial=0) for one in by_channel]
        return np.column_stack([np.linalg.norm(white, axis=1), *largest]) + 1e-30

    def groups(self, sizes: Floats) -> Iterator[tuple[Integers, Floats, Flags]]:
        """For each set of rivals, with a row for each at its size: the cosines, and which others it may pass for."""
        for rows in self._events.rivals():
            cosines, strengths = (
                self._directions[rows] @ self._directions[rows].T,
                self.strengths[rows, 0] * sizes[rows],
            )
            np.fill_diagonal(cosines, 2)
            alike = separation(strengths[:, None].astype(np.float32) ** 2, cosines) < 1
            if self._events.table["kind"].iat[rows[0]] == KINDS[TRIP]:
                reach = np.sqrt(-2 * np.log(LEAST_ODDS) * TEMPERING)
                alike &= (strengths[:, None] < TRIP_RATIO * strengths + reach) & (
                    strengths < TRIP_RATIO * strengths[:, None] + reach
                )
                alike &= np.abs(self._marks[rows, None] - self._marks[rows]) < 1e-9
            yield rows, cosines, alike


def separation(energies: Floats, cosines: Floats) -> Floats:
    """For an event of this χ², and a rival's signature at this angle to its own: under 1, the rival is in its group."""
    limits = -2 * np.log(LEAST_ODDS) * (TEMPERING + COMMON_ERROR**2 * energies)
    return (energies / limits).astype(cosines.dtype) * (1 - np.clip(cosines, 0, 1) ** 2)
