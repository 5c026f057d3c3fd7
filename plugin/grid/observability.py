"""Which parts of a grid a set of meters leaves undetermined, or does not see at all."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from gridsentry.base.arrays import Flags
from gridsentry.base.errors import InputError
from gridsentry.grid.equations import Equations, Place, Quantity, Row
from gridsentry.grid.gain import Gain
from gridsentry.grid.network import Network

# With rows of unit length, a direction that moves the meters less than the root of this counts as free.
NULL_LEVEL = 1e-12
NAMED_BUSES = 12


def undetermined(equations: Equations, used: Flags) -> Flags:
    """The nodes whose voltage the `used` rows leave free.

    Inverse iteration on a probe keeps only its part in the Jacobian's null space. As is usual, P and angles
    must fix the angles, and Q and magnitudes the magnitudes: the weak ties across are not counted on.
    """
    network = equations.network
    first, second = network.ends.T
    # Equal reactances without charging make this a question of where the meters are, and of nothing else.
    strengths = -1j * network.closed * (2 + np.sin(first + 2.0 * second))
    plain = equations.with_admittances(strengths[:, None, None] * np.array([[1, -1], [-1, 1]]))
    jacobian = plain.jacobian(np.repeat([0.0, 1.0], network.size))
    lengths = np.asarray(sparse.csr_array(jacobian).power(2).sum(axis=1))
    gain = Gain(jacobian, used / np.maximum(lengths, NULL_LEVEL), NULL_LEVEL)
    probe = 2 + np.cos(np.arange(2 * network.size))
    for _ in range(4):
        probe = NULL_LEVEL * gain.solve(probe)
    return (np.abs(probe) > 1e-4).reshape(2, -1).any(axis=0) & network.supplied


def unseen(network: Network, rows: Sequence[Row]) -> Flags:
    """The nodes of parts with loads or generators on which no meter depends.

    A slack holds its voltage whatever happens, so it cuts the grid into parts that only their own meters see.
    """
    parts = network.islands(network.closed & ~network.slack[network.ends].any(axis=1))
    touched = np.zeros(network.size, bool)
    powered = np.zeros(network.size, bool)
    for quantity, place, number in rows:
        if place == Place.END:
            touched[network.ends[number // 2]] |= network.closed[number // 2]
        elif not (quantity == Quantity.MAGNITUDE and network.regulated[number]):
            touched[number] = True
            powered[number] |= quantity > Quantity.MAGNITUDE
    touched[network.ends[network.closed & powered[network.ends].any(axis=1)]] = True
    blind = ~np.isin(parts, parts[touched]) & np.isin(parts, parts[~network.passive])
    return blind & ~network.slack & network.supplied


def refuse(network: Network, nodes: Flags, remedy: str) -> None:
    """Raise if any node is flagged, naming its buses."""
    buses = [bus for node in np.flatnonzero(nodes) for bus in network.buses_at[node]]
    if buses:
        more = f" and {len(buses) - NAMED_BUSES} more" if len(buses) > NAMED_BUSES else ""
        raise InputError(f"The meters leave these buses unobservable: {', '.join(buses[:NAMED_BUSES])}{more}. {remedy}")
