"""A net's buses, branches, shunts and sources in power-grid-model's terms, as near to `runpp_3ph` as they get."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gridsentry.controllers.engines.power_grid_model.library import pgm
from gridsentry.controllers.three_phase.power_flow import LEFT_OUT
from gridsentry.controllers.three_phase.site import UNITS
from gridsentry.simulation.tables import Grid, element_tables

# Arrays of components by their kind. Nodes, lines, transformers and sources are in the order of the net's rows.
Components = dict[str, NDArray]

# pandapower's source holds its positive sequence. One of this many volt-amperes is as good, and loses no digits.
STIFF_VA = 1e15
# The factor on the voltage with which pandapower works out a source's impedance.
_VOLTAGE_FACTOR = 1.1


def convert(net: Grid, columns: Mapping[tuple[str, str], NDArray]) -> Components:
    """With these columns in the place of the net's own. Loads and units are left out."""
    tables = {name: net[name].copy() for name in element_tables(net)}
    for (table, column), values in columns.items():
        tables[table][column] = values
    for name in (*UNITS, *LEFT_OUT):
        tables[name] = tables[name][:0]
    trafos, sources = tables["trafo"], tables["ext_grid"]
    tables["trafo"], tables["ext_grid"] = _plain_trafos(trafos), sources.drop(columns=["r0x0_max", "x0x_max"])
    converter = pgm("power_grid_model_io.converters").PandaPowerConverter(system_frequency=net["f_hz"])
    converted = converter.load_input_data(tables, make_extra_info=False)[0]
    components = {getattr(kind, "value", kind): array for kind, array in converted.items() if len(array)}
    _stiffen(components["source"], sources)
    if len(trafos):
        _match_zero_sequence(components["transformer"], trafos)
    for zero in "10" if "line" in components else ():
        # The converter leaves the loss angle of a line without capacitance undefined.
        components["line"][f"tan{zero}"][components["line"][f"c{zero}"] < 1e-18] = 0
    _disconnect(components, components["node"]["id"][~tables["bus"]["in_service"].to_numpy(bool)])
    return components


def _plain_trafos(trafos: pd.DataFrame) -> pd.DataFrame:
    """Without what the converter would warn of, on the standard output."""
    if not len(trafos):
        return trafos
    is_odd = np.round(trafos["shift_degree"] / 30) % 2 == 1
    plain = trafos.drop(columns="si0_hv_partial", errors="ignore").assign(
        vk0_percent=trafos["vk_percent"],
        vkr0_percent=trafos["vkr_percent"],
        i0_percent=np.fmax(trafos["i0_percent"], (1 + 1e-9) * trafos["pfe_kw"] / trafos["sn_mva"] / 10),
        # pandapower gives a transformer without a vector group no zero sequence, and one without a type no tap.
        vector_group=trafos["vector_group"].fillna(is_odd.map({True: "Dy", False: "Yy"})),
        tap_pos=trafos["tap_pos"].where(trafos["tap_changer_type"].notna(), trafos["tap_neutral"]),
    )
    if "mag0_percent" in plain:
        plain["mag0_percent"] = plain["mag0_percent"].astype(float).mask(_is_dyn(trafos))
    return plain


def _stiffen(sources: NDArray, own: pd.DataFrame) -> None:
    reactance = _VOLTAGE_FACTOR / (1e6 * own["s_sc_max_mva"]) / np.hypot(1, own["rx_max"]) * own["x0x_max"]
    sources["sk"], sources["rx_ratio"] = STIFF_VA, own["r0x0_max"]
    sources["z01_ratio"] = STIFF_VA * reactance * np.hypot(1, own["r0x0_max"])


def _match_zero_sequence(transformers: NDArray, trafos: pd.DataFrame) -> None:
    """pandapower gives a Dyn transformer a zero sequence of its own. A grounding impedance makes up the difference."""

    def of(column: str) -> Any:
        return trafos[column].to_numpy(float) if column in trafos else np.full(len(trafos), np.nan)

    def leakage(whole: Any, real: Any) -> Any:
        return (real + 1j * np.sqrt(whole**2 - real**2)) / 100 * of("vn_lv_kv") ** 2 / of("sn_mva") / of("parallel")

    vk0, vkr0 = (
        np.where(of(f"{name}0_percent") > 0, of(f"{name}0_percent"), of(f"{name}_percent")) for name in ("vk", "vkr")
    )
    bare, share = leakage(vk0, vkr0), of("si0_hv_partial")
    zero = bare + 3 * (np.nan_to_num(of("rn_ohm")) + 1j * np.nan_to_num(of("xn_ohm")))
    core = np.abs(bare) * of("mag0_percent") / 100 * (of("mag0_rx") + 1j) / np.hypot(1, of("mag0_rx"))
    with np.errstate(invalid="ignore"):
        seen = (1 - share) * zero + share * zero * core / (share * zero + core)
    grounding = np.where(_is_dyn(trafos), np.nan_to_num(seen - leakage(of("vk_percent"), of("vkr_percent"))) / 3, 0)
    transformers["r_grounding_to"], transformers["x_grounding_to"] = grounding.real, grounding.imag


def _is_dyn(trafos: pd.DataFrame) -> NDArray:
    return trafos["vector_group"].astype(str).str.lower().to_numpy() == "dyn"


def _disconnect(components: Components, nodes: NDArray) -> None:
    """The converter takes every bus to be in service."""
    for array in components.values():
        for end in ("", "from_", "to_"):
            if f"{end}node" in (array.dtype.names or ()):
                array[f"{end}status"][np.isin(array[f"{end}node"], nodes)] = 0
