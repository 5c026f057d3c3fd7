"""SimBench's grids, with only their own profiles read.

`get_simbench_net` parses a year of every grid's profiles before it drops the unused ones, which is most of its time
and memory. So it is given the other tables alone.
"""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import simbench
from pandapower import pandapowerNet
from pyarrow import csv

from gridsentry.base.errors import unknown


def load_simbench(code: str) -> pandapowerNet:
    if code not in (codes := simbench.collect_all_simbench_codes()):
        raise unknown("SimBench code", code, codes)
    *_, scenario, _ = simbench.get_simbench_code_and_parameters(code)[1]
    folder = Path(simbench.complete_data_path(scenario))
    with TemporaryDirectory(prefix="gridsentry-") as scratch:
        for table in set(folder.glob("*.csv")) - set(folder.glob("*Profile.csv")):
            shutil.copyfile(table, Path(scratch, table.name))
        net = simbench.get_simbench_net(code, input_path=scratch)
    for table, kind in zip(simbench.csv_tablenames("profiles"), simbench.pp_profile_names(), strict=True):
        if (path := folder / f"{table}.csv").exists():
            net.profiles[kind] = _read_profiles(path, simbench.get_applied_profiles(net, kind))
    return net


def _read_profiles(path: Path, applied: set[str]) -> pd.DataFrame:
    wanted = {f"{name}{suffix}" for name in applied for suffix in ("", "_pload", "_qload")}
    types = {"time": "string"} | {name: "float64" for name in pd.read_csv(path, sep=";", nrows=0) if name in wanted}
    columns = csv.ConvertOptions(column_types=types, include_columns=list(types))
    return csv.read_csv(path, csv.ReadOptions(use_threads=False), csv.ParseOptions(delimiter=";"), columns).to_pandas()
