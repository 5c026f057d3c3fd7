"""Reading from a saved run only what a sweep's tables need, which is never its measurements."""

import csv
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from pyarrow.parquet import ParquetFile

from gridsentry.base.errors import InputError
from gridsentry.base.logs import StepRecord
from gridsentry.results.csv_files import unguarded
from gridsentry.results.run_folder import DETECTIONS, SCORES, TRUTH
from gridsentry.results.scoring import Scorer


class Logs(NamedTuple):
    """`delays` holds that of each detected event, by monitor and event."""

    truth: pd.DataFrame
    delays: dict[tuple[object, int], int]
    scores: pd.DataFrame


def read_logs(path: Path) -> Logs:
    """Typed tables would take three times as long, and no other core helps with this part of a sweep."""
    try:
        with (path / DETECTIONS).open(encoding="utf-8", newline="") as file:
            hits = [row for row in csv.DictReader(file) if row["verdict"] == "hit"]
        delays = {(unguarded(hit["monitor"]), int(hit["event"])): int(hit["delay"]) for hit in hits}
        return Logs(pd.read_csv(path / TRUTH), delays, ParquetFile(path / SCORES).read(use_threads=False).to_pandas())
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"The run in {path} is damaged: {error}. Delete it, and repeat the sweep's command.") from None


def scorer_of(summary: dict[str, Any], truth: pd.DataFrame) -> Scorer:
    """The scorer that a scenario's run had, which knows its quiet steps."""
    steps = StepRecord(range(summary["steps"]))
    return Scorer(truth, steps, summary["baseline_steps"], summary["max_delay"], summary["grace_steps"], {})
