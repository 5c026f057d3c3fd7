"""Gaps: filling them with the last reading, and looking across them."""

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Flags, Floats, Integers


def fill_gaps(rows: Floats) -> Floats:
    """Hold each column's last reading; take its first one before that, and zero if it has none."""
    return pd.DataFrame(rows).ffill().bfill().fillna(0.0).to_numpy() if np.isnan(rows).any() else rows


class GapFiller:
    """`fill_gaps` for a stream.

    Without `revive`, a channel that was silent throughout the baseline stays at zero: its first reading would
    look like an enormous step.
    """

    def __init__(self, revive: bool) -> None:
        self._revive = revive

    def fit(self, baseline: Floats) -> Floats:
        filled = fill_gaps(baseline)
        self._last = filled[-1].copy()
        self._known = self._revive | ~np.isnan(baseline).all(axis=0)
        self._all_known = bool(self._known.all())
        return filled

    def next(self, values: Floats, complete: bool = False) -> Floats:
        """`complete` promises that no value is missing."""
        if complete and self._all_known:
            self._last[:] = values
            return values
        np.copyto(self._last, values, where=self._known & ~np.isnan(values))
        return self._last.copy()


def moves_of(rows: Floats) -> Floats:
    """Each reading less the one before it, however long ago that was; NaN where there is none."""
    before = pd.DataFrame(rows).ffill().to_numpy() if np.isnan(rows).any() else rows
    return rows[1:] - before[:-1]


def spans(flags: Flags) -> Integers:
    """The start and the stop of each stretch of true values, as rows."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
