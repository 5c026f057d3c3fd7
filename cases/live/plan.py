"""What the start of a feed shows: its tags, its channels and its clock. `replay`'s own code decides all of it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta, timezone
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from gridsentry.base.limits import check_limit
from gridsentry.cases.live.settings import WatchSettings
from gridsentry.cases.recordings.recording import in_rows, mapped_table
from gridsentry.cases.recordings.resampling import period_of
from gridsentry.cases.recordings.tag_map import Mapped
from gridsentry.cases.tables.clock import Clock, Ticks, nanoseconds
from gridsentry.cases.tables.joining import join_tables
from gridsentry.cases.tables.readings import Part
from gridsentry.cases.tables.table import Table
from gridsentry.cases.tables.times import SECOND

MAX_LATE_STEPS = 1000
# A time this many steps ahead of the last, and this many times the long waits so far, must be confirmed.
REACH_STEPS, REACH_WAITS = 64, 4
# With more of its rows sharing a time, a clock is too coarse to tell a repeated row.
COARSE_SHARE = 0.1

# A feed's own dates or plain numbers, the times at which its readings arrived, or only their order.
ClockKind = Literal["dates", "numbers", "arrival", "none"]


class Head(NamedTuple):
    """The readings so far. In a wide file, each row is a step, whatever its time."""

    part: Part
    by_arrival: bool = False


@dataclass(frozen=True)
class Plan:
    tags: Sequence[str]
    # For each channel: its place among the tags, and what the map says of it.
    channels: Sequence[str]
    columns: Sequence[int]
    gains: Sequence[float]
    offsets: Sequence[float]
    late_steps: Sequence[int]
    # The columns and tags that are known, and not watched.
    left_out: Sequence[str]
    clock: ClockKind
    # Seconds ahead of UTC, for dates that have a zone.
    zone: float | None
    # The usual nanoseconds of a step, and the longest jump of the time that is believed at once.
    period: int
    reach: int
    steps: Literal["rows", "coarse rows", "times", "resampled"]

    @property
    def is_local(self) -> bool:
        """Whether its clock may follow summer time."""
        return self.clock == "dates" and self.zone is None

    def labels(self, ticks: Ticks) -> list[Any]:
        """The times that `Sentry` gets. Those of arrival are too uneven to show missing steps, so they are text."""
        if self.clock == "none":
            return [None] * len(ticks)
        if self.clock == "numbers":
            return Clock(pd.Series(dtype=float)).times(ticks).tolist()
        times = pd.DatetimeIndex(ticks.astype("M8[ns]"))
        if self.zone is not None:
            times = times.tz_localize("UTC").tz_convert(timezone(timedelta(seconds=self.zone)))
        return [time.isoformat(timespec="milliseconds") for time in times] if self.clock == "arrival" else list(times)


def steps_of(head: Head, settings: WatchSettings) -> tuple[Table, int | None]:
    """The readings in steps, and the period at which they were resampled."""
    if head.by_arrival:
        return join_tables([head.part]), None
    return in_rows([head.part], None if settings.resample is None else period_of(settings.resample))


def plan_of(
    head: Head,
    table: Table,
    period: int | None,
    settings: WatchSettings,
    tag_map: Mapping[str, Mapped],
    factors: Collection[str],
) -> tuple[Plan, Table]:
    """The plan for a head in its steps, and the table that a replay of it would watch."""
    watched = mapped_table(table, [head.part], tag_map, factors, settings.ignore)
    place = {name: column for column, name in enumerate(table.names)}
    by_names = {(tag.casefold(), one.channel): one for tag, one in tag_map.items()}
    pairs = [(watched.tags.get(channel, channel), channel) for channel in watched.names]
    maps = [by_names.get((tag.casefold(), channel), Mapped(channel)) for tag, channel in pairs]
    latest = max((abs(one.late_steps) for one in maps), default=0)
    check_limit("`late_steps` for a live feed", latest, MAX_LATE_STEPS, "Set that meter's clock right.")

    time, is_wide = head.part.time, isinstance(head.part, Table)
    waits = np.zeros(0) if time is None else np.diff(nanoseconds(time))
    is_coarse = is_wide and (waits == 0).sum() > COARSE_SHARE * len(waits)
    waits = np.sort(np.append(waits[waits > 0], [] if (waits > 0).any() else SECOND))
    pace = period or int(np.median(waits))
    has_dates = time is not None and time.dtype.kind == "M"
    offset = time.iloc[-1].utcoffset() if time is not None and has_dates else None
    plan = Plan(
        tags=table.names,
        channels=watched.names,
        columns=[place[tag] for tag, _ in pairs],
        gains=[float(one.gain) for one in maps],
        offsets=[float(one.offset) for one in maps],
        late_steps=[one.late_steps for one in maps],
        left_out=[name for name, reason in table.left_out.items() if reason not in ("no values", "no numbers")],
        clock="none" if time is None else "arrival" if head.by_arrival else "dates" if has_dates else "numbers",
        zone=None if offset is None else offset.total_seconds(),
        period=pace,
        reach=max(REACH_STEPS * pace, REACH_WAITS * int(waits[-3:][0])),
        steps="resampled" if period else "coarse rows" if is_coarse else "rows" if is_wide else "times",
    )
    return plan, watched
