"""How many of a recording's rows are its baseline, where that goes by the calendar."""

import logging
import math

import numpy as np
import pandas as pd

from gridsentry.base.errors import InputError
from gridsentry.base.limits import MAX_STEPS
from gridsentry.base.notes import warn
from gridsentry.cases.recordings.resampling import duration_of
from gridsentry.cases.tables.clock import steady_ticks
from gridsentry.cases.tables.times import DAY, SECOND
from gridsentry.results.wording import duration_text
from gridsentry.settings import BASELINE_STEPS, MIN_BASELINE_STEPS, default_baseline_steps

logger = logging.getLogger(__name__)

WEEK = 7 * DAY
# A week of five-minute steps. Faster data are watched for faster events, and get no week unasked.
MOST_DEFAULT_ROWS = 2016
_KINDS_OF_DAY = np.array(["working day"] * 5 + ["Saturday", "Sunday"])


def rows_of_duration(text: str, time: pd.Series | None) -> int:
    """The rows of a baseline such as `14d`. Beyond the last of these times, the rows are taken to come as before."""
    if not (duration := duration_of(text)):
        raise InputError(f"The baseline {text!r} is neither a number of rows nor a duration, such as 500 or 14d.")
    if time is None:
        raise InputError(f"A baseline of {text} needs times, and there is no time column. Give a number of rows.")
    rows = _rows_within(duration, time)
    if rows < MIN_BASELINE_STEPS:
        raise InputError(f"A baseline of {text} has only {rows} rows, and needs {MIN_BASELINE_STEPS}. Make it longer.")
    return rows


def default_rows(time: pd.Series | None, steps: int = MAX_STEPS) -> int:
    """A whole week where that fits, since a weekend's loads would else be news. A live feed has no last step."""
    if time is not None and time.dtype.kind == "M":
        week = _rows_within(WEEK, time)
        if BASELINE_STEPS < week <= min(MOST_DEFAULT_ROWS, steps // 2):
            return week
    return default_baseline_steps(steps)


def warn_of_unseen_days(rows: int, time: pd.Series | None) -> None:
    if time is None or time.dtype.kind != "M" or not DAY <= (span := (time.iloc[rows] - time.iloc[0]).value) < WEEK:
        return
    # Each noon, and so only the days that are mostly there.
    noons = (time - pd.Timedelta(DAY // 2)).dt.normalize()
    days = noons.diff() > pd.Timedelta(0)
    kinds, is_watched = _KINDS_OF_DAY[time[days].dt.dayofweek], np.flatnonzero(days) >= rows
    if unseen := sorted(set(kinds[is_watched]) - set(kinds[~is_watched])):
        warn(
            logger,
            "The baseline of %s has no %s, so the usual loads of such days may be reported as changes. "
            "Give it whole weeks, as with --baseline 14d.",
            *(duration_text(span / SECOND), " and no ".join(unseen)),
        )


def _rows_within(duration: int, time: pd.Series) -> int:
    ticks = steady_ticks(time)[0]
    if (left := ticks[0] + duration - ticks[-1]) <= 0:
        return int(ticks.searchsorted(ticks[0] + duration))
    step = (ticks[-1] - ticks[0]) / max(len(ticks) - 1, 1)
    return len(ticks) - 1 + math.ceil(left / step) if step else BASELINE_STEPS
