"""The ways in which a grid can differ from its model, each with a few parameters that are fitted."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from gridsentry.base.arrays import Complexes, Floats
from gridsentry.grid.faulted_line import faulted_line
from gridsentry.grid.model import line_constants, pi_admittances, scale_impedances


class Kind(IntEnum):
    """With what a change's `number` counts, and its parameters, in per unit and radians."""

    INJECTION = 0  # node: its set points' offsets
    ATTACK = 1  # node: the angle and magnitude that the meters are made to add
    FAULT = 2  # branch: conductance, position
    METER = 3  # row: offset
    TRIP = 4  # branch: none; or, if it islands loads, the error in what they were thought to draw
    HEAT = 5  # branch: the rise of resistance, as a share
    UNIT = 6  # node whose voltage is no longer held: offsets of P and of the magnitude
    BRANCH = 7  # branch: any extra admittance at each end
    UNEXPLAINED = 8  # none; its rows are left out


# What each must take off χ² to be believed: about 6 a parameter, less for the common and more for the vague.
PENALTIES = {
    Kind.INJECTION: 6.0,
    Kind.ATTACK: 14.0,
    Kind.FAULT: 12.0,
    Kind.METER: 7.0,
    Kind.TRIP: 7.0,
    Kind.HEAT: 8.0,
    Kind.UNIT: 16.0,
    Kind.BRANCH: 45.0,
    Kind.UNEXPLAINED: 0.0,
}
# The same for a known change that ends, which is likelier than anything new, or that takes another size;
# and the extra for a change that keeps moving.
END_PENALTY, RESIZE_PENALTY, MOVING_PENALTY = -15.0, 1.0, 3.0
# A free parameter's prior standard deviation: no limit, except where a fit would otherwise run wild.
UNLIMITED = 1e6
SPANS = {Kind.FAULT: (UNLIMITED, 1.0), Kind.HEAT: (100.0,)}
# A rise of resistance beyond this share costs this much χ² for each factor of e.
USUAL_HEAT, EXTREME_HEAT = 2.0, 6.0
# A load that is nearly all reactive costs this much, so that it loses a tie with an attack on a magnitude.
REACTIVE_LOAD = 10.0
OFFSET_KINDS = (Kind.INJECTION, Kind.METER, Kind.UNIT, Kind.TRIP)
BRANCH_KINDS = (Kind.FAULT, Kind.TRIP, Kind.HEAT, Kind.BRANCH)


@dataclass(frozen=True, eq=False)
class Change:
    kind: Kind
    number: int
    values: Floats
    # The rows that it offsets, or that it leaves out.
    rows: tuple[int, ...] = ()
    # Rival explanations of one alarm share a case.
    case: int = -1
    # For this many more steps the parameters are fitted afresh; after that they are averaged.
    free_steps: int = 1
    moving: bool = False
    covariance: Floats | None = None
    # How the forecast would differ with other parameters, since it has followed the data under these.
    echo: Floats | None = None
    # The χ² that speaks for it outside the fit, as silent meters do for a trip.
    support: float = 0.0
    # The state before it.
    origin: Floats | None = None
    # The prior standard deviations of free parameters, if not those of its kind.
    spans: tuple[float, ...] = ()
    # Its χ² against zero, now and at most; the steps for which it has been faint, and has not been free.
    strength: float = np.inf
    peak: float = 0.0
    faint_steps: int = 0
    # A CUSUM of the χ² by which the latest steps prefer no change to this one.
    doubt: float = 0.0
    steady_steps: int = 0

    def freed(self, steps: int) -> Change:
        return replace(self, free_steps=steps, moving=self.moving or steps > 1, faint_steps=0, doubt=0.0)

    @property
    def free(self) -> bool:
        """Whether the parameters are fitted afresh at this step. Those of a node that lost its unit always are."""
        return self.free_steps > 0 or self.kind == Kind.UNIT

    def information(self) -> Floats:
        """The inverse covariance of what is known of the parameters before a step."""
        if self.covariance is None or self.free:
            return np.diag(np.array(self.spans or SPANS.get(self.kind, (UNLIMITED,) * len(self.values))) ** -2.0)
        return np.linalg.inv(self.covariance)

    def significance(self, values: Floats, covariance: Floats) -> float:
        """The χ² of these sizes against zero. A fault's position is no size."""
        sizes = slice(1 if self.kind == Kind.FAULT else None)
        return float(values[sizes] @ np.linalg.solve(covariance[sizes, sizes], values[sizes]))

    @property
    def implausibility(self) -> float:
        """The χ² that it would cost to make the parameters physical: no negative fault, none off its line."""
        if self.kind == Kind.INJECTION and len(self.values) == 2:
            return REACTIVE_LOAD * bool(abs(self.values[1]) > 3 * abs(self.values[0]))
        if self.covariance is None or self.kind not in (Kind.FAULT, Kind.HEAT):
            return 0.0
        allowed = np.clip(self.values, 0, [np.inf, 1][: len(self.values)])
        extreme = EXTREME_HEAT * np.log(max(allowed[0] / USUAL_HEAT, 1)) if self.kind == Kind.HEAT else 0
        return float(np.max((self.values - allowed) ** 2 / np.diag(self.covariance)) + extreme)

    def altered(self, healthy: Complexes, values: Floats) -> Complexes:
        """The branch's matrix under this change."""
        if self.kind == Kind.TRIP or not healthy[0, 1]:
            return np.zeros_like(healthy)
        if self.kind == Kind.HEAT:
            return scale_impedances(healthy, 1 + values[0], 1.0)
        if self.kind == Kind.FAULT:
            impedance, admittance = map(complex, line_constants(healthy))
            return pi_admittances(*faulted_line(impedance, admittance, values[1], values[0]))
        return healthy + np.diag(values[:2] + 1j * values[2:])


def tripped_branches(changes: Iterable[Change]) -> set[int]:
    return {change.number for change in changes if change.kind == Kind.TRIP}
