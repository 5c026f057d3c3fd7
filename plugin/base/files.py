"""Writing files so that none is ever half there."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import file_digest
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


def leftovers(parent: Path) -> list[Path]:
    """The staging folders in `parent`. Unless a writer is at work there, one that was killed has left them."""
    return [path for path in parent.glob(STAGING_PREFIX + "[0-9a-f]" * 32) if path.is_dir() and not path.is_symlink()]


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()
