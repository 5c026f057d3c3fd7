"""Where a regular clock has no rows. The monitors saw nothing there, so the user must be told when that was."""

import numpy as np
import pandas as pd

from gridsentry.cases.tables.clock import is_local, nanoseconds, skips_an_hour, steady_ticks
from gridsentry.cases.tables.times import SECOND
from gridsentry.results.wording import duration_text, moment_text

# A wait of this many usual steps is a hole. The longest so many are named.
LEAST_STEPS, NAMED_HOLES = 1.5, 5


def describe_holes(time: pd.Series | None) -> list[str]:
    """For times in their order."""
    if time is None or len(time) < 3 or not (step := int(np.median(waits := np.diff(steady_ticks(time)[0])))):
        return []
    rows, ticks, notes = np.flatnonzero(waits > LEAST_STEPS * step), nanoseconds(time), []
    if is_local(time):
        forward = [row for row in rows.tolist() if skips_an_hour(int(ticks[row]), int(ticks[row + 1]), step)]
        notes = [f"Summer time begins after {moment_text(time.iloc[row])}, and skips an hour." for row in forward]
        rows = np.setdiff1d(rows, forward)
    longest = np.sort(rows[np.argsort(-waits[rows], kind="stable")[:NAMED_HOLES]])
    texts = [f"{duration_text((waits[row] - step) / SECOND)} after {moment_text(time.iloc[row])}" for row in longest]
    if len(rows) > NAMED_HOLES:
        texts.append(f"and {len(rows) - NAMED_HOLES:,} more, none longer")
    return notes + [f"No rows, so nothing was watched, for {'; '.join(texts)}."] * bool(texts)
