"""Read a net saved by `pandapower.to_json`, without trusting the file.

pandapower's decoder imports any module that a file names, and opens any path given in place of a table.
Here each object, however deeply nested, is checked at the moment that the decoder would build it.
"""

import json
import logging
import re
import sys
from contextlib import suppress
from copy import deepcopy
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any

import pandapower.control
import pandapower.timeseries
from pandapower import LoadflowNotConverged, pandapowerNet, runpp
from pandapower.convert_format import convert_format
from pandapower.io_utils import FromSerializableRegistry, JSONSerializableClass, pp_hook

import gridsentry.controllers
from gridsentry.base.errors import InputError
from gridsentry.base.notes import note
from gridsentry.cases.grids.saved_controllers import check_targets

logger = logging.getLogger(__name__)

_NET = "pandapower.auxiliary.pandapowerNet"
_TABLES = re.compile(r"pandas(\.core\.frame)?\.DataFrame|pandas(\.core\.series)?\.Series")
_PLAIN_DATA = re.compile(
    r"builtins\.(complex|tuple|set|frozenset)|numpy\.(array|u?int(\d+|c)|u?longlong|float\d+)"
    r"|pandas\.(Range|Datetime)?Index|networkx\.MultiGraph|shapely\.(Point|LineString|Polygon)"
    r"|geopandas\.geodataframe\.GeoDataFrame"
)
# What `to_json` writes beside a table. Any other key would become an argument of `pandas.read_json`.
_TABLE_KEYS = frozenset(
    {"orient", "dtype", "typ", "is_multiindex", "is_multicolumn"}
    | {"index_name", "index_names", "column_name", "column_names"}
)
# An output writer would write wherever the file says; protection devices play no part in a power flow.
_LEFT_OUT_MODULES = ("pandapower.timeseries.output_writer", "pandapower.protection.")
_LEFT_OUT_TABLES = ("output_writer", "protection")
_CONTROL_MODULES = ("pandapower.control.", "pandapower.timeseries.data_sources.")


def read_saved_net(path: Path) -> pandapowerNet:
    try:
        net = _decode(path.read_text(encoding="utf-8-sig"))
        if not isinstance(net, pandapowerNet):
            raise InputError("It holds no pandapower net. Save one with pandapower.to_json.")
        for table in _LEFT_OUT_TABLES:
            if net.pop(table, None) is not None:
                note(logger, "The %s table of %s is left out.", table, path)
        convert_format(net)
        check_targets(net)
    except InputError as error:
        raise InputError(f"Cannot read the grid {path}. {error}") from error
    except Exception as error:  # A damaged file can make pandapower's decoder raise anything.
        raise InputError(f"Cannot read the grid {path}: {error}. Save it again with pandapower.to_json.") from error
    _check_solvable(net, path)
    return net


def _check_solvable(net: pandapowerNet, path: Path) -> None:
    """Let pandapower find what is broken, such as a line to no bus. A profile may yet mend a divergence."""
    try:
        with suppress(LoadflowNotConverged):
            runpp(deepcopy(net), numba=False, max_iteration=1)
    except Exception as error:
        raise InputError(
            f"pandapower cannot solve the grid {path}: {type(error).__name__}: {error}. "
            "pandapower.diagnostic can show what to mend."
        ) from error


def _decode(text: str) -> Any:
    return json.loads(text, object_hook=partial(pp_hook, registry_class=_KnownObjects))


class _KnownObjects(FromSerializableRegistry):
    """pandapower's builder of one saved object, for known classes only."""

    def from_serializable(self) -> Any:
        self.pp_hook = partial(pp_hook, registry_class=_KnownObjects)
        module, name = str(self.module_name), str(self.class_name)
        saved_as = f"{module}.{name}"
        if module.startswith(_LEFT_OUT_MODULES):
            return None
        if saved_as in ("numpy.bool", "numpy.bool_"):
            # Saved as the text "false", which pandapower reads as True.
            return self.obj in (True, "true")
        if _TABLES.fullmatch(saved_as):
            if not str(self.obj).startswith("{") or not _TABLE_KEYS.issuperset(self.d):
                raise InputError("One of its tables points outside the file. Save it with pandapower.to_json.")
        elif saved_as == _NET:
            if isinstance(self.obj, str):
                return _decode(self.obj)
        elif not _PLAIN_DATA.fullmatch(saved_as):
            known = _known_class(module, name)
            # pandapower has its own way to rebuild a spline, through the hook above.
            if not issubclass(known, pandapower.control.SplineCharacteristic) or module != known.__module__:
                return _build(known, self.obj)
        return super().from_serializable()


def _known_class(module: str, name: str) -> Any:
    """Find a controller's class, or one that controllers hold, without importing what the file names."""
    found = None
    if module == gridsentry.controllers.__name__ and name in gridsentry.controllers.__all__:
        found = getattr(gridsentry.controllers, name)
    elif module.startswith(_CONTROL_MODULES) and module in sys.modules:
        found = vars(sys.modules[module]).get(name)
    if (
        isinstance(found, type)
        and issubclass(found, JSONSerializableClass | Enum)
        and not issubclass(found, pandapower.timeseries.OutputWriter)
    ):
        return found
    raise InputError(
        f"It names {module}.{name}, which is not a table or a controller of pandapower or gridsentry, and "
        "loading it could run code. Remove it from the net, or load the net yourself and use it from Python."
    )


def _build(known: Any, saved: Any) -> Any:
    if issubclass(known, Enum):
        return known(saved)
    attributes = _decode(saved) if isinstance(saved, str) else saved
    attributes.pop("net", None)
    if methods := [name for name in attributes if callable(getattr(known, name, None))]:
        raise InputError(f"It replaces the method {methods[0]} of a {known.__name__}. Remove that object from the net.")
    return known.from_dict(attributes)
