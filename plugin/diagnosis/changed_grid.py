"""The rows' values and derivatives on a grid with changes."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
from scipy import sparse

from gridsentry.base.arrays import Flags, Floats
from gridsentry.diagnosis.changes import BRANCH_KINDS, OFFSET_KINDS, Change, Kind
from gridsentry.grid.equations import Equations

# For derivatives by differences; parameters are of order one or less.
NUDGE = 1e-6


class ChangedGrid:
    """h(x, θ), where θ is all the changes' parameters in turn. The first `meter_count` rows are meters."""

    def __init__(self, healthy: Equations, meter_count: int, changes: Sequence[Change], supplied: Flags):
        self._healthy, self._meter_count, self._supplied = healthy, meter_count, supplied
        self.slices = [slice(*span) for span in pairwise([0, *accumulate(len(c.values) for c in changes)])]
        parts = list(zip(changes, self.slices, strict=True))
        self._branches = [(change, part) for change, part in parts if change.kind in BRANCH_KINDS]
        self._attacks = [(change, part) for change, part in parts if change.kind == Kind.ATTACK]
        self._offsets = [
            (list(change.rows), part) for change, part in parts if change.kind in OFFSET_KINDS and change.rows
        ]

    def equations(self, parameters: Floats) -> Equations:
        if not self._branches:
            return self._healthy
        admittances = self._healthy.admittances * self._supplied[self._healthy.network.ends][:, :, None]
        for change, part in self._branches:
            admittances[change.number] = change.altered(admittances[change.number], parameters[part])
        return self._healthy.with_admittances(admittances)

    def apparent(self, state: Floats, parameters: Floats) -> Floats:
        """The state that attacked meters show."""
        shift = np.zeros((2, len(state) // 2))
        for change, part in self._attacks:
            shift[:, change.number] += parameters[part]
        return self._healthy.shifted(state, shift.ravel())

    def values(self, state: Floats, parameters: Floats) -> Floats:
        equations = self.equations(parameters)
        values = equations.values(state)
        if self._attacks:
            meters = slice(self._meter_count)
            values[meters] = equations.values(self.apparent(state, parameters))[meters]
        for rows, part in self._offsets:
            # A meter reads more than the state gives; a node feeds in more than its forecast.
            values[rows] += parameters[part] if rows[0] < self._meter_count else -parameters[part]
        return values

    def jacobian(self, state: Floats, parameters: Floats) -> sparse.csr_array:
        equations = self.equations(parameters)
        jacobian = equations.jacobian(state)
        if self._attacks:
            meters = slice(jacobian.indptr[self._meter_count])
            jacobian.data[meters] = equations.jacobian(self.apparent(state, parameters)).data[meters]
        return jacobian

    def columns(self, state: Floats, parameters: Floats, values: Floats) -> Floats:
        """dh/dθ, given the `values` at this point."""
        columns = np.zeros((len(values), len(parameters)), order="F")
        for rows, part in self._offsets:
            columns[rows, range(part.start, part.stop)] = 1 if rows[0] < self._meter_count else -1
        for change, part in self._branches + self._attacks:
            for index in range(part.start, part.stop) if not change.rows else ():
                nudged = parameters.copy()
                nudged[index] += NUDGE
                columns[:, index] = (self.values(state, nudged) - values) / NUDGE
        return columns
