"""The result tables of lines, transformers, impedances and switches."""

import numpy as np
import pandas as pd
from pandapower import pandapowerNet

from gridsentry.base.arrays import Complexes, Floats, Integers
from gridsentry.controllers.power_flow.network import SWITCH_KINDS, Network

# The rows of one array that holds the results of every branch. They are the columns of `res_line`.
P_FROM, Q_FROM, P_TO, Q_TO, P_LOSS, Q_LOSS, I_FROM, I_TO, I_MAX = range(9)
VM_FROM, VA_FROM, VM_TO, VA_TO, LOADING = range(9, 14)
_ROWS = {
    "line": np.arange(LOADING + 1),
    "trafo": np.delete(np.arange(LOADING + 1), I_MAX),
    "impedance": np.arange(I_MAX),
}
_SWITCH_FLOWS = [P_FROM, Q_FROM, P_TO, Q_TO]
FLOWS = frozenset(
    f"{name}_{end}_{unit}" for name, unit in (("p", "mw"), ("q", "mvar")) for end in ("from", "to", "hv", "lv")
)
SQRT3 = np.sqrt(3)


class Branches:
    def __init__(self, net: pandapowerNet, network: Network) -> None:
        self._spans = {table: network.branches(table) for table in network.lookups["branch"]}
        self._kv = SQRT3 * network.base_kv[network.end_nodes, None]
        self._percent_per_unit = np.zeros(network.end_nodes.shape)
        self._rated_by_power = np.zeros(network.end_nodes.shape[1], bool)
        self._unrated = np.empty(0, np.intp)
        self._rate(net, by_power=network.options["trafo_loading"] == "power")
        self._percent_per_unit, self._rated_by_power = self._percent_per_unit[..., None], self._rated_by_power[:, None]
        self._switches = _Switches(net, network) if len(net.switch) else None

    def _rate(self, net: pandapowerNet, by_power: bool) -> None:
        """Find the loading that one kA, or one MVA, causes at each end."""
        if span := self._spans.get("line"):
            limit_ka = _floats(net.line, "max_i_ka", "df", "parallel").prod(axis=0)
            self._unrated = span.start + np.flatnonzero(limit_ka == 0)
            self._percent_per_unit[:, span] = 100 / limit_ka
        if span := self._spans.get("trafo"):
            mva = 1 if by_power else SQRT3 * _floats(net.trafo, "vn_hv_kv", "vn_lv_kv")
            limit_mva = _floats(net.trafo, "sn_mva", "df", "parallel").prod(axis=0)
            self._percent_per_unit[:, span] = 100 * mva / limit_mva
            self._rated_by_power[span] = by_power
        if span := self._spans.get("trafo3w"):
            mva = 1 if by_power else SQRT3 * _floats(net.trafo3w, "vn_hv_kv", "vn_mv_kv", "vn_lv_kv")
            percent = 100 * mva / _floats(net.trafo3w, "sn_hv_mva", "sn_mv_mva", "sn_lv_mva")
            hv_stop = span.start + len(net.trafo3w)
            self._percent_per_unit[0, span.start : hv_stop] = percent[0]
            self._percent_per_unit[1, hv_stop : span.stop] = percent[1:].ravel()
            self._rated_by_power[span] = by_power

    def results(self, network: Network, voltage: Complexes, polar: Floats, only_flows: bool) -> dict[str, Floats]:
        """Return the tables by element, as columns, rows and steps. `xward` holds only its inner branch.

        With `only_flows`, a table may stop after its first columns, which are the `FLOWS`.
        """
        power = network.flows.power(voltage).reshape(2, -1, voltage.shape[1])
        power *= network.base_mva
        only_flows = only_flows and self._spans.keys().isdisjoint(("trafo3w", "xward"))
        every = np.empty((P_LOSS if only_flows else LOADING + 1, *power.shape[1:]))
        every[P_FROM:P_LOSS:2] = power.real
        every[Q_FROM:P_LOSS:2] = power.imag
        if only_flows:
            return {table: every[:, span] for table, span in self._spans.items() if table in _ROWS}
        np.add(every[P_FROM:P_TO], every[P_TO:P_LOSS], out=every[P_LOSS:I_FROM])
        vm, va = polar.take(network.end_nodes, axis=1)
        every[VM_FROM:LOADING:2] = vm
        every[VA_FROM:LOADING:2] = va
        apparent = np.abs(power)
        current = np.divide(apparent, vm * self._kv, out=every[I_FROM:I_MAX])
        np.maximum(current[0], current[1], out=every[I_MAX])
        loading = np.where(self._rated_by_power, apparent, current) * self._percent_per_unit
        np.maximum(loading[0], loading[1], out=every[LOADING])
        every[LOADING, self._unrated] = np.inf

        tables: dict[str, Floats] = {}
        for table, span in self._spans.items():
            if table in _ROWS:
                tables[table] = every[_ROWS[table], span]
            elif table == "trafo3w":
                tables[table] = _three_windings(every[:, span], loading[:, span])
            elif table == "xward":
                tables[table] = every[[P_FROM, Q_FROM, VA_TO, VM_TO], span]
        if self._switches:
            tables["switch"] = self._switches.results(every)
        return tables


def _three_windings(star: Floats, loading: Floats) -> Floats:
    """Join three branches: from the hv bus to the star point, and from there to the mv and lv buses."""
    hv, mv, lv = np.split(star, 3, axis=1)
    power = [hv[P_FROM:P_TO], mv[P_TO:P_LOSS], lv[P_TO:P_LOSS]]
    from_ends, to_ends = loading.reshape(2, 3, *hv.shape[1:])
    return np.vstack(
        [
            *power,
            power[0] + power[1] + power[2],
            [hv[I_FROM], mv[I_TO], lv[I_TO]],
            hv[VM_FROM:VM_TO],
            mv[VM_TO:LOADING],
            lv[VM_TO:LOADING],
            [hv[VA_TO], hv[VM_TO], np.max([from_ends[0], to_ends[1], to_ends[2]], axis=0)],
        ]
    )


class _Switches:
    """A switch repeats the current of its branch. Only one with an impedance has flows of its own."""

    def __init__(self, net: pandapowerNet, network: Network) -> None:
        switch = net.switch
        kinds, elements, buses = (switch[column].to_numpy() for column in ("et", "element", "bus"))
        closed = switch.closed.to_numpy(bool)
        rows = np.full(len(switch), I_MAX)
        branches = np.full(len(switch), -1)
        for table, kind in SWITCH_KINDS.items():
            if (chosen := kinds == kind).any():
                positions = net[table].index.get_indexer(elements[chosen])
                branches[chosen] = network.branches(table).start + positions
                if table == "trafo":
                    on_lv = buses[chosen] == net.trafo.lv_bus.to_numpy()[positions]
                    rows[chosen] = np.where(on_lv, I_TO, I_FROM)
        self._with_impedance: Integers = np.flatnonzero(net["_impedance_bb_switches"])
        if len(self._with_impedance):
            self._own_branches = network.branches("switch")
            branches[self._with_impedance] = np.r_[self._own_branches]
        self._carrying = np.flatnonzero(closed & (branches >= 0))
        self._sources = (rows * network.end_nodes.shape[1] + branches)[self._carrying]
        self._percent_per_ka = 100 / switch.in_ka.to_numpy(float)[:, None] if "in_ka" in switch else np.nan
        self._blank = np.full((2 + len(_SWITCH_FLOWS), len(switch), 1), np.nan)
        self._blank[0, ~closed] = 0

    def results(self, every: Floats) -> Floats:
        table = self._blank.repeat(every.shape[2], axis=2)
        current = table[0]
        current[self._carrying] = every.reshape(-1, every.shape[2])[self._sources]
        np.multiply(current, self._percent_per_ka, out=table[1])
        if len(self._with_impedance):
            table[2:, self._with_impedance] = every[_SWITCH_FLOWS, self._own_branches]
        return table


def _floats(table: pd.DataFrame, *columns: str) -> Floats:
    return np.array([table[column].to_numpy() for column in columns], float)
