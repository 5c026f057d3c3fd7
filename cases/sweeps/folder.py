"""A sweep's folder: whose it is, which runs it holds, and what may be removed from it."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gridsentry.base.claims import claimed
from gridsentry.base.errors import InputError
from gridsentry.base.files import write_text
from gridsentry.base.interrupts import uninterrupted
from gridsentry.cases.sweeps.design import Design, Run
from gridsentry.cases.sweeps.job import Outcome
from gridsentry.results.file_names import MANIFEST, REPORT, RUN_DATA, RUN_FILES, SUMMARY
from gridsentry.results.formats import check_format
from gridsentry.results.output_folder import (
    OVERWRITE_REMEDY,
    check_kind,
    exchange,
    refuse_losses,
    remove_empty_parents,
    replaceable,
    tidy_up,
)
from gridsentry.results.ownership import SWEEP, held_kind, is_inside, is_own_report
from gridsentry.results.run_folder import read_summary

TABLE, RUNS = "sweep.csv", "runs"
# How the header of our table starts and ends, and a length that it stays under.
_HEADER_START, _HEADER_END, _HEADER_BYTES = b"seed,", b",status,error,run\n", 2**20
_SUMMARY_START = b'{\n  "format": '
# What makes another sweep, in the order in which a difference is named.
_DIFFERENCES = {
    "format": "an earlier release scored it, by other rules",
    "first_seed": "its first seed differs",
    "seeds": "it has more seeds",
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


@contextmanager
def sweep_output(
    folder: Path,
    manifest: Mapping[str, Any],
    design: Design,
    *,
    overwrite: bool,
    report: bool,
    inputs: Collection[Path],
    fresh: bool,
) -> Iterator[Path]:
    """Claim a folder, and refuse it if this sweep would mix with other results, or cost a file of the user's."""
    with claimed(folder, SWEEP, fresh=fresh) as folder:
        earlier = None
        if check_kind(folder, SWEEP):
            held, earlier = read_manifest(folder)
            # Further seeds only add runs.
            if (how := difference(held | {"seeds": max(earlier.seeds, design.seeds)}, manifest)) and not overwrite:
                raise InputError(f"{folder} holds a different sweep: {how}. {OVERWRITE_REMEDY}")
        tidy_up(folder)
        tidy_up(folder / RUNS)
        own = [MANIFEST, *_own_overviews(folder)] if earlier else []
        names = [MANIFEST, TABLE, REPORT] if report or not earlier else [MANIFEST, TABLE]
        refuse_losses(folder, [*names, *_new_places(folder, design, earlier)], own, inputs)
        for run in earlier.runs() if earlier else ():
            if run_path(folder, run).exists() and (overwrite or not is_done(folder, run)):
                tidy_up(run_path(folder, run))
                _own_run_files(run_path(folder, run), RUN_FILES, inputs)
        yield folder


def begin(folder: Path, manifest: Mapping[str, Any], overwrite: bool) -> None:
    """Make a claimed folder this sweep's. Old results go file by file, so that whatever the user put there stays."""
    if overwrite and held_kind(folder) == SWEEP:
        remove_overviews(folder)
        for run in read_manifest(folder)[1].runs():
            _remove_run(run_path(folder, run))
            failure_path(folder, run).unlink(missing_ok=True)
    write_text(folder / MANIFEST, json.dumps(manifest, indent=2, ensure_ascii=False) + "\n")


def remove_overviews(folder: Path) -> None:
    """The table and the report, which further runs outdate."""
    for name in _own_overviews(folder):
        (folder / name).unlink()


def check_table(folder: Path) -> None:
    refuse_losses(folder, [TABLE], _own_overviews(folder), ())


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
    with uninterrupted():
        with exchange(path, lambda names: _own_run_files(path, names)) as new:
            for name, content in outcome.files.items():
                (new / name).parent.mkdir(exist_ok=True)
                (new / name).write_bytes(content)
        failure_path(folder, run).unlink(missing_ok=True)


def save_failure(folder: Path, run: Run, outcome: Outcome, monitors: list[str]) -> None:
    _remove_run(run_path(folder, run))
    record = {"error": outcome.error, "monitors": monitors, "traceback": outcome.trace.splitlines()}
    write_text(failure_path(folder, run), json.dumps(record, indent=2) + "\n")


def _own_overviews(folder: Path) -> list[str]:
    own = [REPORT] if is_own_report(folder / REPORT) else []
    if is_inside(folder, TABLE):
        with (folder / TABLE).open("rb") as file:
            header = file.readline(_HEADER_BYTES)
        own += [TABLE] if header.startswith(_HEADER_START) and header.endswith(_HEADER_END) else []
    return own


def _new_places(folder: Path, design: Design, earlier: Design | None) -> Iterator[str]:
    """What must be free: the places of the runs that the folder's earlier sweep did not have."""
    if not (folder / RUNS).is_dir():
        yield RUNS
        return
    present = {path.name for path in (folder / RUNS).iterdir()}
    for run in earlier.runs() if earlier else ():
        present -= {run.name, failure_path(folder, run).name}
    for run in design.runs() if present else ():
        yield from (f"{RUNS}/{name}" for name in present & {run.name, failure_path(folder, run).name})


def _own_run_files(path: Path, names: Collection[str], inputs: Collection[Path] = ()) -> list[str]:
    """As `replaceable`. A run whose summary is lost or damaged has no list, but its folder is the sweep's."""
    if held_kind(path) or not _has_lost_its_summary(path):
        return replaceable(path, names, inputs)
    own = [name for name in dict.fromkeys([*RUN_FILES, *names]) if is_inside(path, name)]
    own += [REPORT] if is_own_report(path / REPORT) else []
    refuse_losses(path, names, own, inputs)
    return own


def _has_lost_its_summary(path: Path) -> bool:
    """It was deleted to have the run repeated, or a power cut has left only its start, or zeros."""
    if not (path / SUMMARY).is_file():
        return all((path / name).exists() for name in RUN_DATA if name != SUMMARY)
    return _SUMMARY_START.startswith((path / SUMMARY).read_bytes().rstrip(b"\0")[: len(_SUMMARY_START)])


def _remove_run(path: Path) -> None:
    if not path.exists():
        return
    with uninterrupted():
        own = _own_run_files(path, ())
        # The summary goes first, so that a kill leaves nothing that looks whole.
        for name in own:
            (path / name).unlink()
        remove_empty_parents(path, own)
        with suppress(OSError):
            path.rmdir()
