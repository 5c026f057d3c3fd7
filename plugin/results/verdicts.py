"""A result in words: what became of each event, and the alarms that belong to none."""

import re

import numpy as np
import pandas as pd
from pandas.api.typing import SeriesGroupBy

from gridsentry.base.arrays import Floats
from gridsentry.base.wording import counted, figure_text
from gridsentry.channels import GROUP_SEPARATOR, TOGETHER_SEPARATOR, NameLists
from gridsentry.results.places import Places
from gridsentry.results.result import Result

FOUND, NARROWED, NEXT_TO_IT, ELSEWHERE = "found", "narrowed", "alarm next to it", "alarm elsewhere"
# A longer group is cut short; `detections.csv` has it whole.
NAMES_SHOWN = 4


def event_text(event: pd.Series) -> str:
    """Such as "line_fault on line.3 at 40%, 12 MW"."""
    text = event["kind"] or "event"
    if event["element"]:
        text += f" on {event['element']}"
    if pd.notna(event["position"]):
        text += f" at {event['position']:.0%}"
    return ", ".join(filter(None, [text, _phase_text(event), _size_text(event)]))


def finding_text(detection: pd.Series) -> str:
    """Such as "line_fault on line.3 at 41.2% ± 0.8%, phase a, 12 MW, 93% sure"; empty if the monitor says nothing."""
    text = " on ".join(part for part in (detection["diagnosis"], _shortened(detection["element"] or "")) if part)
    if pd.notna(detection["position"]):
        text += f" at {detection['position']:.1%}"
        if pd.notna(detection["position_sigma"]):
            text += f" ± {detection['position_sigma']:.1%}"
    sure = "" if pd.isna(detection["probability"]) else f"{detection['probability']:.0%} sure"
    return ", ".join(filter(None, [text, _phase_text(detection), _size_text(detection), sure]))


def _phase_text(row: pd.Series) -> str:
    return f"phase {row['phase']}" if row["phase"] else ""


def span_text(row: pd.Series) -> str:
    """The steps of an event or a detection, the last one included."""
    return f"{row['start']} on" if pd.isna(row["stop"]) else f"{row['start']}–{row['stop'] - 1}"


def outcome_text(detection: pd.Series) -> str:
    """Such as "cleared at 240" and "new normal at 700, alarm off at 720"; "open" for one that has not ended."""
    stop, off = detection["stop"], detection["alarm_off"]
    text = (detection["outcome"] or "ended").replace("_", " ") + ("" if pd.isna(stop) else f" at {stop}")
    return f"{text}, alarm off at {off}" if pd.notna(off) and (pd.isna(stop) or off != stop) else text


def strength_rank(peak_scores: SeriesGroupBy) -> pd.Series:
    """1 for each group's strongest detection. Lost readings have no score, and come last."""
    return peak_scores.rank(method="first", ascending=False, na_option="bottom")


def is_true(flag: object) -> bool:
    """False also where it is unknown."""
    return bool(pd.notna(flag) and flag)


def hits(result: Result) -> dict[tuple[int, str], pd.Series]:
    """The detection that found each event, by event and monitor. It is named by its row, and judged for that event."""
    found = result.hits.set_index("detection")
    found = found.join(result.detections.drop(columns=found.columns, errors="ignore"), how="inner")
    return {(int(hit["event"]), hit["monitor"]): hit for _, hit in found.iterrows()}


def placing(hit: pd.Series, event: pd.Series, places: Places) -> str:
    """Where a hit points. One that names no element, or whose event has none, can only be found."""
    if not (hit["element"] and event["element"]) or is_true(hit["located"]):
        return FOUND
    if hit["narrowed"]:
        return NARROWED
    likeliest = NameLists().split(hit["element"])[:1]
    return NEXT_TO_IT if any(places.are_neighbours(event["element"], name) for name in likeliest) else ELSEWHERE


def placing_text(hit: pd.Series, how: str) -> str:
    return f"one of {hit['group_size']:,} named" if how == NARROWED else how


def strays(result: Result) -> pd.DataFrame:
    """The false alarms; or every detection, where there is no truth."""
    detections = result.detections
    return detections[detections["verdict"] == "false_alarm"] if result.summary["scored"] else detections


def alarm_spans(result: Result, monitor: str) -> Floats:
    """The steps at which each of a monitor's alarms went on and off. One that is still on ends at infinity."""
    own = result.detections[result.detections["monitor"] == monitor]
    return own[["start", "alarm_off"]].astype(float).fillna(np.inf).to_numpy()


def on_since(spans: Floats, step: int) -> int | None:
    """The start of the first alarm that is on at a step. It earns no credit, but says why no new one opened."""
    starts = spans[(spans[:, 0] <= step) & (step < spans[:, 1]), 0]
    return int(starts[0]) if len(starts) else None


def _size_text(row: pd.Series) -> str:
    size, unit = row["size"], row["unit"]
    if pd.isna(size):
        return ""
    if unit == "channels":
        return f"{counted(size, 'channel')} lost"
    return f"{figure_text(size)} {unit}" if unit else f"size {figure_text(size)}"


def _shortened(listed: str) -> str:
    cuts = [cut.start() for cut in re.finditer(f"[{GROUP_SEPARATOR}{TOGETHER_SEPARATOR}]", listed)]
    return (
        f"{listed[: cuts[NAMES_SHOWN - 1]]} and {len(cuts) + 1 - NAMES_SHOWN:,} more" if cuts[NAMES_SHOWN:] else listed
    )
