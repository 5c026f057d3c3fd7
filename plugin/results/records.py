"""The columns of the truth, the detections and the hits, and the names of the figures."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gridsentry.base.errors import InputError

TEXT = "object"
TRUTH_COLUMNS = {
    "event": "int64",
    "kind": TEXT,
    "element": TEXT,
    "start": "int64",
    "stop": "Int64",
    "position": "float64",
    "size": "float64",
    "unit": TEXT,
    # The step at which the event stops or settles, and the steps by which it may have begun before `start`.
    "last_change": "int64",
    "tolerance": "int64",
    # What a monitor should call the event, and the phases that it struck if those were named.
    "diagnosis": TEXT,
    "phase": TEXT,
}
DETECTION_COLUMNS = {
    "monitor": TEXT,
    "start": "int64",
    "stop": "Int64",
    "peak_score": "float64",
    "diagnosis": TEXT,
    "element": TEXT,
    "position": "float64",
    "event": "Int64",
    "delay": "Int64",
    "verdict": TEXT,
    "located": "boolean",
    "diagnosed": "boolean",
    "position_sigma": "float64",
    "channels": TEXT,
    "outcome": TEXT,
    "alarm_off": "Int64",
    "size": "float64",
    "unit": TEXT,
    "phase": TEXT,
    "probability": "float64",
    "narrowed": "boolean",
    "group_size": "Int64",
    "stuck": "boolean",
    "place": TEXT,
}
# The hits stand among a result's `tables`, under this name.
HITS = "hits"
HIT_COLUMNS = {
    "monitor": TEXT,
    "event": "int64",
    "detection": "int64",
    "delay": "int64",
    "located": "boolean",
    "narrowed": "boolean",
    "group_size": "Int64",
    "diagnosed": "boolean",
    "stop_error": "Int64",
}
# The figures of each monitor in the summary, in the order in which tables show them.
FIGURES = (
    "detections",
    "events",
    "detected",
    "located",
    "narrowed",
    "median_group_size",
    "diagnosed",
    "chance_hits",
    "median_delay",
    "detections_per_event",
    "median_stop_error",
    "false_alarms",
    "excused",
    "stuck_alarms",
    "quiet_steps",
    "false_alarms_per_1000",
    "false_alarms_per_day",
    "quiet_time_in_alarm",
    "average_precision",
    "ms_per_step",
)
# An event is located if its element is among this many first names of a finding.
LOCATING_NAMES = 3


def right_diagnosis(kind: str | None) -> str | None:
    """What a monitor should call an event of this kind, unless the event says otherwise."""
    family = (kind or "").partition("_")[0]
    return {"load": "load_change", "meter": "bad_data"}.get(family, kind)


def typed(table: pd.DataFrame, columns: Mapping[str, str]) -> pd.DataFrame:
    """Give these columns their types, with None for missing text."""
    table = table.astype(dict(columns))
    for name in (name for name, dtype in columns.items() if dtype == TEXT):
        table[name] = _column(table[name].tolist(), TEXT)
    return table


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """A dictionary for each row, with None for what is missing."""
    rows = table.to_numpy(object, copy=True)
    rows[pd.isna(rows)] = None
    return [dict(zip(table.columns, row, strict=True)) for row in rows.tolist()]


def typed_rows(rows: Sequence[Mapping[str, Any]], columns: Mapping[str, str]) -> pd.DataFrame:
    """A table of these columns of the rows, with None for missing text."""
    cells = {name: _column([row[name] for row in rows], dtype) for name, dtype in columns.items()}
    return pd.DataFrame(cells, pd.RangeIndex(len(rows)), copy=False)


def _column(cells: list[Any], dtype: str) -> Any:
    """An array, since a Series for each column would take most of a short run's scoring."""
    if dtype == TEXT:
        return np.array(list(map(_text, cells)), object)
    return np.array(cells, dtype) if dtype in ("int64", "float64") else pd.array(cells, dtype)


def _text(cell: object) -> str | None:
    return None if cell is None or (not isinstance(cell, str) and pd.isna(cell)) else str(cell)


def truth_table(truth: pd.DataFrame | None) -> pd.DataFrame:
    """Complete a table of events, of which only `start` is needed, and number them from 0."""
    given = pd.DataFrame(truth).reset_index(drop=True)
    if len(given) and ("start" not in given or given["start"].isna().any()):
        raise InputError("Each row of the truth needs a `start`: the event's first step.")
    table = given.reindex(columns=[*TRUTH_COLUMNS, *given.columns.difference(list(TRUTH_COLUMNS), sort=False)])
    try:
        start, stop, last_change, tolerance = (
            table[name].astype("Int64") for name in ("start", "stop", "last_change", "tolerance")
        )
        last_change = last_change.fillna(stop).fillna(start)
        columns = dict(table.items()) | {
            "event": table.index,
            "last_change": last_change,
            "tolerance": tolerance.fillna(0),
        }
        stated = zip(map(_text, table["diagnosis"]), map(_text, table["kind"]), strict=True)
        columns["diagnosis"] = [right or right_diagnosis(kind) for right, kind in stated]
        for name, dtype in TRUTH_COLUMNS.items():
            columns[name] = _column(list(columns[name]), TEXT) if dtype == TEXT else columns[name].astype(dtype)
        return pd.DataFrame(columns, table.index)
    except (TypeError, ValueError) as error:
        raise InputError(f"The truth's steps must be whole numbers, and its sizes numbers: {error}") from None
