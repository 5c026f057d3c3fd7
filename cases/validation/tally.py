"""What a monitor made of several runs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from gridsentry.results.result import Result


@dataclass(frozen=True)
class Tally:
    """The counts of one monitor, summed over runs."""

    events: int
    detected: int
    located: int
    false_alarms: int
    quiet_steps: int

    @classmethod
    def of(cls, results: Iterable[Result], monitor: str = "scan") -> "Tally":
        counts: list[Mapping[str, int]] = [result.summary["monitors"][monitor] for result in results]
        return cls(*(sum(count[name] for count in counts) for name in cls.__dataclass_fields__))

    @property
    def found_share(self) -> float:
        return self.detected / self.events

    @property
    def false_alarms_per_1000(self) -> float:
        return 1000 * self.false_alarms / self.quiet_steps
