"""`gridsentry plan`."""

import click

from gridsentry.cases.launcher.options import Shared, default_folder, shared_options


@click.command()
@click.argument("case", metavar="CASE|FILE.toml")
@click.option("--add", type=int, default=0, metavar="N", help="Propose so many more stations or meters.")
@click.option(
    "--candidates",
    multiple=True,
    metavar="PATTERN",
    help="What may be added: channels, such as 'bus.*.vm_pu', or stations, such as 'bus.1?'. Default: every station.",
)
@click.option("--size", type=float, metavar="MW", help="The size of event that matters. Default: three usual loads.")
@shared_options
def plan(case: str, add: int, candidates: tuple[str, ...], size: float | None, shared: Shared) -> None:
    """Say what a scenario's meters can see, and where the next ones should go."""
    from gridsentry.cases.launcher.terminal import print_table, working
    from gridsentry.cases.plans import api, wording
    from gridsentry.cases.plans.result import plan_output
    from gridsentry.cases.plugins import load_plugins
    from gridsentry.cases.scenario.load import input_files, load_scenario
    from gridsentry.results.file_names import REPORT, SCENARIO

    report = not shared.no_report
    with plan_output(
        shared.out or default_folder(case),
        overwrite=shared.overwrite,
        report=report,
        inputs=[*input_files(case, load_scenario(case, shared.overrides)), *shared.plugin_files],
        fresh=shared.out is None,
    ) as output:
        plugins = load_plugins(shared.plugin_files)
        with working("Planning"):
            result = api.plan(case, add, candidates, size_mw=size, overrides=shared.overrides, plugins=plugins)
        result.save_into(output, report)
    if add:
        print_table("Meters to add", wording.PLACEMENT_HEADER, wording.placement_rows(result.placement, result.summary))
    print_table("Coverage" + ", with those" * bool(add), wording.KIND_HEADER, wording.kind_rows(result.coverage))
    print_table("Checked by simulation", wording.CHECK_HEADER, wording.check_rows(result.check))
    click.echo(f"\n{result!r}\nTo run it: gridsentry run {output.path / SCENARIO}")
    click.echo(f"Saved in {output.path}" + (f". Open {output.path / REPORT}" if report else ""))
