"""Steps, times and delays as the report writes them."""

import pandas as pd

from gridsentry.base.wording import counted, figure_text
from gridsentry.results.result import Result

MINUTE, HOUR, DAY = 60, 3600, 86_400


def duration_text(seconds: float) -> str:
    """Such as "8.33 ms", "15 min" and "3 days 11 h"."""
    if round(seconds) < MINUTE:
        return f"{figure_text(seconds)} s" if seconds >= 1 else f"{figure_text(1000 * seconds)} ms"
    if round(seconds) < HOUR:
        minutes, rest = divmod(round(seconds), 60)
        return f"{minutes} min" + f" {rest} s" * bool(rest)
    if round(seconds / MINUTE) * MINUTE < DAY:
        hours, rest = divmod(round(seconds / MINUTE), 60)
        return f"{hours} h" + f" {rest} min" * bool(rest)
    days, rest = divmod(round(seconds / HOUR), 24)
    return counted(days, "day") + f" {rest} h" * bool(rest)


def steps_text(result: Result, steps: float) -> str:
    """A number of steps, and how long they last where that is known."""
    seconds = result.summary["step_seconds"]
    return counted(steps, "step") + (f" ({duration_text(steps * seconds)})" if steps and seconds else "")


def delay_text(result: Result, delay: float) -> str:
    """A delay is negative where the truth's tolerance lets an alarm precede the logged start."""
    if delay == 0:
        return "at once"
    return (
        f"after {steps_text(result, delay)}" if delay > 0 else f"{steps_text(result, -delay)} before its logged start"
    )


def moment_text(moment: object) -> str:
    """A step's time or label, without trailing zeros; empty where it has none."""
    if pd.isna(moment):
        return ""
    if not isinstance(moment, pd.Timestamp):
        return str(moment)
    precision = "milliseconds" if moment.microsecond else "seconds" if moment.second else "minutes"
    return moment.isoformat(" ", precision)
