"""What a run says on its way is logged, and also kept for its summary and its report."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

# Of each kind. A long run may repeat a warning with other numbers.
MAX_NOTES = 100

Owner = TypeVar("Owner")
Given = ParamSpec("Given")
Returned = TypeVar("Returned")
_COLLECTOR: ContextVar[Notes | None] = ContextVar("notes", default=None)


@dataclass
class Notes:
    """`notes` say how the input was read and what was left out of it; `warnings`, what may spoil the result."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Keep what this thread says through `note` and `warn`, whatever the log's level."""
        token = _COLLECTOR.set(self)
        try:
            yield
        finally:
            _COLLECTOR.reset(token)

    def add_to(self, summary: dict[str, Any], files: Iterable[Path] = ()) -> None:
        """Put them before any that the summary has. `files` lose their folders, since a report may be forwarded."""
        folders = sorted({f"{path.parent}{os.sep}" for path in files if path.parent.name}, key=len, reverse=True)
        for kind, texts in vars(self).items():
            for folder in folders:
                texts = [text.replace(folder, "") for text in texts]
            summary[kind] = list(dict.fromkeys([*texts, *summary.get(kind, ())]))


def noted(method: Callable[Concatenate[Owner, Given], Returned]) -> Callable[Concatenate[Owner, Given], Returned]:
    """Keep what a method says in its object's `notes`."""

    @wraps(method)
    def collecting(owner: Owner, /, *given: Given.args, **named: Given.kwargs) -> Returned:
        with vars(owner).setdefault("notes", Notes()).collecting():
            return method(owner, *given, **named)

    return collecting


def note(logger: logging.Logger, message: str, *values: object) -> None:
    """`logger.info`, of which each line is kept."""
    logger.info(message, *values, stacklevel=2)
    if notes := _COLLECTOR.get():
        _keep(notes.notes, message, values)


def warn(logger: logging.Logger, message: str, *values: object) -> None:
    """`logger.warning`, of which each line is kept."""
    logger.warning(message, *values, stacklevel=2)
    if notes := _COLLECTOR.get():
        _keep(notes.warnings, message, values)


def _keep(kept: list[str], message: str, values: tuple[object, ...]) -> None:
    lines = (message % values if values else message).splitlines()
    kept[:] = list(dict.fromkeys([*kept, *lines]))[:MAX_NOTES]
