"""Imports go one way: cases, controllers, plugin."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import gridsentry
from gridsentry import cases, controllers

ROOT = Path(__file__).parents[1]
FORBIDDEN = {
    "plugin": ("pandapower", "simbench", "gridsentry.controllers", "gridsentry.cases"),
    "controllers": ("gridsentry.cases",),
    "cases": (),
}


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_a_folder_imports_nothing_above_it(folder):
    forbidden = tuple(f"{name}." for name in (*FORBIDDEN[folder], *FORBIDDEN, "benchmarks", "tests"))
    paths = list((ROOT / folder).rglob("*.py"))
    assert paths
    assert not [(path, name) for path in paths for name in imported_names(path) if f"{name}.".startswith(forbidden)]


def test_the_rooms_of_the_plugin_import_in_no_circle():
    """A room is a folder or a file at the top of `plugin/`. A circle raises an error that lists its rooms."""
    imports = {}
    for path in (ROOT / "plugin").rglob("*.py"):
        parts = path.relative_to(ROOT / "plugin").with_suffix("").parts
        # The conformance test runs monitors through `Sentry`, so it stands above both.
        room = "conformance" if "conformance" in parts else parts[0]
        rooms = {name.split(".")[1] for name in imported_names(path) if name.startswith("gridsentry.")}
        if parts == ("results", "result"):
            # `Result.save` loads the report when it is called, which is the one import from a room above.
            rooms.remove("report")
        imports.setdefault(room, set()).update(rooms - {room})
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("base") < order.index("conditioning") < order.index("alarms") < order.index("sentry")


@pytest.mark.parametrize("package", [gridsentry, controllers, cases])
def test_every_public_name_loads(package):
    assert all(callable(getattr(package, name)) for name in package.__all__)


def loaded_by(code):
    script = f"import sys\ntry:\n    {code}\nfinally:\n    print(*sys.modules)"
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()


@pytest.mark.parametrize("argument", ["--help", "list"])
def test_help_and_list_need_no_heavy_library(argument):
    loaded = loaded_by(f"from gridsentry.cases.launcher import main; main([{argument!r}])")
    assert not {"numpy", "pandas", "pandapower", "pydantic"}.intersection(loaded)


def test_the_monitors_work_without_pandapower():
    assert "pandapower" not in loaded_by("from gridsentry import *; Sentry([ScanMonitor()], ['a']).result()")
