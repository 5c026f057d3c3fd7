"""The pattern that each possible change leaves in the rows, and a likelihood-ratio test for every one."""

import numpy as np
from scipy import sparse

from gridsentry.base.arrays import Flags, Floats, Integers
from gridsentry.base.seeds import random_stream
from gridsentry.diagnosis.changed_grid import ChangedGrid
from gridsentry.diagnosis.least_squares import INVISIBLE, Covariance, Projection
from gridsentry.grid.equations import end_powers, heating_powers

# The evidence's variances are measured on this many draws of noise, for the meters and again for the set points.
# With fewer rows than that they are exact.
PROBES = 64
BLOCK_NUMBERS = 1_000_000


class Signatures:
    """The patterns at one operating point, as the rows of a matrix, in blocks:

    an offset of each row; an attack on each angle and each magnitude; more active power into each branch end, and
    then more reactive power; and for each branch, its flows gone, and its resistance raised.
    """

    def __init__(self, grid: ChangedGrid, state: Floats, parameters: Floats) -> None:
        equations = grid.equations(parameters)
        network, rows = equations.network, len(equations.rows)
        self.jacobian = grid.jacobian(state, parameters)
        self.flows = end_powers(network, equations.admittances, state)
        branches = np.arange(len(self.flows))
        is_set_point = sparse.diags_array(1.0 * (np.arange(rows) >= grid.meters))
        squares = state[network.size + network.ends] ** 2 * grid.closed[:, None]
        by_end = [equations.flow_response(state, branches, squares * end).T for end in (*np.eye(2), *(-1j * np.eye(2)))]
        blocks = [
            sparse.eye_array(rows),
            # Meters that show another state are, up to a change of state, set points that show the opposite.
            -(self.jacobian.T @ is_set_point),
            *by_end,
            equations.flow_response(state, branches, -self.flows).T,
            equations.flow_response(state, branches, heating_powers(network, equations.admittances, state)).T,
        ]
        self.patterns = sparse.vstack([sparse.csr_array(block) for block in blocks], format="csr")
        _, self.attacks, *ends, self.trips, self.heat = np.cumsum([0, *(block.shape[0] for block in blocks[:-1])])
        self.ends = np.array(ends)


class Tests:
    """For a pattern s, the evidence is sᵀ W r over its standard deviation: normal while nothing has changed.

    Without `patterns`, there is a test for each row.
    """

    def __init__(
        self, jacobian: sparse.csr_array, covariance: Covariance, meters: int, patterns: sparse.csr_array | None = None
    ) -> None:
        weights = 1 / covariance.variances
        self.projection, self._patterns = Projection(jacobian, weights, covariance), patterns
        rows, deviations = np.arange(len(weights)), np.sqrt(np.where(weights > 0, covariance.variances, 0))
        common = covariance.factors * np.sqrt(covariance.factor_variances)
        by_meters = self._squares(_probes(deviations, rows[:meters]))
        by_set_points = self._squares(_probes(deviations, rows[meters:])) + self._squares(common)
        energy = weights if patterns is None else patterns.power(2) @ weights
        total = by_meters + by_set_points
        self.variances = np.where(total > INVISIBLE * energy, total, np.inf)
        self._scales = self.variances**-0.5
        # The share of each variance that the set points' own moves give.
        self.load_shares = by_set_points / self.variances
        self.redundancies = np.minimum(np.nan_to_num(self.variances[: len(weights)], posinf=0) * deviations**2, 1)

    def load_scores(self, evidence: Floats, loads: Flags) -> Floats:
        """The largest evidence in these rows, as far as their own moves and not the meters' noise would give it."""
        return np.abs(evidence[: len(loads)][loads].T * np.sqrt(self.load_shares[: len(loads)][loads])).max(
            axis=-1, initial=0
        )

    def evidence_and_moves(self, residuals: Floats) -> tuple[Floats, Floats]:
        """Each pattern's evidence, and the common factors' moves."""
        weighted, moves = self.projection.split(residuals)
        return (self._along(weighted).T * self._scales).T, moves

    def _squares(self, sources: Floats) -> Floats:
        """Each pattern's squared evidence, summed over the columns. A large grid takes a few of them at a time."""
        parts = np.array_split(sources, 1 + sources.size // BLOCK_NUMBERS, axis=1)
        evidence = (self._along(self.projection.evidence(part)) for part in parts if part.size)
        return np.sum([np.einsum("ij,ij->i", each, each) for each in evidence], axis=0)

    def _along(self, weighted: Floats) -> Floats:
        return weighted if self._patterns is None else self._patterns @ weighted


def _probes(deviations: Floats, rows: Integers) -> Floats:
    """Columns whose outer products sum to these rows' covariance, exactly or on average."""
    probes = np.zeros((len(deviations), min(len(rows), PROBES)))
    if len(rows) <= PROBES:
        probes[rows, range(len(rows))] = deviations[rows]
    else:
        signs = random_stream(0, "probes").integers(2, size=(len(rows), PROBES)) - 0.5
        probes[rows] = signs * deviations[rows, None] * (2 / PROBES**0.5)
    return probes
