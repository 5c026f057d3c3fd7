"""The run folder on disk. `summary.json` arrives last, so a folder that has one is whole."""

import json
import logging
import re
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from pyarrow import ArrowException

from gridsentry.base.errors import InputError
from gridsentry.results.audits import baseline_audit
from gridsentry.results.csv_files import csv_text, read_own_csv
from gridsentry.results.file_names import (
    AUDIT,
    DETECTIONS,
    MEASUREMENTS,
    REPORT,
    RUN_DATA,
    SCENARIO,
    SCORES,
    SUMMARY,
    TABLES,
    TRUTH,
    saved_tables,
    table_files,
)
from gridsentry.results.formats import (
    FORMAT_1_DETECTION_COLUMNS,
    check_format,
    detections_from_format_1,
    figures_from_format_1,
    hits_from_format_1,
)
from gridsentry.results.output_folder import OutputFolder, output_folder
from gridsentry.results.ownership import RUN, SWEEP, held_kind
from gridsentry.results.records import DETECTION_COLUMNS, HITS, TRUTH_COLUMNS, truth_table

logger = logging.getLogger(__name__)

_RUN_OF_A_SWEEP = re.compile(r"seed--?[0-9]+(-setting-[0-9]+)?")


@dataclass(eq=False, repr=False)
class RunData:
    """The files of a run folder, in memory. `tables` holds the rest, such as each monitor's own tables."""

    detections: pd.DataFrame
    truth: pd.DataFrame
    scores: pd.DataFrame
    measurements: pd.DataFrame
    summary: dict[str, Any]
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    # The text of scenario.toml, for a run that had one.
    scenario: str | None = None
    # The files that the run has read, which saving it must not replace. They are not saved.
    inputs: tuple[Path, ...] = ()


def run_output(
    folder: Path, *, overwrite: bool, report: bool, scenario: bool, inputs: Collection[Path], fresh: bool = False
) -> AbstractContextManager[OutputFolder]:
    """Claim a folder for a run, which may come with a report and a scenario."""
    place = folder.resolve()
    if _RUN_OF_A_SWEEP.fullmatch(place.name) and held_kind(place.parent.parent) == SWEEP:
        raise InputError(f"{folder} belongs to the sweep in {place.parent.parent}. Choose another folder for the run.")
    names = [*RUN_DATA, *[SCENARIO] * scenario, *[REPORT] * report]
    return output_folder(folder, RUN, names, overwrite=overwrite, inputs=inputs, fresh=fresh)


def save_run(run: RunData, output: OutputFolder) -> None:
    files = table_files(run.tables)

    def write(folder: Path) -> None:
        _write_parquet(run.scores, folder / SCORES)
        _write_parquet(run.measurements, folder / MEASUREMENTS)
        (folder / TABLES).mkdir()
        for name, table in run.tables.items():
            try:
                _write_parquet(table, folder / TABLES / files[name])
            except (ArrowException, ValueError) as error:
                # A monitor's table may hold any objects, and must not cost the whole run.
                logger.warning("The table %r is saved as text: %s", name, error)
                _write_parquet(_as_text(table), folder / TABLES / files[name])
        texts = {TRUTH: csv_text(run.truth), DETECTIONS: csv_text(run.detections), SCENARIO: run.scenario}
        if (audit := baseline_audit(run.tables)) is not None:
            texts[AUDIT] = csv_text(audit)
        for name, text in texts.items():
            if text is not None:
                (folder / name).write_text(text, encoding="utf-8", newline="\n")

    output.save(run.summary | {"tables": files}, write)


def load_run(folder: Path) -> RunData:
    summary = read_summary(folder)
    try:
        tables = {name: pd.read_parquet(folder / path) for name, path in saved_tables(summary).items()}
        has_scenario = SCENARIO in summary.get("files", [SCENARIO]) and (folder / SCENARIO).exists()
        measurements = pd.read_parquet(folder / MEASUREMENTS)
        detections = read_detections(folder, summary, measurements.columns)
        if summary["format"] == 1 and summary["scored"]:
            tables[HITS] = hits_from_format_1(detections)
        if "time" in detections and tables["time"]["time"].dtype.kind == "M":
            zone = tables["time"]["time"].dt.tz
            times = pd.to_datetime(detections["time"], format="ISO8601", utc=zone is not None)
            detections["time"] = times.dt.tz_convert(zone) if zone else times
        return RunData(
            detections=detections,
            truth=truth_table(read_own_csv(folder / TRUTH, TRUTH_COLUMNS, optional=("diagnosis", "phase"))),
            scores=pd.read_parquet(folder / SCORES),
            measurements=measurements,
            summary={key: value for key, value in summary.items() if key not in ("kind", "files", "tables")},
            tables=tables,
            scenario=(folder / SCENARIO).read_text("utf-8") if has_scenario else None,
        )
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise _damaged(folder, error) from None


def read_saved_table(folder: Path, name: str) -> pd.DataFrame:
    summary = read_summary(folder)
    try:
        return pd.read_parquet(folder / saved_tables(summary)[name])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise _damaged(folder, error) from None


def read_summary(folder: Path) -> dict[str, Any]:
    """The summary of a run folder whose format this release reads."""
    if not (folder / SUMMARY).is_file():
        raise InputError(f"{folder} is no finished run: it has no {SUMMARY}. Give the folder that a run wrote.")
    try:
        summary = json.loads((folder / SUMMARY).read_bytes())
        written = int(summary["format"])
        if written == 1:
            summary["monitors"] = {name: figures_from_format_1(one) for name, one in summary["monitors"].items()}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{folder / SUMMARY} is no summary of a run: {error}. Run it again elsewhere.") from None
    check_format(folder, written)
    return summary


def read_detections(folder: Path, summary: dict[str, Any], channels: Iterable[str] = ()) -> pd.DataFrame:
    if summary["format"] == 1:
        return detections_from_format_1(read_own_csv(folder / DETECTIONS, FORMAT_1_DETECTION_COLUMNS), channels)
    return read_own_csv(folder / DETECTIONS, DETECTION_COLUMNS)


def _damaged(folder: Path, error: Exception) -> InputError:
    return InputError(f"The run in {folder} is damaged: {error}. Delete it, and run it again.")


def _write_parquet(table: pd.DataFrame, path: Path) -> None:
    # Noisy floats never repeat, so a dictionary would only cost time and space.
    table.to_parquet(path, use_dictionary=False, write_statistics=False)


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    names = table.columns.map(str)
    if names.has_duplicates:
        names = pd.Index([f"{name}.{number}" for number, name in enumerate(names)])
    return pd.DataFrame(table.map(str, na_action="ignore").to_numpy(), table.index.map(str), names)
