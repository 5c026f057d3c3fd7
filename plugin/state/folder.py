"""The state folder: `state.json`, and the arrays that it names.

An array's file is named for its content, so it is written once and never changed. `state.json` is replaced in one
move, after its arrays and before the old ones are removed. A kill at any moment therefore leaves a whole state.
"""

import json
import math
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridsentry import __version__
from gridsentry.base.errors import InputError
from gridsentry.base.files import leftovers, staging
from gridsentry.results.file_names import STATE
from gridsentry.results.ownership import STATE_KIND, held_kind, holds_state

ARRAYS = "arrays"
FORMAT = 1
BLOCK_BYTES, BLOCK_ROWS = 2**19, 2**16
# A reader starts again this often if a writer removes an array under it.
ATTEMPTS = 20
_ARRAY_NAME = re.compile(r"[0-9a-f]{32}\.npy")


@dataclass(frozen=True)
class Blocks:
    """An array that grows at its end and is cut at its start. Saved in blocks, most of it stays as it is.

    `first` numbers its first row among all that it has had.
    """

    rows: NDArray
    first: int = 0

    def split(self) -> list[NDArray]:
        size = min(max(BLOCK_BYTES // max(self.rows[:1].nbytes, 1), 1), BLOCK_ROWS)
        return np.split(self.rows, range(size - self.first % size, len(self.rows), size))


def check_free(folder: Path, names: tuple[str, ...] = ()) -> None:
    """Refuse a folder without a state in which saving one, with these further files, would cost something."""
    if kind := held_kind(folder):
        raise InputError(f"{folder} holds the results of a {kind}. Choose another folder for the state.")
    taken = [folder / name for name in (STATE, *names) if os.path.lexists(folder / name)]
    if taken or (folder / ARRAYS).is_file():
        path = next(iter(taken), folder / ARRAYS)
        raise InputError(f"{path} is in the way, and is no part of a whole state. Move it, or choose another folder.")


def write_state(folder: Path, parts: Mapping[str, Any]) -> None:
    """`parts` hold JSON's types, arrays and `Blocks`. The caller has claimed the folder."""
    (folder / ARRAYS).mkdir(exist_ok=True)
    present = {name for name in os.listdir(folder / ARRAYS) if _ARRAY_NAME.fullmatch(name)}
    used: set[str] = set()
    # Not in the folder itself, where a report may be on its way.
    for scratch in leftovers(folder / ARRAYS):
        shutil.rmtree(scratch)
    with staging(folder / ARRAYS) as scratch:

        def store(array: NDArray) -> str:
            buffer = BytesIO()
            np.save(buffer, np.ascontiguousarray(array), allow_pickle=False)
            name = _name_of(buffer.getbuffer())
            if name not in present and name not in used:
                _replace(folder / ARRAYS / name, buffer.getbuffer(), scratch)
            used.add(name)
            return name

        def encoded(value: Any) -> Any:
            if isinstance(value, str | bool | int | None):
                return value
            if isinstance(value, np.ndarray | Blocks):
                return {"$arrays": list(map(store, value.split() if isinstance(value, Blocks) else [value]))}
            if isinstance(value, Mapping):
                # A name of the user's may begin as our marks do.
                return {re.sub(r"^\$", "$$", str(key)): encoded(item) for key, item in value.items()}
            if isinstance(value, list | tuple):
                return list(map(encoded, value))
            if isinstance(value, np.generic):
                return encoded(value.item())
            if isinstance(value, float):
                return value if math.isfinite(value) else {"$float": str(value)}
            return {"$complex": encoded([value.real, value.imag])} if isinstance(value, complex) else str(value)

        text = json.dumps({"kind": STATE_KIND, "format": FORMAT, "release": __version__, **encoded(parts)})
        _replace(folder / STATE, text.encode(), scratch)
    for name in present - used:
        (folder / ARRAYS / name).unlink(missing_ok=True)


def read_state(folder: Path) -> dict[str, Any]:
    """The parts as they were written, with lists for tuples and arrays for `Blocks`. It needs no claim."""
    if not holds_state(folder):
        raise InputError(f"{folder} holds no saved state. Give the folder of `gridsentry watch` or `Sentry.save`.")

    def load(name: str) -> NDArray:
        if not _ARRAY_NAME.fullmatch(name) or _name_of(data := (folder / ARRAYS / name).read_bytes()) != name:
            raise ValueError(f"{ARRAYS}/{name} is not as it was written")
        return np.load(BytesIO(data), allow_pickle=False)

    def decoded(table: dict[str, Any]) -> Any:
        match table:
            case {"$arrays": names}:
                return np.concatenate(list(map(load, names)))
            case {"$float": text}:
                return float(text)
            case {"$complex": parts}:
                return complex(*parts)
        return {key.removeprefix("$"): value for key, value in table.items()}

    for attempts_left in reversed(range(ATTEMPTS)):
        text = (folder / STATE).read_bytes()
        try:
            if (written := json.loads(text)["format"]) > FORMAT:
                break
            return dict(json.loads(text, object_hook=decoded))
        except (OSError, ValueError, KeyError, TypeError) as error:
            if not attempts_left or text == (folder / STATE).read_bytes():
                raise damaged(folder, error) from None
    raise InputError(f"{folder} has format {written}, and this release reads up to {FORMAT}. Upgrade gridsentry.")


def damaged(folder: Path, error: Exception) -> InputError:
    return InputError(
        f"The state in {folder} is damaged ({type(error).__name__}: {error}). Restore it, or choose another folder."
    )


def _name_of(data: bytes | memoryview) -> str:
    return f"{sha256(data).hexdigest()[:32]}.npy"


def _replace(path: Path, data: bytes | memoryview, scratch: Path) -> None:
    """On the disk before it has its name, so that a cut in power leaves no half file either."""
    with (scratch / path.name).open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    (scratch / path.name).replace(path)
