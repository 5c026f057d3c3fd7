"""One run as a worker sees it: all that it needs comes with the job, and all that it makes goes back."""

import gc
import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any

from gridsentry import __version__
from gridsentry.base.errors import InputError
from gridsentry.base.garbage import collect_seldom
from gridsentry.cases.sweeps.design import Run

# A Dask worker may have many threads. Runs hold the interpreter anyway, and they share its loggers and BLAS.
_ONE_RUN_AT_A_TIME = Lock()


@dataclass(frozen=True, repr=False)
class Job:
    """`files` holds the name and content of each data file by its scenario key; `plugins` the user's code."""

    run: Run
    scenario: dict[str, Any]
    files: dict[str, tuple[str, bytes]]
    plugins: dict[str, bytes]
    release: str
    # The files that lie beside the grid's own, by name.
    companions: dict[str, bytes] = field(default_factory=dict)
    # A dry run takes no step. It builds the scenario under this many seeds, and fails if all are refused.
    dry_run_seeds: int = 0


@dataclass(frozen=True, repr=False)
class Outcome:
    """The files of the run folder, by their relative paths; or why there are none. `notes` is what was logged."""

    files: dict[str, bytes] = field(default_factory=dict)
    error: str | None = None
    # Whether the error is one of bad input.
    refused: bool = False
    trace: str = ""
    notes: tuple[tuple[int, str], ...] = ()


def run_job(job: Job) -> Outcome:
    with _ONE_RUN_AT_A_TIME, TemporaryDirectory(prefix="gridsentry-") as scratch, _held_logs() as notes:
        files, error, refused, trace = {}, None, False, ""
        try:
            files = _run(job, Path(scratch))
        except InputError as refusal:
            error, refused = str(refusal), True
        except (Exception, SystemExit) as failure:
            error, trace = f"{type(failure).__name__}: {failure}", traceback.format_exc()

        def at_home(text: str) -> str:
            """Messages name the user's own files, and not the worker's copies."""
            for key, (name, _) in job.files.items():
                text = text.replace(str(Path(scratch, key, name)), _value(job.scenario, key))
            return text

        logged = tuple((level, at_home(text)) for level, text in notes)
        return Outcome(files, error and at_home(error), refused, trace, logged)


def warm_up() -> None:
    """In a process of our own, import what every run needs."""
    collect_seldom()
    import gridsentry.cases.runner  # noqa: F401

    # The collector would otherwise go through all of that again and again.
    gc.freeze()


@contextmanager
def _held_logs() -> Iterator[list[tuple[int, str]]]:
    """Collect our log lines and show none, since every run of a sweep would repeat them."""
    notes: list[tuple[int, str]] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            notes.append((record.levelno, record.getMessage()))

    # The second logs each unsolved step as an error; a run counts them instead.
    ours, loop = logging.getLogger("gridsentry"), logging.getLogger("pandapower.timeseries.run_time_series")
    handlers, propagate, level, disabled = ours.handlers, ours.propagate, ours.level, loop.disabled
    ours.handlers, ours.propagate, loop.disabled = [Collector()], False, True
    ours.setLevel(logging.INFO)
    try:
        yield notes
    finally:
        ours.handlers, ours.propagate, loop.disabled = handlers, propagate, disabled
        ours.setLevel(level)


def _run(job: Job, scratch: Path) -> dict[str, bytes]:
    # Imported here, because a Dask scheduler unpickles jobs, and should not have to load pandapower for it.
    from threadpoolctl import threadpool_limits

    from gridsentry.cases.plugins import run_plugins
    from gridsentry.cases.runner import Study
    from gridsentry.cases.scenario.overrides import overridden
    from gridsentry.cases.scenario.schema import Scenario
    from gridsentry.cases.scenario.sections import validated
    from gridsentry.cases.sweeps.alone import found_alone
    from gridsentry.cases.sweeps.runs import ALONE

    if job.release != __version__:
        raise InputError(f"A worker has gridsentry {__version__}, not {job.release}. Install one release everywhere.")
    copies = {key: scratch / key / name for key, (name, _) in job.files.items()}
    for key, path in copies.items():
        path.parent.mkdir()
        path.write_bytes(job.files[key][1])
    for name, content in job.companions.items():
        copies["grid"].with_name(name).write_bytes(content)
    scenario = validated(Scenario, overridden(job.scenario, {key: str(path) for key, path in copies.items()}))
    plugins = run_plugins(job.plugins)
    for later in range(1, job.dry_run_seeds):
        with suppress(InputError):
            Study(scenario.model_copy(update={"seed": scenario.seed + later}), plugins)
            return {}
    study = Study(scenario, plugins)
    if job.dry_run_seeds:
        return {}
    # Sums come out the same only with the same number of threads.
    with threadpool_limits(1):
        study.run()
        result = study.result()
        if (alone := found_alone(scenario, plugins, result)) is not None:
            result.tables[ALONE] = alone
    originals = {key: _value(job.scenario, key) for key in copies}
    result.scenario = validated(Scenario, overridden(study.scenario.model_dump(exclude_none=True), originals)).to_toml()
    folder = result.save(scratch / "run", report=False)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def _value(table: Any, key: str) -> str:
    for name in key.split("."):
        table = table[name]
    return table
