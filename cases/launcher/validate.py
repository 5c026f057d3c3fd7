"""`gridsentry validate`."""

import logging

import click

from gridsentry.base.errors import unknown
from gridsentry.cases.validation import SUITES, run_suite

DEFAULT_SEED = 7001
_OUTCOMES = {True: "ok", False: "MISS", None: ""}


@click.command(epilog=f"Suites: {', '.join(SUITES)}.")
@click.argument("suites", nargs=-1, metavar="[SUITE]...")
@click.option("--seed", type=int, default=DEFAULT_SEED, show_default=True, help="Seed of the suites' runs.")
def validate(suites: tuple[str, ...], seed: int) -> None:
    """Measure the monitors against the papers and our targets. Default: all suites."""
    from gridsentry.cases.launcher.terminal import print_table

    for name in suites:
        if name not in SUITES:
            raise unknown("suite", name, SUITES)
    # Dozens of runs would each repeat their notes.
    logging.getLogger("gridsentry").setLevel(logging.ERROR)
    missed = 0
    for name in suites or SUITES:
        click.echo(f"Running {name}...", err=True)
        checks = list(run_suite(name, seed))
        rows = ([one.what, one.reference, one.target, one.measured, _OUTCOMES[one.passed]] for one in checks)
        print_table(f"{name}, seed {seed}", ["what", SUITES[name][1], "target", "measured", ""], rows)
        missed += sum(one.passed is not None and not one.passed for one in checks)
    if missed:
        raise click.ClickException(f"{missed} of the targets were missed.")
