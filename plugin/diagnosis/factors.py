"""Factor analysis of the set points' moves, as far as the meters show them."""

from typing import NamedTuple

import numpy as np

from gridsentry.base.arrays import Floats, Integers
from gridsentry.base.gaussian import marchenko_pastur_edges
from gridsentry.diagnosis.normal import Normal
from gridsentry.diagnosis.signatures import Tests
from gridsentry.diagnosis.variances import LARGEST_SQUARE

# A pattern is a common factor if its eigenvalue is this far over the Marchenko-Pastur edge.
EDGE_MARGIN, MAX_FACTORS, VALUES_PER_FACTOR = 1.8, 15, 15
# Only set points of which the meters show this share of a move can show a new pattern.
WELL_METERED = 0.3
# A loading is corrected if it is off by this many standard errors.
SIGNIFICANT = 4.5


class Trial(NamedTuple):
    """A horizon's tests on a record: a column for each of its `ends`, worth so many independent `values`."""

    tests: Tests
    ends: Integers
    evidence: Floats
    common_moves: Floats
    values: float


def improve_factors(normal: Normal, trial: Trial) -> bool:
    """One round on the shortest horizon: correct the loadings, or else add factors. Say whether anything changed."""
    if trial.values < VALUES_PER_FACTOR:
        return False
    loads = np.flatnonzero(normal.is_load)
    evidence = trial.evidence[loads].clip(-(LARGEST_SQUARE**0.5), LARGEST_SQUARE**0.5)
    redundancies = trial.tests.redundancies[loads]
    # From a row's evidence to the move that the fit gave it.
    units = np.sqrt(normal.variances[0].rows[loads] * redundancies)[:, None]
    moves = trial.common_moves
    inverse = np.linalg.pinv(moves @ moves.T, rcond=1e-8, hermitian=True)
    slopes = evidence @ moves.T @ inverse
    is_off = (slopes**2 > SIGNIFICANT**2 * inverse.diagonal() * moves.shape[1] / trial.values).any(axis=1)
    normal.factors[loads] += slopes * units * is_off[:, None]
    seen = redundancies > WELL_METERED
    if (room := int(min(MAX_FACTORS, trial.values // VALUES_PER_FACTOR + 1)) - len(moves)) <= 0 or seen.sum() < 2:
        return bool(is_off.any())
    left = evidence - slopes @ moves
    _, strengths, scores = np.linalg.svd(left[seen] / left.shape[1] ** 0.5, full_matrices=False)
    edge = EDGE_MARGIN * marchenko_pastur_edges(seen.sum() / trial.values)[1]
    count = min(int(np.sum(strengths**2 > edge)), room)
    factors = np.zeros((normal.layout.size, count))
    factors[loads] = left @ scores[:count].T / left.shape[1] ** 0.5 * units
    normal.factors = np.hstack([normal.factors, factors])
    normal.variances[0].add_factors(count)
    return bool(count or is_off.any())
