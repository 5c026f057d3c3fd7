"""A small net with everything that a grid model can get wrong, and ways to read a solved net."""

import numpy as np
import pandapower as pp


def awkward_net():
    """Index holes, fused buses, open switches, a shunt, phase shifts, three windings, and idle elements."""
    net = pp.create_empty_network(sn_mva=10)
    for index, kv in {3: 110, 5: 110, 6: 110, 9: 110, 20: 20, 21: 20, 22: 20, 23: 20, 30: 10}.items():
        pp.create_bus(net, kv, index=index)
    for index in (24, 25, 26):
        pp.create_bus(net, 20, index=index, in_service=index != 25)
    pp.create_ext_grid(net, 3, vm_pu=1.02, va_degree=10)
    overhead, cable = "149-AL1/24-ST1A 110.0", "NA2XS2Y 1x185 RM/25 12/20 kV"
    for index, (start, end) in {2: (3, 5), 4: (6, 9), 7: (3, 9), 8: (3, 9)}.items():
        pp.create_line(net, start, end, 10 + index, overhead, index=index, in_service=index != 8)
    for index, (start, end) in {10: (20, 21), 11: (21, 22), 12: (22, 20), 13: (22, 25), 14: (23, 24)}.items():
        pp.create_line(net, start, end, index / 5, cable, index=index)
    pp.create_transformer(net, 6, 20, "25 MVA 110/20 kV", index=4, tap_pos=2)
    pp.create_transformer3w(net, 9, 23, 30, "63/25/38 MVA 110/20/10 kV", index=1, tap_pos=-1)
    pp.create_switch(net, 5, 6, "b", index=1)
    pp.create_switch(net, 20, 12, "l", closed=False, index=2)
    pp.create_switch(net, 24, 26, "b", z_ohm=0.5, index=3)
    pp.create_switch(net, 30, 1, "t3", index=5)
    for bus, p_mw in {5: 8, 6: 5, 21: 2, 22: 3, 26: 4, 30: 6}.items():
        pp.create_load(net, bus, p_mw, p_mw / 4)
    pp.create_load(net, 20, 1, in_service=False)
    pp.create_sgen(net, 22, 1.0, scaling=0.8)
    pp.create_gen(net, 9, 12, vm_pu=1.015)
    pp.create_shunt(net, 24, q_mvar=-0.5, p_mw=0.01, step=2, max_step=3)
    return net


def channels_of(net, measures=("vm", "p", "q")):
    """Channels of every bus and branch end, for those measures."""
    units = {"vm": "pu", "va": "degree", "p": "mw", "q": "mvar", "i": "ka"}
    sides = {"line": ("from", "to"), "trafo": ("hv", "lv"), "trafo3w": ("hv", "mv", "lv")}
    names = [f"bus.{bus}.{m}_{units[m]}" for m in measures if m != "i" for bus in net.bus.index]
    for table, ends in sides.items():
        flows = [f"{m}_{end}_{units[m]}" for m in measures if m in "pqi" for end in ends]
        names += [f"{table}.{number}.{flow}" for flow in flows for number in net[table].index]
    return names


def read(net, channels):
    cells = (name.split(".") for name in channels)
    return np.array([net[f"res_{table}"].at[int(number), column] for table, number, column in cells], float)


def solve(net):
    pp.runpp(net, numba=False, tolerance_mva=1e-11)
    return net


def true_state(net, network):
    state = np.concatenate([np.zeros(network.size), np.ones(network.size)])
    angles = np.concatenate([net.res_bus.va_degree, net.res_trafo3w.va_internal_degree])
    magnitudes = np.concatenate([net.res_bus.vm_pu, net.res_trafo3w.vm_internal_pu])
    state[network.node_of_point] = np.radians(np.nan_to_num(angles))
    state[network.size + network.node_of_point] = np.nan_to_num(magnitudes, nan=1)
    return state
