"""Trying a sample of a plan's predictions: real events on the scenario's engine, each alone, under another seed."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtr

from gridsentry.cases.plans.sensitivity import FOUND_SHARE
from gridsentry.cases.quiet_run import QuietRun, trial_steps, unwatched
from gridsentry.cases.scenario.schema import Scenario
from gridsentry.channels import NameLists
from gridsentry.location.coverage import KINDS
from gridsentry.location.signatures import FAULT, LOAD, TRIP
from gridsentry.simulation.tables import Grid, locate

ABOVE, BELOW = 1.3, 0.5
# What is tried, and how often.
STRONG, WEAK, SEEN, UNSEEN, PLACED = (
    f"{ABOVE} times the smallest size",
    "half the smallest size",
    "trips that should be found",
    "trips that should not",
    "faults of the planned size",
)
COUNTS = {STRONG: 30, WEAK: 20, SEEN: 8, UNSEEN: 12, PLACED: 12}
# The least shares that come out as predicted, and the chance below which a check has failed.
RIGHT_SHARES, SELDOM = {WEAK: 0.5, UNSEEN: 1 - FOUND_SHARE}, 0.1
COLUMNS = ["trial", "kind", "element", "phases", "size_mw", "found", "predicted_group_size", "group_size", "in_group"]
# The steps between two events, in which the grid's controls settle.
PAUSE_STEPS = 4


def sample_of(rows: pd.DataFrame, effort: float, random: np.random.Generator) -> pd.DataFrame:
    """From a row for each event of `Events`, with its `smallest_mw`, `found`, `size_mw` and `group_size`."""
    is_trip, is_fault = (rows["kind"] == KINDS[kind] for kind in (TRIP, FAULT))
    steps = rows[rows["all"] & ~is_trip & rows["smallest_mw"].notna()]
    pools = {
        STRONG: steps.assign(size_mw=ABOVE * steps["smallest_mw"]),
        WEAK: steps.assign(size_mw=BELOW * steps["smallest_mw"]),
        SEEN: rows[is_trip & rows["found"]].assign(size_mw=np.nan),
        UNSEEN: rows[is_trip & ~rows["found"]].assign(size_mw=np.nan),
        PLACED: rows[is_fault & rows["fewest"] & rows["found"]],
    }
    drawn = [
        pool.iloc[np.resize(random.permutation(len(pool)), round(effort * COUNTS[name]))].assign(trial=name)
        for name, pool in pools.items()
        if len(pool)
    ]
    return pd.concat(drawn or [rows[:0].assign(trial="")], ignore_index=True).sample(frac=1, random_state=random)


def checked(
    scenario: Scenario, plugins: Mapping[str, type] | None, monitor: str, grid: Grid, sample: pd.DataFrame
) -> pd.DataFrame:
    scenario = scenario.model_copy(update={"seed": scenario.seed + 1, "locate": True})
    steps = trial_steps(scenario)
    run, starts = QuietRun(scenario, plugins, [monitor], unwatched(scenario)), list[int]()
    for start in run.calm_starts(steps).tolist():
        if not starts or start >= starts[-1] + steps + PAUSE_STEPS:
            starts.append(start)
    trials = sample.assign(start=np.resize(starts, len(sample)), run=np.arange(len(sample)) // len(starts))
    readings: dict[int, pd.DataFrame] = {}
    for _, some in trials.groupby("run"):
        events = [_event(grid, one, steps) for one in some.itertuples()]
        measured = unwatched(
            scenario.model_copy(update={"steps": int(some["start"].max()) + steps}), events
        ).measurements
        readings |= {one.Index: measured[one.start : one.start + steps].copy() for one in some.itertuples()}
    found = _outcomes(run, trials.sort_values("start"), readings)
    table = pd.DataFrame(found, columns=COLUMNS).astype(
        {"predicted_group_size": "Int64", "group_size": "Int64", "in_group": "boolean"}
    )
    return table.sort_values("trial", key=lambda names: names.map(list(COUNTS).index), kind="stable", ignore_index=True)


def _outcomes(run: QuietRun, trials: pd.DataFrame, readings: Mapping[int, pd.DataFrame]) -> Iterator[list[Any]]:
    for one in trials.itertuples():
        if readings[one.Index].isna().all(axis=None):
            # The power flow has no solution, so nothing is known.
            continue
        episodes = list(run.trial(readings[one.Index], to_the_end=one.trial == PLACED).values())
        row = [one.trial, one.kind, one.element, one.phases or None, one.size_mw, bool(episodes)]
        if one.trial != PLACED or not episodes:
            yield [*row, None, None, None]
        else:
            names = NameLists().split(episodes[0].element)
            lines = [name for name in names if name.startswith("line.") and name.count(".") == 1]
            yield [*row, one.group_size, len(lines), one.element in lines]


def _event(grid: Grid, trial: Any, steps: int) -> dict[str, Any]:
    table, row = locate(grid, trial.element)
    event = {
        "kind": trial.kind,
        table: grid[table].index.tolist()[row],
        "start": trial.start,
        "stop": trial.start + steps,
    }
    sizes = {KINDS[LOAD]: {"delta_p_mw": trial.size_mw}, KINDS[FAULT]: {"p_mw": trial.size_mw, "position": 0.5}}
    return event | sizes.get(trial.kind, {}) | ({} if trial.all else {"phases": trial.phases})


def failed_trials(check: pd.DataFrame) -> Iterator[str]:
    """Those whose outcome chance would seldom give, were the plan right."""
    for trial, own in check.groupby("trial", sort=False):
        right = (
            own["in_group"].dropna() if trial == PLACED else ~own["found"] if trial in (WEAK, UNSEEN) else own["found"]
        )
        if len(right) and bdtr(int(right.sum()), len(right), RIGHT_SHARES.get(trial, FOUND_SHARE)) < SELDOM:
            yield trial
