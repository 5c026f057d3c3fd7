"""The gain matrix against dense algebra."""

import numpy as np
import pytest
from scipy import sparse

from gridsentry.grid.gain import Gain


@pytest.mark.parametrize(("states", "reach"), [(40, 40), (500, 3), (500, 500)])
def test_redundancy_and_solutions_are_those_of_the_whole_inverse(states, reach):
    random = np.random.default_rng(states + reach)
    rows = np.repeat(np.arange(2 * states), 2)
    columns = (rows + np.tile([0, 1], 2 * states) * random.integers(1, reach, len(rows))) % states
    jacobian = sparse.csr_array((random.normal(size=len(rows)), (rows, columns)), shape=(2 * states + 1, states))
    weights = random.uniform(1, 100, 2 * states + 1) * (np.arange(2 * states + 1) % 50 > 0)
    dense = jacobian.toarray()
    inverse = np.linalg.inv(dense.T * weights @ dense + 1e-7 * np.eye(states))
    first = Gain(jacobian, weights)
    for gain in (first, Gain(jacobian, weights, order=first.order), Gain(jacobian, weights, order=np.arange(states))):
        np.testing.assert_allclose(gain.redundancy(), 1 - weights * (dense @ inverse * dense).sum(axis=1), atol=1e-7)
        np.testing.assert_allclose(gain.solve(np.eye(states, 3)), inverse[:, :3], atol=1e-7)
