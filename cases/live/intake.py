"""What the service asks of a feed, whether that is text or the arrivals of a `Source`."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, Protocol

from gridsentry.cases.live.plan import Head, Plan
from gridsentry.cases.live.source import Arrival

MAX_GATHERED_READINGS = 100_000_000


class Intake(Protocol):
    """It gathers all that comes until it is given a plan. From then on it hands that out, and what follows."""

    name: str
    # Whether the feed waits for us, so that a restart misses nothing of it.
    waits: bool
    # Whether the last `take` left nothing behind, and whether nothing more will come.
    is_idle: bool
    is_over: bool
    # Why the connection is down, as of the last arrival taken.
    trouble: str | None

    @property
    def counts(self) -> Counter[str]:
        """What this process has dropped or repaired."""

    @property
    def gathered(self) -> int:
        """The lines or arrivals that have been gathered."""

    @property
    def is_within_line(self) -> bool:
        """Whether the last line still lacks its end."""

    @property
    def backlog(self) -> int:
        """The bytes that have come, and have not been taken."""

    def open(self, saved: Mapping[str, Any] | None, plan: Plan | None) -> None:
        """Start, or go on from a `state`."""

    def take(self) -> list[Arrival]:
        """What has come, in a bounded portion, each with a time. It does not wait."""

    def head(self) -> Head:
        """What has been gathered."""

    def forget(self, count: int) -> None:
        """Drop the first `count` of what has been gathered, which came before a gap."""

    def follow(self, plan: Plan) -> list[Arrival]:
        """Stop gathering, and hand out what has been gathered."""

    def state(self) -> dict[str, Any]: ...

    def close(self) -> None:
        """Take in no more. What has already come can still be taken, unless it `waits`."""
