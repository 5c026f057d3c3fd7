"""Reading channels out of a net's result tables."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from pandapower.auxiliary import pandapowerNet

from gridsentry.base.arrays import Floats
from gridsentry.channels import STATUS_QUANTITIES, parse_channel

# A channel's place in the array, its row's index and its column.
_Wanted = tuple[int, int | str, str]


class _Cells:
    """Some cells of one table. Their places are looked up again only when its rows or columns change."""

    def __init__(self, table: str, wanted: list[_Wanted]) -> None:
        self.table = table
        slots, numbers, quantities = zip(*wanted, strict=True)
        self.slots, self._numbers, self._quantities = np.array(slots), list(numbers), list(quantities)
        self._rows = self._columns = pd.Index([])

    def results(self, net: pandapowerNet) -> Floats:
        frame = net[f"res_{self.table}"]
        self._locate(frame)
        return self._where_found(frame.to_numpy(float)[self._row, self._column])

    def of_steps(self, net: pandapowerNet, results: Floats) -> Floats:
        """From an array of the table's columns, rows and steps, with the labels that the net's own results have."""
        self._locate(net[f"res_{self.table}"])
        return self._where_found(results[self._column, self._row].T)

    def _where_found(self, values: Floats) -> Floats:
        return values if self._all_found else np.where(self._found, values, np.nan)

    def _locate(self, frame: pd.DataFrame) -> None:
        if frame.index is self._rows and frame.columns is self._columns:
            return
        if not (frame.index.equals(self._rows) and frame.columns.equals(self._columns)):
            self._row = frame.index.get_indexer(self._numbers)
            self._column = frame.columns.get_indexer(self._quantities)
            self._found = (self._row >= 0) & (self._column >= 0)
            self._all_found = self._found.all()
        self._rows, self._columns = frame.index, frame.columns


class Readout:
    """Copies channels into the first places of an array of `width`. One whose row is gone reads NaN."""

    def __init__(self, channels: Sequence[str], width: int) -> None:
        results: dict[str, list[_Wanted]] = defaultdict(list)
        for slot, name in enumerate(channels):
            if (channel := parse_channel(name)) and channel.quantity not in STATUS_QUANTITIES:
                results[channel.table].append((slot, channel.number, channel.quantity))
        self._results = [_Cells(table, wanted) for table, wanted in results.items()]
        # The quantities that are read, by table.
        self.wanted = {table: {quantity for *_, quantity in wanted} for table, wanted in results.items()}
        self._blank = np.full(width, np.nan)

    def blank(self) -> Floats:
        return self._blank.copy()

    def results(self, net: pandapowerNet) -> Floats:
        """The true values after a solve; statuses are still NaN."""
        values = self.blank()
        for group in self._results:
            values[group.slots] = group.results(net)
        return values

    def of_steps(self, net: pandapowerNet, results: Mapping[str, Floats], steps: int) -> Floats:
        """The same for each of many steps, from the fast power flow's arrays."""
        values = np.full((steps, len(self._blank)), np.nan)
        for group in self._results:
            values[:, group.slots] = group.of_steps(net, results[group.table])
        return values
