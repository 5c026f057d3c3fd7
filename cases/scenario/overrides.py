"""Changing settings by their dotted keys, such as `events.0.delta_p_mw`."""

import tomllib
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from gridsentry.base.errors import InputError
from gridsentry.monitors.kinds import DEFAULT_KIND
from gridsentry.settings import BUDGET_KEYS
from gridsentry.simulation.meter_errors import LEVEL_KEYS


def parse_value(text: str) -> Any:
    """A TOML value; a bare word such as `daily` stands for itself."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        if text.lstrip().startswith(("[", "{", '"', "'")):
            raise InputError(f'{text!r:.80} is no TOML value. Write a list like [1, 2] or ["a", "b"].') from None
        return text.strip()


def overridden(table: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `table` with each dotted key set. The number after a list's last entry adds an entry."""
    changed = {"monitors": [{"kind": DEFAULT_KIND}], **deepcopy(dict(table))}
    if not overrides.keys().isdisjoint(BUDGET_KEYS):
        # A budget in one unit takes the place of that in the other.
        changed = {key: value for key, value in changed.items() if key not in BUDGET_KEYS}
    for key, value in overrides.items():
        _set(changed, key.split("."), deepcopy(value), key)
    return changed


def _set(holder: Any, parts: list[str], value: Any, key: str) -> None:
    name, rest = parts[0], parts[1:]
    place: Any = name
    if isinstance(holder, list):
        if not name.isdecimal() or int(name) > len(holder):
            entries = f"its entries are 0 to {len(holder) - 1}" if holder else "it is empty"
            raise InputError(f"Cannot set {key}: the list has no entry {name!r}; {entries}.")
        place = int(name)
        holder += [{}] * (place == len(holder))
    elif not isinstance(holder, dict):
        raise InputError(f"Cannot set {key}: {holder!r} is a value, and has no key {name!r}.")
    elif rest:
        inner = holder.setdefault(name, [] if rest[0].isdecimal() else {})
        if name in LEVEL_KEYS:
            # Its keys are channel names, with dots of their own. One level for all channels stays for the others.
            holder[name] = (inner if isinstance(inner, dict) else {"*": inner}) | {".".join(rest): value}
            return
    if rest:
        _set(holder[place], rest, value, key)
    else:
        holder[place] = value
