"""The units that hold a voltage: external grids, generators, DC line terminals and extended wards."""

from collections.abc import Mapping

import numpy as np
from pandapower import pandapowerNet
from pandapower.pypower.idx_gen import GEN_BUS, QMAX, QMIN, SL_FAC, VG

from gridsentry.base.arrays import Complexes, Flags, Floats, Integers
from gridsentry.controllers.power_flow.inputs import Live
from gridsentry.controllers.power_flow.network import Network


class Generators:
    """The units in service, in pandapower's internal order, and its rules for sharing a node's power.

    Powers run over P and Q, units and steps.
    """

    def __init__(self, net: pandapowerNet, network: Network) -> None:
        units, internal = net["_ppc"]["gen"], net["_ppc"]["internal"]
        self.nodes = units[:, GEN_BUS].astype(np.intp)
        self._with_angles = network.options["calculate_voltage_angles"]
        # runpp makes two more generators of each DC line, after the real ones.
        real, terminals = np.split(network.active["gen"], [len(net.gen)])
        self._tables, first = {}, 0
        for table, on in {"ext_grid": network.active["ext_grid"], "gen": real, "dcline": terminals}.items():
            if len(on):
                self._tables[table] = (slice(first, first + on.sum()), np.flatnonzero(on), len(on))
                first += on.sum()
        self.places = [(net[table].bus.to_numpy(), -1) for table in self._tables if table != "dcline"]
        self._balancing = np.isin(np.arange(len(units)), internal["ref_gens"])
        self._at_slack = np.isin(self.nodes, network.slacks)
        self._q_min, self._q_max = units[:, QMIN], units[:, QMAX]
        self._share_active_power(units[:, SL_FAC])
        self._share_reactive_power()
        self._vm_pu = units[:, VG]
        self._set_points = internal["V"]
        self._seen: object = None

    def _at_node(self, values: Floats | Flags) -> Floats:
        return np.bincount(self.nodes, values)[self.nodes]

    def _share_active_power(self, slack_weights: Floats) -> None:
        """Slack units at a node share equally: on top of their schedules if they have weights."""
        weighted = self._at_node(np.where(self._balancing, slack_weights, 0.0)) > 0
        self._p_share = np.where(self._balancing, 1 / self._at_node(self._balancing), 0.0)[:, None]
        self._scheduled = (weighted | ~self._balancing)[:, None]

    def _share_reactive_power(self) -> None:
        """Units at a node stand at the same point of their ranges, or share equally if they have none."""
        lowest, highest = self._at_node(self._q_min), self._at_node(self._q_max)
        equally = (lowest == highest) | (len(self.nodes) == 1)
        by_range = (self._q_max - self._q_min) / (highest - lowest)
        self._q_share = np.where(equally, 1 / self._at_node(np.ones(len(self.nodes))), by_range)[:, None]
        self._q_offset = np.where(equally, 0.0, self._q_min - lowest * by_range)[:, None]

    def schedule(self, live: Mapping[str, Live], steps: int) -> Floats:
        """Return each unit's P and Q before the power flow adds its part."""
        power = np.zeros((2, len(self.nodes), steps))
        for table, (span, rows, _) in self._tables.items():
            if table == "gen":
                power[0, span] = np.asarray(live[table]["p_mw"] * live[table]["scaling"], float).reshape(-1, steps)[
                    rows
                ]
            elif table == "dcline":
                power[0, span] = _terminal_powers(live[table]).reshape(-1, steps)[rows]
        return power * self._scheduled

    def set_points(self, live: Mapping[str, Live]) -> Complexes | None:
        """Return a voltage by node, the same object while nothing changes. None if units disagree."""
        columns = [_wanted_vm_pu(table, live[table]) for table in self._tables]
        if "ext_grid" in self._tables:
            columns.append(live["ext_grid"]["va_degree"])
        seen = np.concatenate(columns).astype(float, copy=False).tobytes()
        if seen == self._seen:
            return self._set_points
        vm_pu = self._vm_pu.copy()
        for (span, rows, _), column in zip(self._tables.values(), columns, strict=False):
            vm_pu[span] = column[rows]
        magnitude, angle = np.abs(self._set_points), np.angle(self._set_points)
        magnitude[self.nodes] = vm_pu
        agreed = np.array_equal(magnitude[self.nodes], vm_pu) and vm_pu.min() > 0
        if "ext_grid" in self._tables and self._with_angles:
            span, rows, _ = self._tables["ext_grid"]
            wanted = np.radians(np.asarray(live["ext_grid"]["va_degree"][rows], float))
            angle[self.nodes[span]] = wanted
            agreed = agreed and np.array_equal(angle[self.nodes[span]], wanted)
        # The first set points are those that runpp has accepted, small differences included.
        if not agreed and self._seen is not None:
            return None
        self._seen, self._set_points = seen, magnitude * np.exp(1j * angle)
        return self._set_points

    def output(self, schedule: Floats, needed: Complexes) -> Floats:
        """Return each unit's P and Q, given what its node needs beyond the schedule, in MVA."""
        return np.array((schedule[0] + self._p_share * needed.real, self._q_offset + self._q_share * needed.imag))

    def violations(self, q_mvar: Floats) -> Integers:
        """1 for each unit and step above its upper limit, and -1 below its lower."""
        return (q_mvar > self._q_max[:, None]).astype(np.int8) - (q_mvar < self._q_min[:, None])

    def limit(self, q_mvar: Floats, held: Floats) -> Floats | None:
        """Add the units beyond a reactive limit to `held`, the Q of each unit at one and NaN of the others.

        None if that would leave a node both regulated and limited, which is not modelled.
        """
        allowed = np.minimum(np.maximum(q_mvar, self._q_min), self._q_max)
        beyond = (allowed != q_mvar) & ~self._balancing & np.isnan(held)
        if not beyond.any():
            return held
        if (beyond & (self._at_slack | (self._at_node(~beyond) > 0))).any():
            return None
        return np.where(beyond, allowed, held)

    def results(self, output: Floats, polar: Floats) -> dict[str, Floats]:
        """Return the tables by element. A unit that is off has zeros, even for its voltage."""
        tables = {}
        for table, (span, rows, count) in self._tables.items():
            values = output[:, span]
            if table != "ext_grid":
                values = np.concatenate([values, polar[::-1].take(self.nodes[span], axis=1)])
            if len(rows) < count:
                running, values = values, np.zeros((len(values), count, values.shape[2]))
                values[:, rows] = running
            tables[table] = _join_terminals(values) if table == "dcline" else values
        return tables


def _wanted_vm_pu(table: str, live: Live) -> Floats:
    return np.ravel([live["vm_to_pu"], live["vm_from_pu"]], "F") if table == "dcline" else live["vm_pu"]


def _terminal_powers(live: Live) -> Floats:
    """What each DC line feeds in at its to-bus and at its from-bus, in turn."""
    wanted, loss_percent, loss_mw = np.array((live["p_mw"], live["loss_percent"], live["loss_mw"]), float)
    sent = np.abs(wanted)
    received = sent * (1 - loss_percent / 100) - loss_mw
    return np.where(wanted > 0, (received, -sent), (-sent, received)).swapaxes(0, 1)


def _join_terminals(units: Floats) -> Floats:
    p_to, q_to, va_to, vm_to = units[:, ::2]
    p_from, q_from, va_from, vm_from = units[:, 1::2]
    return np.array((-p_from, -q_from, -p_to, -q_to, -p_from - p_to, vm_from, va_from, vm_to, va_to))
