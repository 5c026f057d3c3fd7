"""Reading channels out of a net's tables."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandapower.auxiliary import pandapowerNet

from gridsentry.base.arrays import Floats
from gridsentry.channels import SET_POINTS, STATUS_QUANTITIES, parse_channel
from gridsentry.controllers.base import StageController
from gridsentry.controllers.edits import Edits, cells
from gridsentry.controllers.set_points import planned_edits, set_points

# A channel's place in the array, its row's index and its column.
_Wanted = tuple[int, int, str]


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

    def statuses(self, net: pandapowerNet, planned: Edits | None) -> Floats:
        self._locate(net[self.table])
        quantity = self._quantities[0]
        if planned and quantity in SET_POINTS:
            return np.where(self._row >= 0, set_points(net, planned, self.table, quantity)[self._row], np.nan)
        return self._where_found(cells(net, self.table, quantity)[self._row])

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
        statuses: dict[tuple[str, str], list[_Wanted]] = defaultdict(list)
        for slot, name in enumerate(channels):
            if channel := parse_channel(name):
                table, number, quantity = channel
                group = statuses[table, quantity] if quantity in STATUS_QUANTITIES else results[table]
                group.append((slot, number, quantity))
        self._results = [_Cells(table, wanted) for table, wanted in results.items()]
        self._statuses = [_Cells(table, wanted) for (table, _), wanted in statuses.items()]
        self._has_set_points = any(quantity in SET_POINTS for _, quantity in statuses)
        self._blank = np.full(width, np.nan)

    def blank(self) -> Floats:
        return self._blank.copy()

    def results(self, net: pandapowerNet) -> Floats:
        """The true values after a solve; statuses are still NaN."""
        values = self.blank()
        for group in self._results:
            values[group.slots] = group.results(net)
        return values

    def add_statuses(self, net: pandapowerNet, values: Floats, injectors: Sequence[StageController]) -> None:
        """The net holds no injection between solves, so an injected event never shows in a status."""
        planned = planned_edits(net, injectors) if self._has_set_points else None
        for group in self._statuses:
            values[group.slots] = group.statuses(net, planned)
