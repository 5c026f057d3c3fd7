"""`gridsentry report`."""

from pathlib import Path

import click


@click.command()
@click.argument("folder", type=Path, metavar="DIR")
def report(folder: Path) -> None:
    """Write the report.html of a run's or a sweep's folder."""
    from gridsentry.base.files import write_text
    from gridsentry.cases.sweeps.folder import MANIFEST
    from gridsentry.report import report_html
    from gridsentry.results.result import Result
    from gridsentry.results.run_folder import REPORT

    if (folder / MANIFEST).exists():
        from gridsentry.cases.sweeps.saved import Sweep

        Sweep(folder).write_report()
    else:
        write_text(folder / REPORT, report_html(Result.load(folder)))
    click.echo(folder / REPORT)
