"""Running a sweep: the runs that its folder lacks go to the workers, and each is saved as it comes back."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from pathlib import Path
from typing import Any

from gridsentry.base.arguments import whole_number
from gridsentry.base.errors import InputError
from gridsentry.cases.scenario.load import ScenarioSource
from gridsentry.cases.sweeps import folder as folders
from gridsentry.cases.sweeps.design import Run
from gridsentry.cases.sweeps.job import Job, Outcome, run_job
from gridsentry.cases.sweeps.plan import Plan, in_setting
from gridsentry.cases.sweeps.saved import Sweep
from gridsentry.cases.sweeps.table import write_table
from gridsentry.cases.sweeps.workers import Workers, farm_out
from gridsentry.results.file_names import MANIFEST

logger = logging.getLogger(__name__)

ALL_CORES = -1
# Runs mostly log the same lines. Each is shown once, and no more than this many.
NOTES_SHOWN = 20


def sweep(
    source: ScenarioSource,
    out: str | Path,
    *,
    seeds: int,
    first_seed: int | None = None,
    vary: Mapping[str, Iterable[Any]] | None = None,
    overrides: Mapping[str, Any] | None = None,
    plugin_files: Iterable[str | Path] = (),
    jobs: int = 1,
    scheduler: str | None = None,
    overwrite: bool = False,
    report: bool = True,
) -> Sweep:
    """Run a scenario under `seeds` seeds and every combination of the values in `vary`, into the folder `out`.

    Seeds start at the scenario's own, or at `first_seed`. `jobs` local processes do the work (-1: one per core),
    or the Dask cluster at `scheduler`. Runs that the folder already holds are kept. A run that fails raises
    nothing: see the returned sweep's `failures()`.
    """
    plan = Plan(source, seeds, first_seed, vary or {}, overrides or {}, plugin_files)
    with claim_folder(plan, Path(out), overwrite, report) as folder:
        saved = run_plan(plan, folder, jobs, scheduler, overwrite, lambda total, done: nullcontext())
        if report:
            saved.write_report()
    return saved


def claim_folder(
    plan: Plan, folder: Path, overwrite: bool, report: bool, fresh: bool = False
) -> AbstractContextManager[Path]:
    return folders.sweep_output(
        folder, plan.manifest, plan.design, overwrite=overwrite, report=report, inputs=plan.inputs, fresh=fresh
    )


def run_plan(
    plan: Plan,
    folder: Path,
    jobs: int,
    scheduler: str | None,
    overwrite: bool,
    progress: Callable[[int, Callable[[], int]], AbstractContextManager[None]],
) -> Sweep:
    """Run into a claimed folder. `progress` gets the number of runs, and a function that tells how many have ended."""
    design = plan.design
    ended = 0 if overwrite else sum(folders.is_done(folder, run) for run in design.runs())
    if ended:
        logger.info("%s already holds %s of the %s runs.", folder, f"{ended:,}", f"{design.run_count:,}")
    workers = _start_workers(jobs, scheduler, design.run_count - ended)
    with closing(workers) if workers else nullcontext():
        if not ended:
            _dry_run(plan, workers)
        folders.begin(folder, plan.manifest, overwrite)
        if ended < design.run_count:
            folders.remove_overviews(folder)
        try:
            with progress(design.run_count, lambda: ended):
                for _ in _run_missing(plan, folder, workers):
                    ended += 1
        finally:
            write_table(folder, design)
    return Sweep(folder)


def unfinished_folder(plan: Plan, parent: Path) -> Path | None:
    """The latest folder in `parent` that holds this sweep with runs missing or failed."""
    for manifest in sorted(parent.glob(f"*/{MANIFEST}"), reverse=True):
        folder = manifest.parent
        if holds_plan(folder, plan) and not all(folders.is_done(folder, run) for run in plan.design.runs()):
            return folder
    return None


def holds_plan(folder: Path, plan: Plan) -> bool:
    with suppress(InputError):
        return not folders.difference(folders.read_manifest(folder)[0], plan.manifest)
    return False


def _start_workers(jobs: int, scheduler: str | None, runs: int) -> Workers | None:
    """None where this process does the work itself."""
    if jobs != ALL_CORES:
        jobs = whole_number("jobs", jobs, minimum=1)
    if scheduler is not None and jobs != 1:
        raise InputError("Give --jobs or --scheduler, not both: a cluster uses all the workers that it has.")
    if not runs or (scheduler is None and jobs == 1):
        return None
    if scheduler is not None:
        from gridsentry.cases.sweeps.cluster import Cluster

        return Cluster(scheduler)
    from joblib import cpu_count

    from gridsentry.cases.sweeps.local import LocalWorkers

    return LocalWorkers(min(cpu_count() if jobs == ALL_CORES else jobs, runs))


def _outcomes(jobs: Iterator[Job], workers: Workers | None) -> Iterator[tuple[Run, Outcome]]:
    return farm_out(jobs, workers) if workers else ((job.run, run_job(job)) for job in jobs)


def _dry_run(plan: Plan, workers: Workers | None) -> None:
    """On the workers, which need the grid anyway, and may lack what a plugin imports."""
    for run, outcome in _outcomes(plan.dry_runs(), workers):
        if outcome.refused:
            with in_setting(run.setting):
                raise InputError(outcome.error)


def _run_missing(plan: Plan, folder: Path, workers: Workers | None) -> Iterator[Run]:
    jobs = (plan.job(run) for run in plan.design.runs() if not folders.is_done(folder, run))
    shown: set[str] = set()
    for run, outcome in _outcomes(jobs, workers):
        if outcome.error is None:
            folders.save_outcome(folder, run, outcome)
        else:
            folders.save_failure(folder, run, outcome, plan.monitor_names(run))
        _log_news(run, outcome, shown)
        yield run


def _log_news(run: Run, outcome: Outcome, shown: set[str]) -> None:
    failure = [(logging.ERROR, f"The run failed. {outcome.error}")] if outcome.error else []
    for level, text in (*outcome.notes, *failure):
        if text not in shown and len(shown) < NOTES_SHOWN:
            shown.add(text)
            logger.log(level, f"{run}: {text}" if level >= logging.ERROR else text)
