"""Results of voltage-dependent loads that agree with the flows."""

import numpy as np
from pandapower.auxiliary import pandapowerNet
from pandapower.pypower.idx_bus import BUS_TYPE, CID_P, CID_Q, CZD_P, CZD_Q, PD, PQ, QD, REF

from gridsentry.controllers.edits import cells
from gridsentry.controllers.frames import set_column

HELD_PU = 1e-9


def show_drawn_power(net: pandapowerNet) -> None:
    """`runpp` solves all of a node's demand with its loads' mean dependence, but reports each load with its own.

    The difference would look like a wrong meter. It is shared among the node's loads, by their size.
    """
    buses = net["bus"].index.get_indexer(cells(net, "load", "bus"))
    nodes = net["_pd2ppc_lookups"]["bus"][cells(net, "load", "bus")]
    units = net["_pd2ppc_lookups"]["bus"][cells(net, "gen", "bus")]
    node, vm_pu = net["_ppc"]["bus"][nodes], cells(net, "res_bus", "vm_pu")[buses]
    on = net["_is_elements"]["load"] & ~np.isnan(vm_pu)
    moves = np.nan_to_num(np.column_stack([vm_pu - 1, vm_pu**2 - 1]))
    # runpp marks some of the nodes whose generators are at a reactive limit as PV again, but they miss their voltage.
    is_limited = np.abs(cells(net, "res_gen", "vm_pu") - cells(net, "gen", "vm_pu")) > HELD_PU
    is_pq = (node[:, BUS_TYPE] == PQ) | np.isin(nodes, units[is_limited & net["_is_elements"]["gen"]])

    def at_node(values: np.ndarray) -> np.ndarray:
        return np.bincount(nodes, np.where(on, values, 0))[nodes]

    # What a slack or a generator makes up for, runpp works out with no dependence at all.
    for column, demand, shares, depends in (
        ("p_mw", PD, [CID_P, CZD_P], node[:, BUS_TYPE] != REF),
        ("q_mvar", QD, [CID_Q, CZD_Q], is_pq),
    ):
        rated = cells(net, "load", column) * cells(net, "load", "scaling")
        # A generator at its reactive limit counts as a negative demand.
        output = np.bincount(units, np.nan_to_num(cells(net, "res_gen", column)), nodes.max() + 1)[nodes]
        solved = (node[:, demand] - output * is_pq) * depends * (node[:, shares] * moves).sum(axis=1)
        missing = solved - at_node(cells(net, "res_load", column) - rated)
        weights = np.where(at_node(np.abs(rated)) > 0, np.abs(rated), 1)
        added = np.divide(missing * weights, at_node(weights), out=np.zeros(len(on)), where=on)
        set_column(net["res_load"], column, cells(net, "res_load", column) + added)
        set_column(net["res_bus"], column, cells(net, "res_bus", column) + np.bincount(buses, added, len(net["bus"])))
