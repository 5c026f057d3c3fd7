"""Random series with a stream for each channel, so that a meter errs alike in every set of meters that holds it."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gridsentry.base.arrays import Flags, Floats
from gridsentry.base.seeds import random_stream

# Each channel draws for this many steps at once, however many are taken.
CHUNK_STEPS = 250


class Draws:
    """An endless table of steps by channels. Channels that are not `chosen` hold zeros."""

    def __init__(self, seed: int, purpose: str, channels: Sequence[str], chosen: Flags, dtype: DTypeLike) -> None:
        columns = np.flatnonzero(chosen).tolist()
        self._streams = [(column, random_stream(seed, purpose, channels[column])) for column in columns]
        self._chunk = np.zeros((len(channels), CHUNK_STEPS), dtype)
        self._used = CHUNK_STEPS

    def take(self, steps: int) -> NDArray:
        """The next rows, which are valid until the next call."""
        if self._used + steps <= CHUNK_STEPS:
            self._used += steps
            return self._chunk.T[self._used - steps : self._used]
        rows = np.empty((steps, len(self._chunk)), self._chunk.dtype)
        filled = 0
        while filled < steps:
            if self._used == CHUNK_STEPS:
                self._draw_chunk()
                self._used = 0
            count = min(steps - filled, CHUNK_STEPS - self._used)
            rows[filled : filled + count] = self.take(count)
            filled += count
        return rows

    def _draw_chunk(self) -> None:
        raise NotImplementedError


class UnitNoise(Draws):
    """A stationary AR(1) series of variance 1, whose innovations follow Student's t with `tails` degrees of freedom."""

    def __init__(self, seed: int, channels: Sequence[str], chosen: Flags, tails: float, memory: float) -> None:
        super().__init__(seed, "meter", channels, chosen, float)
        self._tails, self._memory = tails, memory
        self._latest: Floats | None = None

    def _draw_chunk(self) -> None:
        for column, stream in self._streams:
            if self._tails == math.inf:
                stream.standard_normal(out=self._chunk[column])
            else:
                self._chunk[column] = math.sqrt(1 - 2 / self._tails) * stream.standard_t(self._tails, CHUNK_STEPS)
        for row in self._chunk.T if self._memory else ():
            if self._latest is not None:
                row[:] = self._memory * self._latest + math.sqrt(1 - self._memory**2) * row
            self._latest = row.copy()


class Losses(Draws):
    """True for each reading that never arrives, independently of all others."""

    def __init__(self, seed: int, channels: Sequence[str], shares: Floats) -> None:
        super().__init__(seed, "lost", channels, shares > 0, bool)
        self._shares = shares

    def _draw_chunk(self) -> None:
        for column, stream in self._streams:
            self._chunk[column] = stream.random(CHUNK_STEPS) < self._shares[column]


def draw_gains(seed: int, channels: Sequence[str], errors: Floats) -> Floats:
    """Each meter's fixed factor, uniform within 1 ± its error."""
    gains = np.ones(len(channels))
    for column in np.flatnonzero(errors).tolist():
        gains[column] += errors[column] * random_stream(seed, "gain", channels[column]).uniform(-1, 1)
    return gains
