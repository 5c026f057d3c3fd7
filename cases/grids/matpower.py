"""MATPOWER cases, as text (.m) or saved from MATLAB (.mat), with MATPOWER's own power flow."""

import warnings
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandapower import LoadflowNotConverged, create_gens, pandapowerNet, runpp
from pandapower.converter.pypower import from_ppc
from pandapower.pypower.idx_brch import BR_B, BR_R, BR_STATUS, BR_X, F_BUS, RATE_A, SHIFT, T_BUS, TAP
from pandapower.pypower.idx_bus import BASE_KV, BS, BUS_I, BUS_TYPE, GS, PD, PQ, PV, QD, REF, VA, VM, VMIN
from pandapower.pypower.idx_gen import GEN_BUS, GEN_STATUS, PG, PMIN, QG, QMAX, QMIN, VG
from scipy.io import loadmat

from gridsentry.base.arrays import Complexes, Floats
from gridsentry.base.errors import InputError
from gridsentry.base.limits import MAX_CASE_NUMBERS
from gridsentry.cases.grids.matlab import read_fields

# Each matrix's last column that is read, and the columns that the power flow needs a number in.
_MATRICES = {
    "bus": (VMIN, [BUS_I, BUS_TYPE, PD, QD, GS, BS, BASE_KV]),
    "gen": (PMIN, [GEN_BUS, PG, QG, VG, GEN_STATUS]),
    "branch": (BR_STATUS, [F_BUS, T_BUS, BR_R, BR_X, BR_B, TAP, SHIFT, BR_STATUS]),
}
_FIELDS = ("baseMVA", *_MATRICES)
# Several of MATPOWER's cases give no voltage levels. Per-unit results do not depend on this one.
_UNSTATED_KV = 100.0
# The rating that pandapower gives a branch without one.
_UNRATED_MVA = 99_999.0
# Above the rounding of a file's voltages, and far below the distance between two solutions of a power flow.
_SAME_SOLUTION_PU = 0.01
_DIGITS_AND_GAPS, _PIECE_BYTES = bytes.maketrans(b"123456789\t\n\r,;[", b"0" * 9 + b" " * 6), 2**20


def read_matpower(path: Path) -> pandapowerNet:
    """Bus n of the case becomes index n - 1, named n. Costs are left out."""
    try:
        fields = _read_script(path) if path.suffix.lower() == ".m" else _read_saved(path)
        if fields:
            return _convert(*_checked(fields))
    except Exception as error:  # A damaged file can make SciPy's reader or the converter raise anything.
        raise InputError(
            f"Cannot read the MATPOWER case {path}. {str(error).rstrip('.')}. "
            "In MATPOWER, savecase('new.m', loadcase('old')) writes a case as plain numbers."
        ) from error
    raise InputError(
        f"Cannot read the grid {path}: it is a MATLAB file, but holds no MATPOWER case. "
        "Write one with MATPOWER's savecase, or save a net with pandapower.to_json."
    )


def _read_script(path: Path) -> dict[str, Any]:
    _check_length(path)
    # Only comments and names can hold anything but ASCII.
    return read_fields(path.read_text("utf-8-sig", errors="replace"), _FIELDS)


def _check_length(path: Path) -> None:
    """Count the numbers piece by piece, since following a file takes ten times its size in memory."""
    count, marks = 0, b""
    with path.open("rb") as file:
        while count <= MAX_CASE_NUMBERS and (piece := file.read(_PIECE_BYTES)):
            marks = marks[-1:] + piece.translate(_DIGITS_AND_GAPS, b"+-.")
            count += marks.count(b" 0")
    if count > MAX_CASE_NUMBERS:
        raise InputError(f"Too many numbers: it has more than the limit of {MAX_CASE_NUMBERS:,}. Use a smaller grid.")


def _read_saved(path: Path) -> dict[str, Any]:
    variables = loadmat(path, simplify_cells=True)
    case = next((value for value in variables.values() if isinstance(value, dict) and "bus" in value), variables)
    return {name: case[name] for name in _FIELDS if name in case}


def _checked(fields: dict[str, Any]) -> tuple[float, Floats, Floats, Floats]:
    if missing := [name for name in _FIELDS if name not in fields]:
        raise InputError(f"It has no mpc.{missing[0]}.")
    base_mva, bus, gen, branch = (np.array(fields[name], dtype=float, ndmin=2) for name in _FIELDS)
    if base_mva.size != 1 or not 0 < base_mva.item() < np.inf:
        raise InputError("Its mpc.baseMVA is not one number above zero.")
    for (name, (last, needed)), values in zip(_MATRICES.items(), (bus, gen, branch), strict=True):
        if values.shape[1] <= last:
            raise InputError(f"Its mpc.{name} has {values.shape[1]} columns, and needs at least {last + 1}.")
        for row, place in np.argwhere(~np.isfinite(values[:, needed])):
            raise InputError(f"Its mpc.{name}({row + 1}, {needed[place] + 1}) is {values[row, needed[place]]}.")
    for number in bus[pd.Index(bus[:, BUS_I]).duplicated(), BUS_I]:
        raise InputError(f"Its mpc.bus has the bus {number:.0f} twice.")
    for name, ends in (("gen", gen[:, [GEN_BUS]]), ("branch", branch[:, [F_BUS, T_BUS]])):
        for row, end in np.argwhere(~np.isin(ends, bus[:, BUS_I])):
            raise InputError(f"Row {row + 1} of its mpc.{name} names the bus {ends[row, end]:.0f}, which it lacks.")
    return base_mva.item(), bus, gen, branch


def _convert(base_mva: float, bus: Floats, gen: Floats, branch: Floats) -> pandapowerNet:
    bus[bus[:, BASE_KV] <= 0, BASE_KV] = _UNSTATED_KV
    branch[branch[:, TAP] == 0, TAP] = 1
    branch[branch[:, RATE_A] == 0, RATE_A] = _UNRATED_MVA
    _restate_transformers(base_mva, bus, branch)
    _restate_units(bus, gen)
    names = bus[:, BUS_I].astype(int)
    bus[:, BUS_I] -= 1
    gen[:, GEN_BUS] -= 1
    branch[:, [F_BUS, T_BUS]] -= 1
    # pandas warns of the converter's own code, which a user can do nothing about.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        net = from_ppc({"baseMVA": base_mva, "bus": bus, "gen": gen, "branch": branch, "bus_name": names})
        _share_voltage_control(net, bus, gen)
    # pandapower puts every branch that it turns into an impedance in service.
    is_impedance = (net._from_ppc_lookups["branch"].element_type == "impedance").to_numpy()
    net.impedance["in_service"] = branch[is_impedance, BR_STATUS] > 0
    _keep_start_if_needed(net, bus[:, VM], bus[:, VA])
    return net


def _restate_units(bus: Floats, gen: Floats) -> None:
    """Make MATPOWER's rules explicit: which bus is the slack, and which voltage a bus's units hold."""
    running = gen[gen[:, GEN_STATUS] > 0]
    has_unit = np.isin(bus[:, BUS_I], running[:, GEN_BUS])
    if not (has_unit & (bus[:, BUS_TYPE] == REF)).any():
        regulated = np.flatnonzero(has_unit & (bus[:, BUS_TYPE] == PV))
        if not len(regulated):
            raise InputError("It has no slack: no bus of type 3 or 2 has a unit in service.")
        bus[bus[:, BUS_TYPE] == REF, BUS_TYPE] = PV
        bus[regulated[0], BUS_TYPE] = REF
    last_set_point = dict(running[:, [GEN_BUS, VG]])
    gen[:, VG] = [last_set_point.get(number, own) for number, own in gen[:, [GEN_BUS, VG]]]
    # pandapower writes "no limit" as NaN. With an infinite one it gives the unit's reactive power as NaN.
    gen[:, [QMAX, QMIN]] = np.where(np.isinf(gen[:, [QMAX, QMIN]]), np.nan, gen[:, [QMAX, QMIN]])
    # pandapower makes the first unit of a bus its slack, even one that is out of service.
    for number in np.unique(gen[gen[:, GEN_STATUS] <= 0, GEN_BUS]):
        units = gen[gen[:, GEN_BUS] == number]
        gen[gen[:, GEN_BUS] == number] = units[np.argsort(units[:, GEN_STATUS] <= 0, kind="stable")]


def _share_voltage_control(net: pandapowerNet, bus: Floats, gen: Floats) -> None:
    """Turn a regulated bus's further units into generators. pandapower gives them a fixed reactive power."""
    units = net._from_ppc_lookups["gen"]
    further = (units.element_type == "sgen") & np.isin(gen[:, GEN_BUS], bus[bus[:, BUS_TYPE] != PQ, BUS_I])
    if not further.any():
        return
    fixed = net.sgen.loc[units.element[further]]
    net.sgen = net.sgen.drop(fixed.index)
    kept = ("p_mw", "sn_mva", "in_service", "controllable", "min_p_mw", "max_p_mw", "min_q_mvar", "max_q_mvar")
    columns = {name: fixed[name].to_numpy() for name in kept if name in fixed}
    units.loc[further, "element"] = create_gens(net, fixed.bus.to_numpy(), vm_pu=gen[further, VG], **columns)
    units.loc[further, "element_type"] = "gen"


def _keep_start_if_needed(net: pandapowerNet, vm_pu: Floats, va_degree: Floats) -> None:
    """MATPOWER starts from the file's voltages. Keep them in the net if pandapower's own start ends elsewhere.

    Not always, since `runpp` then takes no `init`, and no further bus.
    """
    start = {"init_vm_pu": vm_pu.copy(), "init_va_degree": va_degree.copy()}
    trial = deepcopy(net)
    usual = _solution(trial)
    given = _phasors(vm_pu, va_degree)
    if _agree(usual, given) or not (abs(given) > 0).all():
        return
    wanted = _solution(trial, **start)
    if wanted is not None and not _agree(usual, wanted):
        net.user_pf_options.update(start)


def _agree(solution: Complexes | None, voltages: Complexes) -> bool:
    return solution is not None and not (abs(solution - voltages) > _SAME_SOLUTION_PU).any()


def _phasors(vm_pu: Floats, va_degree: Floats) -> Complexes:
    return np.asarray(vm_pu * np.exp(1j * np.radians(va_degree)), complex)


def _solution(net: pandapowerNet, **start: Floats) -> Complexes | None:
    try:
        runpp(net, numba=False, **start)
    except LoadflowNotConverged:
        return None
    except Exception as error:
        raise InputError(f"pandapower cannot solve it: {type(error).__name__}: {error}") from error
    return _phasors(net.res_bus.vm_pu.to_numpy(), net.res_bus.va_degree.to_numpy())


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
