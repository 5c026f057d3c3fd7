"""A sweep as data to learn from: its measurements, with a label for every step."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gridsentry.base.arguments import as_list
from gridsentry.base.errors import InputError, unknown
from gridsentry.base.limits import MAX_READINGS, check_limit
from gridsentry.cases.sweeps.design import Design, Run
from gridsentry.cases.sweeps.folder import run_path, saved_summary
from gridsentry.cases.sweeps.runs import scorer_of
from gridsentry.cases.sweeps.saved import Sweep
from gridsentry.cases.sweeps.table import run_cells
from gridsentry.channels import TOGETHER_SEPARATOR, select_channels, struck_elements
from gridsentry.results.result import Result

_OF_THE_EVENT = {"event": "Int64", "kind": object, "element": object, "size": float, "position": float, "phase": object}


class Labelled(NamedTuple):
    """Two tables with the same rows, indexed by `run` and `step`."""

    measurements: pd.DataFrame
    labels: pd.DataFrame


def load_labelled(
    sweep: Sweep | str | PathLike[str],
    seeds: Iterable[int] | None = None,
    channels: Iterable[str] | None = None,
    where: Mapping[str, Any] | None = None,
) -> Labelled:
    """Load the saved runs of a sweep, or those of some `seeds` and with the varied values in `where`.

    `channels` takes names and patterns. Where the runs are of several grids, each channel and element has its grid
    in front, as in `case14:bus.3.vm_pu`.

    The labels hold the run's `seed` and varied keys; `baseline`, `quiet` (as in scoring) and `anomalous` (an event
    is acting); and of that event, or the latest of several, its `event` number, `kind`, `element`, `size`,
    `position`, `phase` and `age` in steps.
    """
    sweep = sweep if isinstance(sweep, Sweep) else Sweep(sweep)
    runs = [run for run in _chosen_runs(sweep.design, seeds, where or {}) if saved_summary(sweep.folder, run)]
    if not runs:
        raise InputError(f"{sweep.folder} holds no finished run of those chosen. Run the sweep's command again.")
    patterns = ["*"] if channels is None else as_list(channels)
    several_grids = len({run.setting.get("grid") for run in runs}) > 1
    measurements, labels = {}, {}
    held: dict[str, None] = {}
    columns: set[str] = set()
    rows = 0
    for run in runs:
        result = Result.load(run_path(sweep.folder, run))
        held |= dict.fromkeys(result.measurements)
        own = result.measurements[_those_held(patterns, list(result.measurements))]
        labels[run.name] = step_labels(result, run)
        if several_grids:
            prefix = f"{run.setting['grid']}:"
            own = own.add_prefix(prefix)
            labels[run.name]["element"] = labels[run.name]["element"].map(
                partial(_prefixed, prefix), na_action="ignore"
            )
        measurements[run.name] = own
        # The table has a cell for every run's channel in every run's step.
        columns.update(own.columns)
        rows += len(own)
        check_limit("readings", rows * len(columns), MAX_READINGS, "Load fewer `seeds` or `channels` at a time.")
    # A channel may be missing from some runs, but not from all.
    select_channels(patterns, list(held))
    return Labelled(pd.concat(measurements, names=["run"]), pd.concat(labels, names=["run"]))


def _those_held(patterns: Sequence[str], channels: Sequence[str]) -> list[str]:
    selected: dict[str, None] = {}
    for pattern in patterns:
        with suppress(InputError):
            selected |= dict.fromkeys(select_channels([pattern], channels))
    return list(selected)


def _chosen_runs(design: Design, seeds: Iterable[int] | None, where: Mapping[str, Any]) -> Iterator[Run]:
    held = range(design.first_seed, design.first_seed + design.seeds)
    wanted = held if seeds is None else set(seeds)
    for seed in wanted:
        if seed not in held:
            raise unknown("seed", seed, held)
    for key, value in where.items():
        if key not in design.vary:
            raise unknown("varied key", key, design.vary)
        if value not in design.vary[key]:
            raise unknown(f"value of {key}", value, design.vary[key])
    return (run for run in design.runs() if run.seed in wanted and where.items() <= run.setting.items())


def _prefixed(prefix: str, element: str) -> str:
    return TOGETHER_SEPARATOR.join(prefix + name for name in struck_elements(element))


def step_labels(result: Result, run: Run) -> pd.DataFrame:
    steps, truth = result.measurements.index, result.truth
    acting = np.full(len(steps), -1)
    for event in truth.sort_values("start", kind="stable").itertuples():
        stop = result.summary["steps"] if pd.isna(event.stop) else event.stop
        acting[slice(*steps.searchsorted([event.start, stop]))] = event.Index
    events = truth.reindex(acting).set_axis(steps)
    flags = {
        "baseline": steps < result.summary["baseline_steps"],
        "quiet": scorer_of(result.summary, truth).is_quiet(steps.to_numpy()),
        "anomalous": acting >= 0,
    }
    described = events[list(_OF_THE_EVENT)].astype(_OF_THE_EVENT)
    labels = pd.concat([pd.DataFrame(run_cells(run) | flags, steps), described], axis=1)
    return labels.assign(age=(steps.to_series() - events["start"]).astype("Int64"))
