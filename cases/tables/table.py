"""A table of numbers in time order, with an account of how it was read."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Flags
from gridsentry.results.places import Unit

# A wide file may leave out thousands of columns for one reason.
NAMES_LISTED = 8


@dataclass(frozen=True, eq=False)
class Table:
    """`values` has a float column per channel and a row per step, from 0, with NaN for gaps."""

    source: str
    values: pd.DataFrame
    # Timestamps, or plain numbers where the file has no dates (times of day become seconds).
    time: pd.Series | None = None
    # The reason for leaving out each column that is not in `values`.
    left_out: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    # For a column that has any, the gaps in which a reading arrived and was marked as bad.
    bad: dict[str, Flags] = field(default_factory=dict)
    # The name in the file of each column that a map has renamed.
    tags: dict[str, str] = field(default_factory=dict)
    # The unit in the file of each column that states one.
    units: dict[str, Unit] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return list(self.values.columns)

    def describe(self) -> list[str]:
        """Say what was read, a sentence a line."""
        rows, channels = self.values.shape
        gaps = sum(np.count_nonzero(np.isnan(column)) for column in self.values.to_numpy().T)
        lines = [f"Read {self.source}: {rows:,} rows, {channels:,} channels, {gaps:,} gaps."]
        if self.time is None:
            lines.append("No time column: each row is a step.")
        else:
            lines.append(f"Time column {self.time.name!r}: {self.time.iloc[0]} to {self.time.iloc[-1]}.")
        return [*lines, *describe_left_out(self.left_out), *self.notes]


def describe_left_out(left_out: dict[str, str]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for name, reason in left_out.items():
        by_reason.setdefault(reason, []).append(name)
    return [f"Left out, {reason}: {listed(names)}." for reason, names in by_reason.items()]


def listed(names: list[str]) -> str:
    more = len(names) - NAMES_LISTED
    return ", ".join(map(repr, names[:NAMES_LISTED])) + (f" and {more:,} more" if more > 0 else "")
