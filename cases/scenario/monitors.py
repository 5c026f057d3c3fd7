"""The monitors that a scenario's tables describe."""

from collections.abc import Mapping, Sequence
from typing import Any

from gridsentry.base.errors import InputError
from gridsentry.cases.scenario.sections import at_key, construct
from gridsentry.monitors.kinds import is_ours, monitor_class, name_monitors, parameters_of
from gridsentry.protocol import Monitor
from gridsentry.simulation.events.kinds import is_event_class


def build_monitors(tables: Sequence[Mapping[str, Any]], plugins: Mapping[str, type] | None) -> dict[str, Monitor]:
    """A fresh monitor for each table, by name."""
    monitors, plugins = [], {kind: one for kind, one in (plugins or {}).items() if not is_event_class(one)}
    for number, table in enumerate(tables):
        with at_key(f"monitors.{number}"):
            parameters = dict(table)
            kind, name = parameters.pop("kind", None), parameters.pop("name", "")
            if not isinstance(kind, str) or not isinstance(name, str):
                raise InputError('`kind` is needed, such as kind = "scan", and it and `name` must be text.')
            try:
                monitors.append((name, kind, construct(monitor_class(kind, plugins), parameters)))
            except InputError:
                raise
            except Exception as error:
                raise InputError(f"The {kind!r} monitor raised {type(error).__name__}: {error}") from error
    return name_monitors(monitors)


def resolved_tables(tables: Sequence[Mapping[str, Any]], monitors: Mapping[str, Monitor]) -> list[dict[str, Any]]:
    """The tables with every default of our own monitors written out."""
    return [
        {"kind": table["kind"], "name": name, **(parameters_of(monitor) if is_ours(monitor) else {}), **table}
        for table, (name, monitor) in zip(tables, monitors.items(), strict=True)
    ]
