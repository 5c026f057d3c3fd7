"""An audit's findings, for its own page and for that of a run."""

from typing import NamedTuple

import pandas as pd

from gridsentry.report.page import Table
from gridsentry.results.audits import HEADER, audit_headline, mistake_rows, unchecked_in
from gridsentry.results.places import Places

# The rest is for audit.csv.
MOST_UNCHECKED = 300


class AuditSection(NamedTuple):
    headline: str
    mistakes: Table
    unchecked: list[str]
    more_unchecked: int


def audit_section(audit: pd.DataFrame, places: Places) -> AuditSection:
    note = (
        "The gravest come first. Evidence is in standard deviations of what noise and small errors would give. "
        "Where the meters cannot tell places apart, all are named, the likeliest first."
    )
    unchecked = list(map(places.tag, unchecked_in(audit)))
    return AuditSection(
        audit_headline(audit),
        Table(HEADER, mistake_rows(audit, places), note),
        unchecked[:MOST_UNCHECKED],
        max(len(unchecked) - MOST_UNCHECKED, 0),
    )
