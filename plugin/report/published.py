"""The section that sets a run's signals beside the published ones."""

from typing import NamedTuple

from gridsentry.report.page import Cell, Table
from gridsentry.results.published import HEADER, NOT_EVENT_BY_EVENT, compare_with_published
from gridsentry.results.result import Result


class Published(NamedTuple):
    """With `why_folded`, the scores event by event are folded away under that explanation."""

    headline: str
    table: Table
    why_folded: str | None


def published_section(result: Result) -> Published | None:
    comparison = compare_with_published(result)
    if comparison is None:
        return None
    rows: list[list[str | Cell]] = [
        [*row.texts[:-1], Cell(row.texts[-1], tone="good" if row.agrees else "bad")] for row in comparison.rows
    ]
    table = Table(HEADER, rows, comparison.note)
    return Published(comparison.headline, table, NOT_EVENT_BY_EVENT if comparison.alone else None)
