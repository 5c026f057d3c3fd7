"""One instance of a feeder in OpenDSS, made ready for a series of snapshots."""

import json
import logging
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gridsentry.base.arrays import Complexes, Integers
from gridsentry.base.errors import InputError
from gridsentry.controllers.engines.opendss import library
from gridsentry.controllers.engines.opendss.script import Script
from gridsentry.controllers.engines.opendss.syntax import quoted

logger = logging.getLogger(__name__)

# OpenDSS's own 1e-4 is as large as a PMU's noise. Round-off keeps some feeders from the first, but not the second.
TOLERANCE, LOOSE_TOLERANCE = 1e-8, 1e-5
MAX_ITERATIONS = MAX_CONTROL_ITERATIONS = 200
# Protection would open lines that no event opened, and for good. The others only record.
IDLE_CLASSES = ("fuse", "relay", "recloser", "swtcontrol", "energymeter", "monitor", "sensor")
CONTROLS_OFF, CONTROLS_STATIC = -1, 0
_WHOLE_MATRIX = 2
_GROUND = np.zeros(2)
_REDEFINED, _CONTROLS_HUNT = 266, 485


class Circuit:
    """`dss` is dss-python's interface to the circuit."""

    def __init__(self, script: Script) -> None:
        self._context, self._error = library.borrow_context(self), library.dss_error()
        self.dss = self._context.ActiveCircuit
        self.solution = solution = self.dss.Solution
        for command, origin in script.commands:
            try:
                self._obey(command)
            except self._error as error:
                if error.args[0] != _CONTROLS_HUNT:
                    raise InputError(f"{origin}: OpenDSS says: {' '.join(error.args[1].split())}") from None
        try:
            self._complete_bases()
        except self._error as error:
            raise InputError(f"OpenDSS cannot build {script.files[0]}: {' '.join(error.args[1].split())}") from None
        solution.Tolerance = TOLERANCE
        solution.MaxIterations = max(solution.MaxIterations, MAX_ITERATIONS)
        solution.MaxControlIterations = max(solution.MaxControlIterations, MAX_CONTROL_ITERATIONS)
        if solution.ControlMode != CONTROLS_OFF:
            solution.ControlMode = CONTROLS_STATIC
        self.start_afresh()
        # A switch takes its saved position only in a solve.
        self.solve()
        for kind in IDLE_CLASSES:
            self.run(f"batchedit {kind}..* enabled=no")
        self.solve()

    def run(self, command: str) -> None:
        self._context.Text.Command = command

    def edit(self, name: str, **properties: object) -> None:
        self.run(f"edit {quoted(name)} " + " ".join(f"{key}={value}" for key, value in properties.items()))

    def names(self, kind: str) -> list[str]:
        """Those of a class's elements, disabled or not, such as "line.l1"."""
        self._context.SetActiveClass(kind)
        found = self._context.ActiveClass
        return [f"{kind}.{name.lower()}" for name in found.AllNames] if found.Count else []

    def element(self, name: str) -> Any:
        """OpenDSS has one active element, so this is good until the next call."""
        self.dss.SetActiveElement(name)
        return self.dss.ActiveCktElement

    def text(self, name: str, key: str) -> str:
        return self.element(name).Properties(key).Val.lower()

    def number(self, name: str, key: str) -> float:
        return float(self.text(name, key) or math.nan)

    def power_factor(self, name: str) -> float | None:
        """That which an inverter holds; None if it holds its kvar. Only its export tells which was given last."""
        self.element(name)
        return json.loads(self.dss.ActiveDSSElement.ToJSON()).get("PF")

    def windings(self, name: str) -> Iterator[int]:
        """Make each winding of a transformer the one whose properties are read."""
        for winding in range(1, self.element(name).NumTerminals + 1):
            self.edit(name, wdg=winding)
            yield winding

    def build_admittances(self) -> None:
        self.solution.BuildYMatrix(_WHOLE_MATRIX, True)

    def admittance(self, name: str) -> Complexes:
        """From the voltages of an element's conductors to the currents into them, as of the last solve."""
        flat = self.element(name).Yprim.view(complex)
        return flat.reshape(math.isqrt(len(flat)), -1).T

    def system_admittance(self) -> tuple[Complexes, Integers, Integers]:
        """The whole circuit's matrix with its loads, as compressed columns in the order of the nodes."""
        return self._context.YMatrix.GetCompressedYMatrix()

    def solve(self) -> Complexes | None:
        """Each node's volts, from the ground as node 0, if the flow converged and the controls came to rest."""
        if (voltages := self._attempt()) is None:
            self.solution.Tolerance = LOOSE_TOLERANCE
            voltages = self._attempt()
            self.solution.Tolerance = TOLERANCE
        return voltages

    def start_afresh(self) -> None:
        """Let the next solve begin from the admittances alone, and not from the last voltages.

        For a node that is new, OpenDSS would start from whatever its memory holds, which may be no number.
        """
        self._context.YMatrix.SolutionInitialized = False

    def _obey(self, command: str) -> None:
        """As in EPRI's own program, an element that is made twice is edited the second time."""
        # The script may have added buses since its last solve.
        if command == "solve":
            self.start_afresh()
        try:
            self.run(command)
        except self._error as error:
            if error.args[0] != _REDEFINED:
                raise
            self.run(command.replace("new", "edit", 1))

    def _attempt(self) -> Complexes | None:
        try:
            self.solution.Solve()
            # A voltage that is no number passes OpenDSS's test of convergence.
            if self.solution.Converged and math.isfinite((parts := self.dss.YNodeVarray).dot(parts)):
                return np.concatenate([_GROUND, parts]).view(complex)
        except self._error as error:
            logger.debug("OpenDSS says: %s", error)
        self.start_afresh()
        self.dss.CtrlQueue.ClearQueue()
        return None

    def _complete_bases(self) -> None:
        """A bus that the script gives no base voltage gets the nearest of the sources' and the windings' ratings."""
        self.run("makebuslist")
        bases = {bus.Name: bus.kVBase for bus in self.dss.ActiveBus}
        if all(bases.values()):
            return
        ratings = {
            *(self.number(name, "basekv") for name in self.names("vsource")),
            *np.sqrt(3) * np.array([*bases.values()]),
        }
        for name in (*self.names("transformer"), *self.names("autotrans")):
            for _ in self.windings(name):
                # A single phase's rating may be to ground.
                rating, single = self.number(name, "kv"), self.element(name).NumPhases == 1
                ratings |= {rating, rating * math.sqrt(3) if single else rating}
        self.dss.Settings.VoltageBases = sorted(ratings - {0})
        self.run("calcvoltagebases")
        for bus, base in bases.items():
            if base:
                self.run(f"setkvbase bus={quoted(bus)} kvln={base}")
