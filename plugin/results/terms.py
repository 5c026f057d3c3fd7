"""A monitor's figures as the closing table and the report show them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from gridsentry.base.wording import figure_text, percent_text

if TYPE_CHECKING:
    from gridsentry.results.result import Result

# More monitors side by side would not fit a page.
MONITORS_PER_TABLE = 6
# The summary's figures as (name, meaning); the meanings are filled from the summary.
TERMS = {
    "detections": ("Detections", "Alarms raised. One lasts from its first step until it ends."),
    "detected": ("Events found", "An alarm opened less than {max_delay} steps after the event began, anywhere."),
    "chance_hits": ("Found by chance", "The events that the false alarms alone would find."),
    "located": ("Located", "Found, with the event's own element among the first three named."),
    "narrowed": ("Narrowed", "Found, with the event's own element anywhere among those named."),
    "median_group_size": ("Median group size", "The elements named for one event."),
    "diagnosed": ("Diagnosed", "Found, and the kind of event was named rightly. Not every monitor names kinds."),
    "median_delay": ("Median delay, in steps", "From an event's start to its alarm."),
    "detections_per_event": ("Detections per event found", "Further alarms near an event count too."),
    "median_stop_error": ("Median error of the stop, in steps", "From an event's end to that of its detection."),
    "false_alarms": ("False alarms", "Alarms that opened in a quiet step."),
    "excused": ("Excused alarms", "Further or late alarms near an event. Neither found nor false."),
    "stuck_alarms": ("Stuck alarms", "Still on {grace_steps} steps after their event stopped."),
    "quiet_steps": (
        "Quiet steps",
        "After the baseline, outside events and the {grace_steps} steps after their last change.",
    ),
    "false_alarms_per_1000": ("False alarms per 1000 quiet steps", "The budget was {alarm_budget_per_1000:g}."),
    "false_alarms_per_day": ("False alarms per quiet day", ""),
    "quiet_time_in_alarm": (
        "Quiet time in alarm",
        "The share of quiet steps with an alarm on whose event is not acting.",
    ),
    "average_precision": ("Average precision", "1 if the score ranks every event above all quiet stretches."),
    "ms_per_step": ("Time per step, in ms", "The monitor's computing time, learning included."),
}
# Format 1 lacks these, and a reader must not take their absence for none.
_NEVER_LEFT_OUT = ("chance_hits", "stuck_alarms")


def applicable_figures(result: Result, monitor: str) -> dict[str, Any]:
    """A monitor's figures. It has not failed at what it never tried, or at what the truth does not say."""
    figures, truth = dict(result.summary["monitors"][monitor]), result.truth
    own, hits = (table[table["monitor"] == monitor] for table in (result.detections, result.hits))
    if own["element"].isna().all() or truth["element"].isna().all():
        figures |= {"located": None, "narrowed": None}
    if own["diagnosis"].isna().all() or truth["kind"].isna().all():
        figures["diagnosed"] = None
    if not figures["events"]:
        figures |= {"detected": None, "chance_hits": None, "stuck_alarms": None}
    if result.summary["format"] == 1:
        figures["located"] = None
    placed = hits["event"].isin(truth["event"][truth["element"].notna()])
    return figures | {"locatable": int((placed & hits["group_size"].notna()).sum())}


def shown_terms(monitors: dict[str, dict[str, Any]]) -> list[str]:
    """The figures that some monitor has."""
    return [
        key
        for key in TERMS
        if any(one[key] is not None or (key in _NEVER_LEFT_OUT and one["events"]) for one in monitors.values())
    ]


def term_text(key: str, figures: dict[str, Any]) -> str:
    value = figures[key]
    if value is None:
        return "unknown" if key in _NEVER_LEFT_OUT else figure_text(None)
    if key == "quiet_time_in_alarm":
        return percent_text(value)
    return (
        f"{value:,} of {figures['events']:,}"
        if key in ("detected", "located", "narrowed", "diagnosed")
        else figure_text(value)
    )
