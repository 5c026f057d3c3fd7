"""`gridsentry audit`."""

from pathlib import Path
from typing import Any

import click

from gridsentry.cases.launcher.options import Shared, default_folder, output_options
from gridsentry.cases.launcher.replay import replay, settings_of

_AS_IN_REPLAY = ("files", "ignore", "noise", "tag_map", "resample")


@click.command(params=[one for one in replay.params if one.name in _AS_IN_REPLAY], epilog=replay.epilog)
@click.option("--grid", metavar="GRID", help="The grid's model, by name or file.")
@click.option("--baseline", metavar="N", help="Audit only the first N rows, or a time such as 14d. Default: all.")
@output_options
def audit(files: tuple[str, ...], shared: Shared, **options: Any) -> None:
    """Find what is wrong with the meters and the grid model, from a healthy recording, and correct both."""
    from gridsentry.cases.audits.api import run_audit
    from gridsentry.cases.audits.result import CORRECTED_GRID, CORRECTED_MAP, audit_output
    from gridsentry.cases.launcher.closing import print_audit
    from gridsentry.results.file_names import REPORT

    settings, report = settings_of(files, shared, **options), not shared.no_report
    with audit_output(
        shared.out or default_folder(files[0]),
        overwrite=shared.overwrite,
        report=report,
        inputs=[*map(Path, files), *settings.input_files()],
        fresh=shared.out is None,
    ) as output:
        result = run_audit(settings)
        result.save_into(output, report)
    folder = output.path
    print_audit(result.table, result.places)
    click.echo(f"\nThe corrected files: --map {folder / CORRECTED_MAP} --grid {folder / CORRECTED_GRID}")
    click.echo(f"Saved in {folder}" + (f". Open {folder / REPORT}" if report else ""))
