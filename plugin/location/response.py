"""What a grid must say about itself, so that the signature of any event can be put together."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from gridsentry.base.arrays import Complexes, Flags, Floats, Integers
from gridsentry.location.outline import Outline

# How a power that is drawn between two phases shows on each of them.
_BETWEEN = np.exp(1j * np.pi / 6 * np.array([-1, 1, 0])) * [1, 1, 0] / np.sqrt(3)
BETWEEN_PHASES = {"ab": _BETWEEN, "bc": np.roll(_BETWEEN, 1), "ac": np.roll(_BETWEEN, 2)}


class OperatingPoint(NamedTuple):
    # The meters' readings, NaN for one of which the grid knows nothing.
    readings: Floats
    # The power in MVA into each branch, with the axes branch, end and phase.
    flows: Complexes
    # For each bus, whether power can be drawn between a phase and the ground.
    grounded: Flags
    # The share of the nominal powers at which all this holds.
    level: float = 1.0
    # Laid out as `flows`: what doubling a line's resistance adds to them at these voltages, if the grid can say.
    heating: Complexes | None = None


class Response(Protocol):
    """How some meters answer to changes in a grid whose switches stand as they do."""

    # One search covers at most so many, since each may take power flows.
    most_buses: int

    @property
    def outline(self) -> Outline: ...

    @property
    def point(self) -> OperatingPoint:
        """Raises an InputError if the grid has no solution."""

    def to_power(self, buses: Integers) -> Complexes:
        """With the axes bus, phase and meter: the move for 1 MW more drawn, and j times that for 1 Mvar.

        The power is drawn unmetered, so it does not show in the bus's own power, nor in a load's.
        """

    def to_outage(self, elements: Sequence[str], phases: str = "") -> tuple[Floats, Floats]:
        """A row of moves for the loss of each of these generators, branches in a mesh, or conductors of lines.

        It is NaN without a solution. Then their slopes: what they would gain if all loads and generators doubled.
        """


class Responses(Protocol):
    """A grid that can be asked."""

    def of(self, meters: Sequence[str], statuses: Mapping[str, float]) -> Response: ...
