"""MATPOWER cases, as text (.m) or saved from MATLAB (.mat), with MATPOWER's own power flow."""

import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from pandapower import pandapowerNet
from pandapower.converter.pypower import from_ppc
from pandapower.pypower.idx_brch import BR_B, BR_R, BR_STATUS, BR_X, F_BUS, RATE_A, SHIFT, T_BUS, TAP
from pandapower.pypower.idx_bus import BASE_KV, BS, BUS_I
from pandapower.pypower.idx_gen import GEN_BUS, GEN_STATUS
from scipy.io import loadmat

from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError

_MATRICES = ("bus", "gen", "branch")
# Several of MATPOWER's cases give no voltage levels. Per-unit results do not depend on this one.
_UNSTATED_KV = 100.0
# The rating that pandapower gives a branch without one.
_UNRATED_MVA = 99_999.0
_COMMENT = re.compile(r"^\s*%\{\s*$.*?^\s*%\}\s*$|%[^\n]*|\.\.\.[^\n]*\n", re.MULTILINE | re.DOTALL)
_COMPUTED = re.compile(r"\w\.(bus|gen|branch)\s*\([^\n=]*\)\s*=[^\n]*")


def read_matpower(path: Path) -> pandapowerNet:
    """Bus n of the case becomes index n - 1, named n. Costs are left out."""
    try:
        fields = _read_script(path) if path.suffix.lower() == ".m" else _read_saved(path)
        if missing := [name for name in ("baseMVA", *_MATRICES) if name not in fields]:
            raise InputError(f"It has no mpc.{missing[0]}.")
        bus, gen, branch = (np.array(fields[name], dtype=float, ndmin=2) for name in _MATRICES)
        return _convert(float(np.squeeze(fields["baseMVA"])), bus, gen, branch)
    except Exception as error:  # A damaged file can make SciPy's reader or the converter raise anything.
        raise InputError(
            f"Cannot read the MATPOWER case {path}. {str(error).rstrip('.')}. "
            "In MATPOWER, savecase('new.m', loadcase('old')) writes a case as plain numbers."
        ) from error


def _read_script(path: Path) -> dict[str, Any]:
    # Only comments and names can hold anything but ASCII.
    text = _COMMENT.sub(" ", path.read_text(encoding="latin-1"))
    if computed := _COMPUTED.search(text):
        raise InputError(f"It computes its data with MATLAB code, which is not run: ...{computed[0][1:80]}")
    assignments = re.findall(r"\w\.(baseMVA|bus|gen|branch)\s*=\s*(?:\[([^\]]*)\]|([^;\n]+))", text)
    return {
        name: np.loadtxt(re.split(r"[;\n]", (matrix or number).replace(",", " ")), ndmin=2)
        for name, matrix, number in assignments
    }


def _read_saved(path: Path) -> dict[str, Any]:
    variables = loadmat(path, simplify_cells=True)
    return next((value for value in variables.values() if isinstance(value, dict) and "bus" in value), variables)


def _convert(base_mva: float, bus: Floats, gen: Floats, branch: Floats) -> pandapowerNet:
    bus[bus[:, BASE_KV] <= 0, BASE_KV] = _UNSTATED_KV
    branch[branch[:, TAP] == 0, TAP] = 1
    branch[branch[:, RATE_A] == 0, RATE_A] = _UNRATED_MVA
    _restate_transformers(base_mva, bus, branch)
    # pandapower lets the first unit of a bus hold its voltage, even one that is out of service.
    for number in np.unique(gen[gen[:, GEN_STATUS] <= 0, GEN_BUS]):
        units = gen[gen[:, GEN_BUS] == number]
        gen[gen[:, GEN_BUS] == number] = units[np.argsort(units[:, GEN_STATUS] <= 0, kind="stable")]
    names = bus[:, BUS_I].astype(int)
    bus[:, BUS_I] -= 1
    gen[:, GEN_BUS] -= 1
    branch[:, [F_BUS, T_BUS]] -= 1
    # pandas warns of the converter's own code, which a user can do nothing about.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        net = from_ppc({"baseMVA": base_mva, "bus": bus, "gen": gen, "branch": branch, "bus_name": names})
    # pandapower puts every branch that it turns into an impedance in service.
    is_impedance = (net._from_ppc_lookups["branch"].element_type == "impedance").to_numpy()
    net.impedance["in_service"] = branch[is_impedance, BR_STATUS] > 0
    return net


def _restate_transformers(base_mva: float, bus: Floats, branch: Floats) -> None:
    """Write transformers, exactly, in the one form that pandapower converts rightly.

    It takes the tap to be on the high-voltage side, and any charging to be magnetising current.
    """
    position = {number: row for row, number in enumerate(bus[:, BUS_I])}
    for row in np.flatnonzero((branch[:, TAP] != 1) | (branch[:, SHIFT] != 0)):
        data, tap = branch[row], branch[row, TAP]
        start, end = bus[position[data[F_BUS]]], bus[position[data[T_BUS]]]
        charging = data[BR_B] / 2 * base_mva * (data[BR_STATUS] > 0)
        start[BS] += charging / tap**2
        end[BS] += charging
        data[BR_B] = 0
        if start[BASE_KV] < end[BASE_KV]:
            data[[F_BUS, T_BUS, TAP, SHIFT]] = data[T_BUS], data[F_BUS], 1 / tap, -data[SHIFT]
            data[[BR_R, BR_X]] *= tap**2
