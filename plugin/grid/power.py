"""Complex power at a set of terminals, and its derivatives by the voltages' angles and magnitudes."""

import numpy as np
from scipy import sparse

from gridsentry.base.arrays import Complexes, Integers


class PowerEquations:
    """S = V[node] · conj(Y V), in per unit, with a row of `admittance` for each terminal.

    With the bus admittance matrix and every node in turn, these are the injections; with a branch end's
    rows and nodes, the flows. The derivatives keep one sparsity pattern, `rows` and `columns`, in CSR order.
    """

    def __init__(self, admittance: sparse.sparray, nodes: Integers) -> None:
        entries = sparse.coo_array(admittance)
        terminals = np.arange(len(nodes))
        # A terminal's own node is in the pattern even where its admittance is zero.
        self.admittance = sparse.csr_array(
            (
                np.concatenate([entries.data, np.zeros(len(nodes), complex)]),
                (np.concatenate([entries.row, terminals]), np.concatenate([entries.col, nodes])),
            ),
            shape=entries.shape,
        )
        self.nodes = nodes
        self.rows = np.repeat(terminals, np.diff(self.admittance.indptr))
        self.columns = self.admittance.indices
        self._row_nodes = nodes[self.rows]
        self._own = np.flatnonzero(self.columns == self._row_nodes)

    def power(self, voltage: Complexes) -> Complexes:
        return voltage[self.nodes] * np.conj(self.admittance @ voltage)

    def derivatives(self, voltage: Complexes) -> tuple[Complexes, Complexes]:
        """Return dS/d(angle in radians) and dS/d(magnitude) at each entry of the pattern."""
        power = self.power(voltage)
        terms = voltage[self._row_nodes] * np.conj(self.admittance.data * voltage[self.columns])
        by_angle = -1j * terms
        by_angle[self._own] += 1j * power
        terms[self._own] += power
        return by_angle, terms / np.abs(voltage)[self.columns]
