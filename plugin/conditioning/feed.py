"""The stream of one monitor: its columns, tidied as far as it asks."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import binary_dilation

from gridsentry.base.arrays import Floats
from gridsentry.conditioning.angles import AngleUnwrapper
from gridsentry.conditioning.gaps import GapFiller
from gridsentry.conditioning.operations import KnownOperations
from gridsentry.conditioning.outliers import replace_outliers
from gridsentry.conditioning.round_off import RoundOff
from gridsentry.protocol import Context


class Feed:
    """Picks `context.channels` out of a run's readings. Factors and statuses are held between their samples."""

    def __init__(
        self, channels: Sequence[str], context: Context, hidden_statuses: Sequence[str], keep_gaps: bool
    ) -> None:
        column = {name: number for number, name in enumerate(channels)}
        self._meters = np.array([column[name] for name in context.meters], int)
        self._held = np.array([column[name] for name in (*context.factors, *context.statuses, *hidden_statuses)], int)
        self._shown = len(context.factors) + len(context.statuses)
        self._statuses = slice(len(context.factors), self._shown)
        self._angles = AngleUnwrapper(context.meters)
        self._holder = GapFiller(revive=True)
        self._operations = KnownOperations() if hidden_statuses else None
        self._gaps = None if keep_gaps else GapFiller(revive=False)
        self._round_off = RoundOff(context.meters)

    def fit(self, baseline: Floats) -> Floats:
        meters = self._angles.fit(baseline[:, self._meters])
        held = self._holder.fit(baseline[:, self._held])
        if self._operations:
            meters = self._operations.fit(meters, held[:, self._shown :])
        # Readings next to a shown operation are no outliers, however short it was.
        operated = np.diff(held[:, self._statuses], axis=0, prepend=held[:1, self._statuses]).any(axis=1)
        meters = np.where(binary_dilation(operated)[:, None], meters, replace_outliers(meters))
        if self._gaps:
            meters = self._gaps.fit(meters)
            self._round_off.fit(meters)
        return np.hstack([meters, held[:, : self._shown]])

    def next(self, readings: Floats) -> Floats:
        meters = self._angles.next(readings[self._meters])
        if len(self._held):
            held = self._holder.next(readings[self._held])
        if self._operations:
            meters = self._operations.next(meters, held[self._shown :])
        if self._gaps:
            meters = self._round_off.next(self._gaps.next(meters))
        return np.concatenate([meters, held[: self._shown]]) if self._shown else meters
