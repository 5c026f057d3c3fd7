"""The healthy grid with one setting of its switches: its rows, and a step's readings laid out by them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gridsentry.audit import Audit
from gridsentry.base.arrays import Floats
from gridsentry.channels import SET_POINTS, is_set_point, parse_channel
from gridsentry.grid.bridges import bridges_of
from gridsentry.grid.equations import Equations, Place, Quantity
from gridsentry.grid.meters import FEEDING_TABLES
from gridsentry.grid.network import connect

# Even an exact model's linear algebra holds only to this share of a move.
LEAST_ERROR = 1e-3
# The audit gives the mean error that is left. A line that carried little in the baseline keeps more.
ERROR_MARGIN = 2.0
# Elsewhere than in a mesh, impedances move a power only by its losses, which are up to this share.
LOSS_SHARE = 0.2
# In per unit: a reading beyond this is as wrong as can be, and would swamp the arithmetic.
WILDEST = 1e5
# Moves of units are a redispatch if their sum is under this share of the largest.
BALANCED = 0.3
MOVED_LINES, REMEMBERED_TAPS = 8, 32
# The common factors that the model itself gives are the loads', the power stations' and the `sgen`'s.
NOMINAL_FACTORS, STATIONS = 3, 1


class Frame(NamedTuple):
    """A step's readings, NaN where missing, and the grid as its taps then stood.

    A set point's row reads what the statuses say of it, which is zero for most.
    """

    readings: Floats
    equations: Equations


class Layout:
    """Taps may move; other statuses need a new layout."""

    def __init__(self, audit: Audit, statuses: Mapping[str, float]) -> None:
        self._audit, self.estimator = audit, audit.setup.estimator(statuses)
        self.network, self.meters = self.estimator.network, self.estimator.meters
        self.points, self.equations = self.estimator.set_points, self.estimator.equations
        self.count, self.size = len(self.meters.rows), len(self.equations.rows)
        self.is_meter = np.arange(self.size) < self.count
        self.is_zero = self.of_set_points(self.points.is_zero)
        self._tapped = {tuple(statuses.values()): self.equations}
        quantities, places, numbers = np.array(self.meters.rows, int).reshape(-1, 3).T
        kinds = np.minimum(quantities, Quantity.ACTIVE)
        self._terminals = np.unique([kinds, places, numbers], axis=1, return_inverse=True)[1].ravel()
        # Impedances share out the flows in a mesh, and set the voltages. An angle has no gain, and any zero.
        radial = bridges_of(self.network, self.network.closed, np.zeros((1, self.network.size)))[0]
        is_meshed = (places == Place.END) & ~np.isin(numbers // 2, radial)
        is_shared, self._meshed_rows = is_meshed | (quantities == Quantity.MAGNITUDE), np.flatnonzero(is_meshed)
        errors = np.hypot(audit.gain_error, audit.impedance_error * np.where(is_shared, 1, LOSS_SHARE))
        self._errors = np.maximum(ERROR_MARGIN * errors, LEAST_ERROR) * (quantities != Quantity.ANGLE)
        self._wildest = WILDEST * max(self.network.typical_power, 1)
        self._scheduled, self._schedule = self._statuses_by_row()
        generators = [
            device for device in self.network.devices if device.element.startswith("gen.") and device.power.real
        ]
        nodes = np.unique(self.network.node_of_point[np.array([device.point for device in generators], int)])
        # The nodes of running units, whose output an operator may move.
        self.dispatchable = nodes[~self.network.slack[nodes]]

    def frame(self, values: Floats) -> Frame:
        """From a step's values as the audit has corrected them."""
        setup = self._audit.setup
        statuses = setup.named(values)
        if (taps := tuple(statuses.values())) not in self._tapped:
            self._tapped[taps] = self.equations.with_admittances(connect(self.network.model, statuses).admittances)
            if len(self._tapped) > REMEMBERED_TAPS:
                del self._tapped[next(iter(self._tapped))]
        readings = np.zeros(self.size)
        readings[: self.count] = self.meters.readings(values[: len(setup.meters)]).clip(-self._wildest, self._wildest)
        if self._scheduled:
            readings[self.count :] = self._schedule @ np.nan_to_num(values[len(values) - len(setup.statuses) :])
        return Frame(readings, self._tapped[taps])

    def lasting_variances(self, moves: Floats) -> Floats:
        """What errors of gains and impedances add for good to the meters' rows, when their readings move so far."""
        squares = np.bincount(self._terminals, moves[: self.count] ** 2)[self._terminals]
        return self._errors**2 * squares

    def impedance_errors(self, moves: Floats, state: Floats) -> tuple[Floats, Floats]:
        """Patterns, with their variances, for the lines whose flows have moved most.

        Such a line carries more or less than its model says, however well its neighbours' meters know the flow.
        """
        shifts, rows = np.zeros(len(self.network.ends)), self._meshed_rows
        np.maximum.at(
            shifts, self.equations.numbers[rows] // 2, np.bincount(self._terminals, moves**2)[self._terminals[rows]]
        )
        # Such a line may be one that the baseline could not calibrate.
        shifts *= (ERROR_MARGIN * self._audit.impedance_spread) ** 2
        lines = np.argsort(-shifts)[:MOVED_LINES]
        lines = lines[shifts[lines] > np.median(self.estimator.sigmas[rows] if len(rows) else 0) ** 2]
        if not len(lines):
            return np.zeros((self.size, 0)), np.zeros(0)
        powers = np.repeat([[1, -1], [1j, -1j]], len(lines), axis=0)
        return self.equations.flow_response(state, np.tile(lines, 2), powers).toarray(), np.tile(shifts[lines], 2)

    def of_set_points(self, values: np.ndarray) -> np.ndarray:
        """Pad the meters' rows with zeros."""
        return np.concatenate([np.zeros((self.count, *values.shape[1:]), values.dtype), values])

    def nominal_factors(self) -> Floats:
        """Loads move together, and so do power stations and `sgen`. Units with a status move as that says."""
        patterns = np.zeros((NOMINAL_FACTORS, self.network.size), complex)
        for device in self.network.devices:
            if device.role in ("load", "generator") and device.element not in self._scheduled:
                group = (device.role == "generator") + ("sgen" in device.element)
                patterns[group, self.network.node_of_point[device.point]] += device.power
        return self.of_set_points(np.array([self.points.of_power(pattern) for pattern in patterns]).T)

    def row_keys(self) -> list[Hashable]:
        """Names by which rows are known in another layout."""
        nodes = [tuple(buses) or node for node, buses in enumerate(self.network.buses_at)]
        return [*self.meters.sources, *((row.quantity, nodes[row.number]) for row in self.points.rows)]

    def _statuses_by_row(self) -> tuple[set[str], sparse.csr_array]:
        """The units whose active power is a status, and the matrix that gives the set points' rows their readings."""
        network, statuses = self.network, self._audit.setup.statuses
        nodes = {device.element: network.node_of_point[device.point] for device in network.devices}
        matrix, units = sparse.dok_array((2 * network.size, len(statuses))), set()
        for column, name in enumerate(statuses):
            if is_set_point(name) and (channel := parse_channel(name)) and channel.element in nodes:
                quantity = SET_POINTS[channel.quantity].column
                row = nodes[channel.element] + network.size * (quantity != "p_mw")
                if quantity == "vm_pu":
                    matrix[row, :] = 0
                    matrix[row, column] = 1
                elif self.points.is_power[row]:
                    matrix[row, column] = (1 if channel.table in FEEDING_TABLES else -1) / network.model.base_mva
                units.add(channel.element if quantity == "p_mw" else name)
        return units, matrix.tocsr()
