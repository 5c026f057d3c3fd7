"""The pattern that each possible change leaves in the rows, and a likelihood-ratio test for every one."""

import numpy as np
from scipy import sparse

from gridsentry.base.arrays import Complexes, Floats, Integers
from gridsentry.diagnosis.changes import Kind
from gridsentry.diagnosis.forecast import Forecast
from gridsentry.diagnosis.records import Border
from gridsentry.diagnosis.tracker import factor_columns
from gridsentry.grid.equations import Equations, end_powers
from gridsentry.grid.gain import Gain

# A pattern of which the state can mimic all but this share of the energy is invisible: the rest is round-off.
INVISIBLE = 1e-9


class Signatures:
    """All patterns at one operating point. The first `paired` have two components, and the others one.

    For a pattern s and the residual r, the evidence is sᵀ W r, with variance sᵀ (W - W H G⁻¹ Hᵀ W) s.
    """

    def __init__(self, equations: Equations, state: Floats, weights: Floats, forecast: Forecast) -> None:
        network = equations.network
        self.meter_count = meters = len(weights) - 2 * network.size
        nodes, lines = np.arange(network.size), np.flatnonzero(network.model.is_line)
        numbers = [nodes, nodes, lines, np.arange(meters), np.arange(len(network.ends)), lines]
        self.numbers = np.concatenate(numbers)
        self.kinds = np.repeat(np.arange(len(numbers)), list(map(len, numbers)))
        # The two nodes that each lies between; twice the same for one that is at a node.
        twice = [np.column_stack([own, own]) for own in (nodes, nodes, equations.nodes[:meters])]
        self.nodes = np.vstack([*twice[:2], network.ends[lines], twice[2], network.ends, network.ends[lines]])
        self.count, self.paired = len(self.numbers), 2 * len(nodes) + len(lines)
        self.gain = Gain(equations.jacobian(state), weights)
        self.admittances = equations.admittances
        self.flows = end_powers(network, equations.admittances, state)
        patterns = _patterns(equations, state, self.gain.jacobian, lines, self.flows)
        self._weighted = sparse.csr_array(patterns.multiply(weights))
        self._factors = Border.of(self.gain, factor_columns(forecast, meters)).left
        self._factor_covariance = np.linalg.inv(
            (self._factors.T * weights) @ self._factors + forecast.factor_information
        )
        # How much of each common factor's move the rows determine.
        self.factor_shares = 1 - np.diag(self._factor_covariance * forecast.factor_information)
        self._measure(patterns)

    def _measure(self, patterns: sparse.csr_array) -> None:
        """Find each component's variance, and each pair's covariance."""
        partners = np.arange(self.count + self.paired)
        partners[: self.paired] += self.count
        own, shared = self.gain.inverse_products(self._weighted @ self.gain.jacobian, partners)
        common = self._weighted @ self._factors
        mimicked = common @ self._factor_covariance
        energy = self._weighted.multiply(patterns).sum(axis=1)
        overlap = self._weighted[: self.paired].multiply(patterns[self.count :]).sum(axis=1)
        variances = energy - own - (mimicked * common).sum(axis=1)
        self.variances = np.where(variances > INVISIBLE * energy, variances, np.inf)
        covariances = overlap - (shared + (mimicked * common[partners]).sum(axis=1))[: self.paired]
        nodes = np.flatnonzero(self.kinds == Kind.INJECTION)
        both = self.variances[np.concatenate([nodes, self.count + nodes])]
        self._set_point_variances = np.where(np.isinf(both), np.nan, both)
        # The second component is taken after the first, so that the two are independent.
        self._leaning = covariances / self.variances[: self.paired]
        rest = variances[self.count :] - self._leaning * covariances
        rest = np.where(rest > np.maximum(INVISIBLE * energy, 1e-6 * variances)[self.count :], rest, np.inf)
        self._deviations = np.sqrt(np.concatenate([self.variances[: self.count], rest]))

    def components(self, signature: int) -> list[int]:
        return [signature, self.count + signature][: 1 + (signature < self.paired)]

    def unexplained(self, surprise: Floats) -> Floats:
        """What neither the state nor the common factors explain."""
        left = self.gain.unexplained(surprise)
        return left - self._factors @ (self._factor_covariance @ ((self.gain.weights * left) @ self._factors))

    def evidence(self, surprise: Floats) -> Floats:
        """A value for every component, each standard normal while nothing has changed."""
        evidence = self._weighted @ self.unexplained(surprise)
        evidence[self.count :] -= self._leaning * evidence[: self.paired]
        return evidence / self._deviations

    def set_point_evidence(self, evidence: Floats) -> Floats:
        """The same for each set point alone; NaN where nothing shows it."""
        first, second = self._totals(evidence)
        size = len(self._set_point_variances) // 2
        return np.concatenate([first[:size], second[:size]]) / np.sqrt(self._set_point_variances)

    def set_point_shares(self) -> Floats:
        """How much of a move of each set point the meters show."""
        return np.nan_to_num(self._set_point_variances / np.maximum(self.gain.weights[self.meter_count :], 1e-300))

    def _totals(self, evidence: Floats) -> tuple[Floats, Floats]:
        """Undo the standardising: sᵀ W r of first and of second components."""
        totals = evidence * np.where(np.isinf(self._deviations), 0, self._deviations)
        first = totals[..., : self.count]
        return first, totals[..., self.count :] + self._leaning * first[..., : self.paired]

    def combined(self, squares: Floats) -> Floats:
        """Add each pair's components along the last axis."""
        combined = squares[..., : self.count].copy()
        combined[..., : self.paired] += squares[..., self.count :]
        return combined

    def sizes(self, evidence: Floats) -> Floats:
        """The best size of each component: a row for first components, and one for second."""
        steps = evidence / self._deviations
        sizes = np.zeros((2, self.count))
        sizes[0], sizes[1, : self.paired] = steps[: self.count], steps[self.count :]
        sizes[0, : self.paired] -= self._leaning * steps[self.count :]
        return sizes

    def explained(self, evidence: Floats, steps: int = 1) -> Floats:
        """The χ² that each change would remove from evidence summed over `steps`, at a size that it can have."""
        gains, sizes = self.combined(evidence**2) / steps, self.sizes(evidence) / steps
        first, second = self._totals(evidence)
        gains[(self.kinds == Kind.HEAT) & (sizes[0] < 0)] = 0
        trips = self.kinds == Kind.TRIP
        gains[trips] = 2 * first[trips] - steps * self.variances[: self.count][trips]
        # A fault that would lie off its line is taken to the better end.
        off = np.flatnonzero((self.kinds == Kind.FAULT) & (sizes < 0).any(axis=0))
        at_ends = np.maximum([first[off], second[off]], 0) ** 2 / self.variances[[off, self.count + off],]
        gains[off] = at_ends.max(axis=0) / steps
        return gains

    def injection_gains(self, evidence: Floats, nodes: Integers, fed: Complexes) -> Floats:
        """The χ² that goes if each of `nodes` in turn feeds in exactly that much more power."""
        first, second = self._totals(evidence)
        own, other = (np.nan_to_num(self.variances[rows], posinf=0) for rows in (nodes, self.count + nodes))
        energy = own * fed.real * (fed.real + 2 * self._leaning[nodes] * fed.imag) + other * fed.imag**2
        return 2 * (first[nodes] * fed.real + second[nodes] * fed.imag) - energy


def _patterns(
    equations: Equations, state: Floats, jacobian: sparse.csr_array, lines: Integers, flows: Complexes
) -> sparse.csr_array:
    """A row for each component, in the order of `Kind`: all first components, then all second ones."""
    network, admittances = equations.network, equations.admittances
    size, meters = network.size, len(equations.rows) - 2 * network.size
    units = sparse.eye_array(len(equations.rows), format="csr")
    # Meters that show another state are, up to a change of state, set points that show the opposite.
    attacks = -sparse.csr_array(jacobian.T @ sparse.diags_array(1.0 * (np.arange(units.shape[0]) >= meters)))
    closed = admittances[lines, 0, 1] != 0
    first = [
        -units[meters : meters + size],
        attacks[:size],
        equations.flow_response(state, lines, np.outer(closed, [1, 0])).T,
        units[:meters],
        equations.flow_response(state, np.arange(len(flows)), -flows).T,
        equations.line_responses(state, lines)[0].T,
    ]
    second = [
        -units[meters + size :],
        attacks[size:],
        equations.flow_response(state, lines, np.outer(closed, [0, 1])).T,
    ]
    return sparse.vstack([sparse.csr_array(block) for block in first + second], format="csr")
