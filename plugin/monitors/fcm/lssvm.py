"""Least-squares support vector regression with an RBF kernel, for a stack of independent models.

A model solves [[0, 1ᵀ], [1, K + I/γ]] [b, α] = [0, y], where γ is the penalty and K = exp(−d²/2σ²).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri, dtrtrs
from scipy.spatial.distance import cdist

from gridsentry.base.arrays import Floats


@dataclass(frozen=True)
class LsSvm:
    """Fitted models. The first axis of every field counts the models."""

    inputs: Floats
    weights: Floats
    bias: Floats
    width: Floats
    # What each training target is missed by when it is left out of the fit.
    left_out_errors: Floats

    def predict(self, inputs: Floats) -> Floats:
        """Map inputs (model, case, feature) to outputs (model, case)."""
        return np.array(
            [
                rbf(squared_distances(cases, known), width) @ weights + bias
                for cases, known, weights, bias, width in zip(
                    inputs, self.inputs, self.weights, self.bias, self.width, strict=True
                )
            ]
        )

    def predict_one(self, inputs: Floats) -> Floats:
        """Map one input per model to one output per model, without a loop."""
        scaled, squares, rate = self._kernel_parts
        exponents = (inputs[:, None] @ scaled)[:, 0] + squares + rate * np.vecdot(inputs, inputs)[:, None]
        return np.vecdot(np.exp(np.minimum(exponents, 0)), self.weights) + self.bias

    @cached_property
    def _kernel_parts(self) -> tuple[Floats, Floats, Floats]:
        """The kernel's exponent, multiplied out, has terms that no new input changes."""
        rate = -0.5 / self.width[:, None] ** 2
        scaled = np.ascontiguousarray(-2 * rate[:, None] * self.inputs.transpose(0, 2, 1))
        return scaled, rate * np.vecdot(self.inputs, self.inputs), rate


def squared_distances(left: Floats, right: Floats) -> Floats:
    return cdist(left, right, "sqeuclidean")


def rbf(distances: Floats, width: Floats | float) -> Floats:
    """The kernel, from squared distances."""
    return np.exp(distances * (-0.5 / width**2))


def fit_lssvm(inputs: Floats, targets: Floats, penalty: Floats, width: Floats) -> LsSvm:
    """Fit inputs (model, case, feature) to targets (model, case), with a penalty and a width per model."""
    solutions = [_solve(*model) for model in zip(inputs, targets, penalty, width, strict=True)]
    weights, bias, errors = map(np.array, zip(*solutions, strict=True))
    return LsSvm(inputs, weights, bias, width, errors)


def walk_forward_errors(distances: Floats, targets: Floats, penalty: float, width: float) -> Floats:
    """Each target's error under a model fitted on the cases before it, from the second case on.

    The leading block of a Cholesky factor is the factor of the leading block, so one factor serves every fit.
    """
    factor = _factor(distances, penalty, width)
    ones, whitened = dtrtrs(factor, np.array([np.ones_like(targets), targets]).T, lower=True)[0].T
    bias = np.cumsum(ones * whitened) / np.cumsum(ones * ones)
    return factor.diagonal()[1:] * (whitened[1:] - bias[:-1] * ones[1:])


def _factor(distances: Floats, penalty: float, width: float) -> Floats:
    system = rbf(distances, width)
    system.flat[:: len(system) + 1] += 1 / penalty
    return dpotrf(system.T, lower=True, overwrite_a=True)[0]


def _solve(inputs: Floats, targets: Floats, penalty: float, width: float) -> tuple[Floats, float, Floats]:
    root = dtrtri(_factor(squared_distances(inputs, inputs), penalty, width), lower=True)[0]
    to_ones = root.sum(axis=1) @ root
    bias = to_ones @ targets / to_ones.sum()
    weights = root @ (targets - bias) @ root
    inverse_diagonal = np.einsum("ij,ij->j", root, root) - to_ones**2 / to_ones.sum()
    return weights, bias, weights / inverse_diagonal
