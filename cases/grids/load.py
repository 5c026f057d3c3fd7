"""Decide what a grid's name stands for, and load it."""

from __future__ import annotations

import inspect
import random
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from gridsentry.base.errors import InputError, unknown
from gridsentry.base.garbage import collection_paused
from gridsentry.cases.files import check_file
from gridsentry.cases.foreign_files import refuse_foreign
from gridsentry.cases.grids.feeders import bundled_feeders, is_feeder

if TYPE_CHECKING:
    from pandapower import pandapowerNet

_SIMBENCH_CODE = re.compile(r"\d-\w+-\w+-[\w.]*-\d-(no_)?sw")
_FILE_NAME = re.compile(r".*(\.[A-Za-z]\w*|[/\\].*)")


def is_simbench_code(name: str) -> bool:
    """Whether `name` has the form of a SimBench code, such as `1-MV-rural--0-sw`."""
    return _SIMBENCH_CODE.fullmatch(name) is not None


def is_grid_file(name: str) -> bool:
    """Whether `name` is a path, and not the name of a built-in grid."""
    return _FILE_NAME.fullmatch(name) is not None


@collection_paused()
def load_grid(name_or_path: str | Path, folder: Path = Path()) -> pandapowerNet:
    """Load a grid of `pandapower.networks`, a SimBench grid, or a file, whose path starts at `folder`."""
    name = str(name_or_path)
    if is_feeder(name):
        raise InputError(f"{name} is an OpenDSS feeder, and no pandapower net. Name it as a scenario's `grid`.")
    if is_simbench_code(name):
        from gridsentry.cases.grids.simbench_grids import load_simbench

        return load_simbench(name)
    if is_grid_file(name):
        return _load_file(folder / Path(name).expanduser())
    return _build_named(name)


def _load_file(path: Path) -> pandapowerNet:
    from gridsentry.cases.grids.matpower import read_matpower
    from gridsentry.cases.grids.saved_net import read_saved_net

    readers = {".json": read_saved_net, ".m": read_matpower, ".mat": read_matpower}
    check_file(path, "grid file")
    refuse_foreign(path, as_grid=True)
    if path.suffix.lower() not in readers:
        raise InputError(
            f"Cannot read the grid {path}: a grid file is pandapower's .json, MATPOWER's .m or .mat, or OpenDSS's "
            ".dss. Load it in pandapower, a workbook with pandapower.from_excel, and "
            "save the net with pandapower.to_json."
        )
    return readers[path.suffix.lower()](path)


def _build_named(name: str) -> pandapowerNet:
    builders = grid_builders()
    if name not in builders:
        from simbench import collect_all_simbench_codes

        raise unknown("grid", name, [*builders, *bundled_feeders(), *collect_all_simbench_codes()])
    # The Kerber grids draw their cables from Python's global generator, and one name must give one grid.
    state = random.getstate()
    random.seed(0)
    try:
        return builders[name]()
    finally:
        random.setstate(state)


def grid_builders() -> dict[str, Callable[[], pandapowerNet]]:
    """The functions of `pandapower.networks` that build a grid without arguments, by name."""
    import pandapower.networks

    return {
        name: function
        for name, function in inspect.getmembers(pandapower.networks, inspect.isfunction)
        if function.__module__.startswith("pandapower.networks.") and not _needs_arguments(function)
    }


def _needs_arguments(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    return False
