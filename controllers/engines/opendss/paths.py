"""Finding the files that a script names. Most scripts were written on Windows, in some other folder."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from gridsentry.base.errors import InputError

_ABSOLUTE = re.compile(r"[A-Za-z]:|[/\\]")


def find(written: str, folder: Path, fits: Callable[[str], bool] = os.path.isfile) -> Path | None:
    """The path as seen from `folder`, with either slash and in any letter case."""
    for start, parts in _readings(written, folder):
        path = _follow(start, parts)
        if path and fits(str(path)):
            return Path(os.path.normpath(path))
    return None


def _readings(written: str, folder: Path) -> Iterator[tuple[Path, Sequence[str]]]:
    """An absolute path that is not on this machine is known by the longest tail of it that is near the folder."""
    parts = [part for part in re.split(r"[/\\]", written.strip()) if part]
    if not _ABSOLUTE.match(written):
        yield folder, parts
        return
    if Path(written).is_absolute():
        yield Path(Path(written).anchor), Path(written).parts[1:]
    for first in range(len(parts)):
        tail = parts[first:]
        yield folder, tail
        for above in (folder, *folder.parents):
            if above.name.lower() == tail[0].lower():
                yield above, tail[1:]
        if len(tail) > 1:
            yield folder.parent, tail


def _follow(path: Path, parts: Sequence[str]) -> Path | None:
    for part in parts:
        if not os.path.exists(path / part):
            try:
                alike = sorted(name for name in os.listdir(path) if name.lower() == part.lower())
            except OSError:
                return None
            if len(alike) > 1:
                raise InputError(f"{part!r} may be {alike[0]!r} or {alike[1]!r} in {path}. Spell it as one of them.")
            if not alike:
                return None
            part = alike[0]
        path /= part
    return path
