"""A state serves only the channels, monitors and settings that it was learnt with. Any other is refused by name."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gridsentry.base.errors import InputError
from gridsentry.monitors.kinds import kind_of, monitor_class, parameters_of
from gridsentry.protocol import Monitor
from gridsentry.state.snapshot import Snapshot
from gridsentry.state.stored import stored_settings

# These change nothing that is learnt.
FREE_SETTINGS = ("keep_steps", "locate")
SHOWN_CHARACTERS = 60


def arguments_of(monitor: Monitor) -> dict[str, Any]:
    """Its parameters, with those that are None. Ask before the fit, which may fill them in."""
    names = list(inspect.signature(type(monitor).__init__).parameters)[1:]
    return {name: None for name in names if name != "name" and getattr(monitor, name, 0) is None} | parameters_of(
        monitor
    )


def saved_monitors(snapshot: Snapshot, folder: Path) -> dict[str, Monitor]:
    """Fresh monitors like those of the state. Code is never taken from a state, so a user's own must be given."""
    monitors = {}
    for name, record in snapshot.monitors.items():
        if not record.is_ours:
            raise InputError(
                f"The state in {folder} has the monitor {name!r}, which is one of your own. Give `monitors` as they "
                "were given when it was saved, or the same --plugin."
            )
        monitors[name] = monitor_class(record.facts["kind"])(**record.arguments)
    return monitors


def check_channels(saved: Snapshot, folder: Path, channels: Sequence[str]) -> None:
    if tuple(channels) != saved.channels:
        new, gone = sorted({*channels} - {*saved.channels})[:1], sorted({*saved.channels} - {*channels})[:1]
        reasons = [f"it lacks {name!r}" for name in new] + [f"it has {name!r} besides" for name in gone]
        raise refusal(folder, "channels", ", and ".join(reasons) or "they are in another order")


def check_agreement(
    saved: Snapshot,
    folder: Path,
    channels: Sequence[str],
    monitors: Mapping[str, Monitor],
    arguments: Mapping[str, Mapping[str, Any]],
    settings: Mapping[str, Any],
) -> None:
    check_channels(saved, folder, channels)
    kinds = {name: record.facts["kind"] for name, record in saved.monitors.items()}
    if kinds != (given := {name: kind_of(monitor) for name, monitor in monitors.items()}):
        raise refusal(folder, "monitors", f"it has {_listed(kinds)}, and not {_listed(given)}")
    for name in monitors:
        check_settings(folder, saved.monitors[name].arguments, arguments[name], prefix=f"{name}.")
    check_settings(folder, stored_settings(saved.settings), stored_settings(settings), FREE_SETTINGS)


def check_settings(
    folder: Path, saved: Mapping[str, Any], given: Mapping[str, Any], free: Collection[str] = (), prefix: str = ""
) -> None:
    """A setting that only one side knows belongs to another release."""
    for key, value in given.items():
        if key in saved and key not in free and not _same(saved[key], value):
            old, new = repr(saved[key]), repr(value)
            is_short = max(len(old), len(new)) <= SHOWN_CHARACTERS
            raise refusal(
                folder, "settings", f"`{prefix}{key}` " + (f"was {old}, and not {new}" if is_short else "differs")
            )


def refusal(folder: Path, what: str, reason: str) -> InputError:
    return InputError(
        f"The state in {folder} is for other {what}: {reason}. Give those that it was saved with, or another folder."
    )


def _listed(kinds: Mapping[str, str]) -> str:
    return ", ".join(repr(name) + f" ({kind})" * (kind != name) for name, kind in kinds.items()) or "none"


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(_same, one, other))
    if isinstance(one, np.ndarray) or isinstance(other, np.ndarray):
        return np.shape(one) == np.shape(other) and bool(np.allclose(one, other, rtol=1e-9, atol=0, equal_nan=True))
    return bool(one == other or (one != one and other != other))
