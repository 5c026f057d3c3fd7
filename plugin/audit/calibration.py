"""Fitting every line's resistance and reactance to the baseline."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gridsentry.base.arrays import Floats
from gridsentry.grid.equations import Equations
from gridsentry.grid.estimator import Estimate
from gridsentry.grid.gain import LONGEST_STEP, Gain, factorise, limited
from gridsentry.grid.model import GridModel, scale_impedances

# Relative errors of r and x that the model may have. The baseline's evidence picks one; the first means none.
PRIOR_SIGMAS = (1e-5, 0.003, 0.01, 0.03, 0.1, 0.3)
# The model is kept unless another prior gains this much χ².
DECISIVE = 10.0
MAX_ITERATIONS = 12
# A meter whose mean residual is this many deviations of one reading is wrong throughout, and is left out.
CHRONIC, MAX_CHRONIC_ROUNDS = 3.0, 6


class Block(NamedTuple):
    """Consecutive frames as one, with their mean state and residual, and their summed weights."""

    equations: Equations
    state: Floats
    targets: Floats
    weights: Floats
    # Of a single reading.
    sigmas: Floats


class Calibrated(NamedTuple):
    model: GridModel
    # The relative error that the given model's impedances seem to have had.
    error: float
    # By meter row: the mean residuals that are left, and the rows that are wrong throughout.
    offsets: Floats
    chronic: list[int]


def block_of(estimates: Sequence[Estimate]) -> Block:
    """Residuals are averaged, and not readings: a mean of readings fits no state, since h is not linear."""
    estimator = estimates[0].estimator
    meters, middle = len(estimator.meters.rows), estimates[len(estimates) // 2].state
    weights = np.array([estimate.weights for estimate in estimates])
    total = weights.sum(axis=0)
    residuals = np.einsum("ij,ij->j", weights, [estimate.row_residuals for estimate in estimates])
    targets = estimator.equations.values(middle) + residuals / np.maximum(total, 1e-300)
    # A nominal load is off by the same at every step, so more steps do not make it more certain.
    total[meters:] /= np.where(estimator.set_points.is_zero, 1, 10 * len(estimates))
    return Block(estimator.equations, middle, targets, total, estimator.sigmas)


def calibrate(model: GridModel, blocks: Sequence[Block], fit_lines: bool) -> Calibrated:
    fit = _Calibration(model, blocks)
    alike = [number for number, block in enumerate(blocks) if block.equations.rows == blocks[0].equations.rows]
    meters = len(blocks[0].weights) - 2 * blocks[0].equations.network.size
    seen = np.array([blocks[number].weights for number in alike])
    chronic: list[int] = []
    for _ in range(MAX_CHRONIC_ROUNDS):
        residuals = fit.solve(PRIOR_SIGMAS if fit_lines else PRIOR_SIGMAS[:1])
        means = (seen * [residuals[number] for number in alike]).sum(axis=0) / np.maximum(seen.sum(axis=0), 1e-300)
        excess = np.abs(means[:meters]) / blocks[0].sigmas[:meters]
        excess[chronic] = 0
        if excess.max() < CHRONIC:
            break
        worst = np.flatnonzero(excess > 0.9 * excess.max())
        chronic += list(map(int, worst))
        for number in alike:
            fit.weights[number][worst] = 0
    return Calibrated(fit.model(), fit.error, means[:meters], chronic)


class _Calibration:
    """Gauss-Newton on all blocks' states and the lines' log factors at once, as one sparse system."""

    def __init__(self, model: GridModel, blocks: Sequence[Block]) -> None:
        self._model, self._blocks = model, blocks
        self._lines = np.flatnonzero(model.is_line)
        self._states = [block.state for block in blocks]
        self._logs = np.zeros((2, len(self._lines)))
        self.error = 0.0
        self.weights = [block.weights.copy() for block in blocks]

    def model(self) -> GridModel:
        admittances = self._model.branches.admittances.copy()
        admittances[self._lines] = scale_impedances(admittances[self._lines], *np.exp(self._logs))
        return replace(self._model, branches=self._model.branches._replace(admittances=admittances))

    def solve(self, priors: Sequence[float]) -> list[Floats]:
        """Return each block's residuals at the minimum."""
        weights, logs = np.concatenate(self.weights), self._logs.size
        for iteration in range(MAX_ITERATIONS):
            residuals, by_state, by_line = zip(*map(self._linearised, self._blocks, self._states), strict=True)
            jacobian = sparse.hstack([sparse.block_diag(by_state), sparse.vstack(by_line)], format="csr")
            pull, stacked = Gain(jacobian, weights).pull, np.concatenate(residuals)
            normal, states = pull @ jacobian, jacobian.shape[1] - logs
            options = []
            for sigma in priors:
                prior = np.repeat([0, sigma**-2], [states, logs])
                now = np.concatenate([np.zeros(states), self._logs.ravel()])
                factors = factorise(normal + sparse.diags_array(prior))
                step = factors.solve(pull @ stacked - prior * now)
                cost = weights @ (stacked - jacobian @ step) ** 2 + prior @ (now + step) ** 2
                # Less twice the log of the evidence, by Laplace's approximation.
                cost += np.log(np.abs(factors.U.diagonal())).sum() + 2 * logs * np.log(sigma)
                options.append((cost + DECISIVE * (sigma > PRIOR_SIGMAS[0]), sigma, step))
                if len(options) > 2 and options[-1][0] > options[-2][0] > options[-3][0]:
                    break
            _, sigma, step = min(options, key=lambda option: option[0])
            self.error = sigma
            priors = [sigma] if iteration or np.abs(step).max() < LONGEST_STEP / 2 else priors
            step = limited(step)
            self._logs += step[states:].reshape(2, -1)
            moves = np.split(step[:states], np.cumsum(list(map(len, self._states)))[:-1])
            self._states = [state + move for state, move in zip(self._states, moves, strict=True)]
            if weights @ (jacobian @ step) ** 2 < 1:
                break
        return np.split(stacked - jacobian @ step, np.cumsum(list(map(len, residuals)))[:-1])

    def _linearised(self, block: Block, state: Floats) -> tuple[Floats, sparse.sparray, sparse.sparray]:
        network = block.equations.network
        closed = network.closed[self._lines]
        lines, admittances = self._lines[closed], block.equations.admittances.copy()
        admittances[lines] = scale_impedances(admittances[lines], *np.exp(self._logs[:, closed]))
        equations = block.equations.with_admittances(admittances)
        residuals = equations.difference(block.targets, equations.values(state))
        return residuals, equations.jacobian(state), sparse.hstack(equations.line_responses(state, self._lines))
