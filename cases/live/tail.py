"""The bytes of a file that grows, or is rotated, cut or written anew; and those of standard input."""

import os
import re
import sys
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Any, BinaryIO

from gridsentry.cases.live.backlog import Backlog

NEW_FILES = "files rotated"
# A file is known by so many bytes at its start, and before the place up to which it has been read.
MARK_BYTES = 512
# A file that has become shorter may be on its way to being written again as it was.
REWRITE_SECONDS = 2.0
PIPE_BYTES, PIPE_BACKLOG = 2**16, 2**23


class FileTail:
    """`read` returns None once where another file begins. A file is known by its content, and not by its name."""

    waits = True

    def __init__(self, path: Path, counts: Counter[str], once: bool) -> None:
        self.name, self._path, self._counts, self._once = str(path), path, counts, once
        self.backlog, self.is_over = 0, False
        self._file: BinaryIO | None = None
        self._offset, self._first, self._last = 0, b"", b""
        # The file that is being read, if that has been rotated away, and those that followed it.
        self._rotated: list[Path] | None = None
        self._short_since: float | None = None

    def open(self, saved: Mapping[str, Any] | None) -> None:
        if saved and "offset" in saved:
            self._offset = saved["offset"]
            self._first, self._last = bytes.fromhex(saved["first"]), bytes.fromhex(saved["last"])

    def read(self, size: int) -> bytes | None:
        try:
            return self._read(size)
        finally:
            if sys.platform == "win32":
                # There, an open file could not be rotated.
                self.close()

    def state(self) -> dict[str, Any]:
        return {"offset": self._offset, "first": self._first.hex(), "last": self._last.hex()}

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def _read(self, size: int) -> bytes | None:
        if self._file and self._goes_on(self._file) and (data := self._next(self._file, size)):
            return data
        if not self._rotated and self._take_up(self._path):
            assert self._file
            data, self._short_since = self._next(self._file, size), None
            self.is_over = self._once and not data
            return data
        if not self._rotated and not self._has_begun_anew():
            self.is_over = self._once
            return b""
        if self._rotated is None:
            self._rotated = self._rotated_files()
            return self._read(size)
        self.close()
        self._offset, self._first, self._last, self._short_since = 0, b"", b"", None
        self._counts[NEW_FILES] += 1
        while self._rotated and not self._take_up(self._rotated.pop(0)):
            pass
        if self._file is None:
            self._rotated = None
        return None

    def _next(self, file: BinaryIO, size: int) -> bytes:
        file.seek(self._offset)
        data = file.read(size)
        self._offset += len(data)
        self._first += data[: MARK_BYTES - len(self._first)]
        self._last = (self._last + data[-MARK_BYTES:])[-MARK_BYTES:]
        self.backlog = max(os.fstat(file.fileno()).st_size - self._offset, 0)
        return data

    def _goes_on(self, file: BinaryIO) -> bool:
        file.seek(0)
        first = file.read(len(self._first))
        file.seek(self._offset - len(self._last))
        return first == self._first and file.read(len(self._last)) == self._last

    def _take_up(self, path: Path) -> bool:
        """Read from this file, if it holds what has been read."""
        try:
            file = path.open("rb", buffering=0)
        except (FileNotFoundError, IsADirectoryError):
            return False
        if not self._goes_on(file):
            file.close()
            return False
        self.close()
        self._file, self._rotated = file, self._rotated if path != self._path else None
        return True

    def _has_begun_anew(self) -> bool:
        """Not while the file is absent or empty, since a logger may still be writing in the one before."""
        if not self._offset:
            return False
        try:
            with self._path.open("rb") as file:
                first, size = file.read(MARK_BYTES), os.fstat(file.fileno()).st_size
        except FileNotFoundError:
            return False
        if size < self._offset and self._first.startswith(first) and not self._once:
            self._short_since = self._short_since or time.monotonic()
            return size > 0 and time.monotonic() - self._short_since > REWRITE_SECONDS
        return size > 0

    def _rotated_files(self) -> list[Path]:
        """Take up the file that was being read under its new name, and return those that were rotated after it."""
        path, found = self._path, []
        for sibling in path.parent.iterdir():
            with suppress(FileNotFoundError):
                if sibling != path and _is_rotated(sibling, path) and sibling.is_file():
                    found.append((sibling.stat().st_mtime_ns, sibling))
        siblings = [sibling for _, sibling in sorted(found)]
        for place, sibling in reversed(list(enumerate(siblings))):
            with suppress(PermissionError):
                if self._take_up(sibling):
                    return siblings[place + 1 :]
        return []


def _is_rotated(sibling: Path, path: Path) -> bool:
    """As `feed.csv.1`, `feed.csv.old` and `feed-2024-03-01.csv` are, of `feed.csv`."""
    stem, suffix = re.escape(path.stem), re.escape(path.suffix)
    mark = r"[-._](\d[-._\dTZ]*|old|bak)"
    dated = r"(\.\d+|\.old|[-._]\d{4}[-._\dTZ]*)"
    return re.fullmatch(rf"{stem}({suffix}{mark}|{dated}{suffix})", sibling.name) is not None


class Pipe:
    """Standard input, or a named pipe. A thread reads it, so that its writer need not wait for a fit."""

    waits = False

    def __init__(self, path: Path | None = None) -> None:
        self.name, self._path = "standard input" if path is None else str(path), path
        self.is_over = False
        self._queue: Backlog[bytes | OSError] = Backlog(PIPE_BACKLOG)

    @property
    def backlog(self) -> int:
        return self._queue.size

    def open(self, saved: Mapping[str, Any] | None) -> None:
        Thread(target=self._receive, args=[sys.stdin], name="gridsentry pipe", daemon=True).start()

    def read(self, size: int) -> bytes | None:
        data = bytearray()
        while self._queue and len(data) < size:
            if isinstance(piece := self._queue.pop()[0], OSError):
                raise piece
            data += piece
            self.is_over = not piece
        return bytes(data)

    def state(self) -> dict[str, Any]:
        return {}

    def close(self) -> None:
        self._queue.close()

    def _receive(self, standard_input: Any) -> None:
        try:
            # Unbuffered, since Python cannot end while a thread waits inside a buffered read.
            buffer = standard_input.buffer
            stream = self._path.open("rb", buffering=0) if self._path else getattr(buffer, "raw", buffer)
            while not self._queue.is_closed and (data := stream.read(PIPE_BYTES)):
                self._queue.put(data, len(data))
            self._queue.put(b"", 0)
        except OSError as error:
            self._queue.put(error, 0)
