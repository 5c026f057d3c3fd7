"""What a scenario changes in its pandapower net before the run: base loads and tap controllers."""

from typing import Any

import pandapower as pp
from pandapower.auxiliary import pandapowerNet
from pandapower.control import DiscreteTapControl

from gridsentry.base.errors import InputError
from gridsentry.cases.grid_cache import fresh_grid
from gridsentry.cases.grids.saved_controllers import check_saved_controllers
from gridsentry.cases.scenario.schema import BaseLoad, Scenario, TapController
from gridsentry.cases.scenario.sections import at_key
from gridsentry.controllers.observer import Observer
from gridsentry.simulation.elements import find_bus, find_element
from gridsentry.simulation.tables import Grid

_START = ("init_vm_pu", "init_va_degree")


def scenario_net(scenario: Scenario) -> pandapowerNet:
    """A saved net keeps its other controllers, but the scenario says what is metered and logged."""
    net = fresh_grid(scenario.grid)
    if len(net.controller):
        net.controller = net.controller.loc[[not isinstance(one, Observer) for one in net.controller["object"]]].copy()
    net.pop("output_writer", None)
    check_saved_controllers(net, scenario.steps)
    set_base_loads(net, scenario)
    for number, tap_controller in enumerate(scenario.tap_controllers):
        with at_key(f"tap_controllers.{number}"):
            add_tap_controller(net, tap_controller)
    return net


def power_flow_options(net: pandapowerNet, scenario: Scenario) -> dict[str, Any]:
    """The keywords for `runpp`, which takes no `init` beside start voltages that the grid brings."""
    options = scenario.power_flow.runpp_options()
    if (net.user_pf_options | options).get("distributed_slack"):
        # runpp takes that solver unasked where it is installed, and it refuses slack weights at PV buses.
        options.setdefault("lightsim2grid", False)
    if any(net.user_pf_options.get(name) is not None for name in _START):
        if options.get("init") in ("flat", "dc"):
            return options | dict.fromkeys(_START)
        # The first step has no results to start from.
        options.pop("init", None)
    return options


def set_base_loads(grid: Grid, scenario: Scenario) -> None:
    for number, load in enumerate(scenario.loads):
        with at_key(f"loads.{number}"):
            set_base_load(grid, load)


def set_base_load(net: Grid, load: BaseLoad) -> None:
    loads = net["load"]
    if load.load is not None and load.bus is None and load.bus_name is None:
        index = find_element(net, "load", load.load)
    elif load.load is None:
        bus = find_bus(net, load.bus, load.bus_name)
        there = loads.index[(loads["bus"] == bus) & loads["in_service"]].tolist()
        if len(there) > 1:
            raise InputError(f"bus.{bus} has the loads {there}. Name one of them with `load`.")
        if not there and not isinstance(net, pandapowerNet):
            raise InputError(f"bus.{bus} has no load. Add one to the feeder's file.")
        index = there[0] if there else pp.create_load(net, bus, 0.0)
    else:
        raise InputError("Give only one of `load`, `bus` and `bus_name`.")
    for column, value in load.model_dump(include={"p_mw", "q_mvar"}, exclude_none=True).items():
        net["load"].loc[index, column] = value


def add_tap_controller(net: pandapowerNet, settings: TapController) -> None:
    trafo = find_element(net, "trafo", settings.trafo)
    if net.trafo.loc[trafo, ["tap_pos", "tap_min", "tap_max", "tap_step_percent"]].isna().any():
        raise InputError(f"trafo.{trafo} has no tap changer. Choose another.")
    if settings.vm_upper_pu - settings.vm_lower_pu < abs(net.trafo.at[trafo, "tap_step_percent"]) / 100:
        raise InputError("The band is narrower than one tap step, so the controller would hunt. Widen it.")
    if not isinstance(net.trafo.at[trafo, "tap_changer_type"], str):
        # SimBench leaves the type empty, and pandapower then ignores the tap position.
        net.trafo["tap_changer_type"] = net.trafo["tap_changer_type"].astype(object)
        net.trafo.loc[trafo, "tap_changer_type"] = "Ratio"
    DiscreteTapControl(net, trafo, settings.vm_lower_pu, settings.vm_upper_pu)
