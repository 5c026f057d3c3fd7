"""A result in words: what became of each event, and the alarms that belong to none."""

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Floats
from gridsentry.base.wording import figure_text
from gridsentry.results.result import Result


def event_text(event: pd.Series) -> str:
    """Such as "line_fault on line.3 at 40%, 12 MW"."""
    text = event["kind"] or "event"
    if event["element"]:
        text += f" on {event['element']}"
    if pd.notna(event["position"]):
        text += f" at {event['position']:.0%}"
    return f"{text}, {figure_text(event['size'])} {event['unit'] or ''}".strip() if pd.notna(event["size"]) else text


def finding_text(detection: pd.Series) -> str:
    """Such as "line_fault on line.3 at 41.2% ± 0.8%"; empty where the monitor says nothing."""
    text = " on ".join(part for part in (detection["diagnosis"], detection["element"]) if part)
    if pd.notna(detection["position"]):
        text += f" at {detection['position']:.1%}"
        if pd.notna(detection["position_sigma"]):
            text += f" ± {detection['position_sigma']:.1%}"
    return text


def span_text(row: pd.Series) -> str:
    """The steps of an event or a detection, the last one included."""
    return f"{row['start']} on" if pd.isna(row["stop"]) else f"{row['start']}–{row['stop'] - 1}"


def hits(result: Result) -> dict[tuple[int, str], pd.Series]:
    """The detection that found each event, by event and monitor."""
    found = result.detections[result.detections["verdict"] == "hit"]
    return {(int(detection["event"]), detection["monitor"]): detection for _, detection in found.iterrows()}


def strays(result: Result) -> pd.DataFrame:
    """The false alarms; or every detection, where there is no truth."""
    detections = result.detections
    return detections[detections["verdict"] == "false_alarm"] if result.summary["scored"] else detections


def alarm_spans(result: Result, monitor: str) -> Floats:
    """The start and stop of each of a monitor's detections. One that is still open stops at infinity."""
    own = result.detections[result.detections["monitor"] == monitor]
    return own[["start", "stop"]].astype(float).fillna(np.inf).to_numpy()


def on_since(spans: Floats, step: int) -> int | None:
    """The start of the first alarm that is on at a step. It earns no credit, but says why no new one opened."""
    starts = spans[(spans[:, 0] <= step) & (step < spans[:, 1]), 0]
    return int(starts[0]) if len(starts) else None
