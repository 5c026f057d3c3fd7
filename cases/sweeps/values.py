"""The values of a varied key: from the command line, from Python, and as text."""

import json
import math
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any

from gridsentry.base.errors import InputError
from gridsentry.cases.scenario.overrides import parse_value


def parse_values(text: str) -> list[Any]:
    """Split `1,daily,[2, 3],"a,b"` at the commas that lie outside every list, table and quoted text."""
    values, pending = [], ""
    for piece in text.split(","):
        pending += piece
        if not pending.strip():
            raise InputError(f"{text!r:.80} holds an empty value. Write values like 5,10,20.")
        try:
            values.append(parse_value(pending))
            pending = ""
        except InputError:
            pending += ","
    return [*values, parse_value(pending[:-1])] if pending else values


def checked_values(key: str, values: Iterable[Any]) -> list[Any]:
    """The values as plain data, each once."""
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"Give the values of {key} as a list, such as [{values!r}].")
    # JSON has no infinity. A key that allows it, such as `noise_tails`, takes it as text too.
    values = ["inf" if isinstance(value, float) and value == math.inf else value for value in values]
    try:
        plain = json.loads(json.dumps(values, default=_plain, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise InputError(f"The values of {key} must be finite numbers, text, lists or tables: {error}") from None
    if not plain:
        raise InputError(f"{key} has no values. Give it at least one.")
    for number, value in enumerate(plain):
        if value in plain[:number]:
            raise InputError(f"{key} has the value {value_text(value)} twice. Give each value once.")
    return plain


def value_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def value_cell(value: Any) -> Any:
    """A value as a table's cell, in which it can be grouped and compared."""
    return value_text(value) if isinstance(value, list | dict) else value


def setting_text(setting: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value_text(value)}" for key, value in setting.items())


def _plain(value: Any) -> Any:
    if isinstance(value, PurePath):
        return str(value)
    if not hasattr(value, "tolist"):
        raise TypeError(f"{value!r:.80} is none of them.")
    return value.tolist()
