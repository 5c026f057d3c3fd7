"""The healthy grid as plain numbers: points, branches, switches and devices, in per unit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gridsentry.base.arrays import Complexes, Flags, Floats, Integers


class Branches(NamedTuple):
    """Two-ports, with a row each. A three-winding transformer is three, which share its name."""

    elements: tuple[str, ...]
    # What channels call each end, such as ("from", "to"); empty for an end that has no meter.
    sides: tuple[tuple[str, str], ...]
    points: Integers
    # End currents are this 2 by 2 matrix times end voltages.
    admittances: Complexes
    # By how much the second end lags the first without load, in radians.
    shifts: Floats
    in_service: Flags


class Switch(NamedTuple):
    """Joins two `points`, or else connects `ends` of branches, each a pair of branch and side."""

    element: str
    closed: bool
    points: tuple[int, int] | None = None
    ends: tuple[tuple[int, int], ...] = ()


class TapChanger(NamedTuple):
    """The admittances of a transformer's `branches` at each of a range of tap positions."""

    branches: Integers
    positions: Floats
    admittances: Complexes


class Regulator(NamedTuple):
    """A unit holds this magnitude as long as that takes a reactive power between the two limits."""

    vm_pu: float
    least: float
    most: float


class Device(NamedTuple):
    """Something at a bus that draws or feeds power."""

    element: str
    point: int
    in_service: bool
    # "load", "generator", "shunt", "slack", or "converter" for what the bus's own meters leave out.
    role: str
    # Nominal power fed into the grid; for a shunt, at 1 pu and for each of its `steps`.
    power: complex = 0j
    steps: float = 1.0
    # The magnitude that it holds, if any, and a slack's angle.
    vm_pu: float = np.nan
    va_radian: float = np.nan
    # Under a distributed slack: its weight in making up what the grid lacks.
    participation: float = 0.0
    # Where reactive limits are enforced. At a limit in the nominal power flow, it has no `vm_pu`.
    regulator: Regulator | None = None


@dataclass(frozen=True, eq=False)
class GridModel:
    """What a monitor may know of the grid. Build one with `gridsentry.controllers.grid_model(net)`.

    A point is a bus, in the order of `buses`, or after those a transformer's star point. Switches are kept
    apart, so that `gridsentry.grid.network.connect` can follow status channels.
    """

    base_mva: float
    buses: Integers
    base_kv: Floats
    point_in_service: Flags
    branches: Branches
    switches: tuple[Switch, ...]
    # By status channel, such as "trafo.0.tap2_pos".
    tap_changers: Mapping[str, TapChanger]
    devices: tuple[Device, ...]
    # What the user calls each bus, if anything.
    names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        tables = [part for changer in self.tap_changers.values() for part in changer]
        for part in (self.buses, self.base_kv, self.point_in_service, *self.branches, *tables):
            if isinstance(part, np.ndarray):
                part.setflags(write=False)

    def __deepcopy__(self, memo: object) -> GridModel:
        return self

    def __repr__(self) -> str:
        return f"GridModel({len(self.buses)} buses, {len(self.branches.elements)} branches)"

    @property
    def is_line(self) -> Flags:
        return np.array([element.startswith("line.") for element in self.branches.elements], bool)


def pi_admittances(series: Complexes | complex, start: Complexes | complex, end: Complexes | complex) -> Complexes:
    """The 2 by 2 matrices of pi sections, from the series impedance and each end's shunt admittance."""
    through = 1 / np.asarray(series)
    return np.array([through + start, -through, -through, through + end]).T.reshape(*through.shape, 2, 2)


def line_constants(admittances: Complexes) -> tuple[Complexes, Complexes]:
    """The series impedance and whole shunt admittance of lines, from their 2 by 2 matrices."""
    return -1 / admittances[..., 0, 1], 2 * (admittances[..., 0, 0] + admittances[..., 0, 1])


def scale_impedances(admittances: Complexes, resistance: Floats | float, reactance: Floats | float) -> Complexes:
    """The matrices of lines whose resistance and reactance are multiplied by these factors."""
    series, shunt = line_constants(admittances)
    return pi_admittances(series.real * resistance + 1j * series.imag * reactance, shunt / 2, shunt / 2)
