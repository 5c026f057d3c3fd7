"""The table of monitor kinds, and a monitor's kind, name and parameters."""

from __future__ import annotations

import inspect
import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any

import gridsentry
from gridsentry.base.errors import InputError, unknown

if TYPE_CHECKING:
    from gridsentry.protocol import Monitor

# Classes go by their public names, so that only those in use are imported.
MONITOR_KINDS = {
    "scan": "ScanMonitor",
    "ring": "RingMonitor",
    "wls": "WlsMonitor",
    "fcm": "FcmMonitor",
}
DEFAULT_KIND = "scan"


def monitor_class(kind: str, plugins: Mapping[str, type] | None = None) -> type:
    """The class of one of our kinds, or of one of the user's `plugins`."""
    if plugins and kind in plugins:
        return plugins[kind]
    if kind not in MONITOR_KINDS:
        problem = unknown("monitor kind", kind, [*MONITOR_KINDS, *(plugins or ())])
        raise InputError(f"{problem} A monitor of your own needs its --plugin.")
    return getattr(gridsentry, MONITOR_KINDS[kind])


def kind_of(monitor: object) -> str:
    """The `kind` of a monitor or its class, or else the class's name."""
    cls = monitor if isinstance(monitor, type) else type(monitor)
    return str(getattr(monitor, "kind", cls.__name__))


def is_ours(monitor: object) -> bool:
    kind = kind_of(monitor)
    return kind in MONITOR_KINDS and type(monitor) is monitor_class(kind)


def factors_of(monitor: object) -> list[str] | None:
    """The channels that a monitor names as factors; None if it reads none, or its `factors` is something else."""
    factors = getattr(monitor, "factors", None)
    is_names = isinstance(factors, list | tuple) and all(isinstance(name, str) for name in factors)
    return list(factors or ()) if is_names else None


def parameters_of(monitor: object) -> dict[str, Any]:
    """The constructor's arguments that the monitor keeps under their own names, where they are plain data."""
    names = inspect.signature(type(monitor).__init__).parameters
    kept = {name: _plain(getattr(monitor, name, None)) for name in list(names)[1:] if name != "name"}
    return {name: value for name, value in kept.items() if value is not None}


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    is_plain = isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_plain else None


def named_monitors(monitors: Iterable[Monitor] | Mapping[str, Monitor] | None) -> dict[str, Monitor]:
    """Give each monitor its name: its key, its `name`, or its kind, numbered from the second of a kind."""
    if monitors is None:
        monitors = [monitor_class(DEFAULT_KIND)()]
    if isinstance(monitors, Mapping):
        return name_monitors([(str(name), kind_of(monitor), monitor) for name, monitor in monitors.items()])
    if not isinstance(monitors, Iterable):
        raise InputError("Give the monitors as a list, such as [ScanMonitor()].")
    return name_monitors([(str(getattr(one, "name", None) or ""), kind_of(one), one) for one in monitors])


def name_monitors(entries: Sequence[tuple[str, str, Monitor]]) -> dict[str, Monitor]:
    """Each entry is a name, which may be empty, a kind and a monitor."""
    named: dict[str, Monitor] = {}
    taken = {name for name, _, _ in entries}
    for name, kind, monitor in entries:
        if isinstance(monitor, type) or not (hasattr(monitor, "fit") and hasattr(monitor, "score")):
            raise InputError(f"{monitor!r} is no monitor. Give an instance that has `fit` and `score`.")
        if name in named:
            raise InputError(f"Two monitors are named {name!r}. Give each its own `name`.")
        if any(monitor is other for other in named.values()):
            raise InputError(f"One {kind!r} monitor is given twice. Make an instance for each.")
        numbered = (f"{kind}-{number}" if number > 1 else kind for number in count(1))
        named[name or next(option for option in numbered if option not in taken and option not in named)] = monitor
    return named
