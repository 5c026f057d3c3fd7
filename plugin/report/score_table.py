"""The monitors' figures, each with its meaning."""

from collections.abc import Iterator

from gridsentry.report.page import Cell, Table
from gridsentry.results.flaws import flaws
from gridsentry.results.result import Result
from gridsentry.results.terms import MONITORS_PER_TABLE, TERMS, applicable_figures, shown_terms, term_text

_FORMAT_1_MEANINGS = {"quiet_time_in_alarm": "The share of quiet steps with any alarm on."}


def score_tables(result: Result) -> Iterator[Table]:
    """A row for each figure that some monitor has, and a column for each monitor."""
    monitors = {name: applicable_figures(result, name) for name in result.summary["monitors"]}
    meanings = {key: meaning.format_map(result.summary) for key, (_, meaning) in TERMS.items()}
    if result.summary["format"] == 1:
        meanings |= _FORMAT_1_MEANINGS
    for first in range(0, len(monitors), MONITORS_PER_TABLE):
        names = list(monitors)[first : first + MONITORS_PER_TABLE]
        rows = [
            [Cell(TERMS[key][0], "" if first else meanings[key]), *(_cell(key, monitors[name]) for name in names)]
            for key in shown_terms(monitors)
        ]
        yield Table(["", *names], rows, numbers_from=1)


def _cell(key: str, figures: dict) -> Cell:
    return Cell(term_text(key, figures), tone="bad" if key in flaws(figures) else "")
