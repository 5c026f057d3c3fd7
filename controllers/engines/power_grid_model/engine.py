"""The engine itself, and its check against `runpp_3ph`."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from pandapower.auxiliary import pandapowerNet

from gridsentry.base.arrays import Complexes, Floats
from gridsentry.base.errors import InputError
from gridsentry.controllers.engines.power_grid_model.conversion import Components, convert
from gridsentry.controllers.engines.power_grid_model.library import pgm
from gridsentry.controllers.engines.power_grid_model.network import Network, Struck, solve_with_collapse
from gridsentry.controllers.engines.runpp_3ph import Runpp3phEngine
from gridsentry.controllers.injection import write_effects
from gridsentry.controllers.three_phase.injection import extra_power
from gridsentry.controllers.three_phase.lines import fault_matrix, line_matrices
from gridsentry.controllers.three_phase.results import add_at_buses
from gridsentry.controllers.three_phase.site import ASYMMETRIC, UNITS
from gridsentry.simulation.effects import PHASES, ExtraPower, GridEffect, LineConductance, Outage
from gridsentry.simulation.engine import Block, Solution
from gridsentry.simulation.phases import BRANCH_SIDES, DELIVERING, buses_at
from gridsentry.simulation.set_points import SetPoints
from gridsentry.simulation.tables import locate

logger = logging.getLogger(__name__)

MAX_GAP_PU = 1e-3
# The check adds this share of the whole load to one phase, so that it tries the zero and negative sequences too.
PROBE_SHARE = 0.1
# This many states of the switches and taps stay converted.
KEPT_STATES = 8


class PowerGridModelEngine(Runpp3phEngine):
    """The converter gives the network. All that a bus draws is one load, whose powers a batch of steps updates."""

    def __init__(self, net: pandapowerNet, options: dict[str, Any]) -> None:
        super().__init__(net, options)
        pgm("power_grid_model_io.converters")
        self._buses = {table: buses_at(net, table) for table in (*UNITS, "ext_grid")}
        self._loaded = np.unique(np.concatenate([[0], *(self._buses[table] for table in UNITS)]))
        self._converted: dict[object, Components] = {}
        self._last_network: tuple[object, Network] | None = None

    def check(self, effect: GridEffect) -> None:
        if isinstance(effect, Outage) and effect.is_unbalanced and locate(self.grid, effect.element)[0] != "line":
            raise InputError(f"Only a line can lose single phases, and {effect.element} is none.")

    def _solve(self, block: Block) -> Solution:
        inputs = block.set_points.copy() if block.effects else block.set_points
        write_effects(
            inputs, [one for one in block.effects if not isinstance(one, ExtraPower) and not one.is_unbalanced]
        )
        stretches = block.stretches(inputs, _varies_freely)
        parts = [self._solve_alike(inputs.during(rows), block.during(rows).effects) for rows in stretches]
        return parts[0] if len(parts) == 1 else Solution(*map(np.concatenate, zip(*parts, strict=True)))

    def mismatch(self) -> str | None:
        """Why this engine cannot stand in for `runpp_3ph` on its net, if it cannot. Call it before `start`."""
        net, reference = self.grid, Runpp3phEngine(self.grid, self._options)
        if any((net[table]["type"] == "delta").any() for table in UNITS):
            return "it has no loads between phases"
        as_loaded = SetPoints(net, 1)
        demands = np.abs(self._demands(as_loaded, ())[1][0]).sum(axis=1)
        probe = ExtraPower(f"bus.{net['bus'].index[demands.argmax()]}", PROBE_SHARE * demands.sum(), "a")
        voltages, channels = [], self.meter_set("voltage")
        for engine in (reference, self):
            engine.start(channels, len(channels))
            try:
                voltages.append(engine.solve(Block(as_loaded, [probe])).values[0])
            except (NotImplementedError, RuntimeError, TypeError, ValueError, KeyError) as error:
                if engine is reference:
                    raise
                return f"it cannot take the net ({' '.join(str(error).split()).rstrip('.!')})"
        if np.isnan(voltages).all(axis=1).any():
            return "they cannot be compared, since one of them does not converge on the net as it is"
        gap = np.abs(np.subtract(*np.nan_to_num(voltages))).max()
        logger.debug("power-grid-model lies within %.1e pu of runpp_3ph.", gap)
        return f"they differ by {gap:.1e} pu" if gap > MAX_GAP_PU else None

    def _solve_alike(self, inputs: SetPoints, effects: Sequence[GridEffect]) -> Solution:
        """Steps that differ only in their powers and their sources' voltages."""
        units, demands = self._demands(inputs, effects)
        terminals = self._readout.terminals
        wanted = [(table, side) for table, side, _ in terminals if table in BRANCH_SIDES]
        wanted += [("ext_grid", "")] * any(one.table in ("bus", "ext_grid") for one in terminals)
        sources = np.broadcast_to(inputs.read("ext_grid", "vm_pu"), (inputs.steps, len(self._buses["ext_grid"])))
        network = self._network(inputs, effects)
        # The shares of their powers that each phase of each bus leaves to its loads and to its units.
        drawing: Floats = np.ones((1, *demands.shape[1:]))
        delivering = drawing
        if not network.struck:
            flows = network.solve(demands, sources, wanted)
        else:
            loads = self._demands(inputs, effects, only_drawing=True)[1]
            flows, is_low = solve_with_collapse(network, demands, loads, sources, wanted)
            drawing, delivering = np.where(is_low, np.abs(flows.voltages) ** 2, 1), 1.0 - is_low
            demands = loads * drawing + (demands - loads) * delivering
        supplied = ~np.isnan(flows.voltages[..., :1])

        def power_into(table: str, side: str) -> Complexes:
            if table == "bus":
                add_at_buses(drawn := demands * supplied, self._buses["ext_grid"], flows.powers["ext_grid", ""])
                return drawn
            if table in UNITS:
                kept, buses = delivering if table in DELIVERING else drawing, self._buses[table]
                return units[table] * kept[:, buses] * supplied[:, buses]
            return flows.powers[table, side]

        values = self._readout.of_steps(inputs, flows.voltages, power_into)
        values[~flows.solved] = np.nan
        return Solution(values, flows.solved, supplied[..., 0])

    def _network(self, inputs: SetPoints, effects: Sequence[GridEffect]) -> Network:
        """The last one is kept, since a closed loop asks for it at every step."""
        extra = [locate(self.grid, one.element)[1] for one in effects if isinstance(one, ExtraPower)]
        loaded = np.union1d(self._loaded, extra) if extra else self._loaded
        struck, state = self._struck(inputs, effects), self._state(inputs)
        key = None if struck else (state, loaded.tobytes())
        if not (key and self._last_network and self._last_network[0] == key):
            self._last_network = key, Network(self._converted[state], self.grid["f_hz"], loaded, struck)
        return self._last_network[1]

    def _demands(
        self, inputs: SetPoints, effects: Sequence[GridEffect], only_drawing: bool = False
    ) -> tuple[dict[str, Complexes], Complexes]:
        """What each load and unit is to draw, and each bus, with the axes step, element and phase."""
        units, demands = {}, np.zeros((inputs.steps, len(self.grid["bus"]), 3), complex)
        for table in UNITS:
            if len(self._buses[table]) and not (only_drawing and table in DELIVERING):
                ends = [f"_{phase}" for phase in PHASES] if table in ASYMMETRIC else [""] * 3
                each = [inputs.power(table, f"p{end}_mw") + 1j * inputs.power(table, f"q{end}_mvar") for end in ends]
                share = (-1 if table in DELIVERING else 1) / (1 if table in ASYMMETRIC else 3)
                on = inputs.read(table, "in_service")[..., None]
                units[table] = np.where(on, share * np.stack(np.broadcast_arrays(*each), axis=-1), 0)
                add_at_buses(demands, self._buses[table], units[table])
        for effect in effects:
            if isinstance(effect, ExtraPower):
                demands[:, locate(self.grid, effect.element)[1]] += extra_power(effect)
        return units, demands

    def _state(self, inputs: SetPoints) -> object:
        """The key in `_converted` of the network as these steps have it."""
        saved = SetPoints(self.grid, 1)
        columns = {
            key: values[0]
            for key, values in inputs.written.items()
            if not _varies_freely(*key) and not np.array_equal(values[0], saved.read(*key)[0], equal_nan=True)
        }
        state = frozenset((key, values.tobytes()) for key, values in columns.items())
        self._converted[state] = self._converted.pop(state, {}) or convert(self.grid, columns)
        if len(self._converted) > KEPT_STATES:
            del self._converted[next(iter(self._converted))]
        return state

    def _struck(self, inputs: SetPoints, effects: Sequence[GridEffect]) -> dict[int, Struck]:
        faults = [one.during(0) for one in effects if isinstance(one, LineConductance)]
        breaks = [one for one in effects if isinstance(one, Outage) and one.is_unbalanced]
        struck = {}
        for element in dict.fromkeys(one.element for one in (*faults, *breaks)):
            row = locate(self.grid, element)[1]
            along: dict[float, Floats] = {}
            broken = "".join(one.phases for one in breaks if one.element == element)
            vn_kv = self.grid["bus"].at[self.grid["line"]["from_bus"].iat[row], "vn_kv"]
            for fault in faults:
                if fault.element == element:
                    along[fault.cut_at] = along.get(fault.cut_at, 0) + fault_matrix(fault, vn_kv, broken)
            if inputs.read("line", "in_service")[0, row]:
                struck[row] = Struck(*line_matrices(inputs, row), broken, along)
        return struck


def checked_engine(net: pandapowerNet, options: dict[str, Any], needs_extra: bool) -> Runpp3phEngine:
    """power-grid-model where it agrees with `runpp_3ph`, and else that. Unless it `needs_extra`, so too without it."""
    try:
        engine = PowerGridModelEngine(net, options)
    except InputError as missing:
        if needs_extra:
            raise
        logger.warning("%s. Until then runpp_3ph solves this net, far more slowly.", missing)
        return Runpp3phEngine(net, options)
    if (reason := engine.mismatch()) is None:
        return engine
    logger.warning("runpp_3ph solves this net, far more slowly than power-grid-model would: %s.", reason)
    return Runpp3phEngine(net, options)


def _varies_freely(table: str, column: str) -> bool:
    return table in UNITS or column == "scaling" or (table, column) == ("ext_grid", "vm_pu")
