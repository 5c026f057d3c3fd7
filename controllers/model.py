"""Turn a pandapower net into the frozen `GridModel` that monitors get."""

import pickle
from collections.abc import Iterator, Mapping
from copy import deepcopy
from functools import cache
from hashlib import blake2b
from typing import Any

import numpy as np
import pandapower as pp
import pandas as pd
from pandapower.auxiliary import _init_runpp_options, pandapowerNet
from pandapower.build_branch import _build_branch_ppc
from pandapower.pd2ppc import _pd2ppc
from pandapower.pypower.idx_brch import F_BUS, SHIFT, T_BUS
from pandapower.pypower.idx_bus import BASE_KV
from pandapower.pypower.makeYbus import branch_vectors

from gridsentry.base.arrays import Complexes
from gridsentry.base.errors import InputError
from gridsentry.base.limits import MAX_MODEL_ERROR
from gridsentry.base.seeds import random_stream
from gridsentry.controllers.model_devices import copy_of_grid, devices
from gridsentry.controllers.model_options import BRANCH_OPTIONS, in_force, model_options
from gridsentry.grid.model import Branches, GridModel, Switch, TapChanger, scale_impedances
from gridsentry.simulation.elements import bus_names

# The ends that channels name, for each block of rows that pandapower gives a table's branches.
SIDES = {
    "line": [("from", "to")],
    "trafo": [("hv", "lv")],
    "trafo3w": [("hv", ""), ("", "mv"), ("", "lv")],
    "impedance": [("from", "to")],
    "switch": [("from", "to")],
}
SWITCHED_TABLES = {"l": "line", "t": "trafo", "t3": "trafo3w"}
# Tap positions tabulated for each transformer; wider than the range of any common changer.
TAP_POSITIONS = 41

_last_model: dict[bytes, GridModel] = {}


def grid_model(net: pandapowerNet, model_error: float = 0.0, seed: int = 0, **options: Any) -> GridModel:
    """Describe `net` as it stands, and as `runpp(net, **options)` would see it, without changing it.

    With `model_error`, each line's resistance and reactance are wrong by that relative standard deviation.
    """
    if not 0 <= model_error <= MAX_MODEL_ERROR:
        raise InputError(f"model_error is {model_error}. Give a share from 0 to {MAX_MODEL_ERROR}, such as 0.03.")
    if net.tcsc.in_service.any():
        raise InputError("A grid model has fixed impedances, and this net has a tcsc. Replace it by an impedance.")
    options = model_options(net, options)
    whole = _all_connected(net, options)
    options["calculate_voltage_angles"] = whole._options["calculate_voltage_angles"]
    ppc = _pd2ppc(whole)[0]
    rows, branches = _branches(net, whole, ppc)
    lookup = whole._pd2ppc_lookups["bus"]
    # Points are pandapower's nodes in the order of the net's buses, then the star points.
    nodes = pd.unique(np.concatenate([lookup[net.bus.index], branches.points.ravel()]))
    branches = branches._replace(points=pd.Index(nodes).get_indexer(branches.points.ravel()).reshape(-1, 2))
    if model_error:
        lines = slice(len(net.line))
        # Errors are drawn for the logarithm, so impedances stay positive.
        factors = np.exp(random_stream(seed, "model_error").normal(0, model_error, (2, len(net.line))))
        branches.admittances[lines] = scale_impedances(branches.admittances[lines], *factors)
    stars = np.ones(len(nodes) - len(net.bus), bool)
    return GridModel(
        base_mva=float(net.sn_mva),
        buses=net.bus.index.to_numpy(int, copy=True),
        base_kv=ppc["bus"][nodes, BASE_KV],
        point_in_service=np.concatenate([net.bus.in_service.to_numpy(bool), stars]),
        branches=branches,
        switches=tuple(_switches(net, branches, options["neglect_open_switch_branches"])),
        tap_changers=_tap_changers(whole, ppc, rows, branches, "tap")
        | _tap_changers(whole, ppc, rows, branches, "tap2"),
        devices=tuple(devices(net, options)),
        names=tuple(bus_names(net)),
    )


def shared_model(net: pandapowerNet, model_error: float, seed: int, options: Mapping[str, Any]) -> GridModel:
    """`grid_model`, or its last answer if that was for a net with the same content, as in a sweep or a plan."""
    tables = {
        name: part
        for name, part in net.items()
        if isinstance(part, pd.DataFrame) and len(part.index) and not name.startswith(("res_", "controller", "output"))
    }
    settings = net.sn_mva, net.f_hz, net.get("user_pf_options"), options, model_error, model_error and seed
    key = blake2b(pickle.dumps((tables, settings))).digest()
    if (model := _last_model.get(key)) is None:
        _last_model.clear()
        model = _last_model[key] = grid_model(net, model_error, seed, **options)
    return model


class NominalGrid:
    """The model of a net as a run found it. Which options the loop solves with, only its first solve tells."""

    def __init__(self, net: pandapowerNet, model_error: float = 0.0, seed: int = 0) -> None:
        self._net, self._errors = copy_of_grid(net), (model_error, seed)
        self._options = model_options(net, {})
        self.model = grid_model(net, *self._errors)

    def follow(self, used: Mapping[str, Any] | None) -> bool:
        """Take on the options that a solve has used, and say whether that changed the model."""
        if not used or in_force(used) == self._options:
            return False
        self._options = in_force(used)
        self.model = grid_model(self._net, *self._errors, **self._options)
        return True


def _has_impedance(switches: pd.DataFrame) -> pd.Series:
    return (switches.et == "b") & (switches.z_ohm > 0)


@cache
def _empty_net() -> pandapowerNet:
    """Making one takes longer than all the rest of a small grid's model."""
    return pp.create_empty_network(add_stdtypes=False)


def _all_connected(net: pandapowerNet, options: Mapping[str, Any]) -> pandapowerNet:
    """A copy in which no bus is fused or dropped, so that pandapower builds every branch."""
    whole = deepcopy(_empty_net())
    whole.sn_mva, whole.f_hz = net.sn_mva, net.f_hz
    for table in ("bus", "line", "trafo", "trafo3w", "impedance"):
        whole[table] = net[table].assign(in_service=True)
    whole.switch = net.switch[_has_impedance(net.switch)].assign(closed=True)
    if "trafo_characteristic_table" in net:
        whole["trafo_characteristic_table"] = net["trafo_characteristic_table"].copy()
    pp.create_ext_grid(whole, net.bus.index[0])
    _init_runpp_options(
        whole,
        algorithm="nr",
        init="flat",
        max_iteration="auto",
        tolerance_mva=1e-8,
        trafo_loading="current",
        enforce_p_lims=False,
        enforce_q_lims=False,
        check_connectivity=False,
        voltage_depend_loads=False,
        numba=False,
        lightsim2grid=False,
        **{name: options[name] for name in BRANCH_OPTIONS},
    )
    return whole


def _admittances(ppc: dict, rows: np.ndarray) -> Complexes:
    to_to, from_from, from_to, to_from = branch_vectors(ppc["branch"][rows], len(rows))
    return np.column_stack([from_from, from_to, to_from, to_to]).reshape(-1, 2, 2)


def _branches(net: pandapowerNet, whole: pandapowerNet, ppc: dict) -> tuple[np.ndarray, Branches]:
    """The branches, lines first, and their rows in pandapower's table."""
    found: list[int] = []
    elements: list[str] = []
    sides: list[tuple[str, str]] = []
    in_service: list[bool] = []
    for table, blocks in SIDES.items():
        found.extend(range(*whole._pd2ppc_lookups["branch"].get(table, (0, 0))))
        index = whole[table].index
        for block in blocks:
            elements += [f"{table}.{number}" for number in index]
            sides += [block] * len(index)
            in_service += [True] * len(index) if table == "switch" else list(net[table].in_service)
    rows = np.array(found, int)
    numbers = ppc["branch"][rows].real
    return rows, Branches(
        tuple(elements),
        tuple(sides),
        numbers[:, [F_BUS, T_BUS]].astype(int),
        _admittances(ppc, rows),
        np.radians(numbers[:, SHIFT]),
        np.array(in_service, bool),
    )


def _switches(net: pandapowerNet, branches: Branches, drops_branch: bool) -> Iterator[Switch]:
    """With `drops_branch`, an open switch disconnects both ends of its branch, which otherwise stays charged."""
    ends = {
        (element, int(branches.points[branch, side])): (branch, side)
        for branch, element in enumerate(branches.elements)
        for side in (0, 1)
    }
    point = {bus: number for number, bus in enumerate(net.bus.index)}
    for switch, has_impedance in zip(net.switch.itertuples(), _has_impedance(net.switch), strict=True):
        name, closed = f"switch.{switch.Index}", bool(switch.closed)
        if has_impedance:
            yield Switch(name, closed, ends=(ends[name, point[switch.bus]], ends[name, point[switch.element]]))
        elif switch.et == "b":
            yield Switch(name, closed, points=(point[switch.bus], point[switch.element]))
        elif end := ends.get((f"{SWITCHED_TABLES[switch.et]}.{switch.element}", point[switch.bus])):
            yield Switch(name, closed, ends=((end[0], 0), (end[0], 1)) if drops_branch else (end,))


def _tap_changers(
    whole: pandapowerNet, ppc: dict, rows: np.ndarray, branches: Branches, tap: str
) -> dict[str, TapChanger]:
    """Step all changers through their ranges together, and let pandapower rebuild the branches each time.

    `tap` is the prefix of the changers' columns: "tap", or "tap2" for transformers' second ones.
    """
    column = f"{tap}_pos"
    present = {table: whole[table][column].copy() for table in ("trafo", "trafo3w") if column in whole[table]}
    ranges = {table: _tap_ranges(whole[table], tap) for table in present if present[table].notna().any()}
    if not ranges:
        return {}
    count = max(len(np.unique(row)) for positions in ranges.values() for row in positions)
    tapped = np.flatnonzero([element.startswith("trafo") for element in branches.elements])
    tables = []
    for step in range(count):
        for table, positions in ranges.items():
            whole[table][column] = positions[:, step]
        _build_branch_ppc(whole, ppc)
        tables.append(_admittances(ppc, rows[tapped]))
    stacked, places = np.array(tables), pd.Series(tapped).groupby(np.array(branches.elements)[tapped]).indices
    changers = {}
    for table, positions in ranges.items():
        whole[table][column] = present[table]
        for number, own in zip(whole[table].index, positions[:, :count], strict=True):
            if np.isfinite(own).all():
                distinct, steps = np.unique(own, return_index=True)
                mine = places[f"{table}.{number}"]
                changers[f"{table}.{number}.{column}"] = TapChanger(tapped[mine], distinct, stacked[:, mine][steps])
    return changers


def _tap_ranges(transformers: pd.DataFrame, tap: str) -> np.ndarray:
    """A row of positions for each: its range, or without one a few around its setting, which extrapolate."""
    columns = transformers.reindex(columns=[f"{tap}_pos", f"{tap}_min", f"{tap}_max"]).astype(float)
    now, least, most = (column for _, column in columns.items())
    lowest = np.fmin(least.fillna(now - 2), now).to_numpy()[:, None]
    highest = np.fmax(most.fillna(now + 2), now).to_numpy()[:, None]
    stride = np.maximum(np.ceil((highest - lowest) / (TAP_POSITIONS - 1)), 1)
    return np.minimum(lowest + stride * np.arange(TAP_POSITIONS), highest)
