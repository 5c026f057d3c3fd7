"""A circuit as pandapower's tables, and the elements of OpenDSS that their rows stand for."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csc_array
from scipy.sparse.linalg import SuperLU, splu

from gridsentry.controllers.engines.opendss.circuit import CONTROLS_OFF, Circuit
from gridsentry.controllers.engines.opendss.shapes import LOAD_SHAPES, read_shapes
from gridsentry.simulation.effects import PHASES
from gridsentry.simulation.phases import BRANCH_SIDES
from gridsentry.simulation.tables import describe_grid

# These have a meaning in channels and their patterns.
_RESERVED = re.compile(r"[.\s|+*?\[\]]")
_HOLDS_VOLTAGE = "3"
# A bus has no ground if its zero-sequence impedance is this many times its positive one, and this many ohms.
FLOATING_RATIO, FLOATING_OHM = 100, 50
# A transformer with less impedance than this, in percent on its own rating, stands for an ideal one.
IDEAL_PERCENT = 0.5
# What OpenDSS gives a switch. A line with no more than this, and no reactance, is a jumper.
_SWITCH_OHM = 1e-3


class Part(NamedTuple):
    """An element of OpenDSS. For each of its terminals, the side of its row at which that is; None if at none."""

    name: str
    sides: tuple[str | None, ...]


class Tap(NamedTuple):
    """The winding that a transformer's `tap_pos` moves, its ratio at position 0, and that of one step."""

    winding: int
    neutral: float
    step: float


class Description:
    """`parts` has an element for each row of a table, and `buses` a name in OpenDSS for each row of `bus`."""

    def __init__(self, circuit: Circuit) -> None:
        self._circuit, dss = circuit, circuit.dss
        self.parts: dict[str, list[Part]] = defaultdict(list)
        self.taps: dict[str, Tap] = {}
        # The branches whose impedance is only a token: switches, jumpers, step regulators and ideal transformers.
        self.ties: set[str] = set()
        # Of the solar units that hold one, as they were saved.
        self.power_factors: dict[str, float] = {}
        self._rows: dict[str, dict[str, dict[str, Any]]] = defaultdict(dict)
        acting = circuit.solution.ControlMode != CONTROLS_OFF
        # Each regulated transformer's control and winding, and the capacitors that a control switches.
        self.regulators = {
            control.Transformer.lower(): (control.idx, control.TapWinding) for control in dss.RegControls
        }
        switched = {control.Capacitor.lower() for control in dss.CapControls}
        self.buses: list[str] = []
        self._labels: dict[str, str] = {}
        for bus in dss.ActiveBus:
            self._add_bus(bus)
        self._add_lines()
        self._add_transformers()
        self._add_banks()
        self._add_units()
        tables = {table: pd.DataFrame(list(rows.values()), list(rows)) for table, rows in self._rows.items()}
        load_mw = sum(abs(row["p_mw"]) for row in self._rows["load"].values())
        self.grid = describe_grid(f_hz=circuit.solution.Frequency, sn_mva=load_mw or 1.0, **tables)
        shaped = {table: [part.name for part in self.parts[table]] for table in ("load", "sgen", "gen")}
        self.grid = {**self.grid, LOAD_SHAPES: partial(read_shapes, circuit, self.grid, shaped, self.power_factors)}
        controlled = {"trafo": self.regulators, "trafo3w": self.regulators, "shunt": switched}
        self.operated = [
            (table, row)
            for table, names in controlled.items()
            for row, part in enumerate(self.parts[table])
            if acting and part.name.partition(".")[2] in names and not part.name.startswith("reactor.")
        ]
        self._system, self._order = circuit.system_admittance(), list(dss.YNodeOrder)

    def has_ground(self, row: int) -> bool:
        """Whether a current can return to this bus through the ground, as it cannot on a three-wire feeder."""
        bus, phases = self.buses[row].upper(), self.grid["bus"]["phases"].iat[row]
        if len(phases) == 1:
            return True
        nodes = [self._order.index(f"{bus}.{PHASES.index(phase) + 1}") for phase in phases[:2]]
        currents = np.zeros((len(self._order), 2), complex)
        currents[nodes] = [[1, 1], [1, -1]]
        together, opposed = np.abs((self._factors.solve(currents) * currents).sum(axis=0)) / 2
        return not together > max(FLOATING_RATIO * opposed, FLOATING_OHM)

    @cached_property
    def _factors(self) -> SuperLU:
        return splu(csc_array(self._system))

    def _add_bus(self, bus: Any) -> None:
        name = bus.Name.lower()
        label = self._labels[name] = _free_label(name, self._rows["bus"])
        self.buses.append(name)
        self._rows["bus"][label] = {
            "name": name,
            "vn_kv": bus.kVBase * math.sqrt(3),
            "in_service": bool(phases := _phases(bus.Nodes)),
            "phases": phases,
            "geo": json.dumps({"coordinates": [bus.x, bus.y], "type": "Point"}) if bus.Coorddefined else None,
        }

    def _add(self, table: str, name: str, sides: tuple[str | None, ...], **columns: Any) -> None:
        """A disabled element that leads to no bus of the circuit is left out."""
        element = self._circuit.element(name)
        row: dict[str, Any] = {"name": name.partition(".")[2], "in_service": element.Enabled}
        for terminal, (side, (bus, nodes)) in enumerate(zip(sides, terminals(element), strict=True), 1):
            if side is None:
                continue
            if bus not in self._labels:
                return
            prefix = f"{side}_" if side else ""
            row |= {f"{prefix}bus": self._labels[bus], f"{prefix}phases": _phases(nodes)}
            row.setdefault("phases", _phases(nodes))
            if table != "shunt" and all(element.IsOpen(terminal, one + 1) for one in range(element.NumPhases)):
                row["in_service"] = False
        self._rows[table][_free_label(row["name"], self._rows[table])] = row | columns
        self.parts[table].append(Part(name, sides))

    def _add_lines(self) -> None:
        circuit, lines = self._circuit, self._circuit.dss.Lines
        for name in circuit.names("line"):
            lines.Name = name.partition(".")[2]
            resistances = lines.Rmatrix.reshape(lines.Phases, -1)
            if lines.IsSwitch or (not lines.Xmatrix.any() and resistances.max() * lines.Length <= _SWITCH_OHM):
                self.ties.add(name)
            self._add(
                "line",
                name,
                BRANCH_SIDES["line"],
                # Many feeders do not say in which unit their lengths are, so each line counts as one.
                length_km=1.0,
                r_ohm_per_km=resistances.diagonal().mean() * lines.Length,
                max_i_ka=lines.NormAmps / 1000,
                is_switch=lines.IsSwitch,
            )

    def _add_transformers(self) -> None:
        circuit = self._circuit
        for name in (*circuit.names("transformer"), *circuit.names("autotrans")):
            keys = ("kv", "kva", "tap", "mintap", "maxtap", "numtaps")
            windings = pd.DataFrame([[circuit.number(name, key) for key in keys] for _ in circuit.windings(name)])
            kv, kva, ratio, lowest, highest, count = windings.to_numpy().T
            table = "trafo" if len(kv) == 2 else "trafo3w"
            side_of = dict(zip(np.argsort(-kv, kind="stable").tolist(), BRANCH_SIDES[table], strict=False))
            rated_ka = kva / kv / (1000 if circuit.element(name).NumPhases == 1 else 1000 * math.sqrt(3))
            regulator = self.regulators.get(name.partition(".")[2])
            impedance = math.hypot(circuit.number(name, "%loadloss"), circuit.number(name, "xhl"))
            if table == "trafo" and (impedance < IDEAL_PERCENT or (regulator and kv[0] == kv[1])):
                self.ties.add(name)
            at = regulator[1] - 1 if regulator else 0 if ratio[0] != 1 and ratio[1] == 1 else 1
            step = (highest[at] - lowest[at]) / max(count[at], 1)
            position = round((ratio[at] - (highest[at] + lowest[at]) / 2) / step) if step else math.nan
            self.taps[name] = Tap(at + 1, ratio[at] - position * step, step)
            ratings = {f"max_i_{side}_ka": rated_ka[winding] for winding, side in side_of.items()}
            taps = {"tap_pos": float(position), "tap_min": -count[at] / 2, "tap_max": count[at] / 2}
            self._add(table, name, tuple(map(side_of.get, range(len(kv)))), **taps, **ratings)

    def _add_banks(self) -> None:
        circuit = self._circuit
        for name in (*circuit.names("capacitor"), *circuit.names("reactor")):
            buses = [bus for bus, _ in terminals(circuit.element(name))]
            if len(set(buses)) > 1:
                self._add("impedance", name, BRANCH_SIDES["impedance"])
            else:
                steps = circuit.number(name, "numsteps") if name.startswith("capacitor.") else 1
                self._add("shunt", name, ("", None)[: len(buses)], step=closed_steps(circuit, name), max_step=steps)

    def _add_units(self) -> None:
        circuit, number = self._circuit, self._circuit.number
        for name in circuit.names("vsource"):
            self._add("ext_grid", name, ("", None), vm_pu=number(name, "pu"))
        for name in circuit.names("load"):
            scaling = circuit.solution.LoadMult if circuit.text(name, "status") == "variable" else 1.0
            self._add("load", name, ("",), **self._power(name), scaling=scaling)
        for name in circuit.names("generator"):
            scaling, power = (
                circuit.solution.GenMult if circuit.text(name, "status") == "variable" else 1.0,
                self._power(name),
            )
            if circuit.text(name, "model") == _HOLDS_VOLTAGE:
                self._add(
                    "gen", name, ("",), p_mw=power["p_mw"], scaling=scaling, vm_pu=number(name, "vpu"), slack=False
                )
            else:
                self._add("sgen", name, ("",), **power, scaling=scaling)
        for name in circuit.names("pvsystem"):
            if (factor := circuit.power_factor(name)) is not None:
                self.power_factors[name] = factor
            panels_kw = number(name, "pmpp") * number(name, "irradiance")
            self._add("sgen", name, ("",), p_mw=panels_kw / 1000, q_mvar=number(name, "kvar") / 1000, scaling=1.0)
        for name in circuit.names("storage"):
            self._add("storage", name, ("",), **self._power(name, sign=-1), scaling=1.0)

    def _power(self, name: str, sign: int = 1) -> dict[str, float]:
        kw, kvar = (sign * self._circuit.number(name, key) for key in ("kw", "kvar"))
        return {"p_mw": kw / 1000, "q_mvar": kvar / 1000}


def terminals(element: Any) -> Iterator[tuple[str, list[int]]]:
    """Each terminal's bus, and the node of each of its conductors. A disabled element has only their names."""
    for written in element.BusNames:
        bus, *given = written.lower().split(".")
        usual = [number + 1 if number < element.NumPhases else 0 for number in range(element.NumConductors)]
        nodes = [int(node) for node in given if node.strip().isdigit()]
        yield bus.strip(), (nodes + usual[len(nodes) :])[: len(usual)]


def closed_steps(circuit: Circuit, name: str) -> int:
    """How many steps of a capacitor or a reactor are on."""
    if circuit.element(name).IsOpen(1, 1):
        return 0
    if name.startswith("reactor."):
        return 1
    circuit.dss.Capacitors.Name = name.partition(".")[2]
    return int(circuit.dss.Capacitors.States.sum())


def _phases(nodes: Collection[int]) -> str:
    return "".join(phase for node, phase in enumerate(PHASES, 1) if node in nodes)


def _free_label(name: str, taken: Collection[str]) -> str:
    label = _RESERVED.sub("_", name)
    while label in taken:
        label += "_"
    return label
