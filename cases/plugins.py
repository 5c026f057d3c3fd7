"""Users' monitors from Python files. Only the user names such a file; a scenario never can."""

import sys
from collections.abc import Iterable, Mapping
from hashlib import blake2b
from pathlib import Path
from types import ModuleType

from gridsentry.base.errors import InputError
from gridsentry.cases.files import check_file
from gridsentry.monitors.kinds import MONITOR_KINDS


def load_plugins(paths: Iterable[str | Path]) -> dict[str, type]:
    """Run each file, and return its classes that have `fit` and `score`, by `kind` or else by class name."""
    return run_plugins(read_plugins(paths))


def read_plugins(paths: Iterable[str | Path]) -> dict[str, bytes]:
    """Each file's code, by its absolute path."""
    files = [Path(path) for path in paths]
    for path in files:
        check_file(path, "plugin")
    return {str(path.absolute()): path.read_bytes() for path in files}


def run_plugins(sources: Mapping[str, bytes]) -> dict[str, type]:
    """As `load_plugins`, from the code alone, since a sweep's workers may not have the files."""
    kinds: dict[str, type] = {}
    for path, source in sources.items():
        for monitor in _monitor_classes(path, source):
            kind = str(vars(monitor).get("kind", monitor.__name__))
            if kind in MONITOR_KINDS or kinds.setdefault(kind, monitor) is not monitor:
                raise InputError(f"The kind {kind!r} in {path} is taken. Give {monitor.__name__} another `kind`.")
    return kinds


def _monitor_classes(path: str, source: bytes) -> list[type]:
    # Named for its content, so that a file is run once, and two files of one name do not clash.
    name = f"gridsentry_plugin_{blake2b(source, digest_size=8).hexdigest()}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = path
        # It may import the files beside it, as a script may.
        sys.path.append(str(Path(path).parent))
        try:
            exec(compile(source, path, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            del sys.modules[name]
            raise InputError(f"The plugin {path} could not be run: {type(error).__name__}: {error}") from error
    classes = [
        value
        for value in vars(sys.modules[name]).values()
        if isinstance(value, type) and value.__module__ == name and hasattr(value, "fit") and hasattr(value, "score")
    ]
    if not classes:
        raise InputError(f"The plugin {path} defines no monitor. Write a class with `fit` and `score` methods.")
    return classes
