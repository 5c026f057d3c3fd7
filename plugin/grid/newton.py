"""Newton's method for a series of similar power flows: warm starts on a factorisation kept while it pays."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu

from gridsentry.base.arrays import Complexes, Flags, Floats, Integers
from gridsentry.grid.chord import MOST_DENSE_UNKNOWNS, Chord, dense_inverse
from gridsentry.grid.power import PowerEquations

# On an old factorisation the error falls linearly and would stop just inside the tolerance, where a full
# Newton step lands far inside it. Aiming lower makes up for that.
TOLERANCE_MARGIN = 0.1
# An iteration that leaves more than this share of the mismatch has stalled.
STALL = 0.25
# A factorisation costs about this many iterations. It is renewed once its age has cost as much.
FACTORISATION_ITERATIONS = 20
MAX_ITERATIONS = 30
MAX_FACTORISATIONS = 5
# After a longer way, in log-magnitude or radians, the solution may not be the one that a cold start finds.
TRUSTED_MAGNITUDE_MOVE = 0.2
TRUSTED_ANGLE_MOVE = 1.0
# So many steps are iterated together. They fit the processor's cache, and start from a solution that is near.
STEPS_AT_ONCE, FEWEST_AT_ONCE = 128, 4
# Their Jacobian is renewed when they have taken more iterations than this.
MOST_CHORD_ITERATIONS = 9


class NewtonSolver:
    """Finds the voltages at which every node injects a given power, starting from its last solution.

    `slacks` keep their angle and magnitude, `regulated` nodes their magnitude. The unknowns are the real and
    imaginary parts of log V. `voltage` and `power` hold the last solution, in per unit.
    """

    def __init__(self, slacks: Integers, regulated: Integers, voltage: Complexes) -> None:
        free = np.ones((len(voltage), 2), bool)
        free[regulated, 0] = False
        free[slacks] = False
        self._slacks, self._free = slacks, free
        self._fixed = np.flatnonzero(~free)
        # Positions in complex arrays viewed as floats: log-magnitude pairs with Q, and the angle with P.
        self._unknowns = np.flatnonzero(free)
        self._balances = self._unknowns ^ 1
        self.voltage = voltage
        self.power = np.zeros_like(voltage)
        self._state = np.log(voltage)
        self._equations: PowerEquations | None = None
        self._set_points: Complexes | None = None
        self._factors: SuperLU | None = None
        self._fewest_iterations = MAX_ITERATIONS
        self._surplus_iterations = 0
        self._chord: Chord | None = None
        self._dense_pays = len(self._unknowns) <= MOST_DENSE_UNKNOWNS

    def solve(self, equations: PowerEquations, injection: Complexes, set_points: Complexes, tolerance: float) -> bool:
        """Say whether a trusted solution was found; if not, the last one stays.

        `set_points` has a voltage for every node, of which the fixed parts count. Passing the same
        `equations` and `set_points` objects as last time says that they have not changed.
        """
        state, voltage, power = self._state.copy(), self.voltage, self.power
        if equations is not self._equations or set_points is not self._set_points:
            state += 1j * np.angle(np.sum(set_points[self._slacks] / voltage[self._slacks]))
            state.view(float)[self._fixed] = np.log(set_points).view(float)[self._fixed]
            voltage = np.exp(state)
            power = equations.power(voltage)
        parts = state.view(float)
        previous_error = np.inf
        factorisations = 0
        for iteration in range(MAX_ITERATIONS):
            mismatch = (power - injection).view(float)[self._balances]
            error = np.maximum.reduce(np.abs(mismatch), initial=0.0)
            stalled = not error <= STALL * previous_error
            if error < tolerance * (1 if stalled else TOLERANCE_MARGIN):
                if factorisations and not _is_near(voltage, self.voltage):
                    break
                self._state, self.voltage, self.power = state, voltage, power
                self._equations, self._set_points = equations, set_points
                self._age(iteration)
                return True
            if stalled or self._factors is None:
                factorisations += 1
                if factorisations > MAX_FACTORISATIONS or not np.isfinite(error):
                    break
                self._factorise(equations, voltage)
            if self._factors is None:
                break
            parts[self._unknowns] -= self._factors.solve(mismatch, "T")
            voltage = np.exp(state)
            power = equations.power(voltage)
            previous_error = error
        self._factors = None
        return False

    def solve_many(
        self, equations: PowerEquations, injections: Complexes, set_points: Complexes, tolerance: float, margin: float
    ) -> tuple[Complexes, Flags]:
        """`solve` for each column of `injections`. Return their voltages, and which were solved.

        They aim at this share of the tolerance.
        """
        voltages, solved = np.empty(injections.shape, complex), np.zeros(injections.shape[1], bool)

        def alone(column: int) -> bool:
            solved[column] = self.solve(equations, injections[:, column], set_points, tolerance)
            voltages[:, column] = self.voltage
            return bool(solved[column])

        if not alone(0):
            return np.ones_like(voltages), solved
        start = self.voltage
        for first in range(1, len(solved), STEPS_AT_ONCE):
            part = slice(first, first + STEPS_AT_ONCE)
            columns = np.arange(len(solved))[part]
            if len(columns) > FEWEST_AT_ONCE and (chord := self._chord_at(equations, start)):
                voltages[:, part], solved[part] = chord.solve(injections[:, part], start, tolerance, margin * tolerance)
                self._judge(chord, solved[part])
            # Each of the rest has Newton's own method, up to the first that it cannot solve either.
            all(map(alone, columns[~solved[part]]))
            if solved[columns[-1]]:
                start = voltages[:, columns[-1]].copy()
        voltages[:, ~solved] = 1
        return voltages, solved

    def _chord_at(self, equations: PowerEquations, voltage: Complexes) -> Chord | None:
        def invert(unknowns: Integers) -> Callable[[Floats], Floats]:
            jacobian = _jacobian(equations, voltage, unknowns)
            return dense_inverse(jacobian) if self._dense_pays else partial(_factors_of(jacobian).solve, trans="T")

        self._chord_is_new = self._chord is None or self._chord.equations is not equations
        if self._chord_is_new:
            try:
                self._chord = Chord(equations, self._free, invert)
            except RuntimeError:  # singular
                self._chord = None
        return self._chord

    def _judge(self, chord: Chord, solved: Flags) -> None:
        if chord.iterations > MOST_CHORD_ITERATIONS or not solved.all():
            self._chord = None
        # On a very stiff grid, single precision is not enough even for a step.
        if self._chord_is_new and not solved.any():
            self._dense_pays = False

    def _factorise(self, equations: PowerEquations, voltage: Complexes) -> None:
        self._fewest_iterations, self._surplus_iterations = MAX_ITERATIONS, 0
        try:
            self._factors = _factors_of(_jacobian(equations, voltage, self._unknowns))
        except RuntimeError:  # singular
            self._factors = None

    def _age(self, iterations: int) -> None:
        if iterations:
            self._fewest_iterations = min(self._fewest_iterations, iterations)
            self._surplus_iterations += iterations - self._fewest_iterations
            if self._surplus_iterations > FACTORISATION_ITERATIONS:
                self._factors = None


def _factors_of(jacobian: sparse.csr_array) -> SuperLU:
    """Of its transpose, because SuperLU's transposed solve is twice as fast."""
    # The pattern is symmetric, and pivots on the diagonal keep the fill that this ordering promises.
    return splu(jacobian.T, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.01, relax=1, panel_size=1)


def _jacobian(equations: PowerEquations, voltage: Complexes, unknowns: Integers) -> sparse.csr_array:
    by_angle, by_magnitude = equations.derivatives(voltage)
    by_log = by_magnitude * np.abs(voltage)[equations.columns]
    values: Floats = np.concatenate([by_log.imag, by_angle.imag, by_log.real, by_angle.real])
    number = np.full(2 * len(voltage), -1, np.int32)
    number[unknowns] = np.arange(len(unknowns))
    q_rows, p_rows = number[2 * equations.rows], number[2 * equations.rows + 1]
    rows = np.concatenate([q_rows, q_rows, p_rows, p_rows])
    columns = np.concatenate([number[2 * equations.columns], number[2 * equations.columns + 1]] * 2)
    kept = (rows >= 0) & (columns >= 0)
    return sparse.csr_array((values[kept], (rows[kept], columns[kept])), shape=(len(unknowns),) * 2)


def _is_near(voltage: Complexes, start: Complexes) -> bool:
    move = np.log(voltage / start)
    return bool(np.abs(move.real).max() < TRUSTED_MAGNITUDE_MOVE and np.abs(move.imag).max() < TRUSTED_ANGLE_MOVE)
