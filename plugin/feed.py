"""What one monitor is shown: its columns of each sample, tidied as far as it asks."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Floats
from gridsentry.conditioning.conditioner import Conditioner, Sample
from gridsentry.conditioning.gaps import GapFiller, spans
from gridsentry.normal.forecaster import Forecaster
from gridsentry.protocol import SKIPPED, Context, Monitor
from gridsentry.settings import MIN_BASELINE_STEPS

# A silence of the whole feed that is longer than this is cut out of a baseline without gaps.
FILLED_STEPS = 3


class Feed:
    """`held` names the run's factors and statuses, in the order of a sample's, and `statuses` the latter.

    Its `forecaster` takes known operations out of the readings, and serves the tracker of changes.
    """

    def __init__(self, monitor: Monitor, context: Context, held: Sequence[str], statuses: Sequence[str]) -> None:
        column = {name: number for number, name in enumerate(held)}
        self._monitor, self._context = monitor, context
        self._shown = np.array([column[name] for name in (*context.factors, *context.statuses)], int)
        self._statuses = np.array([column[name] for name in statuses], int)
        self._status_names = statuses
        self._hides_operations = len(statuses) > len(context.statuses)
        self._gaps = None if getattr(monitor, "reads_gaps", False) else GapFiller(revive=False)
        self._jumped, self._skipped = (getattr(monitor, hook, None) for hook in ("jumped", "skip_steps"))
        self.forecaster: Forecaster | None = None
        self._own = self._cleans = False
        self._parts: tuple[Floats | None, Floats | None] = None, None

    def baseline(self, conditioned: Conditioner, steps: pd.Index) -> pd.DataFrame:
        meters = conditioned.meters
        if self._hides_operations:
            meters = meters - self._new_forecaster(conditioned)
        if self._gaps:
            meters = self._gaps.fit(meters)
        rows = np.hstack([meters, conditioned.held[:, self._shown]])
        frame = pd.DataFrame(rows, steps, list(self._context.channels))
        frame.attrs[SKIPPED] = {int(row): int(conditioned.skipped[row]) for row in np.flatnonzero(conditioned.skipped)}
        return (
            frame
            if not self._gaps or hasattr(self._monitor, "baseline_series")
            else _without_silence(frame, conditioned)
        )

    def follow_changes(self, conditioned: Conditioner) -> Forecaster:
        """After the monitor's fit: the forecaster for its tracker, which is the monitor's own if it has one."""
        if isinstance(own := getattr(self._monitor, "forecaster", None), Forecaster):
            self.forecaster, self._own, self._hides_operations = own, True, False
        elif self.forecaster is None:
            self._new_forecaster(conditioned)
        assert self.forecaster
        self._told = self.forecaster.jumps
        return self.forecaster

    def take_out_changes(self) -> None:
        self._cleans = True

    def next(self, sample: Sample) -> Floats:
        if sample.skipped and self._skipped:
            self._skipped(sample.skipped)
        if forecaster := self.forecaster:
            if sample.skipped:
                forecaster.skip(sample.skipped)
            if not self._own:
                forecaster.advance(sample.meters, sample.held[self._statuses] if len(self._statuses) else sample.held)
                if self._jumped and forecaster.excused:
                    self._tell(forecaster.filter.jump.age - 1)
        meters = sample.meters
        if forecaster and self._cleans:
            if forecaster.offset is not self._parts[0] or forecaster.changes is not self._parts[1]:
                self._parts, self._offset = (
                    (forecaster.offset, forecaster.changes),
                    forecaster.offset + forecaster.changes,
                )
            meters = meters - self._offset
        elif forecaster and self._hides_operations:
            meters = meters - forecaster.operations.offset
        if self._gaps:
            meters = self._gaps.next(meters, sample.complete)
        if len(self._shown):
            return np.concatenate([meters, sample.held[self._shown]])
        # A monitor may write in what it gets, and the next one must not see that.
        return meters.copy() if meters is sample.meters else meters

    def tell_jumps(self) -> None:
        """After the verdict on a step."""
        forecaster = self.forecaster
        if self._jumped and forecaster and forecaster.jumps is not self._told:
            age = forecaster.filter.jump.age
            self._tell(age)

    def _tell(self, steps: int) -> None:
        assert self.forecaster and self._jumped
        jump, self._told = self.forecaster.jumps - self._told, self.forecaster.jumps
        self._jumped(jump, steps)

    def _new_forecaster(self, conditioned: Conditioner) -> Floats:
        """Fit one, and return what known operations have added to each row of the baseline."""
        context, statuses = self._context, conditioned.held[:, self._statuses]
        self.forecaster = forecaster = Forecaster(
            conditioned.meters,
            statuses,
            conditioned.skipped,
            context.meters,
            self._status_names,
            context.noise,
            stated=context.operations,
        )
        offsets = np.zeros(conditioned.meters.shape)
        for row in forecaster.walk_forward():
            offsets[row] = forecaster.offset
        return offsets


def _without_silence(baseline: pd.DataFrame, conditioned: Conditioner) -> pd.DataFrame:
    """One reading, repeated for many steps, would pass for a grid without noise."""
    kept = np.ones(len(baseline), bool)
    for start, stop in spans(np.all(np.isnan(conditioned.meters), axis=1)):
        kept[start:stop] = stop - start <= FILLED_STEPS
    if kept.all() or kept.sum() < MIN_BASELINE_STEPS:
        return baseline
    return pd.DataFrame(baseline.to_numpy()[kept], baseline.index[kept], baseline.columns)
