"""`gridsentry sweep`."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import click

from gridsentry.cases.launcher.options import RUNS, Shared, default_folder, shared_options, split_pair

if TYPE_CHECKING:
    from gridsentry.cases.sweeps.saved import Sweep


def _key_lists(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> dict[str, list[Any]]:
    from gridsentry.cases.sweeps.values import parse_values

    vary: dict[str, list[Any]] = {}
    for key, values in map(split_pair, texts):
        if key in vary:
            raise click.BadParameter(f"{key} is given twice. List all its values at once, like {key}=1,2.")
        vary[key] = parse_values(values)
    return vary


@click.command()
@click.argument("case", metavar="CASE|FILE.toml")
@click.option("--seeds", type=click.IntRange(min=1), required=True, metavar="N", help="Runs for each setting.")
@click.option("--first-seed", type=int, metavar="N", help="Where the seeds start. Default: the scenario's seed.")
@click.option(
    "--vary",
    multiple=True,
    metavar="KEY=V1,V2",
    callback=_key_lists,
    help="Run each of these values of a dotted key, such as events.0.delta_p_mw=5,10,20. Values are TOML.",
)
@click.option("--jobs", type=int, default=1, metavar="N", help="Local processes; -1 for one per core. Default: 1.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, such as tcp://HOST:8786.")
@shared_options
def sweep(
    case: str,
    seeds: int,
    first_seed: int | None,
    vary: dict[str, list[Any]],
    jobs: int,
    scheduler: str | None,
    shared: Shared,
) -> None:
    """Run a case over many seeds and settings, and compare its monitors with error bars.

    After an interruption, or if runs failed, the same command goes on with what is missing.
    """
    from gridsentry.cases.launcher.terminal import progress_bar
    from gridsentry.cases.sweeps.coordinator import claim_folder, holds_plan, run_plan, unfinished_folder
    from gridsentry.cases.sweeps.job import warm_up
    from gridsentry.cases.sweeps.plan import Plan

    plan = Plan(case, seeds, first_seed, vary, shared.overrides, shared.plugin_files)
    chosen = shared.out or (None if shared.overwrite else unfinished_folder(plan, RUNS))
    report = not shared.no_report
    with claim_folder(plan, chosen or default_folder(case), shared.overwrite, report, fresh=not chosen) as folder:
        try:
            if jobs == 1 and scheduler is None:
                warm_up()
            saved = run_plan(plan, folder, jobs, scheduler, shared.overwrite, partial(progress_bar, "Runs"))
        except KeyboardInterrupt:
            if holds_plan(folder, plan):
                hint = "the same command, without --overwrite," if shared.overwrite else "the same command"
                click.echo(f"The finished runs are in {folder}, and {hint} goes on from there.", err=True)
            raise
        try:
            _close(saved, report)
        except KeyboardInterrupt:
            click.echo(f"All runs are saved in {folder}, and `gridsentry report` can compare them.", err=True)
            raise


def _close(saved: Sweep, report: bool) -> None:
    from gridsentry.base.wording import printable
    from gridsentry.cases.launcher.closing import ROWS_SHOWN
    from gridsentry.cases.launcher.terminal import print_flaws, print_table
    from gridsentry.cases.sweeps.credits import credit_notes
    from gridsentry.cases.sweeps.folder import TABLE
    from gridsentry.cases.sweeps.wording import league_flaws, league_text

    opening = f" Open {saved.write_report()}" if report else ""
    if groups := saved.groups():
        shown = groups[: max(1, ROWS_SHOWN // len(groups[0]))]
        cut = f" (the first {len(shown)} of {len(groups):,} settings)" if len(shown) < len(groups) else ""
        print_table(
            f"League at the budget, with 95% intervals over seeds{cut}",
            *league_text(shown, None),
            keys=len(shown[0][0].group) + 1,
        )
        print_flaws(league_flaws(shown))
    for note in credit_notes(saved.folder, saved.design):
        click.echo(f"\n{printable(note)}")
    click.echo(f"\nSaved in {saved.folder}" + (f".{opening}" if report else ""))
    failures = saved.failures()
    for run, reason in failures:
        raise click.ClickException(
            f"{1 + sum(1 for _ in failures):,} of {saved.design.run_count:,} runs failed, the first with {run}: "
            f"{reason}\n{TABLE} gives each reason, and the same command tries them again."
        )
