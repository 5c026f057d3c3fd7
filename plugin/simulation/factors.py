"""Outside series, such as wind speed, held between their samples."""

from typing import Any

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError


class OutsideFactors:
    """A table indexed by step, or by time where the run's steps are times. Any other index counts its rows."""

    def __init__(self, table: pd.DataFrame | pd.Series | dict[str, Any]) -> None:
        table = pd.DataFrame(table)
        try:
            self._values = table.astype(float).to_numpy()
        except (TypeError, ValueError) as error:
            raise InputError(f"Factors must be numbers ({error}). Use NaN for a gap.") from None
        if not len(table):
            raise InputError("The table of factors has no rows.")
        self.names = [str(name) for name in table.columns]
        self._index = table.index if table.index.dtype.kind in "iufM" else pd.RangeIndex(len(table))
        if not self._index.is_monotonic_increasing:
            order = self._index.argsort(kind="stable")
            self._index, self._values = self._index[order], self._values[order]
        self._values = pd.DataFrame(self._values).ffill().to_numpy()

    def by_step(self, steps: pd.Index, labels: pd.Index) -> Floats:
        """Each factor's latest sample in each step of a run; NaN before its first."""
        index, keys = self._index, labels if labels.dtype.kind == self._index.dtype.kind == "f" else steps
        if index.dtype.kind == "M" and labels.dtype.kind in "iuf":
            index, keys = pd.RangeIndex(len(index)), pd.RangeIndex(len(steps))
            if len(index) < len(keys):
                raise InputError(
                    f"The factors have dates and {len(index):,} rows, but the run has no dates and {len(keys):,} "
                    "steps. Index the factors by step."
                )
        try:
            latest = index.searchsorted(pd.DatetimeIndex(labels) if index.dtype.kind == "M" else keys, "right")
        except (TypeError, ValueError) as error:
            raise InputError(f"The factors' dates do not fit the run's: {error}. Index the factors by step.") from None
        if not latest.any() or latest.min() == len(index) > 1:
            raise InputError(
                f"No sample of the factors ({index[0]} to {index[-1]}) lies in the run ({labels[0]} to {labels[-1]}). "
                "Index them by the run's steps."
            )
        return np.vstack([np.full(len(self.names), np.nan), self._values])[latest]

    def to_dict(self) -> dict[str, Any]:
        timed = self._index.dtype.kind == "M"
        index = [time.isoformat() for time in self._index] if timed else self._index.tolist()
        return {"names": self.names, "index": index, "values": self._values.tolist()}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "OutsideFactors":
        index = saved["index"]
        if index and isinstance(index[0], str):
            index = pd.to_datetime(index, format="ISO8601", utc=pd.Timestamp(index[0]).tz is not None)
        return cls(pd.DataFrame(saved["values"], index, saved["names"]))
