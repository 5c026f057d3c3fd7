"""Everything in a net that a power flow depends on, sorted by what a change costs."""

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from pandapower import pandapowerNet, runpp
from pandapower.results import get_relevant_elements

from gridsentry.controllers.frames import Storage, column_array, fingerprint

Live = Mapping[str, Any]


@dataclass(frozen=True)
class Watched:
    """Patterns of column names, separated by spaces.

    A change of `structure` needs a new model, one of `parameters` new admittances in the same model, and one
    of `status` a variant of the model. `live` columns are read at every step.
    """

    structure: str = ""
    parameters: str = ""
    live: str = ""
    status: str = ""


_POWER = "p_mw q_mvar scaling in_service"
_PHASES = Watched("bus", live="p_?_mw q_?_mvar scaling in_service")
_WINDINGS = "?v_bus sn_*mva vn_?v_kv parallel df pfe_kw i0_percent tap_dependent_impedance"
_TAPS = "tap* id_characteristic_table vk*_percent shift_*degree leakage_* loss_side"
MODELLED = {
    "bus": Watched("vn_kv in_service"),
    "line": Watched(
        "from_bus to_bus max_i_ka df parallel",
        "length_km [rx]_ohm_per_km c_nf_per_km g_us_per_km",
        status="in_service",
    ),
    "trafo": Watched(_WINDINGS, _TAPS, status="in_service"),
    "trafo3w": Watched(f"{_WINDINGS} in_service", _TAPS),
    "impedance": Watched("from_bus to_bus in_service", "[rx]ft_pu [rx]tf_pu [gb][ft]_pu sn_mva"),
    "switch": Watched("bus element et closed z_ohm in_ka"),
    "load": Watched("bus const_[zi]_[pq]_percent", live=_POWER),
    "sgen": Watched("bus", live=f"{_POWER} m??_q_mvar"),
    "storage": Watched("bus", live=_POWER),
    "motor": Watched("bus", live="pn_mech_mw loading_percent efficiency_percent cos_phi scaling in_service"),
    "asymmetric_load": _PHASES,
    "asymmetric_sgen": _PHASES,
    "shunt": Watched("bus in_service step_dependency_table", "p_mw q_mvar vn_kv step"),
    "ward": Watched("bus in_service", "pz_mw qz_mvar", "ps_mw qs_mvar"),
    "xward": Watched("bus in_service r_ohm x_ohm vm_pu", "pz_mw qz_mvar", "ps_mw qs_mvar"),
    "gen": Watched("bus in_service slack slack_weight m??_q_mvar", live="p_mw scaling vm_pu"),
    "dcline": Watched("*_bus in_service m??_q_*_mvar", live="p_mw loss_percent loss_mw vm_*_pu"),
    "ext_grid": Watched("bus in_service slack_weight", live="vm_pu va_degree"),
}
ELEMENTS: list[str] = get_relevant_elements("pf")
_WATCHED = {
    **dict.fromkeys(ELEMENTS, Watched()),
    **MODELLED,
    "trafo_characteristic_table": Watched("*"),
    "q_capability_characteristic": Watched(),
}
# `run_timeseries` also passes its own keywords, which mean nothing to the power flow.
_OPTIONS = {
    *inspect.signature(runpp).parameters,
    *("init_vm_pu", "init_va_degree", "trafo3w_losses", "delta_q", "switch_rx_ratio", "lightsim2grid"),
    *("neglect_open_switch_branches", "recycle", "only_v_results", "v_debug"),
}


def varies_freely(table: str, column: str) -> bool:
    """Whether a column may differ among steps that are solved together. These are the loads' and units' powers."""
    is_power = column == "scaling" or (column.startswith(("p_", "q_")) and column.endswith(("_mw", "_mvar")))
    return is_power and table in ("load", "sgen", "storage", "gen", "asymmetric_load", "asymmetric_sgen")


class _Table:
    def __init__(self, name: str, frame: pd.DataFrame) -> None:
        self.storage = Storage(frame)
        structure, parameters, live, status = _sort_columns(name, tuple(frame.columns.tolist()))
        labels = (name, structure, parameters, fingerprint(frame.index.to_numpy())())
        self.structure = [lambda: labels, *(fingerprint(column_array(frame, column)) for column in structure)]
        self.parameters = [fingerprint(column_array(frame, column)) for column in parameters]
        self.status = [fingerprint(column_array(frame, column)) for column in status]
        self.live = {column: column_array(frame, column) for column in live}


@lru_cache(maxsize=256)
def _sort_columns(table: str, names: tuple[str, ...]) -> list[tuple[str, ...]]:
    return [
        tuple(name for name in names if any(fnmatchcase(str(name), pattern) for pattern in patterns.split()))
        for patterns in astuple(_WATCHED[table])
    ]


class Inputs:
    """The state of one net at the last `read`. All but `live` is only good for comparing."""

    def __init__(self) -> None:
        self._tables: dict[str, _Table] = {}
        self.structure: list[object] = []
        self.parameters: dict[str, list[object]] = {}
        self.status: list[object] = []
        self.live: Mapping[str, Live] = {}
        self.logs_internals = False

    def read(self, net: pandapowerNet, options: Mapping[str, Any]) -> None:
        settings = [option for option in options.items() if option[0] in _OPTIONS]
        stored = (net.get("user_pf_options") or {}).items()
        structure = [_comparable(settings), _comparable(stored), net["sn_mva"], net["f_hz"]]
        parameters, live, status = {}, {}, []
        for name in _WATCHED:
            frame = net.get(name)
            if frame is None or not len(frame.index):
                continue
            table = self._tables.get(name)
            if table is None or not table.storage.is_behind(frame):
                table = self._tables[name] = _Table(name, frame)
            structure += [take() for take in table.structure]
            if table.parameters:
                parameters[name] = [take() for take in table.parameters]
                status += [take() for take in table.status]
            live[name] = table.live
        self.logs_internals = _logs_internals(net)
        structure.append(self.logs_internals)
        self.structure, self.parameters, self.live, self.status = structure, parameters, live, status


def _comparable(options: Iterable[tuple[str, Any]]) -> list[object]:
    """Start voltages may be given bus by bus, and the `repr` of a long array leaves most of it out."""
    return [
        (name, np.asarray(value).tobytes() if isinstance(value, np.ndarray | pd.Series) else repr(value))
        for name, value in options
    ]


def _logs_internals(net: pandapowerNet) -> bool:
    # Looked up afresh: a writer refers to its net, which keeping it would keep alive for ever.
    writers = column_array(net["output_writer"], "object") if "output_writer" in net else ()
    return any(variable[0].startswith("ppc") for writer in writers for variable in writer.log_variables)
