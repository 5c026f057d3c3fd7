"""A sliding window over a stream."""

import numpy as np

from gridsentry.base.arrays import Floats


class Window:
    """The latest `steps` steps. They slide along a longer buffer, so that a step moves no other."""

    def __init__(self, channels: int, steps: int, full: bool = False) -> None:
        """A `full` one starts with zeros for its past."""
        self._steps = steps
        self._buffer = np.zeros((2 * steps, channels))
        self._end = steps * full

    def push(self, values: Floats) -> None:
        if self._end == len(self._buffer):
            self._buffer[: self._steps] = self._buffer[self._steps :]
            self._end = self._steps
        self._buffer[self._end] = values
        self._end += 1

    @property
    def matrix(self) -> Floats:
        """A view with a row per channel and a column per step, as in the paper."""
        return self._buffer[max(self._end - self._steps, 0) : self._end].T
