"""A sweep as data to learn from: its measurements, with a label for every step."""

from collections.abc import Iterable
from os import PathLike
from typing import NamedTuple

import numpy as np
import pandas as pd

from gridsentry.base.arguments import name_list
from gridsentry.base.errors import InputError, unknown
from gridsentry.base.limits import MAX_READINGS, check_limit
from gridsentry.cases.sweeps.design import Run
from gridsentry.cases.sweeps.folder import run_path, saved_summary
from gridsentry.cases.sweeps.runs import scorer_of
from gridsentry.cases.sweeps.saved import Sweep
from gridsentry.cases.sweeps.table import run_cells
from gridsentry.channels import select_channels
from gridsentry.results.result import Result

_OF_THE_EVENT = {"event": "Int64", "kind": object, "element": object, "size": float, "position": float}


class Labelled(NamedTuple):
    """Two tables with the same rows, indexed by `run` and `step`."""

    measurements: pd.DataFrame
    labels: pd.DataFrame


def load_labelled(
    sweep: Sweep | str | PathLike[str], seeds: Iterable[int] | None = None, channels: Iterable[str] | None = None
) -> Labelled:
    """Load the saved runs of a sweep, or those of some `seeds`. `channels` takes names and patterns.

    The labels hold the run's `seed` and varied keys; `baseline`, `quiet` (as in scoring) and `anomalous` (an event
    is acting); and of that event, or the latest of several, its `event` number, `kind`, `element`, `size`,
    `position` and `age` in steps.
    """
    sweep = sweep if isinstance(sweep, Sweep) else Sweep(sweep)
    design = sweep.design
    held = range(design.first_seed, design.first_seed + design.seeds)
    wanted = held if seeds is None else set(seeds)
    for seed in wanted:
        if seed not in held:
            raise unknown("seed", seed, held)
    patterns = ["*"] if channels is None else name_list(channels)
    measurements, labels, readings = {}, {}, 0
    for run in design.runs():
        if run.seed in wanted and saved_summary(sweep.folder, run):
            result = Result.load(run_path(sweep.folder, run))
            measurements[run.name] = result.measurements[select_channels(patterns, list(result.measurements))]
            labels[run.name] = step_labels(result, run)
            readings += measurements[run.name].size
            check_limit("readings", readings, MAX_READINGS, "Load fewer `seeds` or `channels` at a time.")
    if not measurements:
        raise InputError(f"{sweep.folder} holds no finished run of these seeds. Run the sweep's command again.")
    return Labelled(pd.concat(measurements, names=["run"]), pd.concat(labels, names=["run"]))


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
