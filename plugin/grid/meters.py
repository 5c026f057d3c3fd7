"""From channels, in pandapower's units and signs, to rows of the grid's equations."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gridsentry.base.arrays import Floats, Integers
from gridsentry.base.errors import unknown
from gridsentry.channels import Channel, parse_channel
from gridsentry.grid.equations import Place, Quantity, Row
from gridsentry.grid.model import Device
from gridsentry.grid.network import Network

QUANTITIES = {
    "va_degree": Quantity.ANGLE,
    "vm_pu": Quantity.MAGNITUDE,
    "p_mw": Quantity.ACTIVE,
    "q_mvar": Quantity.REACTIVE,
    "i_ka": Quantity.CURRENT,
}
POWERS = {"p_mw": Quantity.ACTIVE, "q_mvar": Quantity.REACTIVE}
# Result tables that count power fed into the grid as positive. All others count what is drawn.
FEEDING_TABLES = ("gen", "sgen", "ext_grid", "asymmetric_sgen")
# Noise where none is stated: in per unit or radians, and as a share of a typical load.
USUAL_VOLTAGE_NOISE = 1e-3
USUAL_POWER_NOISE = 1e-2
# A meter counts as no better than this share of that, since weights must stay finite.
NOISE_FLOOR = 1e-2


class Reading(NamedTuple):
    """A row's value as a sum of channels, each with its factor."""

    row: Row
    factors: dict[str, float]


class MeterRows:
    """The rows that `channels` measure. Most are one channel; a node's power may be the sum of several.

    Channels that measure no function of the state, such as one of two loads on a bus, are in `unused`.
    """

    def __init__(self, network: Network, channels: Sequence[str]) -> None:
        self.channels = tuple(channels)
        parsed = {name: channel for name in channels if (channel := parse_channel(name))}
        _check_elements(network, parsed)
        readings = [*_single_readings(network, parsed), *_node_powers(network, set(parsed))]
        self.rows = [reading.row for reading in readings]
        self.sources = [tuple(reading.factors) for reading in readings]
        column = {name: number for number, name in enumerate(channels)}
        self.matrix = sparse.csr_array(
            (
                np.array([factor for reading in readings for factor in reading.factors.values()], float),
                np.array([column[name] for names in self.sources for name in names], int),
                np.cumsum([0, *map(len, self.sources)]),
            ),
            shape=(len(readings), len(channels)),
        )
        used = {name for names in self.sources for name in names}
        self._usual = np.array(
            [
                USUAL_VOLTAGE_NOISE if r.quantity <= Quantity.MAGNITUDE else USUAL_POWER_NOISE * network.typical_power
                for r in self.rows
            ]
        )
        self.unused = [name for name in channels if name not in used]

    def columns(self, row: int) -> Integers:
        """The places of a row's channels."""
        return self.matrix.indices[self.matrix.indptr[row] : self.matrix.indptr[row + 1]]

    def readings(self, values: Floats) -> Floats:
        """Per-unit readings from a frame, or from a row of frames each. NaN where a channel is missing."""
        return (self.matrix @ values.T).T

    def sigmas(self, noise: Floats) -> Floats:
        """Each row's standard deviation, from each channel's: a default for NaN, and never quite zero."""
        sigmas = np.sqrt(self.matrix.power(2) @ noise**2)
        return np.maximum(np.where(np.isnan(sigmas), self._usual, sigmas), NOISE_FLOOR * self._usual)


def _check_elements(network: Network, channels: dict[str, Channel]) -> None:
    model = network.model
    elements = {f"bus.{bus}" for bus in model.buses} | set(model.branches.elements)
    elements |= {device.element for device in model.devices}
    for name, channel in channels.items():
        if channel.table in ("bus", "line", "trafo", "trafo3w") and channel.element not in elements:
            choices = sorted(element for element in elements if element.startswith(f"{channel.table}."))
            error = unknown("element", channel.element, choices)
            raise type(error)(f"Channel {name!r} is not on this grid. {error}")


def _single_readings(network: Network, channels: dict[str, Channel]) -> Iterator[Reading]:
    """Voltages anywhere, and powers and currents at branch ends."""
    model, branches = network.model, network.model.branches
    points = {f"bus.{bus}": point for point, bus in enumerate(model.buses)}
    points |= {device.element: device.point for device in network.devices if device.role != "converter"}
    ends = {
        (element, side): 2 * branch + number
        for branch, element in enumerate(branches.elements)
        for number, side in enumerate(branches.sides[branch])
    }
    for name, channel in channels.items():
        quantity = QUANTITIES.get(channel.measure)
        if quantity is None:
            continue
        end = ends.get((channel.element, channel.side)) if channel.side else None
        point = points.get(channel.element) if end is None else branches.points.flat[end]
        if point is None:
            continue
        if quantity <= Quantity.MAGNITUDE:
            # The voltage at an open end is not its bus's.
            if end is None or network.closed[end // 2]:
                row = Row(quantity, Place.NODE, int(network.node_of_point[point]))
                yield Reading(row, {name: np.pi / 180 if quantity == Quantity.ANGLE else 1.0})
        elif end is not None:
            to_mva = np.sqrt(3) * model.base_kv[point] if quantity == Quantity.CURRENT else 1.0
            yield Reading(Row(quantity, Place.END, end), {name: to_mva / model.base_mva})


def _node_powers(network: Network, channels: set[str]) -> Iterator[Reading]:
    """A node's power, wherever its buses' meters or its devices' meters add up to all of it."""
    model = network.model
    per_unit = 1 / model.base_mva
    for node, (buses, devices) in enumerate(zip(network.buses_at, network.devices_at, strict=True)):
        if not buses or any(device.role == "converter" for device in devices):
            continue
        occupied = {f"bus.{model.buses[device.point]}" for device in devices}
        for measure, quantity in POWERS.items():
            # An empty bus may go without a meter.
            by_bus = {
                f"{bus}.{measure}": -per_unit for bus in buses if bus in occupied or f"{bus}.{measure}" in channels
            }
            if by_bus and channels.issuperset(by_bus):
                yield Reading(Row(quantity, Place.NODE, node), by_bus)
            by_device = {f"{d.element}.{measure}": _sign(d) * per_unit for d in devices if d.role != "shunt"}
            if by_device and channels.issuperset(by_device):
                yield Reading(Row(quantity, Place.DEVICES, node), by_device)


def _sign(device: Device) -> int:
    return 1 if device.element.split(".")[0] in FEEDING_TABLES else -1
