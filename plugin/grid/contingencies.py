"""The power flow of a grid model at its nominal loads, and how that moves under more demand or an outage."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu

from gridsentry.base.arrays import Complexes, Floats, Integers
from gridsentry.base.errors import InputError
from gridsentry.grid.equations import Equations, Place, Quantity, Row, phasors
from gridsentry.grid.gain import limited
from gridsentry.grid.network import Network
from gridsentry.grid.set_points import SetPoints

# The step that ends the iterations: in per unit and radians, and for an outage as a share of its first.
TOLERANCE, OUTAGE_TOLERANCE = 1e-9, 1e-3
MAX_ITERATIONS, OUTAGE_ITERATIONS = 40, 12
OUTAGES_AT_ONCE = 256
# An outage changes the equations by this many terms: P and Q at two ends.
TERMS = 4


class NominalFlow:
    """All powers are multiplied by `level`. A part of the grid without supply keeps its flat state."""

    def __init__(self, network: Network, level: float = 1.0) -> None:
        self._network, self._points = network, SetPoints(network)
        self._equations, self._live = Equations(network, self._points.rows), np.tile(network.supplied, 2)
        self.level, self.state = level, network.flat_state()
        self._targets = self._points.nominal * np.where(self._points.is_power, level, 1)
        for _ in range(MAX_ITERATIONS):
            mismatch = self._equations.difference(self._targets, self._equations.values(self.state))
            self._factors = self._factorised()
            step = self._factors.solve(mismatch * self._live)
            self.state = self.state + limited(step)
            if np.abs(step).max() < TOLERANCE:
                return
        raise InputError("The grid's power flow does not converge at its nominal loads.")

    def moves_by_demand(self, nodes: Integers, jacobian: sparse.csr_array) -> Complexes:
        """How the rows of a Jacobian move, a row for each node: for P drawn there, plus j times that for Q."""
        moves = np.empty((len(nodes), jacobian.shape[0]), complex)
        for part, first in ((moves.real, 0), (moves.imag, self._network.size)):
            part[:] = -(jacobian @ self._shifts(first + nodes, self._points.is_power)).T
        return moves

    def moves_by_outage(self, elements: Sequence[str], meters: Equations) -> Floats:
        """How these rows move, a column for each generator or branch, which must cut nothing off.

        All are solved together by the chord method. Each one's Jacobian differs from the grid's own in a few terms,
        so its inverse follows from Woodbury's identity.
        """
        moves = [np.zeros((len(meters.rows), 0))]
        for first in range(0, len(elements), OUTAGES_AT_ONCE):
            outages = _Outages(self._network, self._points, elements[first : first + OUTAGES_AT_ONCE], self.level)
            states, lost = self._solve(outages)
            moved = meters.values_of_many(np.nan_to_num(states, nan=1)) - meters.values(self.state)[:, None]
            powers = (lost[:, :2] + 1j * lost[:, 2:]) * (outages.branches >= 0)[:, None]
            moved -= meters.flow_response(self.state, np.maximum(outages.branches, 0), powers).toarray()
            moves.append(np.where(np.isnan(states[0]), np.nan, moved))
        return np.hstack(moves)

    def _solve(self, outages: "_Outages") -> tuple[Floats, Floats]:
        """The states, NaN where there is none, and the values of each outage's terms there."""
        count, size = len(outages.places), len(self.state)
        terms = Equations(self._network, outages.terms)
        picks = np.arange(count * TERMS).reshape(count, TERMS)
        slopes = sparse.coo_array(terms.jacobian(self.state))
        owners, numbers = np.divmod(slopes.row, TERMS)

        def term_moves(steps: Floats) -> Floats:
            return 1.0 * np.bincount(slopes.row, slopes.data * steps[slopes.col, owners], picks.size).reshape(
                picks.shape
            )

        rows, where = np.unique(outages.places, return_inverse=True)
        shifts = self._shifts(rows, self._live)[:, where.reshape(picks.shape)] * outages.signs
        feedback = np.zeros((count, TERMS, TERMS))
        np.add.at(feedback, (owners, numbers), slopes.data[:, None] * shifts[slopes.col, owners])
        gains = np.linalg.pinv(np.eye(TERMS) - feedback)
        states, lengths = np.tile(self.state[:, None], count), np.full(count, np.inf)
        steps, going, first = np.zeros(states.shape), np.arange(count), np.zeros(count)
        for _ in range(OUTAGE_ITERATIONS):
            own, each = states[:, going], np.arange(len(going))[:, None]
            voltages = phasors(own)
            lost = terms.values_of_many(own, voltages)[picks[going], each]
            mismatch = self._equations.difference(self._targets[:, None], self._equations.values_of_many(own, voltages))
            np.add.at(mismatch, (outages.places[going], each), outages.signs[going] * lost + outages.offsets[going])
            steps[:, going] = self._factors.solve(mismatch * self._live[:, None])
            amounts = np.einsum("otu,ou->ot", gains[going], term_moves(steps)[going])
            step = steps[:, going] + np.einsum("sot,ot->so", shifts[:, going], amounts)
            # One whose steps grow has gone as far as this Jacobian can take it.
            length = np.abs(step).max(axis=0)
            is_shorter = length < lengths[going]
            first[going] = np.maximum(first[going], length)
            states[:, going] += step * is_shorter
            lengths[going] = length
            if not len(going := going[is_shorter & (length > OUTAGE_TOLERANCE * first[going])]):
                break
        lost = terms.values_of_many(states)[picks, np.arange(count)[:, None]]
        states[:, states[size // 2 :].min(axis=0) < 0.5] = np.nan
        return states, lost

    def _shifts(self, rows: Integers, counts: np.ndarray) -> Floats:
        sides = np.zeros((len(self.state), len(rows)), order="F")
        sides[rows, np.arange(len(rows))] = (counts & self._live)[rows]
        return self._factors.solve(sides)

    def _factorised(self) -> SuperLU:
        live, dead = sparse.diags_array(1.0 * self._live), sparse.diags_array(1.0 * ~self._live)
        try:
            return splu(sparse.csc_array(live @ self._equations.jacobian(self.state) + dead), "MMD_AT_PLUS_A", 0.01)
        except RuntimeError:
            raise InputError("The grid's power flow is singular at its nominal loads.") from None


class _Outages:
    """Each takes its `terms`, with their `signs`, from the set points' rows at `places`, and adds `offsets`."""

    def __init__(self, network: Network, points: SetPoints, elements: Sequence[str], level: float) -> None:
        size, branches = network.size, {name: place for place, name in enumerate(network.model.branches.elements)}
        devices = {device.element: device for device in network.devices}
        self.branches = np.array([branches.get(element, -1) for element in elements])
        self.terms: list[Row] = []
        self.places = np.zeros((len(elements), TERMS), int)
        self.signs, self.offsets = np.zeros((2, len(elements), TERMS))
        for outage, (element, branch) in enumerate(zip(elements, self.branches.tolist(), strict=True)):
            if branch >= 0:
                powers = Quantity.ACTIVE, Quantity.REACTIVE
                self.terms += [Row(power, Place.END, 2 * branch + side) for power in powers for side in (0, 1)]
                self.places[outage] = [*network.ends[branch], *size + network.ends[branch]]
                self.signs[outage] = points.is_power[self.places[outage]]
                continue
            unit = devices[element]
            node = int(network.node_of_point[unit.point])
            others = [one for one in network.devices_at[node] if one is not unit and one.role != "shunt"]
            self.terms += [points.rows[size + node], Row(Quantity.REACTIVE, Place.DEVICES, node)] * 2
            self.places[outage] = size + node, size + node, node, node
            self.offsets[outage, 2] = -level * unit.power.real * points.is_power[node]
            if not any(np.isfinite(one.vm_pu) for one in others):
                # The row that held the voltage now holds the reactive power.
                self.signs[outage, :2] = 1, -1
                self.offsets[outage, 0] = level * sum(one.power.imag for one in others) - points.nominal[size + node]
