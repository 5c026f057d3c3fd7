"""The end of `run` and `replay`: saving the folder, the closing tables and the exit status."""

from collections.abc import Callable, Iterable, Sized
from pathlib import Path
from typing import Protocol

import click
import pandas as pd

from gridsentry.base.errors import InputError
from gridsentry.base.interrupts import interruptible, uninterrupted
from gridsentry.base.wording import figure_text, printable
from gridsentry.cases.launcher.options import Shared, default_folder
from gridsentry.cases.launcher.published import print_published
from gridsentry.cases.launcher.terminal import print_flaws, print_list, print_table, progress_bar
from gridsentry.results.audits import HEADER, audit_headline, baseline_audit, mistake_rows, mistakes_in
from gridsentry.results.caveats import limitations, omissions
from gridsentry.results.file_names import AUDIT, DETECTIONS, REPORT
from gridsentry.results.flaws import flaws
from gridsentry.results.narrative import Narrative, is_narrated
from gridsentry.results.output_folder import OutputFolder, output_folder, write_report
from gridsentry.results.ownership import RUN, held_kind
from gridsentry.results.places import Places
from gridsentry.results.published import compare_with_published
from gridsentry.results.result import Result
from gridsentry.results.run_folder import run_output, save_run
from gridsentry.results.terms import MONITORS_PER_TABLE, TERMS, applicable_figures, shown_terms, term_text
from gridsentry.results.verdicts import (
    alarm_spans,
    event_text,
    finding_text,
    hits,
    is_true,
    on_since,
    outcome_text,
    placing,
    placing_text,
    span_text,
    strays,
)

# Longer lists are for the files and the report.
ROWS_SHOWN, INCIDENTS_SHOWN = 30, 10
_ONLY_IN_THE_REPORT = ("excused", "average_precision")


class Job(Protocol):
    """A simulation or a replay."""

    steps: int

    @property
    def steps_done(self) -> int: ...
    def run(self) -> None: ...
    def result(self) -> Result: ...


def run_to_folder(build: Callable[[], Job], source: str, inputs: Iterable[Path], shared: Shared) -> None:
    """Claim the folder, build and run a job, and save its data, of an interrupted one too. The report comes last."""
    with run_output(
        shared.out or default_folder(source),
        overwrite=shared.overwrite,
        report=not shared.no_report,
        scenario=True,
        inputs=[*inputs, *shared.plugin_files],
        fresh=shared.out is None,
    ) as output:
        job, folder = build(), output.path
        try:
            result = _run_and_save(job, output, source)
            if not shared.no_report:
                write_report(folder, lambda: _report(result))
        except BaseException:
            if output.saved and job.steps_done == job.steps:
                hint = "" if shared.no_report else ", and `gridsentry report` can add its report"
                click.echo(f"The whole run is saved in {folder}{hint}.", err=True)
            raise
    comparison = compare_with_published(result)
    if not (comparison and comparison.alone):
        _print_result(result)
    if comparison:
        print_published(comparison)
    click.echo(f"\nSaved in {folder}" + ("" if shared.no_report else f". Open {folder / REPORT}"))
    # A monitor that raised makes the command fail, once all else is kept.
    errors = {name: one["error"] for name, one in result.summary["monitors"].items() if one["error"]}
    if errors:
        raise click.ClickException(" ".join(f"Monitor {name!r} raised {error}." for name, error in errors.items()))


def _run_and_save(job: Job, output: OutputFolder, source: str) -> Result:
    # Only the steps can be interrupted: from the last of them until the data are on disk, a signal waits.
    with progress_bar("Steps", job.steps, lambda: job.steps_done), uninterrupted():
        try:
            with interruptible():
                job.run()
        except KeyboardInterrupt:
            if job.steps_done:
                _save_interrupted(job.result(), output, source)
            raise
        result = job.result()
        _save(result, output, source)
    return result


def _save_interrupted(result: Result, output: OutputFolder, source: str) -> None:
    if result.summary["complete"]:
        _save(result, output, source)
        return
    # Never in the place of an earlier run, even one that --overwrite would have replaced.
    folder = _save_aside(result, source) if held_kind(output.path) else _save(result, output, source)
    click.echo(f"The first {result.summary['steps']:,} steps are in {folder}, marked as incomplete.", err=True)


def _save(result: Result, output: OutputFolder, source: str) -> Path:
    """The folder was fit at the start. If it no longer is, the run is kept elsewhere."""
    try:
        save_run(result, output)
    except (InputError, OSError) as error:
        raise InputError(f"{error}\nThe run is saved in {_save_aside(result, source)} instead.") from None
    return output.path


def _save_aside(result: Result, source: str) -> Path:
    with output_folder(default_folder(source), RUN, (), fresh=True) as output:
        save_run(result, output)
    return output.path


def _report(result: Result) -> str:
    # matplotlib is slow to import, and --no-report does without it.
    from gridsentry.report import report_html

    return report_html(result)


def _print_result(result: Result) -> None:
    if is_narrated(result):
        _print_incidents(Narrative(result))
    if result.summary["scored"]:
        _print_events(result)
        _print_false_alarms(result)
        _print_figures(result)
    if (audit := baseline_audit(result.tables)) is not None and len(mistakes_in(audit)):
        print_audit(audit, Places(result.tables), "Audit of the baseline")
    for sentence in (*omissions(result), *limitations(result)):
        click.echo(f"\n{printable(sentence)}")


def _print_incidents(narrative: Narrative) -> None:
    accounts = narrative.accounts(INCIDENTS_SHOWN)
    items = [(f"{one.when} [{one.label}]", f"{one.what} {one.support}") for one in accounts]
    print_list(narrative.headline(), items)
    if more := len(narrative.incidents) - len(accounts):
        click.echo(f"\nThese are the gravest; {more:,} more are in the report, and every alarm is in {DETECTIONS}.")


def print_audit(audit: pd.DataFrame, places: Places, title: str = "Mistakes") -> None:
    if rows := mistake_rows(audit, places):
        print_table(_title(title, rows, AUDIT), HEADER, rows[:ROWS_SHOWN])
    click.echo(f"\n{audit_headline(audit)}")


def _print_events(result: Result) -> None:
    found, places, rows = hits(result), Places(result.tables), []
    for _, event in result.truth.head(ROWS_SHOWN).iterrows():
        first = [event["event"], event_text(event), span_text(event)]
        for monitor in result.summary["monitors"]:
            hit = found.get((event["event"], monitor))
            if hit is None:
                since = on_since(alarm_spans(result, monitor), event["start"])
                cells = ["missed", "", "", "" if since is None else f"alarm on since step {since}"]
            else:
                verdict = placing_text(hit, placing(hit, event, places)) + (
                    ", then stuck" if is_true(hit["stuck"]) else ""
                )
                cells = [verdict, hit["delay"], outcome_text(hit), finding_text(hit)]
            rows.append([*first, monitor, *cells])
            first = ["", "", ""]
    if rows:
        header = ["", "event", "steps", "monitor", "result", "delay", "outcome", "finding"]
        print_table(_title("Events", result.truth), header, rows)


def _print_false_alarms(result: Result) -> None:
    listed = strays(result)
    timed = ["time"] if "time" in listed else []
    rows = [
        [
            one["monitor"],
            one["start"],
            *one[timed],
            outcome_text(one),
            figure_text(one["peak_score"]),
            finding_text(one),
        ]
        for _, one in listed.head(ROWS_SHOWN).iterrows()
    ]
    if rows:
        title = _title("False alarms", listed)
        print_table(title, ["monitor", "start", *timed, "outcome", "peak score", "finding"], rows)


def _print_figures(result: Result) -> None:
    monitors = {name: applicable_figures(result, name) for name in result.summary["monitors"]}
    keys = [key for key in shown_terms(monitors) if key not in _ONLY_IN_THE_REPORT]
    for first in range(0, len(monitors), MONITORS_PER_TABLE):
        names = list(monitors)[first : first + MONITORS_PER_TABLE]
        rows = ([TERMS[key][0].lower(), *(term_text(key, monitors[name]) for name in names)] for key in keys)
        print_table("Monitors", ["", *names], rows)
    print_flaws({name: flaws(figures) for name, figures in monitors.items()})


def _title(what: str, table: Sized, file: str = DETECTIONS) -> str:
    return what if len(table) <= ROWS_SHOWN else f"{what}: the first {ROWS_SHOWN} of {len(table):,} (see {file})"
