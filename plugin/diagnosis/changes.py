"""The ways in which a grid can differ from its model, each with a few parameters that are fitted."""

from __future__ import annotations

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from gridsentry.base.arrays import Complexes, Floats
from gridsentry.grid.faulted_line import faulted_line
from gridsentry.grid.model import line_constants, pi_admittances, scale_impedances


class Kind(IntEnum):
    """With what a change's `number` counts, and its parameters, in per unit and radians."""

    INJECTION = 0  # node: the P and Q that it feeds in besides; P alone where it holds its voltage
    METER = 1  # row: offset
    TRIP = 2  # branch, which opens; or a tie, which closes: none
    HEAT = 3  # line: the rise of resistance, as a share
    FAULT = 4  # line: the conductance, as it divides between the two ends
    ATTACK = 5  # node: the angle and magnitude that the meters are made to add
    VOLTAGE = 6  # node that held its voltage: offsets of its two set points
    BRANCH = 7  # branch: any extra admittance at each end
    REDISPATCH = 8  # node: the output that its units take over from another node's, or from the slack


PARAMETERS = {Kind.TRIP: 0, Kind.HEAT: 1, Kind.FAULT: 2, Kind.ATTACK: 2, Kind.BRANCH: 4}
# These last only while their branch is closed.
DEFECTS = (Kind.HEAT, Kind.FAULT, Kind.BRANCH)
BRANCH_KINDS = (Kind.TRIP, *DEFECTS)


class Change(NamedTuple):
    kind: Kind
    number: int
    # The rows that it offsets, a parameter for each. A redispatch's two rows share one, with opposite signs.
    rows: tuple[int, ...] = ()

    @property
    def parameters(self) -> int:
        return 1 if self.kind == Kind.REDISPATCH else PARAMETERS.get(self.kind, len(self.rows))

    def altered(self, healthy: Complexes, sizes: Floats) -> Complexes:
        """The branch's matrix under this change."""
        if self.kind == Kind.TRIP or not healthy[0, 1]:
            return np.zeros_like(healthy)
        if self.kind == Kind.HEAT:
            return scale_impedances(healthy, 1 + sizes[0], 1.0)
        if self.kind == Kind.BRANCH:
            return healthy + np.diag(sizes[:2] + 1j * sizes[2:])
        # What no fault on the line can give, such as a negative share from noise, is added at the ends.
        inside = np.maximum(sizes, 0)
        impedance, admittance = map(complex, line_constants(healthy))
        faulted = faulted_line(impedance, admittance, fault_position(sizes), inside.sum())
        return pi_admittances(*faulted) + np.diag(sizes - inside)


# The changes of a hypothesis, each with its parameters.
Sizes = dict[Change, Floats]


def fault_position(sizes: Floats) -> float:
    near, far = np.maximum(sizes, 0)
    return float(far / (near + far)) if far else 0.0


def tripped_branches(changes: Iterable[Change]) -> frozenset[int]:
    return frozenset(change.number for change in changes if change.kind == Kind.TRIP)
