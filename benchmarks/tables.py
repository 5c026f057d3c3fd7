"""Reading a month of one-second data, against plain pandas."""

import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv as arrow_csv

from benchmarks.harness import Row, cpu_seconds, run_process
from gridsentry.cases.tables import read_table

ROWS, CHANNELS = 30 * 86_400, 10


def rows() -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        clean, german, long = _write_files(Path(folder))
        yield from _compare("a month of 1 s data, 10 channels", clean, "pd.read_csv(path, parse_dates=['time'])")
        yield from _compare(
            "the same with decimal commas and day-first dates",
            german,
            "pd.read_csv(path, sep=';', decimal=',', parse_dates=['time'], dayfirst=True)",
        )
        yield from _compare(
            "as many rows of time, tag and value",
            long,
            "pd.read_csv(path, parse_dates=['time']).pivot(index='time', columns='tag', values='value')",
        )


def _compare(work: str, path: Path, peer: str) -> Iterator[Row]:
    """The peer is told the separator, the decimal mark and the time column; we are not."""
    ours = cpu_seconds(lambda: read_table(path), 2)
    theirs = cpu_seconds(lambda: eval(peer, {"pd": pd, "path": path}), 1)
    yield Row(f"read {work}", ours, "s", "pandas", theirs, ratio_at_least=2)
    scripts = ("from gridsentry.cases.tables import read_table; read_table(path)", f"import pandas as pd; {peer}")
    ours, theirs = (run_process([sys.executable, "-c", f"path = {str(path)!r}; {one}"]).peak_mib for one in scripts)
    yield Row("its peak memory", ours, "MiB", "pandas", theirs)


def _write_files(folder: Path) -> tuple[Path, Path, Path]:
    random = np.random.default_rng(0)
    time = np.datetime64("2024-01-01T00:00:00") + np.arange(ROWS)
    names = [f"feeder {number}" for number in range(CHANNELS)]
    values = {name: random.normal(50, 5, ROWS).round(4) for name in names}
    long = {
        "time": np.repeat(time[: ROWS // CHANNELS], CHANNELS),
        "tag": pa.array(names).take(np.arange(ROWS) % CHANNELS),
        "value": values[names[0]],
    }
    paths = folder / "clean.csv", folder / "german.csv", folder / "long.csv"
    plain = arrow_csv.WriteOptions(quoting_style="none")
    arrow_csv.write_csv(pa.table({"time": time, **values}), paths[0], plain)
    arrow_csv.write_csv(pa.table(long), paths[2], plain)
    text = paths[0].read_bytes().translate(bytes.maketrans(b",.", b";,"))
    for day in range(1, 31):
        text = text.replace(b"2024-01-%02d" % day, b"%02d.01.2024" % day)
    paths[1].write_bytes(text)
    return paths
