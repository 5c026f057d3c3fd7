"""Running a scenario: the same controllers that a user would build, in pandapower's own loop."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import pandapower as pp
from pandapower.auxiliary import pandapowerNet

from gridsentry.base.errors import InputError
from gridsentry.cases.campaign import draw_campaign
from gridsentry.cases.factor_table import read_factors
from gridsentry.cases.grid_cache import fresh_grid
from gridsentry.cases.grids.saved_controllers import check_saved_controllers
from gridsentry.cases.profiles import add_profile
from gridsentry.cases.scenario.events import add_event, check_effects
from gridsentry.cases.scenario.load import ScenarioSource, input_files, load_scenario
from gridsentry.cases.scenario.monitors import build_monitors, resolved_tables
from gridsentry.cases.scenario.net import (
    add_load_noise,
    add_redispatch,
    add_tap_controller,
    drop_observers,
    power_flow_options,
    set_base_load,
)
from gridsentry.cases.scenario.schema import Scenario
from gridsentry.cases.scenario.sections import at_key
from gridsentry.controllers.loop import simulate
from gridsentry.controllers.meters import Meters
from gridsentry.controllers.observer import Observer
from gridsentry.controllers.power_flow import fast_power_flow
from gridsentry.results.result import Result, attach_time
from gridsentry.settings import BUDGET_KEYS


def run_scenario(source: ScenarioSource, plugins: Mapping[str, type] | None = None) -> Result:
    """Run a `Scenario`, a bundled case or a file. `plugins` maps further monitor kinds to their classes."""
    study = Study(load_scenario(source), plugins)
    inputs = input_files(source, study.scenario)
    study.run()
    return replace(study.result(), inputs=inputs)


class Study:
    """A scenario's net with all its controllers. Building it refuses every mistake that it can see."""

    def __init__(self, scenario: Scenario, plugins: Mapping[str, type] | None = None) -> None:
        self.steps = scenario.steps
        monitors = build_monitors(scenario.monitors, plugins)
        self.net = net = fresh_grid(scenario.grid)
        drop_observers(net)
        check_saved_controllers(net, scenario.steps)
        self._has_saved_controllers = bool(net.controller["in_service"].any())
        for number, load in enumerate(scenario.loads):
            with at_key(f"loads.{number}"):
                set_base_load(net, load)
        for number, tap_controller in enumerate(scenario.tap_controllers):
            with at_key(f"tap_controllers.{number}"):
                add_tap_controller(net, tap_controller)
        with at_key("background"):
            self._profile = profile = add_profile(net, scenario)
            add_redispatch(net, scenario)
        add_load_noise(net, scenario)
        with at_key("factors"):
            factors = read_factors(scenario.factors, scenario, profile.time) if scenario.factors else None
        with at_key("meters"):
            meters = Meters(scenario.meters.set, **scenario.meters.model_dump(exclude={"set"}, exclude_none=True))
        shared = {*BUDGET_KEYS, "seed", "hold_steps", "max_delay", "grace_steps", "keep_steps", "model_error"}
        self.observer = Observer(
            net,
            monitors,
            meters,
            baseline_steps=scenario.baseline,
            factors=factors,
            step_seconds=profile.step_seconds,
            **scenario.model_dump(include=shared),
        )
        self._add_events(scenario)
        resolved = {
            **scenario.resolved_budget,
            "baseline_steps": scenario.baseline,
            "step_seconds": profile.step_seconds,
            "background": profile.background,
            "monitors": resolved_tables(scenario.monitors, monitors),
        }
        self.scenario = scenario.model_copy(update=resolved)

    @property
    def steps_done(self) -> int:
        return self.observer.steps_seen

    def run(self) -> None:
        solver = fast_power_flow if self.scenario.power_flow.fast else pp.runpp
        options = power_flow_options(self.net, self.scenario)
        try:
            simulate(self.net, range(self.scenario.steps), run=_explaining_failures(solver), **options)
        except Exception as error:
            if isinstance(error, InputError | MemoryError) or not self._has_saved_controllers:
                raise
            raise InputError(
                f"The run failed at step {self.steps_done} with {type(error).__name__}: {error}. "
                "Check that the controllers saved in the grid work in pandapower's run_timeseries."
            ) from error

    def result(self) -> Result:
        """The run as far as it got."""
        result = self.observer.result()
        if result.summary["complete"] and result.summary["missing_steps"] == result.summary["steps"]:
            raise InputError("The power flow solved no step. Check the grid, its loads and `power_flow`.")
        result.scenario = self.scenario.to_toml()
        attach_time(result, self._profile.time)
        return result

    def _add_events(self, scenario: Scenario) -> None:
        net, plan = self.net, self.observer.plan_channels(self.net)
        drawn = list(draw_campaign(net, scenario.campaign, scenario, plan)) if scenario.campaign else []
        events = []
        for number, table in enumerate(scenario.events):
            with at_key(f"events.{number}"):
                events.append(add_event(net, table, scenario, plan))
        check_effects(net, events, self._profile.table)
        for key, table in drawn:
            with at_key(key):
                add_event(net, table, scenario, plan)


def _explaining_failures(solver: Callable[..., None]) -> Callable[..., None]:
    """Divergence is a gap. Anything else that pandapower raises means a grid or an option that it cannot use."""

    def solve(net: pandapowerNet, **options: Any) -> None:
        try:
            solver(net, **options)
        except pp.LoadflowNotConverged:
            raise
        except Exception as error:
            raise InputError(f"pandapower cannot solve this grid: {type(error).__name__}: {error}") from error

    return solve
