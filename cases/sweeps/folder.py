"""A sweep's folder: whose it is, which runs it holds, and what may be removed from it."""

import json
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gridsentry.base.errors import InputError
from gridsentry.base.files import STAGING_PREFIX, nearest_existing, staging, write_text
from gridsentry.cases.sweeps.design import Design, Run
from gridsentry.cases.sweeps.job import Outcome
from gridsentry.results.run_folder import ENTRIES, REPORT, SUMMARY, TABLES, check_format, read_summary, table_path

MANIFEST, TABLE, RUNS = "sweep.json", "sweep.csv", "runs"
# What makes another sweep, in the order in which a difference is named.
_DIFFERENCES = {
    "first_seed": "its first seed differs",
    "seeds": "its number of seeds differs",
    "vary": "it varies other keys or values",
    "files": "the content of a grid, profile or factor file differs",
    "plugins": "the code of a plugin differs",
    "settings": "its scenario differs",
    "release": "another release of gridsentry ran it",
}


def read_manifest(folder: Path) -> tuple[dict[str, Any], Design]:
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} is no sweep: it has no {MANIFEST}. Give the folder that a sweep wrote.")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        written, manifest["name"] = int(manifest["format"]), str(manifest["name"])
        design = Design(int(manifest["first_seed"]), int(manifest["seeds"]), dict(manifest["vary"]))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / MANIFEST} describes no sweep: {error!r}. Choose another folder.") from None
    check_format(folder, written)
    return manifest, design


def difference(held: Mapping[str, Any], wanted: Mapping[str, Any]) -> str | None:
    """How the sweep of one manifest differs from that of another, if it does."""
    # As text, since the order of the varied keys numbers the settings.
    differing = (words for key, words in _DIFFERENCES.items() if json.dumps(held.get(key)) != json.dumps(wanted[key]))
    return next(differing, None)


def check_folder(folder: Path, manifest: Mapping[str, Any], design: Design, overwrite: bool) -> None:
    """Refuse a folder where this sweep would mix with other results, or replace files that are not ours."""
    nearest = nearest_existing(folder / RUNS)
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file. Choose another folder for the sweep.")
    remedy = "Choose another folder, or replace it with --overwrite (overwrite=True in Python)."
    if (folder / MANIFEST).exists():
        held, its_design = read_manifest(folder)
        if how := difference(held, manifest):
            if not overwrite:
                raise InputError(f"{folder} holds a different sweep: {how}. {remedy}")
            saved = {run.name for run in design.runs() if (run_path(folder, run) / SUMMARY).exists()}
            _refuse_foreign(folder / RUNS / name for name in saved.difference(run.name for run in its_design.runs()))
        return
    holds_a_run = (folder / SUMMARY).exists()
    if holds_a_run and not overwrite:
        raise InputError(f"{folder} already holds a run. {remedy}")
    if holds_a_run:
        read_summary(folder)
    names = [TABLE] if holds_a_run else [TABLE, REPORT]
    _refuse_foreign(folder / name for name in names)
    _refuse_foreign(run_path(folder, run) for run in design.runs())


def _refuse_foreign(paths: Iterator[Path]) -> None:
    if foreign := next((path for path in paths if path.exists()), None):
        raise InputError(f"{foreign} is not part of a sweep, and would be lost. Choose another folder.")


@contextmanager
def claimed(folder: Path, manifest: Mapping[str, Any], design: Design, overwrite: bool) -> Iterator[None]:
    """Make the folder this sweep's, and keep other sweeps out of it meanwhile."""
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(folder):
        check_folder(folder, manifest, design, overwrite)
        for parent in (folder, folder / RUNS):
            for leftover in parent.glob(STAGING_PREFIX + "[0-9a-f]" * 32):
                shutil.rmtree(leftover)
        if overwrite:
            _clear(folder)
        write_text(folder / MANIFEST, json.dumps(manifest, indent=2, ensure_ascii=False) + "\n")
        yield


def run_path(folder: Path, run: Run) -> Path:
    return folder / RUNS / run.name


def failure_path(folder: Path, run: Run) -> Path:
    return folder / RUNS / f"{run.name}.failed.json"


def saved_summary(folder: Path, run: Run) -> dict[str, Any] | None:
    """None for a run that is missing, or that a power cut has damaged."""
    try:
        return read_summary(run_path(folder, run))
    except InputError:
        return None


def is_done(folder: Path, run: Run) -> bool:
    summary = saved_summary(folder, run)
    return summary is not None and not any(monitor["error"] for monitor in summary["monitors"].values())


def save_outcome(folder: Path, run: Run, outcome: Outcome) -> None:
    path = run_path(folder, run)
    with staging(folder / RUNS) as scratch:
        (scratch / run.name / TABLES).mkdir(parents=True)
        for name, content in outcome.files.items():
            (scratch / run.name / name).write_bytes(content)
        _remove_run(path)
        if path.exists():
            # The user keeps files of their own here. The summary comes last, and makes the run whole.
            (path / TABLES).mkdir(exist_ok=True)
            for name in sorted(outcome.files, key=lambda name: name == SUMMARY):
                (scratch / run.name / name).replace(path / name)
        else:
            (scratch / run.name).rename(path)
    failure_path(folder, run).unlink(missing_ok=True)


def save_failure(folder: Path, run: Run, outcome: Outcome, monitors: list[str]) -> None:
    _remove_run(run_path(folder, run))
    record = {"error": outcome.error, "monitors": monitors, "traceback": outcome.trace.splitlines()}
    write_text(failure_path(folder, run), json.dumps(record, indent=2) + "\n")


def _clear(folder: Path) -> None:
    """Remove the results that the folder holds, file by file, so that whatever the user put there stays."""
    if (folder / SUMMARY).exists():
        _remove_files(folder)
    if (folder / MANIFEST).exists():
        for name in (TABLE, REPORT):
            (folder / name).unlink(missing_ok=True)
        for run in read_manifest(folder)[1].runs():
            _remove_run(run_path(folder, run))
            failure_path(folder, run).unlink(missing_ok=True)


def _remove_run(path: Path) -> None:
    _remove_files(path)
    with suppress(OSError):
        path.rmdir()


def _remove_files(path: Path) -> None:
    tables = []
    with suppress(InputError):
        tables = [table_path(path, name) for name in read_summary(path)["tables"]]
    # The summary goes first, so that a kill leaves nothing that looks whole.
    for file in (path / SUMMARY, *tables, *(path / name for name in ENTRIES if name != TABLES)):
        file.unlink(missing_ok=True)
    with suppress(OSError):
        (path / TABLES).rmdir()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The system's own lock, which a kill releases."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        # Some network file systems have no locks.
        with suppress(OSError):
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"Another sweep is running in {folder}. Wait for it, or stop it.") from None
        yield
    finally:
        os.close(descriptor)
