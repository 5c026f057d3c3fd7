"""Work that the libraries repeat for every test, done once. Each caller still gets objects of its own."""

import io
import pickle

import pandas as pd
from pandapower import pandapowerNet
from pandapower.networks import power_system_test_cases

from gridsentry.cases.grids import simbench_grids

_query, _read_json = pd.DataFrame.query, pd.read_json


def take_shortcuts():
    # pandapower builds the same empty tables several times for each net that it loads, at 0.15 s a time.
    pandapowerNet.create_dataframes = staticmethod(_remembered(pandapowerNet.create_dataframes))
    power_system_test_cases.sorted_from_json = _remembered(power_system_test_cases.sorted_from_json)
    simbench_grids.load_simbench = _remembered(simbench_grids.load_simbench)
    pd.read_json, pd.DataFrame.query = _read_json_once, _query_flags


def _remembered(function):
    known = {}

    def recall(*arguments, **options):
        if (key := repr((arguments, options))) not in known:
            known[key] = pickle.dumps(function(*arguments, **options))
        return pickle.loads(known[key])

    return recall


@_remembered
def _table_of(text, **options):
    return _read_json(io.StringIO(text), **options)


def _read_json_once(source, **options):
    """Saved nets share most of their hundred tables."""
    return _table_of(source.getvalue(), **options) if isinstance(source, io.StringIO) else _read_json(source, **options)


def _query_flags(table, expression, **options):
    """Parsing these queries takes two fifths of a `runpp`."""
    if expression == "in_service & (control_mode_ac == 'slack')" and not len(table):
        return table.copy()
    flags = expression.split(" & ")
    if expression in ("in_service", "slack & in_service") and all(table[flag].dtype == bool for flag in flags):
        return table[table[flags[0]].to_numpy() & table[flags[-1]].to_numpy()]
    return _query(table, expression, **options | {"level": options.get("level", 0) + 1})
