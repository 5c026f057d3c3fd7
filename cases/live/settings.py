"""The keys of a watch: those of a replay, and two that say how long to wait."""

from collections.abc import Mapping
from typing import Any

from gridsentry.base.errors import InputError
from gridsentry.cases.recordings.settings import ReplaySettings
from gridsentry.cases.scenario.overrides import overridden
from gridsentry.cases.scenario.schema import Positive
from gridsentry.cases.scenario.sections import validated
from gridsentry.settings import BUDGET_KEYS

# These change nothing that has been learnt, so a restart may change them.
FREE_KEYS = ("format", "wait_seconds", "silence_seconds", "tables", "max_delay", "grace_steps", "keep_steps", "locate")


class WatchSettings(ReplaySettings):
    # How long a step waits for readings that are missing from it, or from before it.
    wait_seconds: Positive = 2.0
    # After how long without a new reading the feed counts as lost. By default this is learnt.
    silence_seconds: Positive | None = None


def watch_settings(given: Mapping[str, Any], saved: Mapping[str, Any] | None = None) -> WatchSettings:
    """The settings that are `given` by their dotted keys, over those that were `saved`."""
    settings = validated(WatchSettings, overridden(saved or {}, given))
    if settings.recordings or settings.truth:
        raise InputError("A watch takes neither `recordings` nor `truth`. Use `gridsentry replay` for those.")
    return settings


def learnt_under(settings: WatchSettings) -> dict[str, Any]:
    """The settings that a state depends on. A file counts by what it holds, which is compared apart."""
    table = settings.model_dump(mode="json", exclude={*FREE_KEYS, "map", "grid", "monitors", *BUDGET_KEYS})
    return table | {key: getattr(settings, key) for key in BUDGET_KEYS}
