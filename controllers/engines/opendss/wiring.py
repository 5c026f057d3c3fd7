"""From OpenDSS's node voltages to the phasors at buses and terminals."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from scipy.sparse import coo_array

from gridsentry.base.arrays import Complexes
from gridsentry.controllers.engines.opendss.circuit import Circuit
from gridsentry.controllers.engines.opendss.description import Description, Part
from gridsentry.simulation.phases import BRANCH_SIDES, Terminals, buses_at


class Wiring:
    """Good until an element is added, enabled or switched, since OpenDSS then numbers its nodes anew.

    A branch's currents follow from its admittances, which is quicker than asking, and holds for any voltages.
    What a bus draws is what its branches bring. `nodes` has the node of each bus and phase, or 0.
    """

    def __init__(
        self, circuit: Circuit, described: Description, wanted: Sequence[Terminals], lines: Mapping[int, list[Part]]
    ) -> None:
        self._circuit, grid = circuit, described.grid
        number = {name.lower(): node for node, name in enumerate(circuit.dss.YNodeOrder, 1)}
        self.nodes = np.array([[number.get(f"{bus}.{node}", 0) for node in (1, 2, 3)] for bus in described.buses])
        slots = {
            key: slot
            for slot, key in enumerate((one.table, one.side, row) for one in wanted for row in one.rows.tolist())
        }
        # Each term adds a conductor's current to a phase of a terminal. Each block is a branch's admittances.
        terms: list[tuple[int, int, int]] = []
        blocks: dict[str, tuple[int, np.ndarray]] = {}
        self._asked: list[tuple[str, slice]] = []
        conductors = 0
        for table in dict.fromkeys([*BRANCH_SIDES, *(one.table for one in wanted if one.table != "bus")]):
            is_branch = table in BRANCH_SIDES
            buses = {side: buses_at(grid, table, side).tolist() for side in BRANCH_SIDES.get(table, ("",))}
            for row, whole in enumerate(described.parts[table]):
                sums = {side: [(slots.get((table, side, row)), 1)] for side in buses}
                for side in buses if is_branch else ():
                    sums[side].append((slots.get(("bus", "", buses[side][row])), -1))
                if all(slot is None for found in sums.values() for slot, _ in found):
                    continue
                for name, sides in lines.get(row, [whole]) if table == "line" else [whole]:
                    element = circuit.element(name)
                    if not element.Enabled:
                        continue
                    order, each = element.NodeOrder.tolist(), element.NumConductors
                    terms += [
                        (3 * slot + node - 1, conductors + at, sign)
                        for at, node in enumerate(order)
                        if 1 <= node <= 3 and (side_at := sides[at // each]) is not None
                        for slot, sign in sums[side_at]
                        if slot is not None
                    ]
                    if is_branch:
                        blocks[name] = conductors, element.NodeRef
                    else:
                        self._asked.append((name, slice(conductors, conductors + len(order))))
                    conductors += len(order)
        rows, columns, signs = np.array(terms, int).reshape(-1, 3).T
        self._sums = coo_array((signs.astype(complex), (rows, columns)), (3 * len(slots), conductors)).tocsr()
        self._lay_out(blocks, (conductors, len(number) + 1))

    def refresh(self, names: Iterable[str]) -> None:
        """Take these elements' admittances anew."""
        for name in names:
            if name in self._cells:
                self._admittances.data[self._cells[name]] = self._circuit.admittance(name).ravel()

    def currents(self, voltages: Complexes) -> Complexes:
        """In amperes, into each phase of each wanted terminal."""
        currents = self._admittances @ voltages
        for name, place in self._asked:
            currents[place] = self._circuit.element(name).Currents.view(complex)
        return self._sums @ currents

    def _lay_out(self, blocks: Mapping[str, tuple[int, np.ndarray]], shape: tuple[int, int]) -> None:
        self._cells: dict[str, slice] = {}
        rows: list[int] = []
        columns: list[int] = []
        for name, (first, nodes) in blocks.items():
            self._cells[name] = slice(len(rows), len(rows) + len(nodes) ** 2)
            rows += np.repeat(first + np.arange(len(nodes)), len(nodes)).tolist()
            columns += nodes.tolist() * len(nodes)
        self._admittances = coo_array(
            (np.zeros(len(rows), complex), (np.array(rows, int), np.array(columns, int))), shape
        )
        self.refresh(blocks)
