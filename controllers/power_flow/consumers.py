"""Elements whose power is given, as such or as an admittance. Arrays run over P and Q, elements and steps."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np
from pandapower import pandapowerNet
from scipy import sparse

from gridsentry.base.arrays import Complexes, Floats, Integers
from gridsentry.controllers.power_flow.inputs import Live
from gridsentry.controllers.power_flow.network import Network


def _scaled(live: Live) -> Floats:
    return np.array((live["p_mw"], live["q_mvar"]), float) * _scale(live)


def _scaled_within_limits(live: Live) -> Floats:
    lowest, highest = (np.asarray(live.get(limit, np.nan), float) for limit in ("min_q_mvar", "max_q_mvar"))
    wanted = np.asarray(live["q_mvar"], float)
    allowed = np.where(wanted < lowest, lowest, wanted)
    return _scaled({**live, "q_mvar": np.where(allowed > highest, highest, allowed)})


def _three_phases(live: Live) -> Floats:
    phases = [[live[f"p_{phase}_mw"], live[f"q_{phase}_mvar"]] for phase in "abc"]
    return np.array(phases, float).sum(axis=0) * _scale(live)


def _motor(live: Live) -> Floats:
    rated, loading, efficiency, cos_phi = np.array(
        [live[column] for column in ("pn_mech_mw", "loading_percent", "efficiency_percent", "cos_phi")], float
    )
    p_mw = rated * loading / efficiency * _scale(live)
    return np.array((p_mw, np.sqrt((p_mw / cos_phi) ** 2 - p_mw**2)))


def _ward(live: Live) -> Floats:
    return np.array((live["ps_mw"], live["qs_mvar"]), float)


def _scale(live: Live) -> Floats:
    return np.asarray(live["scaling"] * live["in_service"], float)


_POWER: dict[str, Callable[[Live], Floats]] = {
    "load": _scaled,
    "sgen": _scaled,
    "storage": _scaled,
    "motor": _motor,
    "asymmetric_load": _three_phases,
    "asymmetric_sgen": _three_phases,
    "ward": _ward,
    "xward": _ward,
}
_SHUNTS = ("shunt", "ward", "xward")


class Totals:
    """Adds up the P and Q of several groups of elements, each with a sign, by node or by bus."""

    def __init__(self, groups: Sequence[tuple[Integers, int]], size: int) -> None:
        places = np.concatenate([places for places, _ in groups])
        self._signs = np.concatenate([np.full((len(places), 1), float(sign)) for places, sign in groups])
        self._bins, self._size = np.concatenate([2 * places, 2 * places + 1]).astype(np.intp), size
        self._places = places

    def __call__(self, powers: Sequence[Floats]) -> Complexes:
        joined = np.concatenate(powers, axis=1)
        if joined.shape[2] == 1:
            return np.bincount(self._bins, (joined * self._signs).ravel(), 2 * self._size).view(complex)[:, None]
        totals = np.empty((self._size, joined.shape[2]), complex)
        totals.real, totals.imag = self._matrix @ joined[0], self._matrix @ joined[1]
        return totals

    @cached_property
    def _matrix(self) -> sparse.csr_array:
        members = np.arange(len(self._places))
        return sparse.csr_array((self._signs[:, 0], (self._places, members)), (self._size, len(members)))


class Consumers:
    """Loads, static generators and their like. `places` lists their buses and the sign of consumption."""

    def __init__(self, net: pandapowerNet, network: Network) -> None:
        formulas = {**_POWER, "sgen": _scaled_within_limits} if network.options["enforce_q_lims"] else _POWER
        self._tables = []
        self.places: list[tuple[Integers, int]] = []
        for table, formula in formulas.items():
            if len(net[table]):
                buses = net[table].bus.to_numpy()
                # `in_service` is read at every step, unless the element is also an admittance.
                on = network.active[table] if table in _SHUNTS else np.isin(buses, network.active["bus_is_idx"])
                self._tables.append((table, formula, None if on.all() else on[:, None]))
                self.places.append((buses, -1 if table.endswith("sgen") else 1))

    def powers(self, live: Mapping[str, Live]) -> dict[str, Floats]:
        """`live` has a value for each element, or a row of steps."""
        powers = {}
        for table, formula, on in self._tables:
            power = formula(live[table])
            power = power[..., None] if power.ndim == 2 else power
            powers[table] = power if on is None else power * on
        return powers


class Shunts:
    """Shunts, and the constant-impedance parts of wards."""

    def __init__(self, net: pandapowerNet, network: Network) -> None:
        self._tables = []
        self.places: list[tuple[Integers, int]] = []
        for table in _SHUNTS:
            if len(frame := net[table]):
                buses = frame.bus.to_numpy()
                nodes = network.nodes(buses)
                if table == "shunt":
                    ratio = network.base_kv[nodes] / frame.vn_kv.to_numpy(float)
                    rated = np.array((frame.p_mw, frame.q_mvar), float) * frame.step.to_numpy(float) * ratio**2
                else:
                    rated = np.array((frame.pz_mw, frame.qz_mvar), float)
                self._tables.append((table, nodes, (rated * network.active[table])[..., None]))
                self.places.append((buses, 1))

    def results(self, voltage: Complexes) -> dict[str, Floats]:
        """Return P, Q and the voltage, which pandapower gives as zero at a dead bus."""
        tables: dict[str, Floats] = {}
        for table, nodes, rated in self._tables:
            values = tables[table] = np.empty((3, len(nodes), voltage.shape[1]))
            vm = np.abs(voltage[nodes], out=values[2])
            np.multiply(rated, vm * vm, out=values[:2])
        return tables
