"""Sub-areas: groups of channels that each have their own ring."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np

from gridsentry.base.arrays import Floats, Integers
from gridsentry.base.errors import InputError
from gridsentry.channels import select_channels

# One channel is always perfectly correlated with itself, and two or three say little more. An area of fewer
# channels than this gets delayed copies of them as further rows, up to `DELAYED_ROWS` in all.
FEW_CHANNELS = 4
DELAYED_ROWS = 8


@dataclass(frozen=True, eq=False)
class Area:
    """`columns` are its channels' places among the meters. Each gives `copies` rows, a step apart."""

    name: str
    columns: Integers
    copies: int

    @property
    def rows(self) -> int:
        return len(self.columns) * self.copies

    def matrix(self, window: Floats) -> Floats:
        """Its status matrix, from a window of all the meters."""
        return delayed(window if len(window) == len(self.columns) else window[self.columns], self.copies)


def delayed(window: Floats, copies: int) -> Floats:
    """The rows, and under them the same rows one step earlier, and so on."""
    steps = window.shape[1]
    if copies == 1:
        return window
    return np.vstack([window[:, copies - 1 - delay : steps - delay] for delay in range(copies)])


def split_areas(meters: Sequence[str], window_steps: int, chosen: Mapping[str, Sequence[str]] | None) -> list[Area]:
    """The user's areas and one for the rest, each cut up further if it has more channels than window steps."""
    column = {name: number for number, name in enumerate(meters)}
    groups = {}
    for name, patterns in (chosen or {}).items():
        if isinstance(patterns, str) or not patterns:
            raise InputError(f"The area {name!r} must be a list of channels or patterns, not {patterns!r}.")
        groups[name] = sorted(column[channel] for channel in select_channels(patterns, meters))
    if rest := sorted(set(column.values()).difference(*groups.values())):
        groups.setdefault("rest" if groups else "all", []).extend(rest)
    areas = []
    for name, columns in groups.items():
        # Parts have the paper's shape, half as many rows as steps.
        count = ceil(len(columns) / (window_steps // 2)) if len(columns) > window_steps else 1
        for number, part in enumerate(np.array_split(np.sort(columns), count), 1):
            copies = min(DELAYED_ROWS, window_steps // 4) // len(part) if len(part) < FEW_CHANNELS else 1
            areas.append(Area(f"{name}-{number}" if count > 1 else name, part, max(copies, 1)))
    return areas
