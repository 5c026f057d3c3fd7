"""`gridsentry replay`, from Python."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

import pandas as pd

from gridsentry.base.arguments import as_list
from gridsentry.base.errors import InputError
from gridsentry.cases.recordings.playback import Playback
from gridsentry.cases.recordings.settings import baseline_keys, replay_settings
from gridsentry.cases.tables.read import Source
from gridsentry.monitors.kinds import named_monitors
from gridsentry.noise import NoiseSpec
from gridsentry.protocol import Monitor
from gridsentry.results.result import Result

if TYPE_CHECKING:
    from pandapower import pandapowerNet


def replay(
    recording: Source | Iterable[Source],
    monitors: Sequence[str] | Iterable[Monitor] | Mapping[str, Monitor] | None = None,
    *,
    baseline_steps: int | str | None = None,
    truth: Source | None = None,
    ignore: Sequence[str] = (),
    factors: Sequence[str] = (),
    grid: str | PathLike[str] | pandapowerNet | None = None,
    noise: NoiseSpec | None = None,
    tag_map: Source | None = None,
    resample: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Result:
    """Watch a DataFrame, a file or several of them. `monitors` holds either instances or kinds.

    `truth` and `tag_map` are files or DataFrames. `overrides` sets any other key, as `--set` does.
    """
    sources = sources_of(recording, truth, tag_map)
    named_grid = isinstance(grid, str | PathLike)
    table: dict[str, Any] = {
        **baseline_keys(baseline_steps),
        "ignore": as_list(ignore),
        "resample": resample,
        "grid": str(grid) if named_grid else None,
        "meters": {"noise": noise, "factors": as_list(factors)},
    }
    kinds, instances = kinds_or_instances(monitors, overrides)
    if kinds:
        table["monitors"] = kinds
    playback = Playback(
        replay_settings(table, overrides or {}),
        recordings=sources,
        truth=truth,
        tag_map=tag_map,
        net=None if named_grid else grid,
        monitors=instances,
    )
    playback.run()
    return playback.result()


def kinds_or_instances(
    monitors: Sequence[str] | Iterable[Monitor] | Mapping[str, Monitor] | None, overrides: Mapping[str, Any] | None
) -> tuple[list[dict[str, str]], dict[str, Monitor] | None]:
    """The tables of monitors that are given by their kinds, or else the instances by name."""
    given = [] if monitors is None or isinstance(monitors, Mapping) else as_list(monitors)
    if given and all(isinstance(kind, str) for kind in given):
        return [{"kind": kind} for kind in given], None
    instances = named_monitors(monitors if isinstance(monitors, Mapping) else given) if monitors else None
    if instances and any(key.startswith("monitors") for key in overrides or ()):
        raise InputError("`overrides` cannot change monitors that are given as instances. Give their kinds.")
    return [], instances


def sources_of(recording: Source | Iterable[Source], *tables: Source | None) -> list[Source]:
    """The recording's files or frames. The other `tables` are only checked."""
    sources: list[Any] = (
        list(recording) if isinstance(recording, Iterable) and not _is_source(recording) else [recording]
    )
    if not all(map(_is_source, [*sources, *(table for table in tables if table is not None)])):
        raise InputError("A recording, a truth and a map are each a pandas DataFrame or the path of a file.")
    return sources


def _is_source(source: object) -> bool:
    return isinstance(source, str | PathLike | pd.DataFrame)
