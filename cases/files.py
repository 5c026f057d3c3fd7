"""The check that every input file passes before it is opened."""

from pathlib import Path

from gridsentry.base.errors import InputError, unknown
from gridsentry.base.files import file_sha256
from gridsentry.base.limits import MAX_FILE_BYTES, check_limit


def check_file(path: Path, what: str) -> None:
    """Refuse a file that is absent, empty or too large, and a folder, pipe or device."""
    try:
        if not path.exists():
            siblings = sorted(path.parent.glob(f"*{path.suffix}"))
            if siblings:
                raise unknown(what, str(path), [str(sibling) for sibling in siblings])
            raise InputError(f"There is no {what} {path}. Check the path.")
        if not path.is_file():
            raise InputError(f"The {what} {path} is not a regular file. Name the file itself.")
        size = path.stat().st_size
    except OSError as error:
        raise InputError(f"Cannot open the {what} {path}: {error.strerror}.") from error
    if not size:
        raise InputError(f"The {what} {path} is empty.")
    check_limit(f"bytes in {path}", size, MAX_FILE_BYTES, "Split it, or leave out what is not needed.")


def content_digest(path: Path, what: str) -> str:
    """The SHA-256 of an input file."""
    check_file(path, what)
    return file_sha256(path)
