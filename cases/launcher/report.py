"""`gridsentry report`."""

from pathlib import Path

import click


@click.command()
@click.argument("folder", type=Path, metavar="DIR")
def report(folder: Path) -> None:
    """Write the report.html of a run's, a sweep's or a watch's folder."""
    from gridsentry.base.claims import claimed
    from gridsentry.base.errors import InputError
    from gridsentry.report import report_html
    from gridsentry.results.output_folder import write_report
    from gridsentry.results.ownership import RUN, SAVED_STATE, SWEEP, held_kind
    from gridsentry.results.result import Result
    from gridsentry.results.run_folder import read_summary

    if (kind := held_kind(folder)) == SAVED_STATE:
        from gridsentry.cases.live.saved import write_state_report

        click.echo(write_state_report(folder))
        return
    if kind == SWEEP:
        from gridsentry.cases.sweeps.saved import Sweep

        # A sweep that is still running may be looked at.
        click.echo(Sweep(folder).write_report())
        return
    if kind not in (None, RUN):
        raise InputError(f"The report of this {kind} is written only with it. Repeat the command without --no-report.")
    read_summary(folder)
    # The page must not land beside the data of a run that replaces this one meanwhile.
    with claimed(folder, RUN):
        click.echo(write_report(folder, lambda: report_html(Result.load(folder))))
