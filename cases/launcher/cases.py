"""`gridsentry list` and `gridsentry show`."""

import click

from gridsentry.base.errors import unknown
from gridsentry.cases.catalogue import bundled_cases, scenario_path


@click.command("list")
def list_cases() -> None:
    """List the bundled cases."""
    cases = bundled_cases()
    width = max(map(len, cases))
    for name, description in cases.items():
        click.echo(f"{name:{width}}  {description}")


@click.command()
@click.argument("case")
def show(case: str) -> None:
    """Print a bundled case as a scenario file, to start your own from."""
    if case not in bundled_cases():
        raise unknown("case", case, bundled_cases())
    click.echo(scenario_path(case).read_text("utf-8"), nl=False)
