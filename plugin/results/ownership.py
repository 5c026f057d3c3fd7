"""Which files in a folder we wrote. A name proves nothing: users have a `truth.csv` and a `summary.json` too.

A summary lists the files that were written with it, each with its digest. A file that differs is the user's.
"""

import csv
import json
import os
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pyarrow.parquet import read_metadata

from gridsentry.base.files import file_sha256
from gridsentry.results.file_names import (
    DETECTIONS,
    MANIFEST,
    RUN_DATA,
    SCENARIO,
    STATE,
    SUMMARY,
    TRUTH,
    saved_tables,
)

RUN, SWEEP, SAVED_STATE = "run", "sweep", "saved state"
# A state names its kind within its first bytes.
STATE_KIND, _STATE_KIND_BYTES = "gridsentry state", 100
# A report is added after the summary, or much later, and is known by its footer.
_FOOTER, _FOOTER_BYTES = b">Written by gridsentry ", 1000
# What reading a file that is not what we expect may raise.
_NOT_OURS = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError, csv.Error)
_FIRST_HEADERS = {
    TRUTH: "event,kind,element,start,stop,position,size,unit,last_change,tolerance",
    DETECTIONS: "monitor,start,stop,peak_score,diagnosis,element,position,event,delay,verdict,located,diagnosed",
}


def held_kind(folder: Path) -> str | None:
    """What kind of work the folder holds, such as "run" or "sweep"."""
    if holds_state(folder):
        return SAVED_STATE
    if {"format", "release", "first_seed", "seeds", "vary"} <= _json_object(folder / MANIFEST).keys():
        return SWEEP
    summary = _own_summary(folder)
    return str(summary.get("kind", RUN)) if summary else None


def holds_state(folder: Path) -> bool:
    with suppress(OSError), (folder / STATE).open("rb") as file:
        return STATE_KIND.encode() in file.read(_STATE_KIND_BYTES)
    return False


def written_files(folder: Path) -> dict[str, bool]:
    """What was written with the folder's summary, by relative path, and whether it is still there as we wrote it."""
    summary = _own_summary(folder)
    if not summary:
        return {}
    try:
        names = list(summary["files"].keys()) if "files" in summary else _first_release_files(folder, summary)
    except _NOT_OURS:
        return {}
    return {SUMMARY: True} | {name: _is_unchanged(folder, name, summary) for name in names if name != SUMMARY}


def is_own_report(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _FOOTER_BYTES))
        return _FOOTER in file.read()


def is_inside(folder: Path, name: str) -> bool:
    """Whether this is a plain file of the folder's, reached through no link and no `..`."""
    path = folder / name
    return not os.path.isabs(name) and path.is_file() and path.resolve() == folder.resolve() / name


def _json_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes()) if path.is_file() else {}
    except _NOT_OURS:
        return {}
    return content if isinstance(content, dict) else {}


def _own_summary(folder: Path) -> dict[str, Any]:
    summary = _json_object(folder / SUMMARY)
    versions = summary.get("versions")
    return summary if "format" in summary and isinstance(versions, dict) and "gridsentry" in versions else {}


def _is_unchanged(folder: Path, name: str, summary: Mapping[str, Any]) -> bool:
    try:
        if not is_inside(folder, name):
            return False
        if "files" in summary:
            return file_sha256(folder / name) == summary["files"][name]
        return _fits_first_release(folder / name, summary)
    except _NOT_OURS:
        return False


def _first_release_files(folder: Path, summary: Mapping[str, Any]) -> list[str]:
    """It kept no list, and wrote a scenario only for a run that had one."""
    scenario = [SCENARIO] if _is_unchanged(folder, SCENARIO, summary) else []
    return [*RUN_DATA, *scenario, *saved_tables(summary).values()]


def _fits_first_release(path: Path, summary: Mapping[str, Any]) -> bool:
    """It kept no digests either, so a file is ours if it has the form that we gave it and agrees with the summary."""
    if path.name == SCENARIO:
        text = path.read_text("utf-8")
        scenario, keys = tomllib.loads(text), ("seed", "baseline_steps", "max_delay", "grace_steps")
        commented = any(line.lstrip().startswith("#") for line in text.splitlines())
        return "format" in scenario and not commented and all(scenario[key] == summary[key] for key in keys)
    if path.name in _FIRST_HEADERS:
        with path.open(encoding="utf-8", newline="") as file:
            header, *rows = csv.reader(file)
        monitors = summary["monitors"].values()
        if path.name == DETECTIONS:
            counts = {sum(monitor["detections"] for monitor in monitors)}
        else:
            counts = {monitor["events"] or 0 for monitor in monitors}
        return ",".join(header).startswith(_FIRST_HEADERS[path.name]) and counts <= {len(rows)}
    # Other writers keep statistics unless they are told not to.
    metadata = read_metadata(path)
    return not (metadata.num_row_groups and metadata.num_columns and metadata.row_group(0).column(0).is_stats_set)
