"""The measurements of a finished run, replayed with what its monitors knew of them."""

import logging
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from gridsentry.base.notes import note
from gridsentry.cases.recordings.settings import ReplaySettings, replay_settings
from gridsentry.cases.scenario.load import read_toml
from gridsentry.results.file_names import MEASUREMENTS, SCENARIO
from gridsentry.results.ownership import RUN, held_kind
from gridsentry.results.run_folder import read_saved_table, read_summary

logger = logging.getLogger(__name__)

_INHERITED = (
    "seed",
    "baseline_steps",
    "alarm_budget_per_1000",
    "hold_steps",
    "max_delay",
    "grace_steps",
    "step_seconds",
)


def with_run_defaults(settings: ReplaySettings, sources: Sequence[object]) -> tuple[ReplaySettings, pd.Series]:
    """For a run folder's measurements, that run's settings where none are given, and its meters' noise."""
    noise = pd.Series(dtype=float)
    path = Path(sources[0]) if len(sources) == 1 and isinstance(sources[0], str | Path) else Path()
    if path.name != MEASUREMENTS or held_kind(path.parent) != RUN:
        return settings, noise
    summary = read_summary(path.parent)
    given = settings.model_dump(exclude_unset=True, exclude_none=True)
    defaults = {key: summary[key] for key in _INHERITED if key in summary and key not in given}
    if settings.alarm_budget_per_day:
        defaults.pop("alarm_budget_per_1000", None)
    if not settings.meters.factors and not settings.ignore and settings.map is None:
        defaults["meters.factors"] = summary.get("factors", [])
    if "power_flow" not in given and path.with_name(SCENARIO).is_file():
        defaults["power_flow"] = read_toml(path.with_name(SCENARIO)).get("power_flow")
    if "noise" in summary.get("tables", ()) and settings.map is None:
        noise = read_saved_table(path.parent, "noise")["sigma"]
    note(
        logger,
        "The seed, noise, factors, power-flow options and scoring default to those of the run in %s.",
        path.parent,
    )
    return replay_settings(given, defaults), noise
