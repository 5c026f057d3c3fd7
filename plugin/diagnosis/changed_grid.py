"""The rows' values and derivatives on a grid with changes."""

from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from scipy import sparse

from gridsentry.base.arrays import Complexes, Flags, Floats
from gridsentry.diagnosis.changes import BRANCH_KINDS, Change, Kind, Sizes, tripped_branches
from gridsentry.grid.equations import Equations, Quantity, end_powers
from gridsentry.grid.estimator import live_rows

# For derivatives by differences; parameters are of order one or less.
NUDGE = 1e-6


class ChangedGrid:
    """h(x, θ), where θ is all the changes' parameters in turn. The rows are the meters, then the set points."""

    def __init__(self, healthy: Equations, changes: Iterable[Change] = ()) -> None:
        self.healthy, self.changes = healthy, tuple(changes)
        network = healthy.network
        self.meters = len(healthy.rows) - 2 * network.size
        bounds = pairwise([0, *accumulate(change.parameters for change in self.changes)])
        self.parts = {change: slice(*span) for change, span in zip(self.changes, bounds, strict=True)}
        self._branches = [change for change in self.changes if change.kind in BRANCH_KINDS]
        self._attacks = [change for change in self.changes if change.kind == Kind.ATTACK]
        self.closed, self.supplied = network.closed, network.supplied
        if tripped := tripped_branches(self.changes):
            self.closed = network.closed.copy()
            self.closed[list(tripped)] ^= True
            self.supplied = network.supplied_through(self.closed)
            self.closed &= self.supplied[network.ends[:, 0]]
        # A node without supply has no angle and no set points, and its voltage meters read zero.
        self.live = live_rows(healthy, self.supplied)
        self.dark = np.flatnonzero(
            ~self.live[: self.meters] & (healthy.quantities[: self.meters] == Quantity.MAGNITUDE)
        )
        self.live[self.dark] = True
        self._latest = np.zeros(0), healthy

    @cached_property
    def transferred(self) -> Flags:
        """The nodes that have their supply only through a tie that has closed."""
        network = self.healthy.network
        if not self.closed[network.ties].any():
            return np.zeros(network.size, bool)
        return self.supplied & ~network.supplied_through(self.closed & network.closed)

    def parameters(self, sizes: Sizes) -> Floats:
        """θ, with zeros for the changes that `sizes` lacks."""
        return np.concatenate([[], *(sizes.get(change, np.zeros(change.parameters)) for change in self.changes)])

    def sizes(self, parameters: Floats) -> Sizes:
        return {change: parameters[part] for change, part in self.parts.items()}

    def equations(self, parameters: Floats) -> Equations:
        if not self._branches:
            return self.healthy
        own = np.concatenate([[1], *(parameters[self.parts[change]] for change in self._branches)])
        if not np.array_equal(own, self._latest[0]):
            network = self.healthy.network
            admittances = self.healthy.admittances * self.supplied[network.ends][:, :, None]
            for change in self._branches:
                branch = change.number
                if change.kind == Kind.TRIP and self.closed[branch]:
                    admittances[branch] = network.model.branches.admittances[branch]
                else:
                    admittances[branch] = change.altered(admittances[branch], parameters[self.parts[change]])
            self._latest = own, self.healthy.with_admittances(admittances)
        return self._latest[1]

    def injections(self, state: Floats, parameters: Floats) -> Complexes:
        """What each node sends into its branches."""
        network = self.healthy.network
        sent = np.zeros(network.size, complex)
        np.add.at(sent, network.ends, end_powers(network, self.equations(parameters).admittances, state))
        return sent

    def apparent(self, state: Floats, parameters: Floats) -> Floats:
        """The state that attacked meters show."""
        shift = np.zeros((2, len(state) // 2))
        for change in self._attacks:
            shift[:, change.number] += parameters[self.parts[change]]
        return self.healthy.shifted(state, shift.ravel())

    def values(self, state: Floats, parameters: Floats) -> Floats:
        equations = self.equations(parameters)
        values = equations.values(state)
        if self._attacks:
            values[: self.meters] = equations.values(self.apparent(state, parameters))[: self.meters]
        values[self.dark] = 0
        for change, part in self.parts.items():
            if change.rows:
                values[list(change.rows)] += offset_signs(change, self.meters) * parameters[part]
        return values

    def jacobian(self, state: Floats, parameters: Floats) -> sparse.csr_array:
        equations = self.equations(parameters)
        jacobian = equations.jacobian(state)
        if self._attacks:
            meters = slice(jacobian.indptr[self.meters])
            jacobian.data[meters] = equations.jacobian(self.apparent(state, parameters)).data[meters]
        jacobian.data[jacobian.indptr[self.dark]] = 0
        return jacobian

    def columns(self, state: Floats, parameters: Floats) -> Floats:
        """dh/dθ."""
        columns = np.zeros((len(self.live), len(parameters)), order="F")
        values = self.values(state, parameters) if len(parameters) else np.zeros(0)
        for index, nudge in enumerate(NUDGE * np.eye(len(parameters))):
            columns[:, index] = (self.values(state, parameters + nudge) - values) / NUDGE
        return columns

    def revived(self, state: Floats, before: "ChangedGrid") -> Floats:
        """A state for this grid from one of the grid `before`. Nodes that are supplied again follow their feeder."""
        network, back = self.healthy.network, self.supplied & ~before.supplied
        edges = network.ends[self.closed & (back[network.ends].sum(axis=1) == 1)]
        if not len(edges):
            return state
        state, flat = state.reshape(2, -1).copy(), network.flat_state().reshape(2, -1)
        islands = network.islands(self.closed & back[network.ends].all(axis=1))
        for edge in edges:
            inner, outer = edge if back[edge[0]] else edge[::-1]
            shift = state[:, outer] - flat[:, outer] - state[:, inner] + flat[:, inner]
            state[:, islands == islands[inner]] += shift[:, None]
        return state.ravel()


def offset_signs(change: Change, meters: int) -> Floats:
    """A meter reads more than the state gives. A node feeds in more than its set point, which is then less."""
    signs = np.full(len(change.rows), 1.0 if change.rows[0] < meters else -1.0)
    if change.kind == Kind.REDISPATCH:
        signs[1:] = 1
    return signs
