"""The claim on an output folder: one writer at a time, by a lock of the system's that ends with its process."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count, takewhile
from pathlib import Path

from gridsentry.base.errors import InputError

ATTEMPTS = 3

if sys.platform == "win32":

    def _lock(folder: Path, held: ExitStack) -> None:
        """Windows cannot lock a folder, but it deletes a temporary file when its process ends."""
        try:
            held.callback(os.close, os.open(folder / ".claim", os.O_CREAT | os.O_EXCL | os.O_TEMPORARY))
        except FileExistsError:
            raise BlockingIOError from None

else:
    import fcntl

    def _lock(folder: Path, held: ExitStack) -> None:
        """The folder itself is locked, so that a kill leaves no file behind."""
        descriptor = os.open(folder, os.O_RDONLY)
        held.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:
            # Some network file systems have no locks.
            return
        # A process that was forked meanwhile shares the descriptor, and would keep the lock.
        held.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
        if not os.path.samestat(os.fstat(descriptor), folder.stat()):
            raise FileNotFoundError(folder)


@contextmanager
def claimed(folder: Path, what: str, *, fresh: bool = False) -> Iterator[Path]:
    """Make the folder, and keep other writers out. Folders that were made for it and stay empty are removed.

    `what` names the work in messages, such as "run". A `fresh` folder is numbered on until it is a new one.
    """
    made = list(takewhile(lambda path: not os.path.lexists(path), (folder.absolute(), *folder.absolute().parents)))
    with ExitStack() as held:
        try:
            folder = _make_and_lock(folder, fresh, held)
        except BlockingIOError:
            raise InputError(
                f"Another {what} is running in {folder}, or another command writes there. "
                "Wait for it, or choose another folder."
            ) from None
        except (FileExistsError, NotADirectoryError):
            in_the_way = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
            raise InputError(f"{in_the_way} is a file. Choose another folder for the {what}.") from None
        except OSError as error:
            _remove_empty(made)
            raise InputError(f"Cannot write in {folder}: {error.strerror}. Choose another folder.") from None
        made = [folder.absolute(), *(path for path in made if path in folder.absolute().parents)] if fresh else made
        try:
            if not os.access(folder, os.W_OK):
                raise InputError(f"You may not write in {folder}. Choose another folder for the {what}.")
            yield folder
        finally:
            # Under the lock, so that no other writer loses its folder. On Windows the lock is a file in it.
            if sys.platform == "win32":
                held.close()
            _remove_empty(made)


def _make_and_lock(folder: Path, fresh: bool, held: ExitStack) -> Path:
    # A writer that was refused may remove the empty folder between any two of these calls.
    for attempts_left in reversed(range(ATTEMPTS)):
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            path = _make_numbered(folder) if fresh else folder
            path.mkdir(exist_ok=True)
            _lock(path, held)
            break
        except FileNotFoundError:
            if not attempts_left:
                raise
    return path


def _make_numbered(folder: Path) -> Path:
    path, numbers = folder, count(2)
    while True:
        try:
            path.mkdir()
            return path
        except FileExistsError:
            path = folder.with_name(f"{folder.name}-{next(numbers)}")


def _remove_empty(folders: list[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
