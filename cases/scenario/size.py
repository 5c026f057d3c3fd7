"""The limits of size that a scenario may pass, checked before anything is built for each of its steps."""

from gridsentry.base.limits import MAX_CHANNELS, MAX_EVENTS, MAX_READINGS
from gridsentry.cases.campaign.schedule import draw_schedule
from gridsentry.cases.scenario.schema import Scenario
from gridsentry.cases.scenario.sections import at_key
from gridsentry.runs.recorder import check_readings
from gridsentry.simulation.engine import Site
from gridsentry.simulation.meters import Meters


def check_size(scenario: Scenario, site: Site) -> None:
    """A short run has no need of it, and is checked in full as it is built."""
    if scenario.campaign and scenario.steps > MAX_EVENTS:
        draw_schedule(scenario.campaign, scenario)
    kept_steps = min(scenario.steps, scenario.keep_steps or scenario.steps)
    if kept_steps * MAX_CHANNELS > MAX_READINGS:
        with at_key("meters"):
            channels = meters_of(scenario).select(site, scenario.seed)
        check_readings(kept_steps, len(channels))


def meters_of(scenario: Scenario) -> Meters:
    return Meters(scenario.meters.set, **scenario.meters.model_dump(exclude={"set"}, exclude_none=True))
