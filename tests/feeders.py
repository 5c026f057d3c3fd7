"""Feeders and blocks for the tests of the three-phase engines."""

from copy import deepcopy
from functools import cache

import numpy as np
import pandapower as pp
import pandas as pd
import pytest

from benchmarks.field.recordings import DATA
from gridsentry.cases.catalogue import BUNDLED
from gridsentry.simulation.engine import Block
from gridsentry.simulation.set_points import SetPoints

ORCHARD = BUNDLED / "orchard.dss"
_IEEE = {13: "13Bus/IEEE13Nodeckt.dss", 37: "37Bus/ieee37.dss", 123: "123Bus/IEEE123Master.dss"}


def ieee(nodes):
    path = DATA / "opendss" / _IEEE[nodes]
    if not path.exists():
        pytest.skip("the IEEE feeders are not here")
    return path


class Driven:
    """An engine that reads all its channels, or these, into a table with a row for each step."""

    def __init__(self, engine, channels=None):
        self.engine, self.channels = engine, channels or [*engine.channels(), *engine.operated()]
        engine.start(self.channels, len(self.channels))

    def block(self, *effects, load=(1,), cells=None):
        grid = self.engine.grid
        set_points = SetPoints(grid, len(load))
        for table in ("load", "asymmetric_load"):
            set_points.column(table, "scaling")[:] *= np.array(load)[:, None]
        for name, value in (cells or {}).items():
            table, label, column = name.split(".")
            set_points.column(table, column)[:, list(map(str, grid[table].index)).index(label)] = value
        for effect in effects:
            self.engine.check(effect)
        return Block(set_points, effects)

    def solve(self, *effects, **how):
        self.solution = self.engine.solve(self.block(*effects, **how))
        return pd.DataFrame(self.solution.values, columns=self.channels)

    def step(self, *effects, **how):
        return self.solve(*effects, **how).iloc[-1]

    def signature(self, *effects):
        return pd.Series(self.engine.signature(self.block(), effects)[0], self.channels)


def village(s_sc_mva=1e9):
    """A 20 kV feeder with a ring, and a 400 V street with unequal loads. It is built once, and copied."""
    net = deepcopy(_village())
    net.ext_grid["s_sc_max_mva"] = s_sc_mva
    return net


@cache
def _village():
    net = pp.create_empty_network()
    pp.create_buses(net, 7, [20] * 4 + [0.4] * 3, index=[0, 1, 2, 3, 10, 11, 12])
    pp.create_ext_grid(net, 0, 1.02, rx_max=0.1, x0x_max=1.0, r0x0_max=0.1)
    wires = {"r0_ohm_per_km": 0.9, "x0_ohm_per_km": 1.1, "c0_nf_per_km": 5.0}
    pp.create_lines_from_parameters(
        net, [0, 1, 1, 2, 10, 11], [1, 2, 3, 3, 11, 12], [6, 4, 5, 3, 0.1, 0.1], 0.3, 0.35, 10, 0.3, **wires
    )
    pp.create_switch(net, 3, 3, "l", closed=False)
    zero = {"vk0_percent": 3.5, "vkr0_percent": 1.0, "mag0_percent": 100, "mag0_rx": 0, "si0_hv_partial": 0.9}
    taps = {"tap_side": "hv", "tap_neutral": 0, "tap_min": -4, "tap_max": 4, "tap_step_percent": 1.5, "tap_pos": 0}
    pp.create_transformer_from_parameters(
        net, 2, 10, 0.4, 20, 0.4, 1, 4, 0, 0, 150, vector_group="Dyn", tap_changer_type="Ratio", **zero, **taps
    )
    pp.create_loads(net, [1, 3], [0.8, 1.2], [0.2, 0.4])
    pp.create_sgen(net, 3, 0.3, type="wye")
    pp.create_asymmetric_load(net, 11, 0.02, 0.005, 0.01, 0.004)
    pp.create_asymmetric_load(net, 12, 0.004, 0.012, 0.0)
    pp.create_asymmetric_sgen(net, 12, p_c_mw=0.005)
    return net
