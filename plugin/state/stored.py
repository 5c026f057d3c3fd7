"""A snapshot in the terms of a state folder, and back. Reading builds records only, and never imports by a name."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import datetime
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gridsentry.base.logs import StepRecord
from gridsentry.base.notes import Notes
from gridsentry.grid.model import Branches, Device, GridModel, Switch, TapChanger
from gridsentry.protocol import Episode, Finding
from gridsentry.results.scoring import BLAMED_CHANNELS
from gridsentry.state.folder import Blocks, damaged
from gridsentry.state.snapshot import Record, Snapshot

# The part of a state that holds the snapshot.
SENTRY = "sentry"
_GRID_RECORDS = {record.__name__: record for record in (GridModel, Branches, Switch, TapChanger, Device)}


def stored(snapshot: Snapshot) -> dict[str, Any]:
    first = snapshot.first_row
    return {
        "channels": snapshot.channels,
        "settings": stored_settings(snapshot.settings),
        "steps": Blocks(snapshot.steps.runs),
        "readings": Blocks(snapshot.readings, first),
        "times": _stored_times(snapshot.times, first),
        "unsolved": np.flatnonzero(snapshot.unsolved),
        "episodes": list(map(_stored_episode, snapshot.episodes)),
        "episode_times": _stored_times(list(snapshot.episodes.values()), 0),
        "monitors": {
            name: record._asdict() | {"verdicts": Blocks(record.verdicts, first)}
            for name, record in snapshot.monitors.items()
        },
        "factors": snapshot.factors,
        "missing_steps": snapshot.missing_steps,
        "left_out": snapshot.left_out,
        "notes": vars(snapshot.notes),
    }


def restored(state: Mapping[str, Any], folder: Path) -> Snapshot:
    try:
        table = state[SENTRY]
        settings, operations = table["settings"], table["settings"]["operations"]
        settings = settings | {
            "grid": _restored_grid(settings["grid"]),
            "operations": operations and pd.DataFrame.from_dict(operations, "index"),
        }
        episodes = map(_restored_episode, table["episodes"])
        return Snapshot(
            channels=tuple(table["channels"]),
            settings=settings,
            steps=StepRecord.of_runs(table["steps"]),
            readings=table["readings"].reshape(-1, len(table["channels"])),
            times=_restored_times(table["times"]),
            unsolved=np.isin(np.arange(len(table["readings"])), table["unsolved"]),
            episodes=dict(zip(episodes, _restored_times(table["episode_times"]), strict=True)),
            monitors={name: Record(**record) for name, record in table["monitors"].items()},
            factors=table["factors"],
            missing_steps=table["missing_steps"],
            left_out=table["left_out"],
            notes=Notes(**table["notes"]),
        )
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise damaged(folder, error) from None


def stored_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    operations = settings["operations"]
    return {
        **settings,
        "grid": _stored_grid(settings["grid"]),
        "operations": None if operations is None or operations.empty else operations.to_dict("index"),
    }


def _stored_episode(episode: Episode) -> dict[str, Any]:
    finding = vars(episode.finding) | {"channels": episode.finding.channels[:BLAMED_CHANNELS]}
    return vars(episode) | {"finding": finding, "suspects": episode.suspects[:BLAMED_CHANNELS]}


def _restored_episode(table: Mapping[str, Any]) -> Episode:
    return Episode(**_known(Episode, {**table, "finding": Finding(**_known(Finding, table["finding"]))}))


def _known(record: type, table: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that this release has."""
    values = {field.name: table[field.name] for field in fields(record) if field.name in table}
    return {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}


def _stored_times(times: Sequence[Any] | NDArray, first: int) -> dict[str, Any]:
    """Dates and numbers stay what they are. Any other label becomes text."""
    kinds = set(map(type, times))
    if kinds and kinds <= {float, np.float64}:
        return {"numbers": Blocks(np.array(times, float), first)}
    if kinds and all(issubclass(kind, datetime | np.datetime64) for kind in kinds):
        with suppress(ValueError, TypeError, LookupError):
            dates = pd.DatetimeIndex(times).as_unit("ns")
            # A zone that has no name to find it by again is kept as each time's offset.
            if dates.tz is None or dates[:0].tz_convert(str(dates.tz)).empty:
                return {"dates": Blocks(dates.asi8, first), "zone": dates.tz and str(dates.tz)}
    return {"labels": list(map(_stored_label, times))}


def _stored_label(time: Any) -> Any:
    if isinstance(time, datetime | np.datetime64):
        return {"date": pd.Timestamp(time).isoformat()}
    return time if time is None or isinstance(time, Real) else str(time)


def _restored_times(table: Mapping[str, Any]) -> NDArray:
    if "numbers" in table:
        return np.asarray(table["numbers"], object)
    if "dates" in table:
        return np.asarray(pd.to_datetime(table["dates"], utc=True).tz_convert(table["zone"]).astype(object))
    return np.array([pd.Timestamp(one["date"]) if isinstance(one, dict) else one for one in table["labels"]], object)


def _stored_grid(part: Any) -> Any:
    if type(part).__name__ in _GRID_RECORDS:
        names = [field.name for field in fields(part)] if is_dataclass(part) else part._fields
        return {"record": type(part).__name__, "fields": {name: _stored_grid(getattr(part, name)) for name in names}}
    if isinstance(part, Mapping):
        return {"fields": {key: _stored_grid(value) for key, value in part.items()}}
    return list(map(_stored_grid, part)) if isinstance(part, tuple) else part


def _restored_grid(part: Any) -> Any:
    if isinstance(part, dict):
        values = {name: _restored_grid(value) for name, value in part["fields"].items()}
        return _GRID_RECORDS[part["record"]](**values) if "record" in part else values
    return tuple(map(_restored_grid, part)) if isinstance(part, list) else part
