"""The table of engines, and which of them runs a scenario."""

from collections.abc import Callable, Mapping

import pandapower as pp

from gridsentry.base.errors import InputError
from gridsentry.cases.scenario.net import power_flow_options, scenario_net
from gridsentry.cases.scenario.schema import Scenario
from gridsentry.cases.scenario.sections import at_key
from gridsentry.controllers.engines.block import BlockEngine
from gridsentry.controllers.loop_run import LoopRun
from gridsentry.controllers.power_flow import fast_power_flow
from gridsentry.runs.engine_run import EngineRun
from gridsentry.simulation.engine import Engine
from gridsentry.simulation.events.kinds import is_event_class

# pandapower's own loop, which is no `Engine`: it runs controllers, and so anything that a net can hold.
LOOP = "timeseries"


def _block(scenario: Scenario) -> Engine:
    net = scenario_net(scenario)
    return BlockEngine(net, power_flow_options(net, scenario))


# Each opens the scenario's grid afresh, with the scenario's base loads.
ENGINES: dict[str, Callable[[Scenario], Engine]] = {"block": _block}


def engine_name(scenario: Scenario) -> str:
    """The engine that is named, or else the one that suits the grid."""
    return "block" if scenario.power_flow.engine in ("auto", LOOP) else scenario.power_flow.engine


def open_engine(scenario: Scenario) -> Engine:
    if (name := engine_name(scenario)) not in ENGINES:
        raise InputError(f"power_flow.engine: this release has no engine {name!r}.")
    return ENGINES[name](scenario)


def open_run(scenario: Scenario, plugins: Mapping[str, type] | None, is_open: bool) -> tuple[str, EngineRun | LoopRun]:
    """An empty run on the scenario's grid, and its engine's name. `auto` takes the loop only for what needs it."""
    engine, settings = open_engine(scenario), scenario.power_flow
    with at_key("power_flow"):
        if settings.phases not in (None, engine.abilities.phases):
            name = LOOP if settings.engine == LOOP else engine_name(scenario)
            raise InputError(f"The {name} engine solves `phases` = {engine.abilities.phases}. Choose another `engine`.")
        reason = _need_for_loop(scenario, engine, plugins or {})
        if isinstance(engine, BlockEngine) and (settings.engine == LOOP or (reason and settings.engine == "auto")):
            solver, net = fast_power_flow if settings.fast else pp.runpp, engine.grid
            return LOOP, LoopRun(net, scenario.steps, solver, power_flow_options(net, scenario), is_open)
        if reason:
            raise InputError(
                f"The {engine_name(scenario)} engine cannot run {reason}. "
                f"Only `{LOOP}` can, on a balanced pandapower grid."
            )
    return engine_name(scenario), EngineRun(engine, scenario.steps, is_open)


def _need_for_loop(scenario: Scenario, engine: Engine, plugins: Mapping[str, type]) -> str | None:
    """What in the scenario only pandapower's loop can do."""
    if "controller" in engine.grid and engine.grid["controller"]["in_service"].any():
        return "pandapower's controllers"
    if isinstance(engine, BlockEngine) and not scenario.power_flow.fast:
        return "`fast` = false"
    for table in (*scenario.events, *(scenario.campaign.events if scenario.campaign else ())):
        kind = table.get("kind")
        if isinstance(kind, str) and is_event_class(own := plugins.get(kind)) and own.edits_the_net():
            return f"a {kind}, which works on pandapower's tables and states no `effects`"
    return None
