"""What a list of voltages, powers and currents should read in a given state, and the derivatives of that."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gridsentry.base.arrays import Complexes, Floats, Integers, wrapped
from gridsentry.grid.network import Network
from gridsentry.grid.power import PowerEquations

# A current's magnitude has a kink at zero, round which iterations would swing. Its slope fades out below this
# share of a typical load.
SMALL_FLOW = 0.03


class Quantity(IntEnum):
    ANGLE = 0
    MAGNITUDE = 1
    ACTIVE = 2
    REACTIVE = 3
    CURRENT = 4


class Place(IntEnum):
    # A node's voltage, or the power that it sends into its branches.
    NODE = 0
    # The power that a node's loads and generators feed in: that, and what its shunts draw.
    DEVICES = 1
    # A branch end, numbered twice the branch plus the side.
    END = 2


class Row(NamedTuple):
    quantity: Quantity
    place: Place
    number: int


def phasors(state: Floats) -> Complexes:
    half = len(state) // 2
    return state[half:] * np.exp(1j * state[:half])


class Equations:
    """The function h(x) of state estimation, for `rows`, in per unit and radians."""

    def __init__(self, network: Network, rows: Sequence[Row]) -> None:
        self.network, self.rows = network, tuple(rows)
        self.quantities, self.places, self.numbers = np.array(rows, int).reshape(-1, 3).T
        size, ends = network.size, network.ends.ravel()
        self.angle_rows = np.flatnonzero(self.quantities == Quantity.ANGLE)
        self._direct = np.flatnonzero(self.quantities <= Quantity.MAGNITUDE)
        self._direct_states = self.numbers[self._direct] + size * self.quantities[self._direct]
        self._flows = np.flatnonzero(self.quantities > Quantity.MAGNITUDE)
        # Terminals are numbered by place: nodes, nodes again, and branch ends.
        wanted = size * self.places + self.numbers
        nodes = np.concatenate([np.arange(size), np.arange(size), ends])
        self.nodes = nodes[wanted]
        used, self._terminals = np.unique(wanted[self._flows], return_inverse=True)
        each = np.arange(len(ends))
        self._gather = sparse.csr_array(
            (
                np.ones(3 * len(ends)),
                (np.concatenate([ends, size + ends, 2 * size + each]), np.tile(each, 3)),
            ),
            shape=(len(nodes), len(ends)),
        )[used]
        self._build_power(nodes[used], (used >= size) & (used < 2 * size))
        self._build_pattern()
        kinds = self.quantities[self._flows]
        self._parts = np.where(kinds == Quantity.REACTIVE, -1j, 1)
        self._currents = np.flatnonzero(kinds == Quantity.CURRENT)
        self._current_rows = self._flows[self._currents]
        # Where each row lies in the state followed by the terminals' powers as real and imaginary parts.
        self._source = np.empty(len(rows), int)
        self._source[self._direct] = self._direct_states
        self._source[self._flows] = 2 * size + 2 * self._terminals + (kinds == Quantity.REACTIVE)

    def _build_power(self, nodes: np.ndarray, with_shunts: np.ndarray) -> None:
        """Lay out the terminals' admittances so that other branch matrices can be filled in at once."""
        network, links = self.network, self._gather.tocoo()
        terminals = np.repeat(links.row, 2).astype(int)
        columns = network.ends[links.col // 2].ravel()
        shape = (len(nodes), network.size)
        self._power = PowerEquations(sparse.coo_array((np.zeros(len(columns)), (terminals, columns)), shape), nodes)
        keys = self._power.rows * network.size + self._power.columns
        entries = np.searchsorted(keys, terminals * network.size + columns)
        cells = (2 * links.col[:, None] + np.arange(2)).ravel()
        self._fill = sparse.csr_array(
            (np.ones(len(cells), complex), (entries, cells)), shape=(len(keys), network.admittances.size)
        )
        own = (self._power.columns == nodes[self._power.rows]) & with_shunts[self._power.rows]
        self._shunts = own * -np.conj(network.nominal("shunt"))[self._power.columns]
        self._set_admittances(network.admittances)

    def _build_pattern(self) -> None:
        pattern = self._power.admittance
        numbered = sparse.csr_array((np.arange(1, pattern.nnz + 1), pattern.indices, pattern.indptr), pattern.shape)
        picked = numbered[self._terminals].tocoo()
        self._entries, self._entry_flows = picked.data - 1, picked.row
        self._own_entries = picked.col == self.nodes[self._flows][picked.row]
        rows = np.concatenate([self._flows[picked.row], self._flows[picked.row], self._direct])
        columns = np.concatenate([picked.col, self.network.size + picked.col, self._direct_states])
        shape = (len(self.rows), 2 * self.network.size)
        self._pattern = sparse.csr_array((np.arange(len(rows)), (rows, columns)), shape=shape)

    def _set_admittances(self, admittances: Complexes) -> None:
        self.admittances = admittances
        self._power = copy(self._power)
        self._power.admittance = copy(self._power.admittance)
        self._power.admittance.data = self._fill @ admittances.ravel() + self._shunts
        self._transposed: sparse.csc_array | None = None

    def with_admittances(self, admittances: Complexes) -> Equations:
        """The same rows on a grid whose branches have other matrices."""
        changed = copy(self)
        changed._set_admittances(admittances)
        return changed

    def shifted(self, state: Floats, shift: Floats) -> Floats:
        """Add to a state. Star points follow their windings' buses, since no power can enter there."""
        network, moved = self.network, state + shift
        if len(network.star_ends):
            branches, sides = np.divmod(network.star_ends, 2)
            stars, others = network.ends[branches, sides], network.ends[branches, 1 - sides]
            own, pushed = np.zeros((2, network.size), complex)
            np.add.at(own, stars, self.admittances[branches, sides, sides])
            change = (phasors(moved) - phasors(state))[others]
            np.add.at(pushed, stars, self.admittances[branches, sides, 1 - sides] * change)
            ratios = 1 - np.divide(pushed, own * phasors(state), out=np.zeros_like(own), where=own != 0)
            moved[: network.size] += np.angle(ratios)
            moved[network.size :] *= np.abs(ratios)
        return moved

    def values(self, state: Floats) -> Floats:
        return self._values(state, self._power.power(phasors(state)))

    def values_of_many(self, states: Floats, voltages: Complexes | None = None) -> Floats:
        """A column of values for each column of `states`, whose phasors may be at hand as `voltages`."""
        power = self._power.power(phasors(states) if voltages is None else voltages)
        parts = np.stack([power.real, power.imag], axis=1).reshape(-1, states.shape[1])
        return self._picked(states, power, parts)

    def _values(self, state: Floats, power: Complexes) -> Floats:
        return self._picked(state, power, power.view(float))

    def _picked(self, state: Floats, power: Complexes, parts: Floats) -> Floats:
        values = np.concatenate([state, parts])[self._source]
        if len(self._currents):
            magnitudes = state[self.network.size + self.nodes[self._current_rows]]
            values[self._current_rows] = np.abs(power[self._terminals[self._currents]] / magnitudes)
        return values

    def difference(self, readings: Floats, values: Floats) -> Floats:
        """Readings less values, with angles taken the short way round."""
        residuals = readings - values
        residuals[self.angle_rows] = wrapped(residuals[self.angle_rows], 2 * np.pi)
        return residuals

    def _slopes(self, voltage: Complexes) -> tuple[Complexes, Floats]:
        """Each flow row changes by Re(first · dS) + second · d|V| at its terminal."""
        by_power, by_magnitude = self._parts, np.zeros(len(self._parts))
        if len(self._currents):
            power = self._power.power(voltage)[self._terminals[self._currents]]
            magnitudes = np.abs(voltage[self.nodes[self._current_rows]])
            by_power = by_power.copy()
            sizes = np.maximum(np.abs(power), SMALL_FLOW * self.network.typical_power)
            by_power[self._currents] = np.conj(power) / (sizes * magnitudes)
            by_magnitude[self._currents] = -np.abs(power) / magnitudes**2
        return by_power, by_magnitude

    def jacobian(self, state: Floats) -> sparse.csr_array:
        """H, always with the same pattern."""
        voltage = phasors(state)
        by_angle, by_magnitude = self._power.derivatives(voltage)
        slopes, own = (part[self._entry_flows] for part in self._slopes(voltage))
        entries = [
            (slopes * by_angle[self._entries]).real,
            (slopes * by_magnitude[self._entries]).real + own * self._own_entries,
            np.ones(len(self._direct)),
        ]
        jacobian = copy(self._pattern)
        jacobian.data = np.concatenate(entries)[self._pattern.data]
        return jacobian

    def descent(self, state: Floats, readings: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Return the residuals r and Hᵀ W r. Without currents, H is never formed."""
        if len(self._currents):
            residuals = self.difference(readings, self.values(state))
            return residuals, (weights * residuals) @ self.jacobian(state)
        size, nodes = self.network.size, self._power.nodes
        if self._transposed is None:
            self._transposed = self._power.admittance.T
        voltage = phasors(state)
        power = self._power.power(voltage)
        residuals = self.difference(readings, self._values(state, power))
        pulls: np.ndarray = np.bincount(self._source, weights * residuals, 2 * size + 2 * len(power))
        gradient, conjugates = pulls[: 2 * size], np.conj(pulls[2 * size :].view(complex))
        # dS = S dV/V at the terminal's node + V conj(Y dV), with dV/V = j d(angle) + d|V|/|V|.
        near = conjugates * power
        far = voltage * (self._transposed @ np.conj(conjugates * voltage[nodes]))
        gradient[:size] -= far.imag + np.bincount(nodes, near.imag, size)
        gradient[size:] += (far.real + np.bincount(nodes, near.real, size)) / state[size:]
        return residuals, gradient

    def flow_response(self, state: Floats, branches: Integers, powers: Complexes) -> sparse.csr_array:
        """How the rows change if a branch's two ends draw `powers` more: a column for each of `branches`."""
        ends = (2 * branches[:, None] + np.arange(2)).ravel()
        cases = np.repeat(np.arange(len(branches)), 2)
        extra = sparse.csr_array((powers.ravel(), (ends, cases)), shape=(self.network.ends.size, len(branches)))
        return sparse.csr_array((self.end_response(state) @ extra).real)

    def end_response(self, state: Floats) -> sparse.csr_array:
        """The rows change by the real part of this matrix times the extra power that each branch end draws."""
        slopes = self._slopes(phasors(state))[0]
        shape = (len(self.rows), self._gather.shape[0])
        return sparse.csr_array((slopes, (self._flows, self._terminals)), shape=shape) @ self._gather


def heating_powers(network: Network, admittances: Complexes, state: Floats) -> Complexes:
    """The derivatives of `end_powers` by the logarithm of each line's resistance."""
    through = -admittances[:, 0, 1]
    resistances = np.divide(1, through, out=np.zeros_like(through), where=through != 0).real
    # d(1/z) = -dz/z²
    return end_powers(network, (-resistances * through**2)[:, None, None] * np.array([[1, -1], [-1, 1]]), state)


def end_powers(network: Network, admittances: Complexes, state: Floats) -> Complexes:
    """The power into both ends of every branch, were their matrices `admittances`."""
    voltage = phasors(state)[network.ends]
    return voltage * np.conj(np.einsum("bij,bj->bi", admittances, voltage))
