"""Reading from a saved run only what a sweep's tables need, which is never its measurements."""

from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from pyarrow import Table
from pyarrow.parquet import ParquetFile

from gridsentry.base.errors import InputError
from gridsentry.base.logs import StepRecord
from gridsentry.results.file_names import DETECTIONS, SCORES, TRUTH, saved_tables
from gridsentry.results.formats import hits_from_format_1
from gridsentry.results.records import HITS
from gridsentry.results.run_folder import read_detections
from gridsentry.results.scoring import Scorer

# Among a run's tables: the load steps that were tried again, each by itself.
ALONE = "found_alone"


class Logs(NamedTuple):
    """`hits` holds the rows of `Result.hits`, with None where a cell is empty.

    `losses` holds the `monitor` and `start` of the detections that have no score: those of lost readings.
    """

    truth: pd.DataFrame
    hits: list[dict[str, Any]]
    scores: pd.DataFrame
    losses: pd.DataFrame
    alone: list[dict[str, Any]]
    # The rows of the detections that have a diagnosis.
    diagnosing: set[int]


def read_logs(path: Path, summary: dict[str, Any]) -> Logs:
    """Typed tables would take three times as long, and no other core helps with this part of a sweep."""
    try:
        if summary["format"] == 1:
            hits = Table.from_pandas(hits_from_format_1(read_detections(path, summary)))
        else:
            hits = _read(path / saved_tables(summary)[HITS])
        found = pd.read_csv(path / DETECTIONS, usecols=["start", "peak_score", "diagnosis"])
        unscored = found["peak_score"].isna()
        losses = read_detections(path, summary)[unscored] if unscored.any() else found[:0].assign(monitor="")
        alone = _read(path / name).to_pylist() if (name := saved_tables(summary).get(ALONE)) else []
        scores, diagnosing = _read(path / SCORES).to_pandas(), set(found.index[found["diagnosis"].notna()])
        return Logs(pd.read_csv(path / TRUTH), hits.to_pylist(), scores, losses, alone, diagnosing)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"The run in {path} is damaged: {error}. Delete it, and repeat the sweep's command.") from None


def _read(path: Path) -> Table:
    return ParquetFile(path).read(use_threads=False)


def scorer_of(summary: dict[str, Any], truth: pd.DataFrame) -> Scorer:
    """The scorer that a scenario's run had, which knows its quiet steps."""
    steps = StepRecord(range(summary["steps"]))
    return Scorer(truth, steps, summary["baseline_steps"], summary["max_delay"], summary["grace_steps"], {})
