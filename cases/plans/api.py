"""`gridsentry plan`, from Python."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gridsentry.base.arguments import as_list
from gridsentry.base.notes import Notes, warn
from gridsentry.base.threads import single_thread
from gridsentry.cases.plans.planner import Planner
from gridsentry.cases.plans.result import Plan
from gridsentry.cases.plans.survey import with_meters
from gridsentry.cases.plans.tables import coverage_table, placement_table, summary_of
from gridsentry.cases.scenario.load import ScenarioSource, input_files, load_scenario
from gridsentry.location.places import PlaceNames
from gridsentry.simulation.elements import buses_of_elements
from gridsentry.simulation.layout import layout_tables

logger = logging.getLogger(__name__)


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
    with notes.collecting(), single_thread(), _each_line_once():
        planner = Planner(loaded, add, as_list(candidates), size_mw, plugins)
        planner.run()
        for doubt in planner.doubts():
            warn(logger, "%s", doubt)
    place_names, stages = PlaceNames(planner.outline), list(map(summary_of, planner.figures))
    result = Plan(
        coverage=coverage_table(planner.figures[-1], place_names, planner.outline.is_balanced),
        placement=placement_table(planner.bought, planner.offers, stages, place_names),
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


@contextmanager
def _each_line_once() -> Iterator[None]:
    """A plan opens its scenario many times, and each would log the same."""

    def first_time() -> Callable[[logging.LogRecord], bool]:
        counts = Counter[str]()

        def is_new(record: logging.LogRecord) -> bool:
            counts[text := record.getMessage()] += 1
            return counts[text] == 1

        return is_new

    filters = {handler: first_time() for handler in logging.getLogger("gridsentry").handlers}
    for handler, own in filters.items():
        handler.addFilter(own)
    try:
        yield
    finally:
        for handler, own in filters.items():
            handler.removeFilter(own)
