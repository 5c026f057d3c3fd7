"""The monitors' figures, each with its meaning."""

from collections.abc import Iterator

from gridsentry.base.wording import figure_text
from gridsentry.report.page import Cell, Table
from gridsentry.results.result import Result

MONITORS_PER_TABLE = 6
# The summary's figures as (name, meaning); the meanings are filled from the summary.
TERMS = {
    "detections": ("Detections", "Alarms raised. One lasts from its first step until it ends."),
    "detected": ("Events found", "An alarm opened less than {max_delay} steps after the event began."),
    "located": ("Located", "Found, and the event's own element was blamed."),
    "diagnosed": ("Diagnosed", "Found, and the kind of event was named rightly. Not every monitor names kinds."),
    "median_delay": ("Median delay, in steps", "From an event's start to its alarm."),
    "false_alarms": ("False alarms", "Alarms that opened in a quiet step."),
    "excused": ("Excused alarms", "Further or late alarms near an event. Neither found nor false."),
    "quiet_steps": (
        "Quiet steps",
        "After the baseline, outside events and the {grace_steps} steps after their last change.",
    ),
    "false_alarms_per_1000": ("False alarms per 1000 quiet steps", "The budget was {alarm_budget_per_1000:g}."),
    "false_alarms_per_day": ("False alarms per quiet day", ""),
    "quiet_time_in_alarm": ("Quiet time in alarm", "The share of quiet steps with an alarm on."),
    "average_precision": ("Average precision", "1 if the score ranks every event above all quiet stretches."),
    "ms_per_step": ("Time per step, in ms", "The monitor's computing time, learning included."),
}


def score_tables(result: Result) -> Iterator[Table]:
    """A row for each figure that some monitor has, and a column for each monitor."""
    monitors = {name: applicable_figures(result, name) for name in result.summary["monitors"]}
    keys = [key for key in TERMS if any(figures[key] is not None for figures in monitors.values())]
    for first in range(0, len(monitors), MONITORS_PER_TABLE):
        names = list(monitors)[first : first + MONITORS_PER_TABLE]
        rows: list[list[str | Cell]] = [
            [
                Cell(TERMS[key][0], "" if first else TERMS[key][1].format_map(result.summary)),
                *(_text(key, monitors[name]) for name in names),
            ]
            for key in keys
        ]
        yield Table(["", *names], rows, numbers_from=1)


def applicable_figures(result: Result, monitor: str) -> dict:
    """A monitor's figures. It has not failed at what it never tried, or at what the truth does not say."""
    figures = dict(result.summary["monitors"][monitor])
    own = result.detections[result.detections["monitor"] == monitor]
    for key, given, true in (("located", "element", "element"), ("diagnosed", "diagnosis", "kind")):
        if own[given].isna().all() or result.truth[true].isna().all():
            figures[key] = None
    return figures if figures["events"] else figures | {"detected": None}


def _text(key: str, figures: dict) -> str:
    value = figures[key]
    if value is not None and key == "quiet_time_in_alarm":
        return f"{figure_text(100 * value)}%"
    if value is not None and key in ("detected", "located", "diagnosed"):
        return f"{value:,} of {figures['events']:,}"
    return figure_text(value)
