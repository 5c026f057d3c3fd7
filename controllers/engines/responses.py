"""A three-phase grid that can be asked for signatures. It has an engine of its own, so a question disturbs no run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pandapower.auxiliary import pandapowerNet

from gridsentry.controllers.engines.power_grid_model.engine import checked_engine
from gridsentry.controllers.engines.runpp_3ph import Runpp3phEngine
from gridsentry.controllers.model_devices import copy_of_grid
from gridsentry.controllers.three_phase.power_flow import prepare
from gridsentry.location.engine_response import EngineResponse
from gridsentry.simulation.engine import Engine

# Each bus takes a dozen power flows. So many are asked about at once, of a quick engine and of runpp_3ph.
MOST_BUSES, MOST_SLOW_BUSES = 400, 16


@dataclass(frozen=True)
class EngineResponses:
    """`open_engine` gives an engine that has not been started. `model_error` is that of the lines' resistances."""

    open_engine: Callable[[], Engine]
    model_error: float = 0.0
    seed: int = 0

    def of(self, meters: Sequence[str], statuses: Mapping[str, float]) -> EngineResponse:
        engine = self.open_engine()
        most_buses = MOST_SLOW_BUSES if type(engine) is Runpp3phEngine else MOST_BUSES
        return EngineResponse(engine, meters, statuses, most_buses, self.model_error, self.seed)


def net_responses(net: pandapowerNet, options: Mapping[str, Any], model_error: float, seed: int) -> EngineResponses:
    """Those of a net in three phases, as it stands now. `options` are those of `runpp_3ph`."""
    own = copy_of_grid(net)
    own["controller"] = net["controller"].iloc[:0]
    prepare(own, options)
    return EngineResponses(partial(_engine_of, own, dict(options)), model_error, seed)


def _engine_of(net: pandapowerNet, options: dict[str, Any]) -> Engine:
    return checked_engine(copy_of_grid(net), options, needs_extra=False)
