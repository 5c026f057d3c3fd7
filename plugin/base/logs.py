"""Per-step logs, held in arrays and optionally bounded."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from gridsentry.base.arrays import Integers

# Logs grow by blocks of rows, so that nothing is copied until they are read.
BLOCK_ROWS = 256


class StepLog:
    """A value or a row of values for each step seen. With `keep`, only that many latest rows are sure to stay."""

    def __init__(
        self,
        shape: tuple[int, ...] = (),
        keep: int | None = None,
        dtype: DTypeLike = float,
        blank: Any = np.nan,
    ) -> None:
        self._shape, self._keep, self._dtype, self._blank = shape, keep, dtype, blank
        self._blocks: dict[int, NDArray] = {}

    def write(self, row: int, value: Any) -> None:
        number, offset = divmod(row, BLOCK_ROWS)
        block = self._blocks.get(number)
        (self._block(number) if block is None else block)[offset] = value

    def write_rows(self, row: int, values: NDArray) -> None:
        while len(values):
            number, offset = divmod(row, BLOCK_ROWS)
            part, values = values[: BLOCK_ROWS - offset], values[BLOCK_ROWS - offset :]
            self._block(number)[offset : offset + len(part)] = part
            row += len(part)

    def _block(self, number: int) -> NDArray:
        block = self._blocks.get(number)
        if block is None:
            block = self._blocks[number] = self._blank_rows(BLOCK_ROWS)
            if self._keep is not None:
                oldest = (number * BLOCK_ROWS - self._keep) // BLOCK_ROWS
                self._blocks = {kept: rows for kept, rows in self._blocks.items() if kept >= oldest}
        return block

    def read(self, rows: range) -> NDArray:
        """Return a copy of these rows; one that was never written is blank."""
        values = self._blank_rows(len(rows))
        for number, block in self._blocks.items():
            first = number * BLOCK_ROWS
            start, stop = max(first, rows.start), min(first + BLOCK_ROWS, rows.stop)
            if start < stop:
                values[start - rows.start : stop - rows.start] = block[start - first : stop - first]
        return values

    def _blank_rows(self, count: int) -> NDArray:
        return np.full((count, *self._shape), self._blank, self._dtype)


class StepRecord:
    """Every step number seen, as evenly spaced runs: a regular feed takes one, however long it is."""

    def __init__(self, *runs: range) -> None:
        *self._closed, latest = [run for run in runs if run] or [range(0)]
        # The latest run is held in plain numbers, since it grows at every step.
        self._start, self._stride, self.last = latest.start, latest.step, latest[-1] if latest else -1
        self.count = sum(map(len, runs))

    @classmethod
    def of_runs(cls, runs: Integers) -> "StepRecord":
        return cls(*(range(*run) for run in runs.tolist()))

    @property
    def _runs(self) -> list[range]:
        return [*self._closed, range(self._start, self.last + 1, self._stride)] if self.count else []

    @property
    def runs(self) -> Integers:
        """A row of start, stop and stride for each."""
        return np.array([(run.start, run.stop, run.step) for run in self._runs], np.int64).reshape(-1, 3)

    def __len__(self) -> int:
        return self.count

    def add(self, step: int) -> None:
        """Record a step that is later than all before it."""
        if not self.count:
            self._start = step
        elif self._start == self.last:
            self._stride = step - self.last
        elif step - self.last != self._stride:
            self._closed.append(range(self._start, self.last + 1, self._stride))
            self._start, self._stride = step, 1
        self.last = step
        self.count += 1

    def extend(self, steps: range) -> None:
        """Record evenly spaced steps that are later than all before them."""
        for step in steps[:3]:
            self.add(step)
        if len(steps) > 3:
            self.last = steps[-1]
            self.count += len(steps) - 3

    def latest(self, count: int) -> Integers:
        """The last `count` steps."""
        parts = []
        for run in reversed(self._runs):
            if count <= 0:
                break
            part = run[-count:]
            parts.append(np.arange(part.start, part.stop, part.step))
            count -= len(part)
        return np.concatenate([np.zeros(0, np.int64), *reversed(parts)])

    def rows_before(self, steps: ArrayLike) -> Integers:
        """For each step number, how many earlier steps were seen: its row, if it was seen itself."""
        steps = np.asarray(steps, np.int64)
        if not self._runs:
            return np.zeros_like(steps)
        starts, strides, lengths = np.array([(run.start, run.step, len(run)) for run in self._runs]).T
        run = np.maximum(np.searchsorted(starts, steps, side="right") - 1, 0)
        within = np.clip(-((starts[run] - steps) // strides[run]), 0, lengths[run])
        return (np.cumsum(lengths) - lengths)[run] + within
