"""What a scenario changes in its grid before the run: base loads, tap controllers, redispatch and random load."""

from typing import Any

import pandapower as pp
from pandapower.auxiliary import pandapowerNet
from pandapower.control import DiscreteTapControl
from pandapower.timeseries import OutputWriter

from gridsentry.base.errors import InputError
from gridsentry.cases.scenario.schema import BaseLoad, Scenario, TapController
from gridsentry.controllers.backgrounds import LoadNoise
from gridsentry.controllers.elements import find_bus, find_element
from gridsentry.controllers.observer import Observer
from gridsentry.controllers.redispatch import SWAP_STEPS, Redispatch

_START = ("init_vm_pu", "init_va_degree")


def drop_observers(net: pandapowerNet) -> None:
    """A saved net keeps its other controllers, but the scenario says what is metered and logged."""
    net.controller = net.controller.loc[[not isinstance(one, Observer) for one in net.controller["object"]]].copy()
    net.pop("output_writer", None)
    OutputWriter(net, log_variables=[])


def power_flow_options(net: pandapowerNet, scenario: Scenario) -> dict[str, Any]:
    """The keywords for `runpp`, which takes no `init` beside start voltages that the grid brings."""
    options = scenario.power_flow.runpp_options()
    if any(net.user_pf_options.get(name) is not None for name in _START):
        if options.get("init") in ("flat", "dc"):
            return options | dict.fromkeys(_START)
        # The first step has no results to start from.
        options.pop("init", None)
    return options


def set_base_load(net: pandapowerNet, load: BaseLoad) -> None:
    if load.load is not None and load.bus is None and load.bus_name is None:
        index = find_element(net, "load", load.load)
    elif load.load is None:
        bus = find_bus(net, load.bus, load.bus_name)
        there = net.load.index[(net.load["bus"] == bus) & net.load["in_service"]].tolist()
        if len(there) > 1:
            raise InputError(f"bus.{bus} has the loads {there}. Name one of them with `load`.")
        index = there[0] if there else pp.create_load(net, bus, 0.0)
    else:
        raise InputError("Give only one of `load`, `bus` and `bus_name`.")
    for column, value in load.model_dump(include={"p_mw", "q_mvar"}, exclude_none=True).items():
        net.load.loc[index, column] = value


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


def add_redispatch(net: pandapowerNet, scenario: Scenario) -> None:
    background = scenario.background
    p_mw, every, units = background.redispatch_mw, background.redispatch_every, background.redispatch_units
    if p_mw is None and (every or (units is not None and not background.schedule_steps)):
        raise InputError("The key 'redispatch_mw' is missing: the output that two units swap.")
    if p_mw or background.schedule_steps:
        steps = background.schedule_steps or 1
        Redispatch(net, p_mw or 0, every=every or SWAP_STEPS, units=units, schedule_steps=steps, seed=scenario.seed)


def add_load_noise(net: pandapowerNet, scenario: Scenario) -> None:
    background = scenario.background
    if background.load_noise:
        LoadNoise(net, background.load_noise, memory=background.load_noise_memory, seed=scenario.seed)
    if background.sgen_noise:
        LoadNoise(net, background.sgen_noise, memory=background.sgen_noise_memory, seed=scenario.seed, element="sgen")
