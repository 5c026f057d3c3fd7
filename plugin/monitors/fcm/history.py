"""The accepted readings that the model is fitted on."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gridsentry.base.arrays import Flags, Floats, Integers

# Up to this many missing steps in a row are bridged; a longer gap may hide a jump.
BRIDGED_STEPS = 3
# The fewest rows from which every stage can be fitted.
LEAST_ROWS = 5


@dataclass(frozen=True)
class Samples:
    """A row per step, with NaN for what is missing. Steps count from the first of the baseline."""

    steps: Integers
    readings: Floats
    # The rows that follow a jump or a break, and those that follow a break.
    seams: Flags
    after_break: Flags


class Row(NamedTuple):
    """A jump is normal operation. A break is not: it is a change that raised an alarm, or a gap."""

    reading: Floats
    jumped: bool = False
    broken: bool = False


class History:
    def __init__(self, baseline: Floats, after_gap: Flags) -> None:
        self.baseline_steps = len(baseline)
        read = np.flatnonzero(~np.isnan(baseline).all(axis=1))
        # With next to nothing read, the empty rows stand in: no channel is judged until it is known.
        steps = read.tolist() if len(read) >= LEAST_ROWS else range(len(baseline))
        self._rows = {step: Row(baseline[step], broken=bool(after_gap[step])) for step in steps}

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, step: int, row: Row) -> None:
        self._rows[step] = row

    def break_at(self, step: int) -> None:
        if step in self._rows:
            self._rows[step] = self._rows[step]._replace(broken=True)

    def drop_since(self, first: int) -> None:
        self._rows = {step: row for step, row in self._rows.items() if step < first}

    def forget(self, keep_latest: int, keep_steps: set[int]) -> None:
        kept = keep_steps.union(list(self._rows)[-keep_latest:])
        self._rows = {step: row for step, row in self._rows.items() if step in kept}

    def samples(self) -> Samples:
        steps, (stored, jumped, marked) = np.array(list(self._rows)), zip(*self._rows.values(), strict=True)
        strides = np.diff(steps, prepend=steps[0] - 1)
        broken = strides > BRIDGED_STEPS + 1
        rows = np.where(broken, 1, strides).cumsum() - 1
        readings = np.full((rows[-1] + 1, len(stored[0])), np.nan)
        readings[rows] = stored
        seams, after_break = np.zeros((2, len(readings)), bool)
        seams[rows], after_break[rows] = broken | marked | jumped, broken | marked
        every_row = np.arange(len(readings))
        next_stored = np.searchsorted(rows, every_row)
        return Samples(steps[next_stored] - rows[next_stored] + every_row, readings, seams, after_break)
