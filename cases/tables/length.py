"""How many rows a very long file has, and its first ones, so that it can be refused without being parsed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

# Enough of a file to tell its layout by.
HEAD_BYTES, HEAD_ROWS = 2**18, 10_000
BLOCK_BYTES = 2**22


def parquet_head(path: Path, least_rows: int) -> tuple[pd.DataFrame, int] | None:
    """The first rows and the number of further ones, if there are more than `least_rows` in all."""
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        if file.metadata.num_rows <= least_rows:
            return None
        head = next(file.iter_batches(HEAD_ROWS)).to_pandas()
        return head, file.metadata.num_rows - len(head)


@contextmanager
def text_head(path: Path, least_rows: int) -> Iterator[tuple[Path, int] | None]:
    """A file of the first lines and the number of further ones, if there may be more than `least_rows` in all."""
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
        # Later lines may be half as long.
        if len(head) < HEAD_BYTES or 2 * head.count(b"\n") * path.stat().st_size <= least_rows * HEAD_BYTES:
            yield None
            return
        head += file.readline(HEAD_BYTES)
        lines = sum(map(_filled_lines, iter(lambda: file.read(BLOCK_BYTES) + file.readline(HEAD_BYTES), b"")))
    with TemporaryDirectory() as folder:
        (copy := Path(folder, path.name)).write_bytes(head)
        yield copy, lines


def _filled_lines(block: bytes) -> int:
    """Those that start with no space or line end."""
    letters = np.frombuffer(b"\n" + block, np.uint8)
    return int(np.count_nonzero((letters[:-1] == ord("\n")) & (letters[1:] > ord(" "))))
