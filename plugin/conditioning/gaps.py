"""Filling gaps with the last reading."""

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Floats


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
        return filled

    def next(self, values: Floats) -> Floats:
        np.copyto(self._last, values, where=self._known & ~np.isnan(values))
        return self._last.copy()
