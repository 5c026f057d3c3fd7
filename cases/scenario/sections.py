"""Checking tables of settings, with messages that name the key and the nearest valid choice."""

import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar, get_type_hints

from pydantic import BaseModel, ConfigDict, PydanticUserError, TypeAdapter, ValidationError, model_validator

from gridsentry.base.errors import InputError, unknown

Built = TypeVar("Built")


class Section(BaseModel):
    """A table whose keys are all known, and whose values are never converted from another type."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, strict=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                raise unknown("key", key, cls.model_fields)
        return table


Checked = TypeVar("Checked", bound=Section)


def validated(section: type[Checked], table: Mapping[str, Any]) -> Checked:
    try:
        return section.model_validate(dict(table))
    except ValidationError as error:
        raise InputError(_explained(error, table)) from None


@contextmanager
def at_key(key: str) -> Iterator[None]:
    """Put the place in the scenario in front of any complaint."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{key}: {error}") from None


def construct(make: Callable[..., Built], table: Mapping[str, Any], *leading: Any) -> Built:
    """Call a class with a table as its keywords, checked against its signature: that is the table's schema."""
    parameters = list(inspect.signature(make).parameters.values())[len(leading) :]
    named = {one.name: one for one in parameters if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)}
    takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters)
    arguments = dict(table)
    for key, value in table.items():
        if key not in named and not takes_any:
            raise unknown("key", key, named)
        if adapter := _adapter(make, key):
            try:
                # As JSON, a list may stand for a tuple even under strict typing.
                arguments[key] = adapter.validate_json(json.dumps(value, default=repr), strict=True)
            except ValidationError as error:
                raise InputError(f"`{key}`: {_explained(error, value)}") from None
    if missing := [name for name, one in named.items() if one.default is one.empty and name not in table]:
        raise InputError(f"The key {missing[0]!r} is missing.")
    return make(*leading, **arguments)


def takes_whole_number(make: type, key: str) -> bool:
    return _annotations(make).get(key) in (int, int | None)


@cache
def _annotations(make: type) -> dict[str, Any]:
    try:
        return get_type_hints(make.__init__)  # type: ignore[misc]
    except NameError:
        return {}


@cache
def _adapter(make: type, key: str) -> TypeAdapter | None:
    try:
        return TypeAdapter(_annotations(make)[key])
    except (KeyError, PydanticUserError):
        # A user's class need not have annotations, or ones that describe data.
        return None


def _explained(error: ValidationError, given: Any) -> str:
    """The first complaint, at its dotted key. For a value that fits no member of a union, all that it could be."""
    problems = error.errors(include_url=False)
    paths = [_path(problem["loc"], given, problem["type"] == "missing") for problem in problems]
    path = max((path for path in paths if path[: len(paths[0])] == paths[0]), key=len)
    alike = [problem for problem, its_path in zip(problems, paths, strict=True) if its_path == path]
    first, key = alike[0], ".".join(map(str, path))
    if first["type"] == "missing":
        return f"The key {key!r} is missing."
    if first["type"] == "value_error":
        message = str(first["ctx"]["error"])
    else:
        wanted = dict.fromkeys(problem["msg"].removeprefix("Input should be ") for problem in alike)
        message = f"{first['input']!r:.80} should be {' or '.join(wanted)}."
    return f"{key}: {message}" if key else message


def _path(location: tuple[int | str, ...], given: Any, keep_last: bool) -> list[int | str]:
    """pydantic's location without the names of union members, which the user never wrote."""
    path: list[int | str] = []
    for part in location:
        if (isinstance(given, Mapping) and part in given) or (isinstance(given, list) and isinstance(part, int)):
            path.append(part)
            given = given[part]  # type: ignore[index]
    return [*path, location[-1]] if keep_last else path
