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
    return lambda mismatch: inverse @ mismatch.astype(np.float32)


class Chord:
    """`unknowns` are places in log V viewed as floats, and `solve` applies the inverse Jacobian in their order."""

    def __init__(self, equations: PowerEquations, unknowns: Integers, solve: Callable[[Floats], Floats]) -> None:
        self.equations, self._solve = equations, solve
        # A log-magnitude answers for its node's Q, and an angle for its P.
        self._nodes, self._parts = np.divmod(unknowns, 2)
        self.iterations = 0

    def solve(self, injections: Complexes, start: Complexes, tolerance: float) -> tuple[Complexes, Complexes, Flags]:
        """The voltages and powers of each column, and whether it has converged. The fixed parts of `start` stay."""
        count = injections.shape[1]
        # Where each unknown, and its balance, lies in an array of nodes by columns viewed as floats.
        unknowns = (2 * count * self._nodes + self._parts)[:, None] + 2 * np.arange(count)
        balances = unknowns ^ 1
        wanted = np.ascontiguousarray(injections).view(float).take(balances)
        voltage, power = start[:, None], self.equations.power(start)[:, None].repeat(count, axis=1)
        # Twice the ones, since the step is halved on both sides of the fraction below.
        two_plus_step = np.full(injections.shape, 2 + 0j)
        twos = 2.0 * (self._parts == 0)[:, None]
        previous = np.full(count, np.inf)
        for self.iterations in range(MAX_ITERATIONS + 1):
            mismatch = power.view(float).take(balances)
            mismatch -= wanted
            error = np.abs(mismatch).max(axis=0, initial=0.0)
            solved = error < tolerance
            if self.iterations == MAX_ITERATIONS or (solved | ~(error <= STALL * previous)).all():
                break
            two_plus_step.view(float).ravel()[unknowns] = self._solve(mismatch) + twos
            # (2 - d) / (2 + d) is exp(-d) to second order, and keeps a magnitude exactly where d only turns it.
            factor = np.reciprocal(two_plus_step)
            factor *= 4
            factor -= 1
            voltage = np.multiply(factor, voltage, out=factor)
            power = self.equations.admittance @ voltage
            np.conj(power, out=power)
            power *= voltage
            previous = error
        return np.broadcast_to(voltage, power.shape), power, solved
