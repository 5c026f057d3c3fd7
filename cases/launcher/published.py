"""The closing table of a run that reproduces a paper's signals."""

from textwrap import fill

import click

from gridsentry.base.wording import printable
from gridsentry.cases.launcher.terminal import print_table
from gridsentry.results.published import HEADER, NOT_EVENT_BY_EVENT, Comparison

_TEXT_WIDTH = 100


def print_published(comparison: Comparison) -> None:
    print_table("Signals, beside the published ones", HEADER, (row.texts for row in comparison.rows))
    scores = [f"{NOT_EVENT_BY_EVENT} Those are in the run's folder."] if comparison.alone else []
    for paragraph in (comparison.note, *scores):
        click.echo("\n" + fill(printable(paragraph), _TEXT_WIDTH))
    click.secho("\n" + printable(comparison.headline), bold=True)
