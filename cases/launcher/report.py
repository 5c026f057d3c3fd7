"""`gridsentry report`."""

from pathlib import Path

import click


@click.command()
@click.argument("folder", type=Path, metavar="DIR")
def report(folder: Path) -> None:
    """Write the report.html of a run's or a sweep's folder."""
    from gridsentry.base.claims import claimed
    from gridsentry.report import report_html
    from gridsentry.results.output_folder import write_report
    from gridsentry.results.ownership import RUN, SWEEP, held_kind
    from gridsentry.results.result import Result
    from gridsentry.results.run_folder import read_summary

    if held_kind(folder) == SWEEP:
        from gridsentry.cases.sweeps.saved import Sweep

        # A sweep that is still running may be looked at.
        click.echo(Sweep(folder).write_report())
        return
    read_summary(folder)
    # The page must not land beside the data of a run that replaces this one meanwhile.
    with claimed(folder, RUN):
        click.echo(write_report(folder, lambda: report_html(Result.load(folder))))
