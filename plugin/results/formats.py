"""The format of what we store, and the migration of run folders from format 1.

Format 1 counted an event as `located` if its element stood anywhere in the group named, which is now `narrowed`.
Its stored figures stay as they are, and its summary keeps `format` 1, which says by which rules they were counted.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from gridsentry.base.errors import InputError
from gridsentry.channels import NameLists
from gridsentry.results.records import DETECTION_COLUMNS, FIGURES, HIT_COLUMNS, LOCATING_NAMES, typed

# Run folders, sweep folders, scenario files and saved nets share one number.
FORMAT = 2
FORMAT_1_NOTE = (
    "These results were scored by the rules of format 1. Their “located” counts an element anywhere in a group, "
    "which is now called narrowed; their quiet time in alarm includes alarms whose event was still acting; and "
    "newer figures are unknown. Run again to score by today's rules."
)
# Later columns were added behind these.
FORMAT_1_DETECTION_COLUMNS = dict(list(DETECTION_COLUMNS.items())[: list(DETECTION_COLUMNS).index("outcome")])


def check_format(what: object, written: int) -> None:
    if written > FORMAT:
        raise InputError(f"{what} has format {written}, and this release reads up to {FORMAT}. Upgrade gridsentry.")


def figures_from_format_1(figures: Mapping[str, Any]) -> dict[str, Any]:
    """A monitor's stored figures, with None for those that it lacks."""
    return dict.fromkeys(FIGURES) | {"narrowed": figures["located"], **figures}


def detections_from_format_1(stored: pd.DataFrame, channels: Iterable[str]) -> pd.DataFrame:
    """A `stop` was never backdated, and nothing says why an alarm went off."""
    lists = NameLists(channels)
    sizes = pd.Series([len(lists.split(element)) or None for element in stored["element"]], stored.index, "Int64")
    table = stored.assign(
        alarm_off=stored["stop"],
        outcome=stored["stop"].isna().map({True: "open", False: None}),
        narrowed=stored["located"],
        group_size=sizes.where(stored["verdict"] == "hit"),
    )
    columns = [*DETECTION_COLUMNS, *stored.columns.difference(list(DETECTION_COLUMNS), sort=False)]
    return typed(table.reindex(columns=columns), DETECTION_COLUMNS)


def hits_from_format_1(detections: pd.DataFrame) -> pd.DataFrame:
    """Each detection found one event at most. Whether one in a large group was located is unknown."""
    hits = detections[detections["verdict"] == "hit"].reset_index(names="detection")
    in_doubt = hits["narrowed"] & (hits["group_size"].fillna(0) > LOCATING_NAMES)
    return typed(hits.assign(located=hits["located"].mask(in_doubt)).reindex(columns=list(HIT_COLUMNS)), HIT_COLUMNS)
