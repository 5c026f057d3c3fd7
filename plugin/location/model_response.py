"""The response of a balanced grid, from the equations of the state estimator."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
from scipy import sparse

from gridsentry.base.arrays import Complexes, Floats, Integers
from gridsentry.base.errors import InputError
from gridsentry.channels import parse_channel
from gridsentry.grid.contingencies import NominalFlow
from gridsentry.grid.equations import Equations, Place, Row, end_powers, heating_powers
from gridsentry.grid.meters import POWERS, MeterRows
from gridsentry.grid.model import GridModel
from gridsentry.grid.network import connect
from gridsentry.location.outline import Unit, outline_of_network
from gridsentry.location.response import OperatingPoint

# Outages are also solved at this share of the nominal powers.
LIGHT_LOAD = 0.7
# The shares of them at which a solution is sought.
LEVELS = (1.0, 0.5, 0.2)


@dataclass(frozen=True)
class ModelResponses:
    model: GridModel

    def of(self, meters: Sequence[str], statuses: Mapping[str, float]) -> ModelResponse:
        return ModelResponse(self.model, meters, statuses)


class ModelResponse:
    def __init__(self, model: GridModel, meters: Sequence[str], statuses: Mapping[str, float]) -> None:
        self._network, self._meters = connect(model, statuses), meters
        self.outline = outline_of_network(self._network)
        self.most_buses = len(self.outline.buses)

    @cached_property
    def point(self) -> OperatingPoint:
        network, state, (equations, scales, known) = self._network, self._flow.state, self._rows
        flows, heating = both = np.zeros((2, len(self.outline.branches), 2, 1), complex)
        powers = np.array([of(network, network.admittances, state) for of in (end_powers, heating_powers)])
        both[:, : network.closed.sum(), :, 0] = powers[:, network.closed] * network.model.base_mva
        readings = np.where(known, scales @ equations.values(state) + self._given, np.nan)
        return OperatingPoint(readings, flows, np.ones(len(self.outline.buses), bool), self._flow.level, heating)

    def to_power(self, buses: Integers) -> Complexes:
        network, (equations, scales, _) = self._network, self._rows
        nodes = network.node_of_point[buses]
        moves = self._flow.moves_by_demand(nodes, scales @ equations.jacobian(self._flow.state))
        # What a node draws unmetered does not enter its branches either.
        at_nodes = sparse.coo_array(scales @ sparse.diags_array(1.0 * (equations.places != Place.END)))
        slopes = np.array([0, 0, 1, 1j, 0])[equations.quantities[at_nodes.col]] * at_nodes.data
        shape = network.size, len(self._meters)
        moves += sparse.csr_array((slopes, (equations.numbers[at_nodes.col], at_nodes.row)), shape)[nodes].toarray()
        moves /= network.model.base_mva
        return moves[:, None]

    def to_outage(self, elements: Sequence[str], phases: str = "") -> tuple[Floats, Floats]:
        equations, scales, _ = self._rows
        full, light = ((scales @ flow.moves_by_outage(elements, equations)).T for flow in (self._flow, self._light))
        own = self._lost_outputs(elements)
        return own + np.where(np.isnan(full), light, full), own + np.nan_to_num(full - light) / (1 - LIGHT_LOAD)

    def _lost_outputs(self, elements: Sequence[str]) -> Floats:
        units, moves = {unit.element: unit for unit in self.outline.units}, np.zeros((len(elements), len(self._meters)))
        for row, unit in enumerate(map(units.get, elements)):
            for place, reading in self._readings_of(unit) if unit else ():
                moves[row, place] -= reading
        return moves

    @cached_property
    def _given(self) -> Floats:
        given = np.zeros(len(self._meters))
        for place, reading in chain.from_iterable(map(self._readings_of, self.outline.units)):
            given[place] += reading
        return given

    def _readings_of(self, unit: Unit) -> Iterator[tuple[int, float]]:
        """A unit's power is given, so no row of the equations shows it in its own meters, or in its bus's."""
        power = self._flow.level * complex(unit.power.sum())
        for element, sign in ((unit.element, -1 if unit.delivers else 1), (self.outline.buses[unit.bus], 1)):
            for name, part in ((f"{element}.p_mw", power.real), (f"{element}.q_mvar", power.imag)):
                if name in self._without_rows:
                    yield self._without_rows[name], sign * part

    @cached_property
    def _without_rows(self) -> dict[str, int]:
        return {self._meters[place]: place for place in np.flatnonzero(np.diff(self._rows[1].indptr) == 0).tolist()}

    @cached_property
    def _flow(self) -> NominalFlow:
        """Loads are often saved at their ratings, which no grid carries all at once."""
        for level in LEVELS[:-1]:
            with suppress(InputError):
                return NominalFlow(self._network, level)
        return NominalFlow(self._network, LEVELS[-1])

    @cached_property
    def _light(self) -> NominalFlow:
        return NominalFlow(self._network, LIGHT_LOAD * self._flow.level)

    @cached_property
    def _rows(self) -> tuple[Equations, sparse.csr_array, np.ndarray]:
        """The equations, the matrix that gives the meters from their rows, and the meters that the model knows.

        Of a node's buses and devices, those that balance its power take what is left of it.
        """
        network, model = self._network, self._network.model
        ends = [name.replace(".i_ka", ".i_from_ka") if name.startswith("line.") else name for name in self._meters]
        stated = MeterRows(network, list(dict.fromkeys(ends)))
        singles = {
            names[0]: (row, 1 / factor)
            for row, names, factor in zip(
                stated.rows, stated.sources, stated.matrix.data[stated.matrix.indptr[:-1]], strict=True
            )
            if row.place == Place.END or row.quantity not in POWERS.values()
        }
        shares, rows, entries, known = self._balancing_shares(), [], [], []
        for place, (name, channel) in enumerate(zip(ends, map(parse_channel, ends), strict=True)):
            is_power = channel and channel.quantity in POWERS
            known.append(name in singles or bool(is_power and channel and channel.element in self.outline.bus_places))
            if name in singles:
                rows.append(singles[name][0])
                entries.append((place, singles[name][1]))
            elif channel and (share := shares.get((channel.element, channel.quantity))):
                known[-1] = True
                rows.append(Row(POWERS[channel.quantity], share[0], share[1]))
                entries.append((place, share[2] * model.base_mva))
        places, factors = np.array(entries).reshape(-1, 2).T
        scales = sparse.csr_array((factors, (places.astype(int), np.arange(len(rows)))), (len(ends), len(rows)))
        return Equations(network, rows), scales, np.array(known)

    def _balancing_shares(self) -> dict[tuple[str, str], tuple[Place, int, float]]:
        """By element and quantity: the row of a node that it reads a share of."""
        shares: dict[tuple[str, str], tuple[Place, int, float]] = {}
        buses = self.outline.buses
        for node, devices in enumerate(self._network.devices_at):
            slacks = [device for device in devices if device.role == "slack"]
            holding = [device for device in devices if np.isfinite(device.vm_pu)]
            for quantity, free in (("p_mw", slacks), ("q_mvar", holding)):
                shares |= {(device.element, quantity): (Place.DEVICES, node, 1 / len(free)) for device in free}
                if main := free or [device for device in devices if device.role == "shunt"]:
                    shares[buses[main[0].point], quantity] = Place.NODE, node, -1
        return shares
