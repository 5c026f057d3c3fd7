"""A line's and a fault's matrices, with a row for each phase, in ohms and siemens."""

from collections.abc import Sequence
from itertools import combinations, pairwise

import numpy as np

from gridsentry.base.arrays import Complexes, Floats
from gridsentry.simulation.effects import PHASES, LineConductance
from gridsentry.simulation.set_points import SetPoints


def line_matrices(set_points: SetPoints, row: int) -> tuple[Complexes, Complexes]:
    """The series impedance and the whole shunt admittance, in the first step."""

    def of(column: str) -> float:
        return float(set_points.read("line", column)[0, row]) if column in set_points.grid["line"] else 0.0

    radians = 2 * np.pi * set_points.grid["f_hz"]
    series = [complex(of(f"r{zero}_ohm_per_km"), of(f"x{zero}_ohm_per_km")) for zero in ("", "0")]
    shunt = [
        complex(1e-6 * np.nan_to_num(of(f"g{zero}_us_per_km")), 1e-9 * radians * of(f"c{zero}_nf_per_km"))
        for zero in ("", "0")
    ]
    length, parallel = of("length_km"), of("parallel")
    return _of_sequences(*series) * length / parallel, _of_sequences(*shunt) * length * parallel


def fault_matrix(fault: LineConductance, vn_kv: float, broken: str = "") -> Floats:
    """A conductor that is `broken` is open at both ends, and feeds no fault."""
    units = [np.eye(3)[PHASES.index(phase)] for phase in fault.phases or PHASES]
    paths = units if fault.grounded else [one - other for one, other in combinations(units, 2)]
    siemens = float(fault.p_mw) / len(paths) / vn_kv**2 * (3 if fault.grounded else 1)
    live = [path for path in paths if not path[[PHASES.index(phase) for phase in broken]].any()]
    return siemens * sum((np.outer(path, path) for path in live), np.zeros((3, 3)))


def two_port(series: Complexes, shunt: Complexes, faults: Sequence[tuple[float, Floats]] = ()) -> Complexes:
    """From the voltages at a line's two ends to the currents into them, with a fault's matrix at some positions."""
    chain, one, none = np.eye(6, dtype=complex), np.eye(3), np.zeros((3, 3))
    for start, stop in pairwise([*sorted({0.0, 1.0, *(at for at, _ in faults)}), 1.0]):
        here = sum((matrix for at, matrix in faults if at == start), none)
        half = np.block([[one, none], [(stop - start) * shunt / 2, one]])
        along = np.block([[one, (stop - start) * series], [none, one]])
        chain = chain @ np.block([[one, none], [here, one]]) @ half @ along @ half
    (a, b), (c, d) = (np.hsplit(rows, 2) for rows in np.vsplit(chain, 2))
    through = np.linalg.inv(b)
    return np.block([[d @ through, c - d @ through @ a], [-through, through @ a]])


def _of_sequences(positive: complex, zero: complex) -> Complexes:
    return positive * np.eye(3) + (zero - positive) / 3
