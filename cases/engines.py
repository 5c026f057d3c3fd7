"""The table of engines, and which of them runs a scenario."""

from collections.abc import Mapping

import pandapower as pp
from pandapower.auxiliary import pandapowerNet

from gridsentry.base.errors import InputError
from gridsentry.cases.grids.feeders import feeder_path, is_feeder
from gridsentry.cases.profiles import DEFAULT_STEP_SECONDS
from gridsentry.cases.scenario.net import power_flow_options, scenario_net, set_base_loads
from gridsentry.cases.scenario.schema import Scenario
from gridsentry.cases.scenario.sections import at_key
from gridsentry.cases.scenario.size import check_size
from gridsentry.controllers.engines.block import BlockEngine
from gridsentry.controllers.engines.opendss.engine import OpenDssEngine
from gridsentry.controllers.engines.power_grid_model.engine import checked_engine
from gridsentry.controllers.engines.runpp_3ph import Runpp3phEngine
from gridsentry.controllers.loop_run import LoopRun
from gridsentry.controllers.power_flow import fast_power_flow
from gridsentry.controllers.site import NetSite
from gridsentry.controllers.three_phase.power_flow import prepare, three_phase_flow
from gridsentry.controllers.three_phase.site import is_unbalanced
from gridsentry.runs.engine_run import EngineRun
from gridsentry.simulation.engine import Engine
from gridsentry.simulation.events.kinds import is_event_class

# pandapower's own loop, which is no `Engine`: it runs controllers, and so anything that a net can hold.
LOOP = "timeseries"


def _block(scenario: Scenario, net: pandapowerNet) -> Engine:
    return BlockEngine(net, power_flow_options(net, scenario))


def _power_grid_model(scenario: Scenario, net: pandapowerNet) -> Engine:
    with at_key("power_flow"):
        prepare(net, options := scenario.power_flow.runpp_options())
    if scenario.power_flow.engine == LOOP or not scenario.power_flow.fast or net.controller["in_service"].any():
        # Only its grid will be needed.
        return Runpp3phEngine(net, options)
    return checked_engine(net, options, needs_extra=scenario.power_flow.engine != "auto")


def _opendss(scenario: Scenario) -> Engine:
    if scenario.tap_controllers:
        raise InputError("tap_controllers: an OpenDSS feeder has its own. Add a RegControl to its file.")
    if options := scenario.power_flow.runpp_options():
        raise InputError(
            f"power_flow: `{next(iter(options))}` is an option of pandapower, not of OpenDSS. Leave it out."
        )
    engine = OpenDssEngine(feeder_path(scenario.grid), scenario.step_seconds or DEFAULT_STEP_SECONDS)
    set_base_loads(engine.grid, scenario)
    return engine


# The engines of pandapower nets, by the phases that they solve.
NET_ENGINES = {1: ("block", _block), 3: ("power-grid-model", _power_grid_model)}
OPENDSS = "opendss"


def open_engine(scenario: Scenario) -> tuple[str, Engine]:
    """The engine that is named, or else the one that suits the grid, with its name. It opens the grid afresh."""
    named, phases = scenario.power_flow.engine, scenario.power_flow.phases
    if is_feeder(scenario.grid):
        if named not in ("auto", OPENDSS) or phases == 1:
            raise InputError(
                f"power_flow: only the {OPENDSS} engine solves an OpenDSS feeder, in three phases. "
                "Leave `engine` and `phases` out."
            )
        return OPENDSS, _opendss(scenario)
    if named == OPENDSS:
        raise InputError(
            f"power_flow: the {OPENDSS} engine needs a `grid` that is a .dss file. Choose another `engine`."
        )
    net = scenario_net(scenario)
    own = next((count for count, (name, _) in NET_ENGINES.items() if name == named), None)
    if own and phases and own != phases:
        raise InputError(f"power_flow: the {named} engine solves `phases` = {own}. Choose another `engine`.")
    # Format 1 knew only one phase.
    needed = phases or (3 if scenario.format > 1 and is_unbalanced(net) else 1)
    if own and own < needed:
        raise InputError(
            f"power_flow: the net's loads or units have unequal phases, which the {named} engine would average. "
            "Leave `engine` out to solve all three, or set `phases` = 1 to solve it as balanced."
        )
    name, opener = NET_ENGINES[own or needed]
    return name, opener(scenario, net)


def open_run(scenario: Scenario, plugins: Mapping[str, type] | None, is_open: bool) -> tuple[str, EngineRun | LoopRun]:
    """An empty run on the scenario's grid, and its engine's name. `auto` takes the loop only for what needs it."""
    (name, engine), settings = open_engine(scenario), scenario.power_flow
    check_size(scenario, engine)
    reason = _need_for_loop(scenario, engine, plugins or {})
    if isinstance(engine, NetSite) and (settings.engine == LOOP or (reason and settings.engine == "auto")):
        net = engine.grid
        if engine.abilities.phases == 3:
            return LOOP, LoopRun(net, scenario.steps, three_phase_flow, settings.runpp_options(), is_open)
        solver = fast_power_flow if settings.fast else pp.runpp
        return LOOP, LoopRun(net, scenario.steps, solver, power_flow_options(net, scenario), is_open)
    if reason:
        raise InputError(f"power_flow: The {name} engine cannot run {reason}. Only `{LOOP}` can, on a pandapower grid.")
    return "runpp_3ph" if type(engine) is Runpp3phEngine else name, EngineRun(engine, scenario.steps, is_open)


def _need_for_loop(scenario: Scenario, engine: Engine, plugins: Mapping[str, type]) -> str | None:
    """What in the scenario only pandapower's loop can do."""
    if "controller" in engine.grid and engine.grid["controller"]["in_service"].any():
        return "pandapower's controllers"
    if isinstance(engine, NetSite) and not scenario.power_flow.fast:
        return "`fast` = false"
    for table in (*scenario.events, *(scenario.campaign.events if scenario.campaign else ())):
        kind = table.get("kind")
        if isinstance(kind, str) and is_event_class(own := plugins.get(kind)) and own.edits_the_net():
            return f"a {kind}, which works on pandapower's tables and states no `effects`"
    return None
