"""A steady clock for times that may repeat an hour when summer time ends."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gridsentry.base.errors import InputError
from gridsentry.cases.tables.times import DAY, EPOCH, SECOND

Ticks = NDArray[np.int64]

HOUR = 3600 * SECOND
# The repeated readings must cover most of an hour; the last hour in which clocks are changed.
_LEAST_REPEATED = HOUR * 3 // 4
LAST_NIGHT_HOUR = 3
# The months in which summer time begins, on a Sunday, north and south of the equator.
_SPRING_MONTHS, _SUNDAY = (3, 9, 10), 6
# Plain numbers count as seconds, and must fit in 64 bits as nanoseconds.
_MAX_SECONDS = 4e9


@dataclass(frozen=True, eq=False)
class Clock:
    """Turns ticks, which are nanoseconds that never run back, into times like those they came from."""

    like: pd.Series
    # The first time of each repeated hour.
    changes: tuple[int, ...] = ()

    def times(self, ticks: Ticks) -> pd.Series:
        for change in self.changes:
            ticks = np.where(ticks >= change + HOUR, ticks - HOUR, ticks)
        if self.like.dtype.kind == "M":
            times = pd.Series(pd.to_datetime(ticks, utc=True).tz_convert(self.like.dt.tz))
        else:
            times = pd.Series(ticks / SECOND if (ticks % SECOND).any() else ticks // SECOND)
        times.name, times.attrs = self.like.name, self.like.attrs
        return times

    def notes(self) -> list[str]:
        return [f"The hour from {pd.Timestamp(change)} comes twice, and both are kept." for change in self.changes]


def nanoseconds(time: pd.Series) -> Ticks:
    if time.dtype.kind == "M":
        return pd.DatetimeIndex(time).asi8
    if time.abs().max() > _MAX_SECONDS:
        raise InputError(
            f"The times in {time.name!r} are neither dates nor seconds: one is {time.abs().max()}. "
            "Correct them, or put their unit in the column's name, as in 'time [ms]'."
        )
    return (time.to_numpy(dtype=float) * SECOND).round().astype(np.int64)


def is_local(time: pd.Series) -> bool:
    """Whether these are dates on a clock without a zone, which may follow summer time."""
    return time.dtype == "datetime64[ns]" and not time.attrs.get(EPOCH)


def skips_an_hour(before: int, after: int, period: int) -> bool:
    """Whether a local clock that shows these two times in a row has only been put forward for summer time."""
    skipped, slack = after // HOUR * HOUR - HOUR, period + HOUR // 4
    if not (period < HOUR <= after - before and skipped - slack <= before <= skipped and after % HOUR <= slack):
        return False
    start = pd.Timestamp(skipped)
    return start.month in _SPRING_MONTHS and start.dayofweek == _SUNDAY and start.hour <= LAST_NIGHT_HOUR


def runs_backwards(time: pd.Series) -> bool:
    steps = np.diff(nanoseconds(time))
    return bool(np.count_nonzero(steps < 0) > np.count_nonzero(steps > 0))


def steady_ticks(time: pd.Series, series: NDArray[np.integer] | None = None) -> tuple[Ticks, Clock]:
    """The ticks of rows in the order of their recording. `series` tells interleaved tags or files apart."""
    wall = nanoseconds(time)
    if time.dtype != "datetime64[ns]" or (wall[1:] > wall[:-1]).all():
        return wall, Clock(time[:0])
    series = np.zeros(len(wall), dtype=np.int8) if series is None else series
    order = np.argsort(series, kind="stable")
    grouped, group = wall[order], series[order]
    same_series = np.append(False, group[1:] == group[:-1])
    if ((grouped[1:] > grouped[:-1]) | ~same_series[1:]).all():
        return wall, Clock(time[:0])
    latest = np.roll(pd.Series(grouped).groupby(group).cummax().to_numpy(), 1)
    again = np.flatnonzero(same_series & (grouped <= latest))
    steps = (grouped - latest)[same_series]
    if not len(again) or steps.min() <= -HOUR or steps.max() <= 0:
        return wall, Clock(time[:0])

    period = int(np.median(steps[steps > 0]))
    ticks, changes = wall.copy(), []
    for _, positions in pd.Series(again).groupby(grouped[again] // DAY):
        rows = positions.to_numpy()
        if _is_repeated_hour(grouped[rows], group[rows], period):
            # Clocks change on the hour, unless readings are stamped with the end of their period.
            change = int(grouped[rows].min())
            if change // HOUR == grouped[rows].max() // HOUR:
                change -= change % HOUR
            later = wall >= change + HOUR
            later[order[rows]] = True
            # An irregular clock may end its second pass a little later than its first.
            for last in rows[np.append(np.diff(group[rows]) != 0, True)]:
                later[order[last : np.searchsorted(group, group[last], side="right")]] = True
            ticks[later] += HOUR
            changes.append(change)
    return _by_position(wall, len(changes), ticks), Clock(time[:0], tuple(changes))


def _by_position(wall: Ticks, changes: int, by_series: Ticks) -> Ticks:
    """Rows that are in time order show the pass also for a tag that reports in only one of the two."""
    jumps = np.diff(wall, prepend=wall[0])
    back = jumps < -HOUR // 4
    return wall + HOUR * back.cumsum() if back.sum() == changes > 0 and jumps.min() > -HOUR else by_series


def _is_repeated_hour(repeated: Ticks, series: NDArray[np.integer], period: int) -> bool:
    span = int(np.ptp(repeated))
    in_order = ((np.diff(repeated) > 0) | (np.diff(series) != 0)).all()
    at_night = repeated.min() % DAY // HOUR <= LAST_NIGHT_HOUR
    return bool(in_order and period <= HOUR and _LEAST_REPEATED - period <= span < HOUR and (span or at_night))
