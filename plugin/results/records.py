"""The columns of the truth and of the detections."""

from collections.abc import Mapping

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
}


def right_diagnosis(kind: str | None) -> str | None:
    """What a monitor should call an event of this kind."""
    family = (kind or "").partition("_")[0]
    return {"load": "load_change", "meter": "bad_data"}.get(family, kind)


def typed(table: pd.DataFrame, columns: Mapping[str, str]) -> pd.DataFrame:
    """Give these columns their types, with None for missing text."""
    table = table.astype(dict(columns))
    for name in (name for name, dtype in columns.items() if dtype == TEXT):
        table[name] = pd.Series([None if pd.isna(cell) else str(cell) for cell in table[name]], table.index, TEXT)
    return table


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
        table = table.assign(event=table.index, last_change=last_change, tolerance=tolerance.fillna(0))
        return typed(table, TRUTH_COLUMNS)
    except (TypeError, ValueError) as error:
        raise InputError(f"The truth's steps must be whole numbers, and its sizes numbers: {error}") from None
