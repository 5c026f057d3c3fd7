"""What a league must say of `fcm`: its findings are those of the estimator that it shares with `wls`."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from gridsentry.cases.sweeps.design import Design
from gridsentry.cases.sweeps.table import run_rows


def shared_estimator_notes(folder: Path, design: Design) -> Iterator[str]:
    """A sentence for each `fcm` monitor, whatever its name. The runs of one seed hold them all."""
    runs = islice(design.runs(), design.setting_count)
    names = (row["monitor"] for run in runs for row in run_rows(folder, run) if row.get("kind") == "fcm")
    for name in dict.fromkeys(names):
        yield (
            f"Where {name} gives a diagnosis, its kind, element and fault position come from the shared state "
            "estimator, that of wls. Only the alarm comes from its forecast and clusters."
        )
