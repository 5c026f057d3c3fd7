"""`sweep.csv`: a row per run and monitor, written run by run."""

import json
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from gridsentry.base.files import staging
from gridsentry.cases.sweeps.design import Design, Run
from gridsentry.cases.sweeps.folder import RUNS, TABLE, check_table, failure_path, saved_summary
from gridsentry.cases.sweeps.values import value_cell
from gridsentry.results.csv_files import csv_text, read_own_csv
from gridsentry.results.records import FIGURES, TEXT

OK, FAILED = "ok", "failed"
OWN_COLUMNS = ("monitor", *FIGURES, "missing_steps", "status", "error", "run")
ROWS_AT_ONCE = 500


def key_column(key: str) -> str:
    """A varied key's column. The scenario's `events` must make way for the count of that name."""
    return f"scenario.{key}" if key in OWN_COLUMNS else key


def setting_cells(setting: Mapping[str, Any]) -> dict[str, Any]:
    return {key_column(key): value_cell(value) for key, value in setting.items()}


def run_cells(run: Run) -> dict[str, Any]:
    return {"seed": run.seed} | setting_cells(run.setting)


def run_rows(folder: Path, run: Run) -> list[dict[str, Any]]:
    """Empty for a run that has not been tried yet."""
    if summary := saved_summary(folder, run):
        shared = {"missing_steps": summary["missing_steps"], "run": f"{RUNS}/{run.name}"}
        monitors = summary["monitors"] or {None: {"error": None}}
    elif failure_path(folder, run).exists():
        failure = json.loads(failure_path(folder, run).read_bytes())
        shared, monitors = {}, {name: {"error": failure["error"]} for name in failure["monitors"] or [None]}
    else:
        return []
    return [
        figures | shared | run_cells(run) | {"monitor": name, "status": FAILED if figures["error"] else OK}
        for name, figures in monitors.items()
    ]


def write_table(folder: Path, design: Design) -> None:
    columns = _columns(design)
    rows: Iterator[list[Any]] = (
        [row.get(name) for name in columns] for run in design.runs() for row in run_rows(folder, run)
    )
    header = csv_text(pd.DataFrame(columns=columns))
    with staging(folder) as scratch:
        with (scratch / TABLE).open("w", encoding="utf-8", newline="\n") as file:
            file.write(header)
            while some := list(islice(rows, ROWS_AT_ONCE)):
                file.write(csv_text(pd.DataFrame(some, columns=columns, dtype=object)).removeprefix(header))
        check_table(folder)
        (scratch / TABLE).replace(folder / TABLE)


def read_table(folder: Path, design: Design) -> pd.DataFrame:
    # A sweep that was killed has none yet.
    if not (folder / TABLE).exists():
        write_table(folder, design)
    table = read_own_csv(folder / TABLE, dict.fromkeys(["monitor", "status", "error", "run"], TEXT))
    if "narrowed" not in table:
        # Format 1 called it `located`, and lacks the other new figures.
        table["narrowed"] = table["located"]
    return table.reindex(columns=list(dict.fromkeys([*_columns(design), *table.columns])))


def _columns(design: Design) -> list[str]:
    return ["seed", *map(key_column, design.vary), *OWN_COLUMNS]
