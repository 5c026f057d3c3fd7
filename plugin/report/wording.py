"""Steps, times and delays as the report writes them."""

import pandas as pd

from gridsentry.base.wording import counted, figure_text
from gridsentry.results.result import Result

_DURATIONS = (("days", 86_400, 2), ("h", 3600, 2), ("min", 60, 1), ("s", 1, 1))


def duration_text(seconds: float) -> str:
    """Such as "15 min" or "3.47 days"."""
    for unit, length, least in _DURATIONS:
        if seconds >= least * length:
            return f"{figure_text(seconds / length)} {unit}"
    return f"{figure_text(1000 * seconds)} ms"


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
