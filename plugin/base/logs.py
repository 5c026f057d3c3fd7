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

    def __init__(self, seen: range = range(0)) -> None:
        self._runs = [seen] if seen else []
        self._count = len(seen)

    @classmethod
    def of_runs(cls, runs: Integers) -> "StepRecord":
        record = cls()
        record._runs = [range(*run) for run in runs.tolist()]
        record._count = sum(map(len, record._runs))
        return record

    @property
    def runs(self) -> Integers:
        """A row of start, stop and stride for each."""
        return np.array([(run.start, run.stop, run.step) for run in self._runs], np.int64).reshape(-1, 3)

    def __len__(self) -> int:
        return self._count

    @property
    def last(self) -> int:
        return self._runs[-1][-1]

    def add(self, step: int) -> None:
        """Record a step that is later than all before it."""
        run = self._runs[-1] if self._runs else None
        if run is not None and (len(run) == 1 or step - run[-1] == run.step):
            self._runs[-1] = range(run.start, step + 1, step - run[-1])
        else:
            self._runs.append(range(step, step + 1))
        self._count += 1

    def extend(self, steps: range) -> None:
        """Record evenly spaced steps that are later than all before them."""
        for step in steps[:3]:
            self.add(step)
        if len(steps) > 3:
            self._runs[-1] = range(self._runs[-1].start, steps[-1] + 1, steps.step)
            self._count += len(steps) - 3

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
