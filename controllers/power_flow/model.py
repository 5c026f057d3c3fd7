"""One structure of a net, as `runpp` built it, ready to be solved for other inputs."""

import copy
from collections.abc import Collection, Mapping

import numpy as np
from pandapower import pandapowerNet

from gridsentry.base.arrays import Complexes, Flags, Floats, Integers
from gridsentry.controllers.frames import FrameMaker
from gridsentry.controllers.power_flow.branches import FLOWS, Branches
from gridsentry.controllers.power_flow.consumers import Consumers, Shunts, Totals
from gridsentry.controllers.power_flow.generators import Generators
from gridsentry.controllers.power_flow.inputs import ELEMENTS, Inputs
from gridsentry.controllers.power_flow.network import Network
from gridsentry.grid.newton import TOLERANCE_MARGIN, NewtonSolver

# Near collapse a power flow has other solutions close by, so there runpp chooses.
LOWEST_TRUSTED_VM_PU = 0.5
# With reactive limits each set of limited units has its own solver, and a step goes through a few of them.
KEPT_SOLVERS = 16

# The columns that will be read, by table.
Wanted = Mapping[str, Collection[str]]


class Model:
    """Built from a net that `runpp` has just solved. It keeps no reference to the net."""

    def __init__(self, net: pandapowerNet, inputs: Inputs) -> None:
        network = self._network = Network(net)
        self._parameters = inputs.parameters
        self._consumers = Consumers(net, network)
        self._shunts = Shunts(net, network)
        self._generators = Generators(net, network)
        self._branches = Branches(net, network)
        self._start: Complexes = net["_ppc"]["internal"]["V"]
        self._solvers: dict[bytes, NewtonSolver] = {}
        self._none_held = np.full(len(self._generators.nodes), np.nan)

        consumers = [(network.nodes(buses), -sign) for buses, sign in self._consumers.places]
        self._node_totals = Totals([*consumers, (self._generators.nodes, 1)], network.node_count)
        places = [*self._consumers.places, *self._shunts.places, *self._generators.places]
        places.append((net.xward.bus.to_numpy(), 1))
        self._bus_totals = Totals([(net.bus.index.get_indexer(buses), sign) for buses, sign in places], len(net.bus))
        self._bus_nodes = network.nodes(net.bus.index.to_numpy())
        self._buses_off = np.flatnonzero(~net.bus.in_service.to_numpy(bool))

        results = {table: net[f"res_{table}"] for table in ELEMENTS}
        self._makers = {table: FrameMaker(frame) for table, frame in results.items() if table in inputs.live}
        self._empty = {f"res_{table}": frame for table, frame in results.items() if table not in inputs.live}

    def with_outages(self, net: pandapowerNet) -> "Model | None":
        """Return a variant for the lines and transformers now in service, or None if it takes `runpp`."""
        network = self._network.with_outages(net)
        if network is None:
            return None
        other = copy.copy(self)
        other._network, other._solvers = network, {}
        return other

    def solve(self, net: pandapowerNet, inputs: Inputs) -> dict[str, Floats] | None:
        """Return the results by element, as columns, rows and one step, or None if `runpp` must decide."""
        if inputs.parameters != self._parameters:
            self._retune(net, inputs)
        consumed = self._consumers.powers(inputs.live)
        schedule = self._generators.schedule(inputs.live, 1)
        set_points = self._generators.set_points(inputs.live)
        injection_mva = self._node_totals([*consumed.values(), schedule])
        if set_points is None or not np.isfinite(injection_mva).all():
            return None
        solution = self._balance(injection_mva[: self._network.live_count], schedule, set_points)
        if solution is None:
            return None
        self._start = solution[0]
        results, trusted = self._results(consumed, solution[0][:, None], solution[1], None)
        return results if trusted[0] else None

    def solve_steps(
        self, inputs: Inputs, columns: Mapping[tuple[str, str], Floats], steps: int, wanted: Wanted | None
    ) -> tuple[dict[str, Floats], Flags]:
        """After `solve`, take other powers for the same `inputs`. Return the results, and the steps that have any."""
        live = {
            table: {
                name: columns[table, name]
                if (table, name) in columns
                else np.broadcast_to(np.asarray(values, float)[:, None], (len(values), steps))
                for name, values in own.items()
            }
            for table, own in inputs.live.items()
        }
        network = self._network
        consumed, schedule = self._consumers.powers(live), self._generators.schedule(live, steps)
        if (set_points := self._generators.set_points(inputs.live)) is None:
            return {}, np.zeros(steps, bool)
        injection_mva = self._node_totals([*consumed.values(), schedule])[: network.live_count]
        if _only_voltages(wanted) and not network.options["enforce_q_lims"]:
            # Just inside the tolerance, a voltage is already off by far less than a power.
            voltage, solved = self._voltages(injection_mva, set_points, self._none_held, self._start, margin=1)
            output = schedule
        else:
            voltage, output, solved = self._balance_steps(
                injection_mva, schedule, set_points, self._none_held, self._start
            )
        results, trusted = self._results(consumed, voltage, output, wanted)
        return results, solved & trusted

    def write(self, net: pandapowerNet, results: dict[str, Floats]) -> None:
        """Leave the net as `runpp` would. The tables are new, so that those of earlier steps stay true."""
        net.update(self._empty)
        for table, values in results.items():
            net[f"res_{table}"] = self._makers[table](values[..., 0])
        net.pop("res_cost", None)
        # runpp's internal solution is dropped, as pandapower's loop does, since it would be out of date.
        net.update(converged=True, OPF_converged=False, _ppc=None, _options=dict(self._network.options))

    def _retune(self, net: pandapowerNet, inputs: Inputs) -> None:
        changed = [table for table, now in inputs.parameters.items() if now != self._parameters.get(table)]
        # If pandapower refuses the new values half-way, all tables are taken afresh next time.
        self._parameters = {}
        self._network.retune(net, changed)
        if not {"shunt", "ward", "xward"}.isdisjoint(changed):
            self._shunts = Shunts(net, self._network)
        self._parameters = inputs.parameters

    def _balance(
        self, injection_mva: Complexes, schedule: Floats, set_points: Complexes
    ) -> tuple[Complexes, Floats] | None:
        """Return the voltages and the units' output. As in runpp, a unit that hits a limit stays there."""
        network, generators = self._network, self._generators
        held, start = self._none_held, self._start
        while True:
            solver, injection = self._solver(held, start), self._injection(injection_mva, held)[:, 0]
            if not solver.solve(network.injections, injection, set_points, network.options["tolerance_mva"]):
                return None
            output = self._output(schedule, solver.power[:, None], injection_mva, held)
            now_held = generators.limit(output[1, :, 0], held) if network.options["enforce_q_lims"] else held
            if now_held is None:
                return None
            if now_held is held:
                return solver.voltage, output
            held, start = now_held, solver.voltage

    def _balance_steps(
        self, injection_mva: Complexes, schedule: Floats, set_points: Complexes, held: Floats, start: Complexes
    ) -> tuple[Complexes, Floats, Flags]:
        """`_balance` for many steps. Those in which the same units hit a limit are solved again together."""
        network, generators = self._network, self._generators
        voltage, solved = self._voltages(injection_mva, set_points, held, start)
        output = self._output(schedule, network.injections.power(voltage), injection_mva, held)
        for steps in (
            _like_columns(generators.violations(output[1]), solved) if network.options["enforce_q_lims"] else ()
        ):
            now_held = generators.limit(output[1, :, steps[0]], held)
            if now_held is None:
                solved[steps] = False
            elif now_held is not held:
                voltage[:, steps], output[..., steps], solved[steps] = self._balance_steps(
                    injection_mva[:, steps], schedule[..., steps], set_points, now_held, voltage[:, steps[0]]
                )
        return voltage, output, solved

    def _voltages(
        self,
        injection_mva: Complexes,
        set_points: Complexes,
        held: Floats,
        start: Complexes,
        margin: float = TOLERANCE_MARGIN,
    ) -> tuple[Complexes, Flags]:
        injection, tolerance = self._injection(injection_mva, held), self._network.options["tolerance_mva"]
        return self._solver(held, start).solve_many(self._network.injections, injection, set_points, tolerance, margin)

    def _injection(self, injection_mva: Complexes, held: Floats) -> Complexes:
        """In per unit, with the reactive power of the units that are held at a limit."""
        injection: Complexes = injection_mva * (1 / self._network.base_mva)
        if held is not self._none_held:
            held_mvar = np.bincount(self._generators.nodes, np.where(np.isnan(held), 0, held), len(injection))
            injection.imag += held_mvar[:, None] / self._network.base_mva
        return injection

    def _output(self, schedule: Floats, power: Complexes, injection_mva: Complexes, held: Floats) -> Floats:
        nodes = self._generators.nodes
        output = self._generators.output(schedule, power[nodes] * self._network.base_mva - injection_mva[nodes])
        if held is not self._none_held:
            np.copyto(output[1], held[:, None], where=~np.isnan(held[:, None]))
        return output

    def _solver(self, held: Floats, start: Complexes) -> NewtonSolver:
        key = held.tobytes()
        solver = self._solvers.pop(key, None)
        if solver is None:
            solver = NewtonSolver(self._network.slacks, self._generators.nodes[np.isnan(held)], start)
            if len(self._solvers) == KEPT_SOLVERS:
                del self._solvers[next(iter(self._solvers))]
        self._solvers[key] = solver
        return solver

    def _results(
        self, consumed: dict[str, Floats], live_voltage: Complexes, output: Floats, wanted: Wanted | None
    ) -> tuple[dict[str, Floats], Flags]:
        """The tables, and the steps whose voltages can be trusted. What is not `wanted` may be left out."""
        live, steps = live_voltage.shape
        polar = np.empty((2, self._network.node_count, steps))
        polar[:, live:] = np.nan
        trusted = np.abs(live_voltage, out=polar[0, :live]).min(axis=0) >= LOWEST_TRUSTED_VM_PU
        if wanted is None or any(name.startswith("va_") for names in wanted.values() for name in names):
            np.degrees(np.arctan2(live_voltage.imag, live_voltage.real), out=polar[1, :live])
        else:
            polar[1] = np.nan
        if _only_voltages(wanted):
            buses = polar.take(self._bus_nodes, axis=1)
            buses[:, self._buses_off] = np.nan
            return {"bus": buses}, trusted
        voltage = np.zeros(polar.shape[1:], complex)
        voltage[:live] = live_voltage
        only_flows = wanted is not None and all(
            table in ("line", "trafo", "impedance") and FLOWS.issuperset(names)
            for table, names in wanted.items()
            if table in ("line", "trafo", "impedance", "switch")
        )

        shunts = self._shunts.results(voltage)
        units = self._generators.results(output, polar)
        branches = self._branches.results(self._network, voltage, polar, only_flows)
        behind_xwards = branches.pop("xward", np.empty((4, 0, steps)))
        # runpp leaves DC lines out of a bus's power.
        at_buses = [values for table, values in units.items() if table != "dcline"]
        parts = [*consumed.values(), *shunts.values(), *at_buses, behind_xwards]
        total = self._bus_totals([part[:2] for part in parts])
        buses = np.empty((4, *total.shape))
        buses[:2], buses[2], buses[3] = polar.take(self._bus_nodes, axis=1), total.real, total.imag
        if len(self._buses_off):
            buses[:, self._buses_off] = np.nan

        for table in shunts.keys() & consumed.keys():
            shunts[table][:2] += consumed[table]
        if "xward" in shunts:
            shunts["xward"][:2] += behind_xwards[:2]
            shunts["xward"] = np.concatenate([shunts["xward"], behind_xwards[2:]])
        return {"bus": buses, **consumed, **shunts, **units, **branches}, trusted


def _only_voltages(wanted: Wanted | None) -> bool:
    return wanted is not None and wanted.keys() <= {"bus"} and {"vm_pu", "va_degree"}.issuperset(wanted.get("bus", ()))


def _like_columns(table: Integers, chosen: Flags) -> list[Integers]:
    """The chosen columns, in groups of equal ones."""
    groups: dict[bytes, list[int]] = {}
    for column, values in enumerate(np.ascontiguousarray(table.T)):
        if chosen[column]:
            groups.setdefault(values.tobytes(), []).append(column)
    return list(map(np.array, groups.values()))
