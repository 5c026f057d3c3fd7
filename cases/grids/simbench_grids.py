"""SimBench grids with their profiles, as `simbench.get_simbench_net` gives them, but sooner.

SimBench keeps all its grids in one set of tables. Here the rows and profiles that cannot belong to the grid
are dropped first, so that its own slow selection and parsing see only the rest.
"""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv as arrow_csv
import simbench
from pandapower import pandapowerNet
from simbench.networks import extract_simbench_grids_from_csv as extraction

from gridsentry.base.errors import unknown


def load_simbench(code: str) -> pandapowerNet:
    codes = simbench.collect_all_simbench_codes()
    if code not in codes:
        raise unknown("SimBench code", code, codes)
    if "complete_data" in code:
        return simbench.get_simbench_net(code)
    *_, scenario, with_switches = simbench.get_simbench_code_and_parameters(code)[1]
    folder = simbench.complete_data_path(scenario)
    subnets = extraction.get_relevant_subnets(code, folder)
    tables = simbench.read_csv_data(folder, ";", simbench.csv_tablenames(["elements", "types", "cases"]))
    tables = extraction._get_extracted_csv_data_from_dict(_near(tables, subnets), subnets)
    for name in simbench.csv_tablenames("profiles"):
        tables[name] = _profiles(Path(folder), name, tables[name.removesuffix("Profile")].profile)
    extraction.filter_loadcases(tables)
    net = simbench.csv_data2pp(tables)
    if not with_switches:
        extraction.generate_no_sw_variant(net)
    return net


def _near(tables: dict[str, pd.DataFrame], subnets: tuple[str | list[str], list[str]]) -> dict[str, pd.DataFrame]:
    """The rows that name one of the subnets, and both nodes of each such switch."""
    upper, lower = subnets
    wanted = {*([upper] if isinstance(upper, str) else upper), *lower}
    near = {}
    for name, table in tables.items():
        if "subnet" in table:
            kept = [label for label in table.subnet.dropna().unique() if wanted.intersection(label.split("_"))]
            # SimBench's selection looks at rows 0 and 1, and needs a row that joins two subnets.
            joining = [label for label in table.subnet.dropna().unique() if "_" in label][:1]
            near[name] = table.subnet.isin(kept + joining) | (table.index < 2)
    near["Node"] |= tables["Node"].id.isin(tables["Switch"].loc[near["Switch"], ["nodeA", "nodeB"]].stack())
    return {name: table[near[name]].reset_index(drop=True) if name in near else table for name, table in tables.items()}


def _profiles(folder: Path, name: str, used: pd.Series) -> pd.DataFrame:
    path = folder / f"{name}.csv"
    header = simbench.read_csv_data(folder, ";", name, nrows=0)
    if not path.exists():
        return header
    wanted = {f"{profile}{suffix}" for profile in used.dropna() for suffix in ("", "_pload", "_qload")}
    types = {"time": pa.string()} | {column: pa.float64() for column in header.columns if column in wanted}
    return arrow_csv.read_csv(
        path,
        parse_options=arrow_csv.ParseOptions(delimiter=";"),
        convert_options=arrow_csv.ConvertOptions(column_types=types, include_columns=list(types)),
    ).to_pandas()
