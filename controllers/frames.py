"""Reading and making DataFrames in a microsecond or two.

pandas' public ways take longer than the power flow of a small grid, so this module, and no other, uses its
internals. With the public ways, a step of a user's `run_timeseries` on IEEE 118 takes 1.7 times as long: 1.6 times for
reading the inputs, and 1.1 for making the results.
"""

from collections.abc import Callable
from operator import is_
from typing import Any

import numpy as np
import pandas as pd
from pandas._config import using_copy_on_write
from pandas.core.arrays.masked import BaseMaskedArray
from pandas.core.internals import BlockManager

from gridsentry.base.arrays import Floats

Fingerprint = Callable[[], object]


def column_array(frame: pd.DataFrame, name: str) -> Any:
    """The array behind a column, without the cost of a Series."""
    return frame._mgr.iget_values(frame.columns.get_loc(name))


def set_column(frame: pd.DataFrame, name: str, values: np.ndarray) -> None:
    """Write in place where pandas allows it, which is many times faster than assigning the column."""
    current = column_array(frame, name)
    in_place = isinstance(current, np.ndarray) and current.flags.writeable and not using_copy_on_write()
    if in_place and current.dtype == values.dtype:
        current[:] = values
    else:
        frame[name] = values


class Storage:
    """Where a table keeps its labels and cells. While that stays, its `column_array`s show every edit."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._parts = _parts(frame)

    def is_behind(self, frame: pd.DataFrame) -> bool:
        parts = _parts(frame)
        return len(parts) == len(self._parts) and all(map(is_, parts, self._parts))


def _parts(frame: pd.DataFrame) -> list[object]:
    manager = frame._mgr
    return manager.axes + [block.values for block in manager.blocks]


def fingerprint(array: Any) -> Fingerprint:
    """Return a function whose value changes when the array's contents do."""
    if isinstance(array, BaseMaskedArray):
        return lambda: (array._data.tobytes(), array._mask.tobytes())
    if not isinstance(array, np.ndarray):
        return lambda: repr(array.tolist())
    return _Objects(array) if array.dtype == object else array.tobytes


class _Objects:
    """Spells out an object array's cells, but only when they are other objects than last time."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array
        self._addresses = b""
        self._text = ""

    def __call__(self) -> str:
        addresses = self._array.tobytes()
        if addresses != self._addresses:
            # Holding the cells keeps their addresses from being reused.
            self._cells = self._array.tolist()
            self._addresses, self._text = addresses, repr(self._cells)
        return self._text


class FrameMaker:
    """Makes new DataFrames with the labels of `like`, each from an array with one row per column."""

    def __init__(self, like: pd.DataFrame) -> None:
        self._axes = [like.columns, like.index]
        self._block = pd.DataFrame(np.empty(like.shape))._mgr.blocks[0]

    def __call__(self, values: Floats) -> pd.DataFrame:
        axes = self._axes.copy()
        block = type(self._block)(values, self._block.mgr_locs, 2)
        return pd.DataFrame._from_mgr(BlockManager((block,), axes, False), axes)
