"""What the readings themselves show of a detection."""

from functools import cached_property

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Floats
from gridsentry.channels import NameLists, element_of, is_status
from gridsentry.results.places import Places
from gridsentry.results.result import Result

# The rows on either side of an alarm's start in which its jump is sought, and those before, which show the usual.
ONSET_ROWS, USUAL_ROWS = 3, 200
# A jump of this many times a channel's usual move shows at a glance.
CLEAR_JUMP = 5
# A group of elements may have thousands of members.
MAX_NAMES = 40
# A move below this share of the reading is rounding error.
ROUNDING = 1e-9


class Evidence:
    def __init__(self, result: Result) -> None:
        readings, self._factors = result.measurements, set(result.summary["factors"])
        self._steps, self._values = readings.index.to_numpy(), readings.to_numpy(float)
        self._columns = {name: column for column, name in enumerate(readings)}
        self._lists, self.places = NameLists(self._columns), Places(result.tables)

    @cached_property
    def meters(self) -> list[str]:
        return [name for name in self._columns if name not in self._factors and not is_status(name)]

    def blamed(self, channels: str | None, element: str | None) -> list[str]:
        """The channels that a detection names, the most suspect first."""
        named = [*self._lists.split(channels), *self._lists.split(element)[:MAX_NAMES]]
        return [name for name in dict.fromkeys(named) if name in self._columns]

    def meters_near(self, element: str | None) -> list[str]:
        """Those at or next to the elements that a detection names; all, if it names none."""
        names = self._lists.split(element)[:MAX_NAMES]
        near = {other for name in names for other in (element_of(name), *self.places.neighbours(name))}
        return [meter for meter in self.meters if element_of(meter) in near] if names else self.meters

    def jumps(self, step: int, channels: list[str]) -> pd.Series:
        """Each channel's largest move around a step, over the root mean square of its moves before.

        A median would not do: a meter with a deadband mostly stands still.
        """
        first, stop = self._onset(step)
        values = self._read(max(0, first - USUAL_ROWS), stop, channels)
        usual, onset = np.split(np.abs(np.diff(values, axis=0)), [min(first, USUAL_ROWS)])
        spread = np.sqrt(np.nansum(usual**2, axis=0) / np.isfinite(usual).sum(axis=0).clip(min=1))
        floor = ROUNDING * np.fmax.reduce(np.abs(values), initial=1e-3)
        return pd.Series(np.fmax.reduce(onset, initial=0) / np.fmax(spread, floor), channels)

    def around(self, step: int, channels: list[str]) -> Floats:
        """The readings from just before a step until just after; no rows if the step is no longer held."""
        return self._read(*self._onset(step), channels)

    def start_of_loss(self, step: int, channels: list[str]) -> int:
        """The first step of the run up to `step` in which none of these meters brought anything new."""
        row = int(self._steps.searchsorted(step))
        if not channels or row == len(self._steps) or self._steps[row] != step:
            return step
        first = max(0, row - USUAL_ROWS)
        held = pd.DataFrame(self._read(first, row + 1, channels)).ffill()
        news = np.flatnonzero((held.notna() & (held != held.shift())).any(axis=1))
        return int(self._steps[min(first + news.max(initial=0) + 1, row)])

    def _read(self, first: int, stop: int, channels: list[str]) -> Floats:
        return self._values[first:stop, [self._columns[name] for name in channels]]

    def _onset(self, step: int) -> tuple[int, int]:
        if not len(self._steps) or step < self._steps[0]:
            return 0, 0
        row = int(self._steps.searchsorted(step))
        return max(0, row - ONSET_ROWS - 1), row + ONSET_ROWS
