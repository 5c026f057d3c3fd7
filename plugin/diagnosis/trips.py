"""Which branches may have tripped. A trip is too large for a linear pattern, above all if it islands buses."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

from gridsentry.base.arrays import Flags, Floats, Integers
from gridsentry.diagnosis.changes import Change, Kind
from gridsentry.diagnosis.records import Belief, Frame
from gridsentry.diagnosis.signatures import Signatures
from gridsentry.grid.equations import Place, Quantity, end_powers
from gridsentry.grid.network import Network

# A power meter shows no flow under the first number of deviations, and a flow over the second.
NO_FLOW, FLOW = 4.0, 6.0
LIVE_MAGNITUDE = 0.5
SUSPECTS, MOST_SUSPECTS = 2, 20
# The load beyond a bridge may have been misjudged by this share, if no meter showed it.
LOST_LOAD_ERROR = 0.1
# The χ² that a trip gains for explaining why a voltage went missing.
SILENCE = 20.0


def suspects(
    belief: Belief, frame: Frame, closed: Flags, signatures: Signatures, evidence: Floats, worth: float
) -> list[Change]:
    """Branches whose meters fell to zero, and bridges beyond which nothing shows life.

    A bridge with no meter beyond it must explain `worth` of χ² as a loss of load at its near end.
    """
    equations, network = frame.equations, frame.equations.network
    meters = slice(len(frame.readings))
    quantities, nodes = equations.quantities[meters], equations.nodes[meters]
    precision = np.sqrt(frame.weights[meters])
    is_power, is_magnitude = quantities > Quantity.MAGNITUDE, quantities == Quantity.MAGNITUDE
    now, expected = (np.abs(each) * precision for each in (frame.readings, equations.values(belief.state)[meters]))
    fallen = is_power & (now < NO_FLOW) & (expected > FLOW)
    lit = (is_power & (now > FLOW)) | (is_magnitude & (precision > 0) & (frame.readings > LIVE_MAGNITUDE))
    dark = fallen | (is_magnitude & ~lit & (signatures.gain.weights[meters] > 0))
    at_ends = equations.places[meters] == Place.END

    def by_branch(amounts: np.ndarray) -> np.ndarray:
        return np.bincount(equations.numbers[meters][at_ends] // 2, amounts[at_ends], len(closed))

    bridges, sides, beyond = _bridges(
        network, closed, np.array([np.bincount(nodes, f, network.size) for f in (lit, dark, dark & is_magnitude)])
    )
    lost = by_branch(fallen * expected) * closed * (by_branch(lit) == 0)
    lost[bridges] = 0
    flows = end_powers(network, equations.admittances, belief.state)[bridges, sides]
    gains = signatures.injection_gains(evidence, network.ends[bridges, sides], flows)
    darkness = beyond[1] + by_branch(fallen)[bridges]
    possible = np.flatnonzero((beyond[0] == 0) & ((darkness > 0) | (gains > worth)))
    ranked = possible[np.lexsort((-gains[possible], -darkness[possible]))]
    trips = [Change(Kind.TRIP, int(branch), np.zeros(0)) for branch in np.argsort(-lost)[:SUSPECTS] if lost[branch]]
    # Where meters are few, several bridges may be alike in all that they show.
    alike = np.sum(
        (darkness[ranked] == darkness[ranked[:1]]) & ((darkness[ranked] > 0) | (gains[ranked] > gains[ranked[:1]] / 2))
    )
    for index in ranked[: np.clip(alike, SUSPECTS, MOST_SUSPECTS)]:
        node = network.ends[bridges[index], sides[index]]
        rows = tuple(
            row for row in meters.stop + node + np.array([0, network.size]) if equations.places[row] == Place.DEVICES
        )
        spans = (LOST_LOAD_ERROR * abs(flows[index]) + 1e-9,) * len(rows)
        support = SILENCE * beyond[2, index]
        trips.append(Change(Kind.TRIP, int(bridges[index]), np.zeros(len(rows)), rows, support=support, spans=spans))
    return trips


def _bridges(network: Network, closed: Flags, counts: np.ndarray) -> tuple[Integers, Integers, Floats]:
    """The branches that alone supply a part, each one's supplied side, and `counts` summed over that part."""
    root = network.size
    slacks = np.flatnonzero(network.slack)
    branches = np.flatnonzero(closed)
    edges = np.vstack([network.ends[branches], np.column_stack([np.full(len(slacks), root), slacks])])
    graph = sparse.csr_array((np.ones(len(edges)), tuple(edges.T)), shape=(root + 1, root + 1))
    order, parents = breadth_first_order(graph, root, directed=False)
    # Each edge adds its mark at one end and takes it at the other. Summed over the nodes beyond a bridge,
    # all marks cancel but the bridge's own. Square roots of distinct numbers do not cancel by chance.
    marks = np.sqrt(np.arange(len(edges)) + np.pi)
    balance = np.bincount(edges[:, 0], marks, root + 1) - np.bincount(edges[:, 1], marks, root + 1)
    sums = np.column_stack([balance, np.pad(counts.T, ((0, 1), (0, 0)))])
    for node in order[:0:-1]:
        sums[parents[node]] += sums[node]
    first, second = edges[: len(branches)].T
    sides = (parents[first] == second).astype(int)
    far = np.where(sides, first, second)
    in_tree = (parents[first] == second) | (parents[second] == first)
    alone = in_tree & (np.abs(np.abs(sums[far, 0]) - marks[: len(branches)]) < 1e-9)
    return branches[alone], sides[alone], sums[far[alone], 1:].T
