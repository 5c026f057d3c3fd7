"""The run folder on disk. `summary.json` arrives last, so a folder that has one is whole."""

import json
import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd

from gridsentry.base.errors import InputError
from gridsentry.base.files import nearest_existing, staging
from gridsentry.results.csv_files import csv_text, read_own_csv
from gridsentry.results.records import DETECTION_COLUMNS, TRUTH_COLUMNS
from gridsentry.results.result import FORMAT, Result

SUMMARY, SCENARIO, REPORT, TABLES = "summary.json", "scenario.toml", "report.html", "tables"
TRUTH, DETECTIONS, SCORES, MEASUREMENTS = (
    "truth.csv",
    "detections.csv",
    "scores.parquet",
    "measurements.parquet",
)
ENTRIES = (SUMMARY, SCENARIO, REPORT, TABLES, TRUTH, DETECTIONS, SCORES, MEASUREMENTS)


def check_destination(folder: Path, overwrite: bool) -> None:
    """Refuse a folder where saving a run would lose something."""
    nearest = nearest_existing(folder)
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file. Choose a folder for the run.")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"You may not write in {nearest.absolute()}. Choose another folder for the run.")
    in_the_way = [name for name in ENTRIES if (folder / name).exists()]
    if in_the_way and not overwrite:
        held = "a run" if SUMMARY in in_the_way else in_the_way[0]
        raise InputError(
            f"{folder} already holds {held}. Choose another folder, or replace it with --overwrite "
            "(overwrite=True in Python)."
        )
    if TABLES in in_the_way and SUMMARY not in in_the_way and SCORES not in in_the_way:
        raise InputError(f"{folder / TABLES} is not part of a run, and would be lost. Choose another folder.")


def save_result(result: Result, folder: Path, overwrite: bool, report: bool) -> Path:
    check_destination(folder, overwrite)
    exists = folder.exists()
    with staging(folder if exists else folder.parent) as scratch:
        new = scratch / "new"
        _write(result, new, report)
        if not exists:
            new.rename(folder)
            return folder
        # Other files in the folder are the user's, and stay. Another process may have saved here meanwhile.
        check_destination(folder, overwrite)
        was_a_run = (folder / SUMMARY).exists()
        for name in ENTRIES:
            if (folder / name).exists() and (was_a_run or (new / name).exists()):
                (folder / name).rename(scratch / name)
        for name in reversed(ENTRIES):
            if (new / name).exists():
                (new / name).rename(folder / name)
    return folder


def load_result(folder: Path) -> Result:
    summary = read_summary(folder)
    try:
        tables = {name: pd.read_parquet(table_path(folder, name)) for name in summary.pop("tables")}
        detections = read_own_csv(folder / DETECTIONS, DETECTION_COLUMNS)
        if "time" in detections and tables["time"]["time"].dtype.kind == "M":
            zone = tables["time"]["time"].dt.tz
            times = pd.to_datetime(detections["time"], format="ISO8601", utc=zone is not None)
            detections["time"] = times.dt.tz_convert(zone) if zone else times
        return Result(
            detections=detections,
            truth=read_own_csv(folder / TRUTH, TRUTH_COLUMNS),
            scores=pd.read_parquet(folder / SCORES),
            measurements=pd.read_parquet(folder / MEASUREMENTS),
            summary=summary,
            tables=tables,
            scenario=(folder / SCENARIO).read_text("utf-8") if (folder / SCENARIO).exists() else None,
        )
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise _damaged(folder, error) from None


def read_saved_table(folder: Path, name: str) -> pd.DataFrame:
    try:
        return pd.read_parquet(table_path(folder, name))
    except (OSError, ValueError) as error:
        raise _damaged(folder, error) from None


def read_summary(folder: Path) -> dict[str, Any]:
    """The summary of a run folder whose format this release reads."""
    if not (folder / SUMMARY).is_file():
        raise InputError(f"{folder} is no finished run: it has no {SUMMARY}. Give the folder that a run wrote.")
    try:
        summary = json.loads((folder / SUMMARY).read_bytes())
        written = int(summary["format"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / SUMMARY} is no summary of a run: {error}. Run it again.") from None
    check_format(folder, written)
    return summary


def check_format(folder: Path, written: int) -> None:
    if written > FORMAT:
        raise InputError(f"{folder} has format {written}, and this release reads up to {FORMAT}. Upgrade gridsentry.")


def _damaged(folder: Path, error: Exception) -> InputError:
    return InputError(f"The run in {folder} is damaged: {error}. Run it again.")


def _write(result: Result, folder: Path, report: bool) -> None:
    (folder / TABLES).mkdir(parents=True)
    texts = {
        TRUTH: csv_text(result.truth),
        DETECTIONS: csv_text(result.detections),
        SCENARIO: result.scenario,
        SUMMARY: json.dumps(result.summary | {"tables": list(result.tables)}, indent=2, ensure_ascii=False) + "\n",
    }
    if report:
        from gridsentry.report import report_html

        texts[REPORT] = report_html(result)
    frames = {table_path(folder, name): table for name, table in result.tables.items()}
    for path, table in {
        folder / SCORES: result.scores,
        folder / MEASUREMENTS: result.measurements,
        **frames,
    }.items():
        # Noisy floats never repeat, so a dictionary would only cost time and space.
        table.to_parquet(path, use_dictionary=False, write_statistics=False)
    for name, text in texts.items():
        if text is not None:
            (folder / name).write_text(text, encoding="utf-8", newline="\n")


def table_path(folder: Path, name: str) -> Path:
    # Table names hold users' monitor names, which must not act as paths.
    return folder / TABLES / f"{quote(name, safe='')}.parquet"
