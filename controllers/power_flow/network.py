"""The nodes and branches that `runpp` built, and their admittances as parameters change."""

import copy
from collections.abc import Iterable

import numpy as np
from pandapower import build_branch, build_bus, pandapowerNet
from pandapower.pypower.idx_brch import BR_STATUS, F_BUS, T_BUS
from pandapower.pypower.idx_bus import BASE_KV, BS, GS
from pandapower.pypower.makeYbus import branch_vectors
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from gridsentry.base.arrays import Flags, Integers
from gridsentry.grid.power import PowerEquations

# pandapower's own functions, each of which writes one table's parameters into its internal arrays.
_WRITERS = {
    "line": build_branch._calc_line_parameter,
    "trafo": build_branch._calc_trafo_parameter,
    "trafo3w": build_branch._calc_trafo3w_parameter,
    "impedance": build_branch._calc_impedance_parameter,
    "shunt": build_bus._calc_shunts_and_add_on_ppc,
    "ward": build_bus._calc_shunts_and_add_on_ppc,
    "xward": build_bus._calc_shunts_and_add_on_ppc,
}
# The tables whose rows are single branches, and how `net.switch.et` names them.
SWITCH_KINDS = {"line": "l", "trafo": "t"}


class Network:
    """Taken from a net that `runpp` has just solved, in pandapower's internal numbering.

    Fused buses share a node, and open line ends and star points have their own. The first `live_count`
    nodes have a voltage. `injections` covers those; `flows` takes a voltage for every node and gives the
    from-ends of all branches, then their to-ends.
    """

    def __init__(self, net: pandapowerNet) -> None:
        ppc = net["_ppc"]
        self.base_mva: float = ppc["baseMVA"]
        self.base_kv = ppc["bus"][:, BASE_KV]
        self.node_count = len(ppc["bus"])
        self.live_count = len(ppc["internal"]["V"])
        self.end_nodes = ppc["branch"][:, [F_BUS, T_BUS]].T.astype(np.intp)
        self.options = dict(net["_options"])
        self.lookups = dict(net["_pd2ppc_lookups"])
        self.active = dict(net["_is_elements"])
        self.slacks: Integers = ppc["internal"]["ref"]
        self._closed = ppc["internal"]["branch_is"]
        off = ~self._in_service(net)
        between_live_nodes = (self.end_nodes < self.live_count).all(axis=0)
        self._closable = self._closed | (off & between_live_nodes & ~self._behind_open_switch(net))
        self._must_stay_off = off & ~self._closable
        self._arrays = {"bus": ppc["bus"], "branch": ppc["branch"]}
        self._assemble()

    def nodes(self, buses: Integers) -> Integers:
        return self.lookups["bus"][buses]

    def branches(self, table: str) -> slice:
        return slice(*self.lookups["branch"][table])

    def with_outages(self, net: pandapowerNet) -> "Network | None":
        """Follow the net's lines and transformers out of service and back, if the same nodes stay live."""
        on = self._in_service(net)
        if (on & self._must_stay_off).any():
            return None
        closed = self._closable & on
        links = sparse.coo_array(
            (np.ones(closed.sum()), tuple(self.end_nodes[:, closed])), shape=(self.live_count,) * 2
        )
        count, islands = connected_components(links, directed=False)
        if len(set(islands[self.slacks])) < count:
            return None
        other = copy.copy(self)
        other._closed = closed
        other._arrays = copy.deepcopy(self._arrays)
        other._assemble()
        return other

    def _in_service(self, net: pandapowerNet) -> Flags:
        on = np.ones(len(self._closed), bool)
        for table in SWITCH_KINDS.keys() & self.lookups["branch"]:
            on[self.branches(table)] = net[table]["in_service"].to_numpy()
        return on

    def _behind_open_switch(self, net: pandapowerNet) -> Flags:
        behind = np.zeros(len(self._closed), bool)
        kinds, elements, closed = (net.switch[column].to_numpy() for column in ("et", "element", "closed"))
        for table in SWITCH_KINDS.keys() & self.lookups["branch"]:
            opened = elements[(kinds == SWITCH_KINDS[table]) & ~closed.astype(bool)]
            behind[self.branches(table)] = np.isin(net[table].index, opened)
        return behind

    def retune(self, net: pandapowerNet, tables: Iterable[str]) -> None:
        """Take new parameters from these tables, whose structure must be as it was."""
        net.update(_options=dict(self.options), _pd2ppc_lookups=dict(self.lookups), _is_elements=dict(self.active))
        for write in {_WRITERS[table] for table in tables}:
            write(net, {**self._arrays, "baseMVA": self.base_mva})
        self._assemble()

    def _assemble(self) -> None:
        closed = self._arrays["branch"][self._closed]
        closed[:, BR_STATUS] = 1
        to_to, from_from, from_to, to_from = branch_vectors(closed, len(closed))
        values = np.concatenate([from_from, from_to, to_from, to_to])
        from_ends = np.flatnonzero(self._closed)
        to_ends = from_ends + len(self._closed)
        ends = np.concatenate([from_ends, from_ends, to_ends, to_ends])
        end_nodes = self.end_nodes.ravel()
        columns = end_nodes[np.concatenate([from_ends, to_ends, from_ends, to_ends])]
        self.flows = PowerEquations(
            sparse.coo_array((values, (ends, columns)), shape=(len(end_nodes), self.node_count)), end_nodes
        )
        live = np.arange(self.live_count)
        shunts = (self._arrays["bus"][live, GS] + 1j * self._arrays["bus"][live, BS]) / self.base_mva
        entries = (np.concatenate([end_nodes[ends], live]), np.concatenate([columns, live]))
        self.injections = PowerEquations(
            sparse.coo_array((np.concatenate([values, shunts]), entries), shape=(len(live),) * 2), live
        )
