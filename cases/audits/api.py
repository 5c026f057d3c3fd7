"""`gridsentry audit`, from Python."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gridsentry.audit import audit_baseline
from gridsentry.base.arguments import as_list
from gridsentry.base.errors import InputError
from gridsentry.base.notes import Notes, note
from gridsentry.cases.audits.corrected import corrected_grid, corrected_map
from gridsentry.cases.audits.result import AuditResult
from gridsentry.cases.grids import load_grid
from gridsentry.cases.recordings.api import sources_of
from gridsentry.cases.recordings.baseline import rows_of_duration
from gridsentry.cases.recordings.own_run import with_run_defaults
from gridsentry.cases.recordings.recording import read_recording
from gridsentry.cases.recordings.settings import ReplaySettings, baseline_keys, replay_settings
from gridsentry.cases.recordings.site import check_channels, check_voltages, model_of
from gridsentry.cases.recordings.tag_map import read_map, tag_tables
from gridsentry.cases.scenario.sections import at_key
from gridsentry.cases.tables.read import Source
from gridsentry.channels import is_status
from gridsentry.grid.estimator import LOAD_UNCERTAINTY
from gridsentry.grid.setup import Setup
from gridsentry.noise import NoiseSpec, resolve_noise
from gridsentry.results.places import Places
from gridsentry.simulation.elements import buses_of_elements
from gridsentry.simulation.layout import layout_tables

if TYPE_CHECKING:
    from pandapower import pandapowerNet

logger = logging.getLogger(__name__)


def audit(
    recording: Source | Iterable[Source],
    grid: str | PathLike[str] | pandapowerNet,
    *,
    baseline_steps: int | str | None = None,
    ignore: Sequence[str] = (),
    noise: NoiseSpec | None = None,
    tag_map: Source | None = None,
    resample: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> AuditResult:
    """Find what is wrong with the meters of a healthy recording, and with its grid. The keywords are `replay`'s.

    With `baseline_steps`, only so many of the first rows are audited.
    """
    sources, is_named = sources_of(recording, tag_map), isinstance(grid, str | PathLike)
    table = {
        **baseline_keys(baseline_steps),
        "ignore": as_list(ignore),
        "resample": resample,
        "grid": str(grid) if is_named else None,
        "meters": {"noise": noise},
    }
    return run_audit(replay_settings(table, overrides or {}), sources, tag_map, None if is_named else grid)


def run_audit(
    settings: ReplaySettings,
    recordings: Sequence[Source] = (),
    tag_map: Source | None = None,
    net: pandapowerNet | None = None,
) -> AuditResult:
    """The other arguments take the place of settings, for what a file cannot hold."""
    notes = Notes()
    with notes.collecting():
        result = _audited(settings, recordings, tag_map, net)
    notes.add_to(result.summary, result.inputs)
    return result


def _audited(
    settings: ReplaySettings, recordings: Sequence[Source], tag_map: Source | None, net: pandapowerNet | None
) -> AuditResult:
    if net is None and settings.grid is None:
        raise InputError("An audit compares the meters with a model of their grid. Name it with --grid.")
    sources, tag_map = recordings or settings.recordings, settings.map if tag_map is None else tag_map
    settings, run_noise = with_run_defaults(settings, sources)
    with at_key("tables"):
        options = settings.table_options
    recording = read_recording(
        sources, options, ignore=settings.ignore, tag_map=tag_map, resample_every=settings.resample
    )
    note(logger, "\n".join(recording.describe()))
    net = load_grid(str(settings.grid)) if net is None else net
    check_channels(net, recording.names)
    check_voltages(recording.values)
    meters, statuses = ([name for name in recording.names if is_status(name) == kind] for kind in (False, True))
    count = rows_of_duration(settings.baseline, recording.time) if settings.baseline else settings.baseline_steps
    rows = recording.values.iloc[:count][meters + statuses].to_numpy(float)
    noise = resolve_noise(settings.meters.noise, meters, run_noise.reindex(meters).to_numpy())
    stated = noise.typical(rows[:, : len(meters)]) if noise.needs_baseline else noise.absolute
    setup = Setup(model_of(settings, net), tuple(meters), tuple(statuses), stated, LOAD_UNCERTAINTY)
    setup.check()
    found = audit_baseline(setup, rows)

    tags = {} if tag_map is None else read_map(tag_map, options)
    given = (Path(source).absolute() for source in (*sources, tag_map) if isinstance(source, str | PathLike))
    return AuditResult(
        table=found.table,
        tag_map=corrected_map(tags, [*meters, *statuses], found.mistakes),
        grid=corrected_grid(net, statuses, found.mistakes),
        noise=pd.Series(found.setup.noise, pd.Index(meters, name="channel"), name="sigma"),
        summary={
            "rows": len(rows),
            "steps": found.steps,
            "meters": len(meters),
            "gain_spread": float(np.round(found.gain_spread, 5)),
            "impedance_spread": float(np.round(found.impedance_spread, 5)),
        },
        name=next((Path(source).name for source in sources if isinstance(source, str | PathLike)), "a recording"),
        inputs=(*given, *settings.input_files()),
        places=Places(layout_tables(net, buses_of_elements(net)) | tag_tables(recording)),
    )
