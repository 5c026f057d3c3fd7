"""Users' monitors and events from Python files. Only the user names such a file; a scenario never can."""

import sys
from collections.abc import Iterable, Mapping
from hashlib import blake2b
from pathlib import Path
from types import ModuleType

from gridsentry.base.errors import InputError
from gridsentry.base.garbage import collect_at_exit
from gridsentry.cases.files import check_file
from gridsentry.monitors.kinds import MONITOR_KINDS
from gridsentry.simulation.events.kinds import EVENT_KINDS, is_event_class


def load_plugins(paths: Iterable[str | Path]) -> dict[str, type]:
    """Run each file, and return its monitors and events by `kind`. A monitor without one goes by its class name."""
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
        for made in _plugin_classes(path, source):
            kind = str(vars(made).get("kind", made.__name__))
            if (
                kind in (EVENT_KINDS if is_event_class(made) else MONITOR_KINDS)
                or kinds.setdefault(kind, made) is not made
            ):
                raise InputError(f"The kind {kind!r} in {path} is taken. Give {made.__name__} another `kind`.")
    return kinds


def _plugin_classes(path: str, source: bytes) -> list[type]:
    collect_at_exit()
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
        if isinstance(value, type) and value.__module__ == name
        if ("kind" in vars(value) if is_event_class(value) else hasattr(value, "fit") and hasattr(value, "score"))
    ]
    if not classes:
        raise InputError(
            f"The plugin {path} defines no monitor and no event. Write a class with `fit` and `score` methods, "
            "or a subclass of `Event` with a `kind`."
        )
    return classes
