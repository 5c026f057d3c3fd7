"""The end of `run` and `replay`: saving the folder, the closing tables and the exit status."""

from pathlib import Path
from typing import Protocol

import click
import pandas as pd

from gridsentry.base.wording import figure_text
from gridsentry.cases.launcher.options import Shared, fresh_folder
from gridsentry.cases.launcher.terminal import print_table, progress_bar
from gridsentry.results.result import Result
from gridsentry.results.run_folder import DETECTIONS, REPORT
from gridsentry.results.verdicts import alarm_spans, event_text, finding_text, hits, on_since, span_text, strays

# Longer lists are for the files and the report.
ROWS_SHOWN = 30
_FIGURES = {
    "detections": "detections",
    "events": "events",
    "detected": "detected",
    "located": "located",
    "diagnosed": "diagnosed",
    "median_delay": "median delay",
    "false_alarms": "false alarms",
    "false_alarms_per_1000": "per 1000",
    "false_alarms_per_day": "per day",
    "ms_per_step": "ms per step",
}


class Job(Protocol):
    """A simulation or a replay."""

    @property
    def steps_done(self) -> int: ...
    def run(self) -> None: ...
    def result(self) -> Result: ...


def run_to_folder(job: Job, steps: int, source: str, shared: Shared) -> None:
    """Run a job under a progress bar, and close it. What an interrupted one has done is kept."""
    try:
        with progress_bar("Steps", steps, lambda: job.steps_done):
            job.run()
    except KeyboardInterrupt:
        if job.steps_done:
            # Never in the place of a finished run, even one that --overwrite would have replaced.
            folder = shared.out if shared.out and not shared.overwrite else fresh_folder(source)
            job.result().save(folder, report=False)
            click.echo(f"The first {job.steps_done:,} steps are in {folder}, marked as incomplete.", err=True)
        raise
    close_run(job.result(), shared.out or fresh_folder(source), shared.overwrite, not shared.no_report)


def close_run(result: Result, folder: Path, overwrite: bool, report: bool) -> None:
    """Save and print a result. A monitor that raised makes the command fail, once all else is kept."""
    result.save(folder, overwrite=overwrite, report=report)
    _print_events(result)
    _print_strays(result)
    figures = result.figures[list(_FIGURES)].astype(float).dropna(axis=1, how="all")
    if len(figures):
        rows = ([name, *map(figure_text, row)] for name, row in figures.iterrows())
        print_table("Monitors", ["monitor", *(_FIGURES[name] for name in figures)], rows)
    if missing := result.summary["missing_steps"]:
        click.echo(f"\n{missing:,} of {result.summary['steps']:,} steps have no readings, and are gaps.")
    click.echo(f"\nSaved in {folder}" + (f". Open {folder / REPORT}" if report else ""))
    errors = {name: one["error"] for name, one in result.summary["monitors"].items() if one["error"]}
    if errors:
        raise click.ClickException(" ".join(f"Monitor {name!r} raised {error}." for name, error in errors.items()))


def _print_events(result: Result) -> None:
    found, rows = hits(result), []
    for _, event in result.truth.head(ROWS_SHOWN).iterrows():
        first = [event["event"], event_text(event), span_text(event)]
        for monitor in result.summary["monitors"]:
            hit = found.get((event["event"], monitor))
            if hit is None:
                since = on_since(alarm_spans(result, monitor), event["start"])
                outcome = ["missed", "", "" if since is None else f"alarm on since step {since}"]
            else:
                outcome = ["found", hit["delay"], finding_text(hit)]
            rows.append([*first, monitor, *outcome])
            first = ["", "", ""]
    if rows:
        header = ["", "event", "steps", "monitor", "result", "delay", "finding"]
        print_table(_title("Events", result.truth), header, rows)


def _print_strays(result: Result) -> None:
    listed = strays(result)
    timed = ["time"] if "time" in listed else []
    rows = [
        [one["monitor"], span_text(one), *one[timed], figure_text(one["peak_score"]), finding_text(one)]
        for _, one in listed.head(ROWS_SHOWN).iterrows()
    ]
    if rows:
        title = _title("False alarms" if result.summary["scored"] else "Detections", listed)
        print_table(title, ["monitor", "steps", *timed, "peak score", "finding"], rows)


def _title(what: str, table: pd.DataFrame) -> str:
    return what if len(table) <= ROWS_SHOWN else f"{what}: the first {ROWS_SHOWN} of {len(table):,} (see {DETECTIONS})"
