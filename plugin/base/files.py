"""Writing files so that none is ever half there."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

STAGING_PREFIX = ".partial-"


@contextmanager
def staging(parent: Path) -> Iterator[Path]:
    """A hidden folder in `parent` to prepare files in; what is left in it is removed."""
    folder = parent / f"{STAGING_PREFIX}{uuid4().hex}"
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    """Replace a file in one move."""
    with staging(path.parent) as folder:
        (folder / path.name).write_text(text, encoding="utf-8", newline="\n")
        (folder / path.name).replace(path)


def nearest_existing(path: Path) -> Path:
    """The path itself, or else the first of its parents that exists."""
    return next(one for one in (path, *path.absolute().parents) if one.exists())
