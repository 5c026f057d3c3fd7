"""The chord method on many power flows at once: a column for each, and one Jacobian for all."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from gridsentry.base.arrays import Complexes, Flags, Floats, Integers
from gridsentry.grid.power import PowerEquations

# Up to so many unknowns, a product with the dense inverse is quicker than the sparse factors.
MOST_DENSE_UNKNOWNS = 600
# A column is given up when an iteration leaves more than this share of its mismatch.
STALL = 0.5
MAX_ITERATIONS = 20


def dense_inverse(jacobian: sparse.csr_array) -> Callable[[Floats], Floats]:
    """In single precision, which is enough for a step that the next mismatch corrects."""
    factors, pivots, _ = lapack.sgetrf(jacobian.astype(np.float32).toarray(), overwrite_a=True)
    inverse, _ = lapack.sgetri(factors, pivots, lwork=64 * len(pivots), overwrite_lu=True)
    return inverse.dot


class Chord:
    """`free` says of each node whether its log-magnitude and its angle are unknown.

    `invert` gets the unknowns, as places in log V viewed as floats, and returns what applies the inverse Jacobian in
    their order. The nodes are sorted and the complex parts kept apart, so that all the work is on plain slices.
    """

    def __init__(
        self, equations: PowerEquations, free: Flags, invert: Callable[[Integers], Callable[[Floats], Floats]]
    ) -> None:
        self.equations, self.iterations = equations, 0
        self._order = order = np.argsort(-free.sum(axis=1), kind="stable")
        self._magnitudes, self._angles = free.sum(axis=0)
        self._solve = invert(np.concatenate([2 * order[: self._angles] + 1, 2 * order[: self._magnitudes]]))
        admittance = equations.admittance[order][:, order]
        real, imaginary = admittance.real, admittance.imag
        self._admittance = sparse.block_array([[real, -imaginary], [imaginary, real]], format="csr")
        self._admittance.eliminate_zeros()

    def solve(self, injections: Complexes, start: Complexes, tolerance: float, aim: float) -> tuple[Complexes, Flags]:
        """The voltages of each column, and whether it has converged. The fixed parts of `start` stay.

        The mismatch goes below `aim`, as long as it still falls.
        """
        order, angles, magnitudes, count = self._order, self._angles, self._magnitudes, injections.shape[1]
        wanted = np.concatenate([injections.real[order[:angles]], injections.imag[order[:magnitudes]]])
        voltage = np.array([start.real, start.imag])[:, order, None]
        power, voltage = self._balances(voltage), voltage.repeat(count, axis=2)
        mismatch, previous = np.empty(wanted.shape, np.float32), np.full(count, np.inf)
        for self.iterations in range(MAX_ITERATIONS + 1):
            np.subtract(wanted, power, out=mismatch, casting="same_kind")
            error = np.abs(mismatch).max(axis=0, initial=0.0)
            if self.iterations == MAX_ITERATIONS or ((error < aim) | ~(error <= STALL * previous)).all():
                break
            step = np.asarray(self._solve(mismatch), float, order="C")
            _turn(voltage[:, :angles], step[:angles])
            step[angles:] += 1
            voltage[:, :magnitudes] *= step[angles:]
            power, previous = self._balances(voltage), error
        voltages = np.empty(injections.shape, complex)
        voltages.real[order], voltages.imag[order] = voltage
        return voltages, error < tolerance

    def _balances(self, voltage: Floats) -> Floats:
        """P of each node with a free angle, and then Q of each with a free magnitude."""
        angles, magnitudes = self._angles, self._magnitudes
        current = (self._admittance @ voltage.reshape(-1, voltage.shape[2])).reshape(voltage.shape)
        power = np.empty((angles + magnitudes, voltage.shape[2]))
        crossed = voltage[:, :magnitudes] * current[::-1, :magnitudes]
        np.subtract(crossed[1], crossed[0], out=power[angles:])
        current *= voltage
        np.add(current[0, :angles], current[1, :angles], out=power[:angles])
        return power


def _turn(voltage: Floats, angle: Floats) -> None:
    """Rotate in place by nearly these angles. Three shears keep each magnitude exactly, and need no sine."""
    angle *= 0.5
    sine = angle * angle
    sine *= 0.5
    sine += 0.5
    np.divide(angle, sine, out=sine)
    real, imaginary = voltage
    real -= angle * imaginary
    sine *= real
    imaginary += sine
    angle *= imaginary
    real -= angle
