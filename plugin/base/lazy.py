"""Package exports that load on first use, so that the launcher starts without numpy or pandapower."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from gridsentry.base.garbage import collection_paused


def lazy_exports(package: str, modules: Mapping[str, str]) -> Callable[[str], Any]:
    """Return a module `__getattr__` that finds each name in its module, given relative to `package`."""

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        with collection_paused():
            return getattr(import_module(f"{package}.{modules[name]}"), name)

    return find
