"""A model in power-grid-model, with the faults and broken conductors that it has no components for.

Both are made of `asym_line`s, which take any matrix of impedances. A fault is such a line to a grounded node.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridsentry.base.arrays import Complexes, Flags, Floats, Integers
from gridsentry.controllers.engines.power_grid_model.conversion import Components
from gridsentry.controllers.engines.power_grid_model.library import pgm
from gridsentry.simulation.effects import PHASES

TOLERANCE_PU, MAX_ITERATIONS = 1e-9, 300
# In per unit of 1 MVA: the admittances of a gap, of the meters on a loose conductor, and of the ground.
GAP_PU, BURDEN_PU, GROUND_PU = 1e-12, 1e-6, 1e9
# A fault's matrix needs this much on each phase to have an inverse.
LEAK_PU = 1e-8
# No load holds its power on a phase that a fault, or a broken conductor, has brought this low.
FAULTED_PU, BROKEN_PU = 0.5, 0.8
_KINDS = {"line": "line", "trafo": "transformer", "ext_grid": "source"}
_ENDS = {"from": "_from", "to": "_to", "hv": "_from", "lv": "_to", "": ""}


class Struck(NamedTuple):
    """A line's matrices, its broken phases, and the matrix of its faults at each position."""

    series: Complexes
    shunt: Complexes
    broken: str
    faults: Mapping[float, Floats]


class Flows(NamedTuple):
    """Voltages in per unit, NaN without supply; and the MVA into the elements, by table and side."""

    voltages: Complexes
    powers: dict[tuple[str, str], Complexes]
    solved: Flags


class Network:
    """Each of the `loaded` buses has one load. `impedances` are further ones, as siemens by phase at a bus."""

    def __init__(
        self,
        components: Components,
        f_hz: float,
        loaded: Integers,
        struck: Mapping[int, Struck],
        impedances: Mapping[int, Complexes] | None = None,
    ) -> None:
        self.loaded, self.struck = loaded, struck
        self.with_impedances = partial(Network, components, f_hz, loaded, struck)
        self.vn_kv = components["node"]["u_rated"] / 1000
        self._components, self._radians = dict(components), 2 * np.pi * f_hz
        self._buses, self._next_id = len(components["node"]), 1 + max(one["id"].max() for one in components.values())
        self._nodes = components["node"]["id"]
        self._volts = dict(zip(self._nodes.tolist(), components["node"]["u_rated"].tolist(), strict=True))
        self._grounds: dict[float, int] = {}
        self._added: dict[str, list[dict[str, Any]]] = {}
        # The places among the `asym_line`s of those that meet each struck line's ends, and the ends that do.
        self._parts: list[tuple[int, str, int, str]] = []
        for row, line in struck.items():
            self._strike(row, line)
        for row, siemens in (impedances or {}).items():
            self._ground(int(self._nodes[row]), np.diag(siemens))
        for kind, rows in self._added.items():
            array = self._new(kind, len(rows), **{key: [row[key] for row in rows] for key in rows[0]})
            self._components[kind] = (
                np.concatenate([components[kind], array], dtype=array.dtype) if kind in components else array
            )
        ids = self._next_id + np.arange(len(loaded))
        self._components["asym_load"] = self._new(
            "asym_load", len(loaded), id=ids, node=self._nodes[loaded], status=1, type=0, p_specified=0, q_specified=0
        )

    def solve(
        self, demands_mva: Complexes, sources_pu: Floats, wanted: Sequence[tuple[str, str]], as_impedances: bool = False
    ) -> Flows:
        """Each bus's demands in some steps. `as_impedances` takes them for impedances that draw as much at 1 pu."""
        steps, outputs = len(demands_mva), {"node": ["u_pu", "u_angle"]}
        for table, side in wanted:
            outputs.setdefault(_KINDS[table], []).extend(part + _ENDS[side] for part in "pq")
        if self._parts:
            outputs["asym_line"] = ["p_from", "q_from", "p_to", "q_to"]
        volt_amperes = 1e6 * demands_mva[:, self.loaded]
        loads = {"p_specified": volt_amperes.real, "q_specified": volt_amperes.imag}
        updates = {"asym_load": loads, "source": {"u_ref": sources_pu}}
        found = self._model.calculate_power_flow(
            symmetric=False,
            calculation_method="linear" if as_impedances else "iterative_current",
            error_tolerance=TOLERANCE_PU,
            max_iterations=MAX_ITERATIONS,
            update_data={
                kind: {key: np.array(values, order="C") for key, values in columns.items()}
                for kind, columns in updates.items()
            },
            output_component_types=outputs,
            continue_on_batch_error=True,
        )
        size, angle = (found["node"][key][:, : self._buses] for key in ("u_pu", "u_angle"))
        solved = np.ones(steps, bool)
        if error := self._model.batch_error:
            solved[error.failed_scenarios] = False
        solved &= np.isfinite(size).all(axis=(1, 2)) & size.any(axis=(1, 2))
        size = np.where(solved[:, None, None] & size.any(axis=2, keepdims=True), size, np.nan)

        def power(kind: str, end: str) -> Complexes:
            real, imaginary = (np.where(solved[:, None, None], found[kind][part + end], 0) for part in "pq")
            return 1e-6 * (real + 1j * imaginary)

        powers = {(table, side): power(_KINDS[table], _ENDS[side]) for table, side in wanted}
        for row, side, place, end in self._parts:
            if ("line", side) in powers:
                powers["line", side][:, row] += power("asym_line", end)[:, place]
        if ("ext_grid", "") in powers:
            powers["ext_grid", ""] *= -1
        return Flows(size * np.exp(1j * np.where(size > 0, angle, 0)), powers, solved)

    @cached_property
    def _model(self) -> Any:
        return pgm().PowerGridModel(self._components, self._radians / (2 * np.pi))

    def _strike(self, row: int, line: Struck) -> None:
        """Sections take the place of the line. An end that a switch has opened stays open."""
        lines = self._components["line"] = self._components["line"].copy()
        first, last = int(lines["from_node"][row]), int(lines["to_node"][row])
        closed = {0.0: lines["from_status"][row], 1.0: lines["to_status"][row]}
        lines["from_status"][row] = lines["to_status"][row] = 0
        volts, is_broken = self._volts[first], np.array([phase in line.broken for phase in PHASES])
        nodes = {
            at: first if at == 0 else last if at == 1 else self._node(volts) for at in sorted({0.0, 1.0, *line.faults})
        }
        gaps, whole = np.diag(is_broken * volts**2 / 1e6 / GAP_PU), np.outer(~is_broken, ~is_broken)
        for start, stop in pairwise(nodes):
            statuses, share = (closed.get(start, 1), closed.get(stop, 1)), stop - start
            place = self._branch(
                nodes[start], nodes[stop], share * line.series + gaps, share * line.shunt * whole, statuses
            )
            self._parts += [
                (row, side, place, f"_{side}") for side, at in (("from", start), ("to", stop)) if at in closed
            ]
        for node in (first, last) if line.broken else ():
            self._ground(node, np.diag(is_broken * BURDEN_PU * 1e6 / volts**2))
        for at, siemens in line.faults.items():
            if closed.get(at, 1):
                place = self._ground(nodes[at], siemens)
                self._parts += [(row, "to" if at else "from", place, "_from")] * (at in closed)

    def _ground(self, node: int, siemens: Floats | Complexes) -> int:
        volts = self._volts[node]
        one_pu = 1e6 / volts**2
        if volts not in self._grounds:
            self._grounds[volts] = self._node(volts)
            self._add(
                "shunt", node=self._grounds[volts], status=1, g1=GROUND_PU * one_pu, b1=0, g0=GROUND_PU * one_pu, b0=0
            )
        series = np.linalg.inv(siemens + LEAK_PU * one_pu * np.eye(3))
        return self._branch(node, self._grounds[volts], series, np.zeros((3, 3)), (1, 1))

    def _node(self, volts: float) -> int:
        self._volts[node := self._next_id] = volts
        self._add("node", u_rated=volts)
        return node

    def _branch(self, one: int, other: int, series: NDArray, shunt: NDArray, statuses: tuple[int, int]) -> int:
        matrices = {"r": series.real, "x": series.imag, "c": shunt.imag / self._radians}
        cells = {
            f"{name}_{PHASES[row]}{PHASES[column]}": matrix[row, column]
            for name, matrix in matrices.items()
            for row, column in zip(*np.tril_indices(3), strict=True)
        }
        return self._add(
            "asym_line", from_node=one, to_node=other, from_status=statuses[0], to_status=statuses[1], **cells
        )

    def _add(self, kind: str, **values: Any) -> int:
        rows = self._added.setdefault(kind, [])
        rows.append({"id": self._next_id, **values})
        self._next_id += 1
        return len(rows) - 1

    @staticmethod
    def _new(kind: str, count: int, **columns: Any) -> NDArray:
        array = pgm().initialize_array("input", kind, count)
        for key, values in columns.items():
            array[key] = values
        return array


def solve_with_collapse(
    network: Network, demands: Complexes, loads: Complexes, sources_pu: Floats, wanted: Sequence[tuple[str, str]]
) -> tuple[Flows, Flags]:
    """Where a phase has collapsed, its `loads` turn into impedances and its units stop. Also return where that is."""
    lowest = BROKEN_PU if any(line.broken for line in network.struck.values()) else FAULTED_PU
    is_low = np.abs(network.solve(loads, sources_pu, [], as_impedances=True).voltages) < lowest
    held = np.where(is_low, 0, demands)
    flows = network.solve(held, sources_pu, wanted)
    siemens = 3 * (loads * is_low).conj() / network.vn_kv[:, None] ** 2
    for step in np.flatnonzero(siemens.any(axis=(1, 2))).tolist():
        impedances = {row: siemens[step, row] for row in np.flatnonzero(siemens[step].any(axis=1)).tolist()}
        own = network.with_impedances(impedances).solve(held[[step]], sources_pu[[step]], wanted)
        flows.voltages[step], flows.solved[step] = own.voltages[0], own.solved[0]
        for key, power in own.powers.items():
            flows.powers[key][step] = power[0]
    return flows, is_low
