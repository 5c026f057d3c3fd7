"""What a unit really delivers when it is told a power. Its limits or its inverter may stand between."""

from collections.abc import Callable

import numpy as np

from gridsentry.base.arrays import Complexes
from gridsentry.simulation.set_points import SetPoints

PARTS_OF_POWER = {"p_mw": 1, "q_mvar": 1j}
# The output in each step, in MW + j Mvar, of the unit in a table's row, if it is told so much more than its set points.
Delivery = Callable[[SetPoints, str, int, complex | Complexes], Complexes]


def as_told(set_points: SetPoints, table: str, row: int, shift: complex | Complexes) -> Complexes:
    told = np.zeros(set_points.steps, complex) + shift + set_points.power(table, "p_mw")[:, row]
    if "q_mvar" in set_points.grid[table]:
        told.imag += set_points.power(table, "q_mvar")[:, row]
    return told
