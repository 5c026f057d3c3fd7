"""From the start of a feed to a plan, and to the `Sentry` that a replay of it would make."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd

from gridsentry.base.errors import InputError
from gridsentry.base.limits import check_limit
from gridsentry.base.notes import Notes, note
from gridsentry.cases.live.intake import MAX_GATHERED_READINGS, Intake
from gridsentry.cases.live.plan import Plan, plan_of, steps_of
from gridsentry.cases.live.settings import WatchSettings
from gridsentry.cases.recordings.baseline import default_rows, rows_of_duration
from gridsentry.cases.recordings.playback import sentry_of, step_seconds_of
from gridsentry.cases.recordings.site import Site, check_voltages, site_of
from gridsentry.cases.recordings.tag_map import Mapped, tag_tables
from gridsentry.cases.tables.table import Table
from gridsentry.monitors.kinds import factors_of
from gridsentry.protocol import Monitor
from gridsentry.sentry import Sentry
from gridsentry.settings import BASELINE_STEPS, SECONDS_PER_DAY
from gridsentry.state.resuming import saved_steps

logger = logging.getLogger(__name__)

# Fewer lines or arrivals show nothing yet, so that an error in reading them is not worth a word.
TELLING_COUNT = 12


class Draft(NamedTuple):
    """What a watch would start with, by the readings so far."""

    plan: Plan
    table: Table
    sentry: Sentry
    # For the report: the grid's layout, and the user's names of the channels.
    tables: dict[str, pd.DataFrame]
    is_ready: bool


@dataclass
class Learning:
    settings: WatchSettings
    monitors: Mapping[str, Monitor]
    tag_map: Mapping[str, Mapped]
    net: Any
    notes: Notes = field(default_factory=Notes)
    _sites: dict[tuple[str, ...], Site] = field(default_factory=dict)
    _problem: str = ""
    # Those of a baseline that goes by the calendar, as far as the feed has shown them.
    rows_of_baseline: int = BASELINE_STEPS

    @property
    def baseline_steps(self) -> int:
        stated = None if self.settings.baseline else self.settings.baseline_steps
        return stated or self.rows_of_baseline

    @property
    def factors(self) -> list[str]:
        own = (name for monitor in self.monitors.values() for name in factors_of(monitor) or ())
        return [*self.settings.meters.factors, *own]

    def site(self, channels: tuple[str, ...]) -> Site:
        if channels not in self._sites:
            self._sites = {channels: site_of(self.settings, self.net, self.monitors, channels)}
        return self._sites[channels]

    def draft(self, intake: Intake) -> Draft | None:
        """None while there is a mistake that more readings may mend, such as a date that is still ambiguous."""
        steps = intake.gathered
        try:
            head = intake.head()
            table, period = steps_of(head, self.settings)
            steps = len(table.values)
            duration = self.settings.baseline
            self.rows_of_baseline = rows_of_duration(duration, table.time) if duration else default_rows(table.time)
            plan, watched = plan_of(head, table, period, self.settings, self.tag_map, self.factors)
            draft = self._draft(plan, watched, intake.is_over)
        except InputError as error:
            if intake.is_over or steps > self.baseline_steps:
                raise
            if steps >= TELLING_COUNT and not self._problem:
                self._problem = str(error)
                logger.warning("Unless further readings mend it, the watch will stop at the baseline's end: %s", error)
            return None
        readings = self.baseline_steps * len(plan.tags)
        check_limit("readings in the baseline", readings, MAX_GATHERED_READINGS, "Give a shorter --baseline.")
        if draft.is_ready:
            with self.notes.collecting():
                note(logger, "\n".join([f"Watching {intake.name}.", *watched.describe()]))
        return draft

    def _draft(self, plan: Plan, table: Table, is_over: bool) -> Draft:
        settings, baseline, time = self.settings, self.baseline_steps, table.time
        step_seconds = settings.step_seconds or step_seconds_of(time)
        if plan.clock == "arrival" and time is not None and not settings.step_seconds:
            step_seconds = (time.iloc[-1] - time.iloc[0]).total_seconds() / max(len(time) - 1, 1) or None
        changes: dict[str, Any] = {
            "baseline_steps": baseline,
            "keep_steps": settings.keep_steps or saved_steps(baseline, settings.hold_steps, len(plan.channels)),
        }
        is_stated = settings.alarm_budget_per_1000 or settings.alarm_budget_per_day
        if not is_stated and step_seconds and 1000 * step_seconds < SECONDS_PER_DAY:
            changes["alarm_budget_per_day"] = 1.0
        if self.net is not None or settings.grid:
            check_voltages(table.values)
        site = self.site(tuple(plan.channels))
        sentry = sentry_of(settings.model_copy(update=changes), self.monitors, table.values, step_seconds, site)
        return Draft(plan, table, sentry, site.tables | tag_tables(table), len(table.values) + is_over > baseline)
