"""An audit's findings, for its own page and for that of a run."""

from typing import NamedTuple

import pandas as pd

from gridsentry.report.page import Table
from gridsentry.results.audits import HEADER, audit_headline, mistake_rows, unchecked_in

# The rest is for audit.csv.
MOST_UNCHECKED = 300


class AuditSection(NamedTuple):
    headline: str
    mistakes: Table
    unchecked: list[str]
    more_unchecked: int


def audit_section(audit: pd.DataFrame) -> AuditSection:
    note = (
        "The gravest come first. Evidence is in standard deviations of what noise and small errors would give. "
        "Where the meters cannot tell places apart, all are named, the likeliest first."
    )
    unchecked = unchecked_in(audit)
    return AuditSection(
        audit_headline(audit),
        Table(HEADER, mistake_rows(audit), note),
        unchecked[:MOST_UNCHECKED],
        max(len(unchecked) - MOST_UNCHECKED, 0),
    )
