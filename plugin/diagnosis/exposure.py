"""Flows far from the baseline's show errors of the impedances that calibration could not see."""

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.diagnosis.changes import Kind
from gridsentry.diagnosis.grid_filter import GridFilter
from gridsentry.diagnosis.records import Belief
from gridsentry.grid.equations import end_powers

# The share of a model's error that its calibration may have left, on a line whose flow was small.
LEFT_SHARE = 0.7
# A signature sums a line's four flow meters, which all show that error: twice the evidence of one.
METERS_GAIN = 2.0
# A model with less error than this counts as exact.
NEGLIGIBLE = 1e-4


def exposure(grid: GridFilter, belief: Belief) -> Floats | None:
    """The variance of the lasting evidence that the model's error may give each signature, under these changes."""
    origins = [change.origin for change in belief.changes if change.origin is not None and change.kind != Kind.METER]
    if grid.model_error < NEGLIGIBLE or not origins:
        return None
    network, admittances = grid.network, grid.equations.admittances
    shown = end_powers(network, admittances, grid.changed(belief).apparent(belief.state, belief.parameters))
    moves = np.abs(shown - end_powers(network, admittances, origins[0])).max(axis=1)
    errors = METERS_GAIN * LEFT_SHARE * grid.model_error * moves * (belief.closed(network) & network.model.is_line)
    # An error in one line's flow is spread over the meters of the branches at both its ends.
    at_nodes = np.zeros(network.size)
    np.maximum.at(at_nodes, network.ends, errors[:, None])
    return (at_nodes[grid.signatures.nodes].max(axis=1) / grid.power_sigma) ** 2
