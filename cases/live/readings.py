"""Readings on their way to a step, and their form in a saved state."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gridsentry.base.arrays import Floats, Integers
from gridsentry.cases.tables.clock import Ticks
from gridsentry.state.folder import Blocks

LATE, REPEATED = "late readings", "repeated readings"
# A clock's jumps are remembered for the steps that still wait, which are never so many jumps old.
REMEMBERED_JUMPS = 64


class Reading(NamedTuple):
    """The `values` of some tags, by their places in the plan, at one time."""

    tick: int
    columns: Integers
    values: Floats


# A step's time, and a value for each tag.
Row = tuple[int, Floats]


class Shifts:
    """What is added to a clock's times so that they move on steadily, and can be taken off again."""

    def __init__(self, saved: Iterable[Sequence[int]] = ((0, 0),)) -> None:
        # The shifted tick from which each total holds.
        self.totals = [(int(start), int(total)) for start, total in saved]
        self.now = self.totals[-1][1]

    def add(self, start: int, shift: int) -> None:
        self.now += shift
        self.totals = [*self.totals[-REMEMBERED_JUMPS:], (start, self.now)]

    def undone(self, ticks: Ticks) -> Ticks:
        starts, totals = np.array(self.totals, np.int64).T
        return ticks - totals[starts[1:].searchsorted(ticks, side="right")]


def packed(readings: Sequence[Reading]) -> dict[str, Any]:
    return {
        "ticks": Blocks(np.array([one.tick for one in readings], np.int64)),
        "sizes": Blocks(np.array([len(one.columns) for one in readings], np.int32)),
        "columns": Blocks(np.concatenate([np.zeros(0, np.int32), *(one.columns for one in readings)], dtype=np.int32)),
        "values": Blocks(np.concatenate([np.zeros(0), *(one.values for one in readings)])),
    }


def unpacked(saved: Mapping[str, Any]) -> Iterator[Reading]:
    ends = saved["sizes"].cumsum().tolist()
    for tick, start, end in zip(saved["ticks"].tolist(), [0, *ends], ends, strict=False):
        yield Reading(tick, saved["columns"][start:end], saved["values"][start:end])
