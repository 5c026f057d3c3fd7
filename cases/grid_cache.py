"""Grids that this process has loaded before. Parsing IEEE 118 takes sixty times as long as copying it."""

from copy import deepcopy
from pathlib import Path

from pandapower.auxiliary import pandapowerNet

from gridsentry.cases.files import content_digest
from gridsentry.cases.grids import is_grid_file, load_grid

KEPT_GRIDS = 4
_loaded: dict[str, pandapowerNet] = {}


def fresh_grid(name: str) -> pandapowerNet:
    """What `load_grid` gives, as a copy of its own. A file is known by its content, wherever it lies."""
    key, path = name, Path(name)
    if is_grid_file(name):
        key = content_digest(path, "grid file") + path.suffix
    net = _loaded.pop(key) if key in _loaded else load_grid(name)
    _loaded[key] = net
    if len(_loaded) > KEPT_GRIDS:
        del _loaded[next(iter(_loaded))]
    # pandapower only ever copies its blank result tables, which are half of a net's.
    return deepcopy(net, {id(table): table for name, table in net.items() if name.startswith("_empty_")})
