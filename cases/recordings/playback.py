"""Feeding a recording to `Sentry`, row by row, as a simulation would."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from itertools import repeat
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gridsentry.base.errors import InputError
from gridsentry.base.notes import Notes, note, noted, warn
from gridsentry.cases.recordings.baseline import default_rows, rows_of_duration, warn_of_unseen_days
from gridsentry.cases.recordings.labels import read_truth
from gridsentry.cases.recordings.own_run import with_run_defaults
from gridsentry.cases.recordings.recording import read_recording
from gridsentry.cases.recordings.settings import ReplaySettings
from gridsentry.cases.recordings.site import Site, check_voltages, site_of
from gridsentry.cases.recordings.tag_map import tag_tables
from gridsentry.cases.scenario.monitors import build_monitors, resolved_tables
from gridsentry.cases.scenario.sections import at_key
from gridsentry.cases.tables.comtrade import rows_before_fault
from gridsentry.cases.tables.read import Source
from gridsentry.monitors.kinds import factors_of
from gridsentry.noise import resolve_noise
from gridsentry.protocol import Monitor
from gridsentry.results.caveats import attach_notes
from gridsentry.results.result import Result, attach_time
from gridsentry.sentry import Sentry

if TYPE_CHECKING:
    from pandapower import pandapowerNet

logger = logging.getLogger(__name__)


class Playback:
    """A recording with its labels and monitors. Building it refuses every mistake that it can see.

    The keywords take the place of the settings of the same names, for what a file cannot hold.
    """

    notes: Notes

    @noted
    def __init__(
        self,
        settings: ReplaySettings,
        plugins: Mapping[str, type] | None = None,
        *,
        recordings: Sequence[Source] = (),
        truth: Source | None = None,
        tag_map: Source | None = None,
        net: pandapowerNet | None = None,
        monitors: Mapping[str, Monitor] | None = None,
    ) -> None:
        sources = recordings or settings.recordings
        settings, run_noise = with_run_defaults(settings, sources)
        monitors = monitors or build_monitors(settings.monitors, plugins)
        with at_key("tables"):
            options = settings.table_options
        own_factors = [name for monitor in monitors.values() for name in factors_of(monitor) or ()]
        recording = read_recording(
            sources,
            options,
            ignore=settings.ignore,
            factors=[*settings.meters.factors, *own_factors],
            tag_map=settings.map if tag_map is None else tag_map,
            resample_every=settings.resample,
        )
        note(logger, "\n".join(recording.describe()))
        self.steps, self.steps_done = len(recording.values), 0
        self._values, self._time = recording.values.to_numpy(), recording.time
        self._tags = tag_tables(recording)
        baseline = (
            (rows_of_duration(settings.baseline, self._time) if settings.baseline else settings.baseline_steps)
            or rows_before_fault(sources, options, self._time)
            or default_rows(self._time, self.steps)
        )
        if baseline >= self.steps:
            raise InputError(
                f"The baseline ({baseline:,} steps) leaves none of the recording's {self.steps:,} rows to watch. "
                "Give a shorter --baseline, or a longer recording."
            )
        warn_of_unseen_days(baseline, self._time)
        self._truth = None
        if (labels := settings.truth if truth is None else truth) is not None:
            self._truth, notes = read_truth(labels, recording, options)
            note(logger, "\n".join(notes))
            if early := (self._truth["start"] < baseline).sum():
                warn(logger, "Events in the baseline are learnt as normal, and count as missed: %d.", early)
        if settings.meters.factors and all(factors_of(monitor) is None for monitor in monitors.values()):
            warn(logger, "None of these monitors reads factors. Add --monitor ring to rank them.")

        if net is not None or settings.grid:
            check_voltages(recording.values)
        self._site = site_of(settings, net, monitors, list(recording.values))
        step_seconds = settings.step_seconds or step_seconds_of(self._time)
        settings = settings.model_copy(update={"baseline_steps": baseline, "baseline": None})
        self._sentry = sentry_of(settings, monitors, recording.values, step_seconds, self._site, run_noise)
        given = (Path(source).absolute() for source in (*sources, truth, tag_map) if isinstance(source, str | PathLike))
        self._inputs = (*given, *settings.input_files())
        self._settings = settings.with_absolute_paths(Path())
        # Only a replay of files can be repeated from its settings.
        self._scenario = None
        if not recordings:
            resolved = {**settings.resolved_budget, "monitors": resolved_tables(settings.monitors, monitors)}
            self._scenario = self._settings.model_copy(update=resolved).to_toml()

    @noted
    def run(self) -> None:
        times = repeat(None) if self._time is None else self._time
        for step, (readings, time) in enumerate(zip(self._values, times, strict=False)):
            self._sentry.update(step, readings, time)
            self.steps_done = step + 1

    def result(self) -> Result:
        """The replay as far as it got."""
        settings, time = self._settings, self._time
        result = self._sentry.result(
            self._truth,
            max_delay=settings.max_delay,
            grace_steps=settings.grace_steps,
        )
        result.summary["complete"] = self.steps_done == self.steps
        result.scenario, result.inputs = self._scenario, self._inputs
        result.tables |= self._site.tables | self._tags
        attach_time(result, time)
        attach_notes(result, self.notes, self._inputs)
        return result


def sentry_of(
    settings: ReplaySettings,
    monitors: Mapping[str, Monitor],
    readings: pd.DataFrame,
    step_seconds: float | None,
    site: Site,
    usual_noise: pd.Series | None = None,
) -> Sentry:
    """For a recording or a live feed that starts with these `readings`. The settings name their baseline."""
    assert settings.baseline_steps
    channels = list(readings)
    defaults = None if usual_noise is None else usual_noise.reindex(channels).to_numpy()
    noise = resolve_noise(settings.meters.noise, channels, defaults)
    if settings.alarm_budget_per_day and not step_seconds:
        raise InputError(
            "`alarm_budget_per_day` needs the length of a step, and the recording has no dates. Set `step_seconds`."
        )
    return Sentry(
        monitors,
        channels,
        baseline_steps=settings.baseline_steps,
        alarm_budget_per_1000=settings.alarm_budget_per_1000,
        alarm_budget_per_day=settings.alarm_budget_per_day,
        step_seconds=step_seconds,
        hold_steps=settings.hold_steps,
        grid=site.model,
        noise=noise.typical(readings.iloc[: settings.baseline_steps].to_numpy()),
        seed=settings.seed,
        keep_steps=settings.keep_steps,
        factors=settings.meters.factors,
        elements=site.elements,
        locate=site.locate,
        operations=site.operations,
    )


def step_seconds_of(time: pd.Series | None) -> float | None:
    if time is None or time.dtype.kind != "M" or len(time) < 2:
        return None
    seconds = time.diff().dt.total_seconds()
    # Rows that share a rounded time each take their part of it.
    return float(seconds.median() or np.abs(seconds).mean()) or None
