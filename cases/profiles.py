"""A scenario's background: a built-in curve, SimBench's own profiles, or a user's table."""

import inspect
import logging
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gridsentry.base.errors import InputError, unknown
from gridsentry.base.notes import note
from gridsentry.cases import tables
from gridsentry.cases.curves import CURVES
from gridsentry.cases.scenario.schema import Background, Scenario
from gridsentry.channels import element_of, is_status, measure_of, parse_channel
from gridsentry.controllers.engines.opendss.shapes import LOAD_SHAPES
from gridsentry.settings import SECONDS_PER_DAY
from gridsentry.simulation.backgrounds import NOISY_TABLES, LoadProfile, TableProfile
from gridsentry.simulation.tables import Grid

logger = logging.getLogger(__name__)

SIMBENCH = "simbench"
DEFAULT_STEP_SECONDS, SIMBENCH_STEP_SECONDS = 300.0, 900.0
_CURVE_KEYS = ("swing", "period_steps", "start", "slope", "levels", "dwell_steps")
# Each cell, the suffix of its curves' names, and the tables that hold them. Tables share names for different curves.
_SIMBENCH_CELLS = (
    ("load", "p_mw", "_pload", ("load",)),
    ("load", "q_mvar", "_qload", ("load",)),
    ("sgen", "p_mw", "", ("powerplants", "renewables")),
    ("gen", "p_mw", "", ("powerplants", "renewables")),
    ("storage", "p_mw", "", ("storage",)),
)


class Profile(NamedTuple):
    """The background with its defaults filled in, the length of a step, and the steps' dates where it has any."""

    background: Background
    step_seconds: float
    time: pd.Series | None = None
    writer: LoadProfile | TableProfile | None = None


def make_profile(net: Grid, scenario: Scenario) -> Profile:
    name = scenario.background.profile or (SIMBENCH if net.get("profiles") else "flat")
    background = scenario.background.model_copy(update={"profile": name})
    given = background.model_dump(include=set(_CURVE_KEYS), exclude_none=True)
    if name in CURVES:
        return _curve(net, scenario, background, given)
    _refuse_keys(name, given, [])
    if name == SIMBENCH:
        if scenario.step_seconds not in (None, SIMBENCH_STEP_SECONDS):
            raise InputError("SimBench's profiles have steps of 900 seconds. Leave `step_seconds` out.")
        values, targets, time = _simbench_profiles(net, background.first_row, scenario.steps)
        return Profile(background, SIMBENCH_STEP_SECONDS, time, TableProfile(net, values, targets))
    if name == LOAD_SHAPES:
        return _load_shapes(net, scenario, background)
    if not Path(name).suffix:
        raise unknown("profile", name, [*CURVES, SIMBENCH, LOAD_SHAPES])
    values, time, step_seconds = _users_profiles(scenario, name)
    _refuse_zero_scaling(net, values)
    rows = _rows(len(values), background.first_row, scenario.steps)
    time = None if time is None else time[rows].reset_index(drop=True)
    return Profile(background, step_seconds, time, TableProfile(net, values[rows], _with_power_factors(net, values)))


def _curve(net: Grid, scenario: Scenario, background: Background, given: dict[str, Any]) -> Profile:
    name, step_seconds = str(background.profile), scenario.step_seconds or DEFAULT_STEP_SECONDS
    parameters = list(inspect.signature(CURVES[name]).parameters.values())[1:]
    _refuse_keys(name, given, [one.name for one in parameters])
    a_day = SECONDS_PER_DAY / step_seconds
    settings: dict[str, Any] = {
        one.name: a_day if one.default is one.empty else one.default for one in parameters
    } | given
    if "levels" in settings:
        settings["levels"] = list(settings["levels"])
    steps = background.first_row + np.arange(scenario.steps)
    writer = None if name == "flat" else LoadProfile(net, CURVES[name](steps, **settings))
    # The daily period follows `step_seconds`, so writing it out would pin it.
    stated = {key: value for key, value in settings.items() if key in given or (name, key) != ("daily", "period_steps")}
    return Profile(background.model_copy(update=stated), step_seconds, None, writer)


def _load_shapes(net: Grid, scenario: Scenario, background: Background) -> Profile:
    """As in OpenDSS, the clock has advanced by one step when the first is solved."""
    step_seconds = scenario.step_seconds or DEFAULT_STEP_SECONDS
    hours = (background.first_row + 1 + np.arange(scenario.steps)) * step_seconds / 3600
    values, targets = net[LOAD_SHAPES](hours) if LOAD_SHAPES in net else (None, {})
    if not targets:
        raise InputError(
            f"The profile {LOAD_SHAPES!r} needs an OpenDSS feeder whose loads have a `daily` or a `yearly` shape. "
            f"Choose from: {', '.join(CURVES)}, or a file."
        )
    return Profile(background, step_seconds, writer=TableProfile(net, values, targets))


def _refuse_keys(profile: str, given: dict[str, Any], allowed: list[str]) -> None:
    if unused := [key for key in given if key not in allowed]:
        takes = f"It takes {', '.join(allowed)}." if allowed else "Leave it out, or choose another `profile`."
        raise InputError(f"The profile {profile!r} has no `{unused[0]}`. {takes}")


def _rows(available: int, first_row: int, steps: int) -> slice:
    if first_row + steps > available:
        raise InputError(
            f"The profile has {available:,} rows, too few for {steps:,} steps from row {first_row:,}. "
            f"Set `steps` to {max(available - first_row, 0):,} at most."
        )
    return slice(first_row, first_row + steps)


def _simbench_profiles(
    net: Grid, first_row: int, steps: int
) -> tuple[pd.DataFrame, dict[str, tuple[str, float]], pd.Series]:
    """Relative curves, which many elements share, and each element's rating as its multiplier."""
    if not net.get("profiles"):
        raise InputError(f"Only SimBench's grids have their own profiles. Choose from: {', '.join(CURVES)}, or a file.")
    rows = _rows(len(net["profiles"]["load"]), first_row, steps)
    curves, targets = {}, {}
    for table, column, suffix, sources in _SIMBENCH_CELLS:
        offered = {name: source for source in reversed(sources) for name in net["profiles"].get(source, ())}
        for index, profile in net[table].get("profile", pd.Series()).dropna().items():
            if (name := f"{profile}{suffix}") not in offered:
                raise unknown(f"profile of {table}.{index}", name, [one for one in offered if one != "time"])
            curves[f"{offered[name]}.{name}"] = net["profiles"][offered[name]][name].to_numpy()[rows]
            targets[f"{table}.{index}.{column}"] = (f"{offered[name]}.{name}", net[table].at[index, column])
    time = pd.to_datetime(net["profiles"]["load"]["time"][rows], format="%d.%m.%Y %H:%M").reset_index(drop=True)
    return pd.DataFrame(curves, time.index), targets, time


def _users_profiles(scenario: Scenario, path: str) -> tuple[pd.DataFrame, pd.Series | None, float]:
    """A row per step. A table with dates is interpolated if the scenario asks for another length of step."""
    table = tables.read_table(path, scenario.table_options)
    note(logger, " ".join(table.describe()))
    values = table.values.rename(columns=str.lower)
    if lost := [name for name in table.left_out if parse_channel(name.lower())]:
        raise InputError(f"The profile's column {lost[0]!r} cannot be used: {table.left_out[lost[0]]}.")
    if empty := list(values.columns[values.isna().all()]):
        raise InputError(f"The profile's column {empty[0]!r} holds no number. Fill it, or leave it out.")
    time = table.time if table.time is not None and table.time.dtype.kind == "M" and len(values) > 1 else None
    spacing = None if time is None else time.diff().median().total_seconds()
    known = wanted = np.arange(len(values), dtype=float)
    step_seconds = scenario.step_seconds or spacing or DEFAULT_STEP_SECONDS
    if time is not None and step_seconds != spacing:
        # The hour that repeats at a clock change must not take time back.
        known = time.diff().dt.total_seconds().fillna(0).mask(lambda move: move < 0, spacing).cumsum().to_numpy()
        count = min(int(known[-1] // step_seconds) + 1, scenario.background.first_row + scenario.steps)
        wanted = step_seconds * np.arange(count)
        time = pd.Series(time.iloc[0] + pd.to_timedelta(wanted, "s"))
    columns = {name: _at(wanted, known, column.to_numpy(), is_status(name)) for name, column in values.items()}
    return pd.DataFrame(columns), time, step_seconds


def _at(wanted: np.ndarray, known: np.ndarray, column: np.ndarray, hold: bool) -> np.ndarray:
    """Bridge gaps by straight lines; a status holds its last value."""
    known, column = known[~np.isnan(column)], column[~np.isnan(column)]
    if hold:
        return column[np.maximum(np.searchsorted(known, wanted, side="right") - 1, 0)]
    return np.interp(wanted, known, column)


def _refuse_zero_scaling(net: Grid, values: pd.DataFrame) -> None:
    scaled = (*NOISY_TABLES["load"], *NOISY_TABLES["sgen"])
    idle = (f"{table}.{index}" for table in scaled for index in net[table].index[net[table]["scaling"] == 0])
    driven = {element_of(name) for name in values if measure_of(name).startswith("p_")}
    if muted := [name for name in idle if name in driven and f"{name}.scaling" not in values]:
        raise InputError(
            f"The grid gives {muted[0]} a `scaling` of 0, so its column would change nothing. "
            f"Add a column {muted[0]}.scaling of ones, or leave the unit out."
        )


def _with_power_factors(net: Grid, values: pd.DataFrame) -> dict[str, tuple[str, float]]:
    """Each column sets its own cell, and a load that is given only P keeps its power factor."""
    targets = {name: (name, 1.0) for name in values}
    for table, phase in (("load", ""), *(("asymmetric_load", f"_{phase}") for phase in "abc")):
        active, reactive = f"p{phase}_mw", f"q{phase}_mvar"
        for index, p_mw, q_mvar in net[table][[active, reactive]].itertuples():
            if f"{table}.{index}.{active}" in values and p_mw:
                targets.setdefault(f"{table}.{index}.{reactive}", (f"{table}.{index}.{active}", q_mvar / p_mw))
    return targets
