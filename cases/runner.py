"""Running a scenario: its backgrounds, meters and events, on the engine that suits it."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from gridsentry.base.arrays import Floats
from gridsentry.base.errors import InputError
from gridsentry.base.notes import Notes, noted
from gridsentry.cases.campaign import draw_campaign
from gridsentry.cases.engines import LOOP, NET_ENGINES, open_engine, open_run
from gridsentry.cases.factor_table import read_factors
from gridsentry.cases.profiles import make_profile
from gridsentry.cases.scenario.backgrounds import random_backgrounds
from gridsentry.cases.scenario.events import check_effects, make_event
from gridsentry.cases.scenario.load import ScenarioSource, input_files, load_scenario, scenario_files
from gridsentry.cases.scenario.monitors import build_monitors, resolved_tables
from gridsentry.cases.scenario.schema import Scenario
from gridsentry.cases.scenario.sections import at_key
from gridsentry.cases.scenario.size import meters_of
from gridsentry.controllers.engines.responses import EngineResponses
from gridsentry.results.caveats import attach_notes
from gridsentry.results.result import Result, attach_time
from gridsentry.runs.observing import Observing
from gridsentry.runs.recorder import check_meters
from gridsentry.settings import BUDGET_KEYS
from gridsentry.simulation.engine import Block, Engine
from gridsentry.simulation.places import Places
from gridsentry.simulation.set_points import SetPoints
from gridsentry.simulation.tampering import Tamperer

BLOCK = NET_ENGINES[1][0]


def run_scenario(source: ScenarioSource, plugins: Mapping[str, type] | None = None) -> Result:
    """Run a `Scenario`, a bundled case or a file. `plugins` maps further kinds to monitor and event classes."""
    study = Study(load_scenario(source), plugins)
    inputs = input_files(source, study.scenario)
    study.run()
    return replace(study.result(), inputs=inputs)


class Study:
    """A scenario, ready to run. Building it refuses every mistake that it can see.

    Into one that `is_open`, another program may put set points between the steps. With `only`, the other monitors
    do not run.
    """

    notes: Notes

    @noted
    def __init__(
        self,
        scenario: Scenario,
        plugins: Mapping[str, type] | None = None,
        is_open: bool = False,
        only: Collection[str] | None = None,
    ) -> None:
        self.steps = scenario.steps
        monitors = build_monitors(scenario.monitors, plugins)
        self.engine, loop = open_run(scenario, plugins, is_open)
        self.loop, self.grid = loop, (grid := loop.grid)
        with at_key("background"):
            self.profile = profile = make_profile(grid, scenario)
            for background in filter(None, (profile.writer, *random_backgrounds(grid, scenario))):
                loop.add(background)
        with at_key("factors"):
            factors = read_factors(scenario.factors, scenario, profile.time) if scenario.factors else None
        with at_key("meters"):
            meters = meters_of(scenario)
        shared = {*BUDGET_KEYS, "seed", "hold_steps", "max_delay", "grace_steps", "keep_steps", "model_error"}
        observing = Observing(
            grid,
            {name: monitor for name, monitor in monitors.items() if only is None or name in only},
            meters,
            baseline_steps=scenario.baseline,
            factors=factors,
            step_seconds=profile.step_seconds,
            locate=scenario.locate and (self.engine in (LOOP, BLOCK) or engine_responses(scenario)),
            **scenario.model_dump(include=shared),
        )
        self.plan = loop.observe(observing)
        self._add_events(scenario, plugins, is_open)
        loop.begin()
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
        return self.loop.steps_done

    @noted
    def run(self) -> None:
        self.loop.advance(self.steps - self.steps_done)

    @noted
    def result(self) -> Result:
        """The run as far as it got."""
        result = self.loop.recorder.result()
        if result.summary["complete"] and result.summary["missing_steps"] == result.summary["steps"]:
            raise InputError("The power flow solved no step. Check the grid, its loads and `power_flow`.")
        result.summary["engine"] = self.engine
        result.scenario = self.scenario.to_toml()
        attach_time(result, self.profile.time)
        attach_notes(result, self.notes, scenario_files(self.scenario).values())
        return result

    def _add_events(self, scenario: Scenario, plugins: Mapping[str, type] | None, is_open: bool) -> None:
        tables = [(f"events.{number}", table) for number, table in enumerate(scenario.events)]
        if scenario.campaign:
            places = Places(self.grid, self.plan, lambda channels: _solve_as_loaded(scenario, channels))
            tables += draw_campaign(places, scenario.campaign, scenario, plugins)
        events, tamperer = [], Tamperer(self.plan.meters)
        for key, table in tables:
            with at_key(key):
                events.append(make_event(self.grid, table, scenario, plugins))
                check_meters(events[-1], tamperer)
                self.loop.add(events[-1])
        if not is_open:
            check_effects(self.grid, events[: len(scenario.events)], self.profile.writer)


def three_phase_responses(grid: str | Path) -> EngineResponses:
    """What `Sentry` needs to `locate` on an OpenDSS feeder, or on a pandapower net in three phases, by name or file."""
    return engine_responses(load_scenario({"grid": str(grid), "steps": 1, "monitors": [], "power_flow": {"phases": 3}}))


def engine_responses(scenario: Scenario) -> EngineResponses:
    return EngineResponses(partial(_engine_of, scenario), scenario.model_error, scenario.seed)


def _engine_of(scenario: Scenario) -> Engine:
    return open_engine(scenario)[1]


def _solve_as_loaded(scenario: Scenario, channels: list[str]) -> Floats:
    engine = _engine_of(scenario)
    engine.start(channels, len(channels))
    solution = engine.solve(Block(SetPoints(engine.grid, 1)))
    if not solution.solved[0]:
        raise InputError("The grid's own power flow does not converge. Name the `line` choices.")
    return solution.values[0]
