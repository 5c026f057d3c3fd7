"""`gridsentry plan`, from Python."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gridsentry.base.arguments import name_list
from gridsentry.base.notes import Notes, warn
from gridsentry.base.threads import single_thread
from gridsentry.cases.plans.planner import Planner
from gridsentry.cases.plans.result import Plan
from gridsentry.cases.plans.survey import with_meters
from gridsentry.cases.plans.tables import coverage_table, placement_table, summary_of
from gridsentry.cases.scenario.load import ScenarioSource, input_files, load_scenario
from gridsentry.location.places import Gazetteer
from gridsentry.simulation.elements import buses_of_elements
from gridsentry.simulation.layout import layout_tables

logger = logging.getLogger(__name__)

# More false alarms than these spoil a tenth of the trials.
NOISY_PER_1000 = 5


def plan(
    scenario: ScenarioSource,
    add: int = 0,
    candidates: Sequence[str] = (),
    *,
    size_mw: float | None = None,
    overrides: Mapping[str, Any] | None = None,
    plugins: Mapping[str, type] | None = None,
) -> Plan:
    """What the scenario's first monitor would find with its meters, and with `add` more out of the `candidates`.

    Those are patterns of channels or of buses; by default, every station. `size_mw` is the size of load step and
    fault that matters: by default three times the median load of a bus at the same voltage level.
    """
    loaded, notes = load_scenario(scenario, overrides), Notes()
    with notes.collecting(), single_thread():
        planner = Planner(loaded, add, name_list(candidates), size_mw, plugins)
        planner.run()
        if planner.false_alarms_per_1000 > NOISY_PER_1000:
            warn(
                logger,
                "With these meters, %s raised %.2g false alarms per 1000 quiet steps. Those steps are not tried.",
                *(planner.monitor, planner.false_alarms_per_1000),
            )
    gazetteer, stages = Gazetteer(planner.outline), list(map(summary_of, planner.figures))
    result = Plan(
        coverage=coverage_table(planner.figures[-1], gazetteer, planner.outline.is_balanced),
        placement=placement_table(planner.bought, planner.offers, stages, gazetteer),
        check=planner.check,
        scenario=with_meters(loaded, planner.grid, planner.present, planner.added).model_copy(update={"locate": True}),
        summary={"monitor": planner.monitor, "meters": len(planner.present), "before": stages[0], "after": stages[-1]},
        name=Path(scenario if isinstance(scenario, str | Path) else loaded.grid).stem,
        meters=tuple(planner.present),
        tables=layout_tables(planner.grid, buses_of_elements(planner.grid)),
        inputs=input_files(scenario, loaded),
    )
    notes.add_to(result.summary, result.inputs)
    return result
