"""The names of the files in an output folder."""

import re
from collections.abc import Iterable, Mapping
from hashlib import sha256
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote

SUMMARY, REPORT, MANIFEST = "summary.json", "report.html", "sweep.json"
SCENARIO, TRUTH, DETECTIONS = "scenario.toml", "truth.csv", "detections.csv"
SCORES, MEASUREMENTS, TABLES = "scores.parquet", "measurements.parquet", "tables"
AUDIT, STATE = "audit.csv", "state.json"
# What every run writes, and what a run of the command line does.
RUN_DATA = (SUMMARY, TRUTH, DETECTIONS, SCORES, MEASUREMENTS)
RUN_FILES = (*RUN_DATA, SCENARIO)

# File systems allow 143 to 255 bytes for a name, and Windows 260 characters for the whole path.
MAX_STEM = 64
_DIGEST_CHARACTERS = 12
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com[0-9]|lpt[0-9])(\.|$)")


def table_files(names: Iterable[str]) -> dict[str, str]:
    """A file name for each table that suits every system, whatever users have called their monitors."""
    files, taken = {}, set()
    for name in names:
        stem = quote(name, safe="")
        # Windows and macOS take names that differ only in case for one file.
        if len(stem) > MAX_STEM or stem.lower() in taken or _WINDOWS_DEVICE.match(stem.lower()):
            readable = re.sub(r"[^A-Za-z0-9._-]", "", name)[_DIGEST_CHARACTERS + 1 - MAX_STEM :]
            stem = f"{sha256(name.encode()).hexdigest()[:_DIGEST_CHARACTERS]}-{readable}"
        taken.add(stem.lower())
        files[name] = f"{stem}.parquet"
    return files


def saved_tables(summary: Mapping[str, Any]) -> dict[str, str]:
    """Each table's path within its run folder. The first release listed only the tables' names."""
    tables = summary["tables"]
    files = tables if isinstance(tables, dict) else {name: f"{quote(name, safe='')}.parquet" for name in tables}
    return {name: f"{TABLES}/{PurePosixPath(file).name}" for name, file in files.items()}
