"""What a league must say of findings that are not a monitor's own."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from gridsentry.cases.sweeps.design import Design
from gridsentry.cases.sweeps.folder import saved_summary
from gridsentry.cases.sweeps.table import run_rows


def credit_notes(folder: Path, design: Design) -> Iterator[str]:
    """A sentence for each `fcm` monitor, whatever its name, and one on `locate`. The runs of one seed hold all."""
    runs = list(islice(design.runs(), design.setting_count))
    if any((saved_summary(folder, run) or {}).get("locate") for run in runs):
        yield (
            "With `locate`, the element and kind come from the grid's signatures, unless a monitor gives its own "
            "diagnosis. Compare located and diagnosed only with runs that have it too."
        )
    names = (row["monitor"] for run in runs for row in run_rows(folder, run) if row.get("kind") == "fcm")
    for name in dict.fromkeys(names):
        yield (
            f"Where {name} gives a diagnosis, its kind, element and fault position come from the shared state "
            "estimator, that of wls. Only the alarm comes from its forecast and clusters."
        )
