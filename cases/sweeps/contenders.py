"""Who is compared with whom: a contender is a monitor under one value of each key that is not about the events."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from gridsentry.base.errors import unknown
from gridsentry.cases.sweeps.design import Design
from gridsentry.cases.sweeps.tally import Entry, Tally, pooled
from gridsentry.cases.sweeps.values import setting_text


class Contender(NamedTuple):
    """`group` holds the values that it shares with its rivals, and `own` those that set it apart."""

    group: dict[str, Any]
    monitor: str
    own: dict[str, Any]
    tally: Tally

    @property
    def label(self) -> str:
        # The kind is in the monitor's name already.
        own = {key: value for key, value in self.own.items() if not (_is_monitor_key(key) and value == self.monitor)}
        return f"{self.monitor} ({setting_text(own)})" if own else self.monitor

    @property
    def full_label(self) -> str:
        """Tells it from the contenders of other groups too."""
        return self._replace(own=self.group | self.own).label


def is_event_key(key: str) -> bool:
    return key.partition(".")[0] in ("events", "campaign")


def default_keys(entries: Sequence[Entry], design: Design) -> list[str]:
    """Monitors meet those that saw the same data. A monitor that is alone meets itself under the other settings."""
    keys = [key for key in design.vary if not is_event_key(key) and not _is_monitor_key(key)]
    return keys if any(len(rivals) > 1 for rivals in grouped(entries, design, keys)) else []


def grouped(entries: Iterable[Entry], design: Design, by: Sequence[str]) -> list[list[Contender]]:
    """The rivals under each combination of the keys in `by`. The events' other keys are pooled."""
    for key in by:
        if key not in design.vary:
            raise unknown("varied key", key, design.vary)
    members: dict[str, dict[tuple[str, str], list[Contender]]] = defaultdict(lambda: defaultdict(list))
    for setting, monitor, place, tally in entries:
        rest = {key: value for key, value in setting.items() if key not in by and not is_event_key(key)}
        # The values of another monitor's key only repeat this one's runs.
        foreign = [key for key in rest if key.startswith("monitors.") and key.split(".")[1] != str(place)]
        if all(rest[key] == design.vary[key][0] for key in foreign):
            own = {key: value for key, value in rest.items() if key not in foreign}
            group = {key: setting[key] for key in by}
            members[repr(group)][monitor, repr(own)].append(Contender(group, monitor, own, tally))
    return [
        [parts[0]._replace(tally=pooled(part.tally for part in parts)) for parts in rivals.values()]
        for rivals in members.values()
    ]


def _is_monitor_key(key: str) -> bool:
    return key.partition(".")[0] == "monitors"
