"""A grid model with its switches and taps set: electrical nodes, and what is connected to each."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import spsolve

from gridsentry.base.arrays import Complexes, Flags, Floats, Integers, wrapped
from gridsentry.grid.model import Device, GridModel


@dataclass(frozen=True, eq=False)
class Network:
    """Buses joined by closed switches are one node. A state is every node's angle, then every magnitude."""

    model: GridModel
    node_of_point: Integers
    # For each branch: its two nodes, and its matrix as connected, with zeros for an open or unsupplied end.
    ends: Integers
    admittances: Complexes
    # Those in service.
    devices: tuple[Device, ...]

    @cached_property
    def size(self) -> int:
        return int(self.node_of_point.max()) + 1

    @cached_property
    def closed(self) -> Flags:
        """Which branches carry power from end to end."""
        return self.admittances[:, 0, 1] != 0

    @cached_property
    def lines(self) -> Integers:
        """The branches that are lines, closed and supplied."""
        return np.flatnonzero(self.model.is_line & self.closed)

    @cached_property
    def ties(self) -> Integers:
        """The open lines between two supplied nodes."""
        is_between = self.supplied[self.ends].all(axis=1) & (self.ends[:, 0] != self.ends[:, 1])
        return np.flatnonzero(self.model.is_line & ~self.closed & is_between)

    @cached_property
    def star_ends(self) -> Integers:
        """The branch ends at star points, each as twice the branch plus the side."""
        return np.flatnonzero(self.model.branches.points >= len(self.model.buses))

    @cached_property
    def supplied(self) -> Flags:
        return self.supplied_through(self.closed)

    @cached_property
    def devices_at(self) -> list[list[Device]]:
        found: list[list[Device]] = [[] for _ in range(self.size)]
        for device in self.devices:
            found[self.node_of_point[device.point]].append(device)
        return found

    @cached_property
    def buses_at(self) -> list[list[str]]:
        """Each node's buses by name; a star point has none."""
        found: list[list[str]] = [[] for _ in range(self.size)]
        for bus, node in zip(self.model.buses, self.node_of_point, strict=False):
            found[node].append(f"bus.{bus}")
        return found

    @cached_property
    def held_magnitudes(self) -> Floats:
        """The set point of each node under voltage control; NaN elsewhere."""
        return np.array([np.fmax.reduce([np.nan, *(d.vm_pu for d in at)]) for at in self.devices_at])

    @cached_property
    def held_angles(self) -> Floats:
        """The angle of each slack node; NaN elsewhere."""
        return np.array([np.fmax.reduce([np.nan, *(d.va_radian for d in at)]) for at in self.devices_at])

    @cached_property
    def slack(self) -> Flags:
        return np.isfinite(self.held_angles)

    @cached_property
    def regulated(self) -> Flags:
        """The nodes under voltage control, slacks included."""
        return np.isfinite(self.held_magnitudes)

    @cached_property
    def passive(self) -> Flags:
        """The nodes with zero injection: nothing but branches and shunts is connected."""
        return np.array([all(device.role == "shunt" for device in at) for at in self.devices_at])

    @cached_property
    def typical_power(self) -> float:
        """The size of an ordinary load or generator, which sets the scale of default noise."""
        sizes = [abs(device.power) for device in self.devices if device.power and device.role != "shunt"]
        return float(np.median(sizes)) if sizes else 1.0

    @cached_property
    def participation(self) -> Floats:
        """The share of any further demand that each node's units take over from the slack."""
        weights = np.array([sum(device.participation for device in at) for at in self.devices_at]) * self.supplied
        return weights * ~self.slack / (weights.sum() or 1)

    def nominal(self, role: str) -> Complexes:
        """The nominal power that devices of one role feed into each node."""
        return np.array([sum(d.power * d.steps for d in at if d.role == role) for at in self.devices_at], complex)

    def islands(self, closed: Flags) -> Integers:
        """Label the nodes by the part of the grid that the `closed` branches join them to."""
        return _components(self.size, self.ends[closed])

    def bus_voltages(self, state: Floats, supplied: Flags) -> Floats:
        """Every bus's `vm_pu`, then every bus's `va_degree`; NaN where it is not `supplied`."""
        nodes = self.node_of_point[: len(self.model.buses)]
        angles, magnitudes = np.where(supplied, state.reshape(2, -1), np.nan)[:, nodes]
        return np.concatenate([magnitudes, wrapped(np.degrees(angles), 360)])

    def supplied_through(self, closed: Flags) -> Flags:
        islands = self.islands(closed)
        return np.isin(islands, islands[self.slack])

    def flat_state(self) -> Floats:
        """A start for iterations: set points or 1 pu, and the angles that phase shifts give without load."""
        first, second = self.ends[self.closed].T
        count = np.arange(len(first))
        incidence = sparse.csr_array(
            (np.repeat([1.0, -1.0], len(first)), (np.tile(count, 2), np.concatenate([first, second]))),
            shape=(len(first), self.size),
        )
        stiffness = np.abs(self.admittances[self.closed, 0, 1])
        fixed = self.slack | ~self.supplied
        laplacian = incidence.T @ sparse.diags_array(stiffness) @ incidence
        system = sparse.diags_array(1.0 * ~fixed) @ laplacian + sparse.diags_array(1.0 * fixed)
        pull = incidence.T @ (stiffness * self.model.branches.shifts[self.closed])
        angles = spsolve(system.tocsc(), np.where(fixed, np.nan_to_num(self.held_angles), pull))
        return np.concatenate([angles, np.nan_to_num(self.held_magnitudes, nan=1.0)])


def connect(model: GridModel, statuses: Mapping[str, float] | None = None) -> Network:
    """Set the model's switches, taps, shunt steps and service flags; `statuses` overrides them by channel."""
    known = {name: value for name, value in (statuses or {}).items() if np.isfinite(value)}
    branches = model.branches
    live = model.point_in_service.copy()
    live[: len(model.buses)] = [known.get(f"bus.{b}.in_service", on) for b, on in zip(model.buses, live, strict=False)]
    in_service = np.array(
        [known.get(f"{name}.in_service", on) for name, on in zip(branches.elements, branches.in_service, strict=True)],
        bool,
    )
    attached = live[branches.points]
    # As in pandapower: a line to a bus that is out of service stays charged, and any other branch drops out.
    attached &= (in_service & (model.is_line | attached.all(axis=1)))[:, None]
    joined = []
    for switch in model.switches:
        if not known.get(f"{switch.element}.closed", switch.closed):
            for end in switch.ends:
                attached[end] = False
        elif switch.points and live[list(switch.points)].all():
            joined.append(switch.points)
    node_of_point = _components(len(live), np.array(joined, int).reshape(-1, 2))
    devices = tuple(
        device._replace(steps=known.get(f"{device.element}.step", device.steps))
        for device in model.devices
        if known.get(f"{device.element}.in_service", device.in_service) and live[device.point]
    )
    admittances = _open_ends(_tapped(model, known), attached)
    network = Network(model, node_of_point, node_of_point[branches.points], admittances, devices)
    return replace(network, admittances=admittances * network.supplied[network.ends][:, :, None])


def _components(size: int, pairs: Integers) -> Integers:
    graph = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(size, size))
    return connected_components(graph, directed=False)[1].astype(int)


def _tapped(model: GridModel, statuses: Mapping[str, float]) -> Complexes:
    nominal = model.branches.admittances
    admittances = nominal.copy()
    for channel, changer in model.tap_changers.items():
        position = statuses.get(channel)
        if position is not None:
            # A polynomial through the six nearest positions: exact at each, and close for a continuous changer.
            nearest = np.argsort(np.abs(changer.positions - position))[:6]
            powers = np.vander(changer.positions[nearest] - position, increasing=True)
            shares = np.linalg.inv(powers)[0]
            tapped = np.tensordot(shares, changer.admittances[nearest], 1)
            # A changer scales each entry by a factor of its own, so those of a transformer's two multiply.
            admittances[changer.branches] *= tapped / nominal[changer.branches]
    return admittances


def _open_ends(admittances: Complexes, attached: Flags) -> Complexes:
    """Eliminate each open end, so that a branch fed from one side is a shunt."""
    connected = admittances * (attached[:, 0] & attached[:, 1])[:, None, None]
    for side, other in ((0, 1), (1, 0)):
        hanging = attached[:, side] & ~attached[:, other]
        own = admittances[hanging]
        connected[hanging, side, side] = own[:, side, side] - own[:, 0, 1] * own[:, 1, 0] / own[:, other, other]
    return connected
