"""What a live source must offer. Ordering, repeats, alignment and retrying are the service's job."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from gridsentry.base.arrays import Floats


@dataclass(frozen=True)
class Arrival:
    """Readings that came together."""

    # The source's own stamp, in nanoseconds since the epoch in UTC, or None if it has none.
    time_ns: int | None
    # The very same tuple while the layout stays, so that lookups can be cached.
    tags: tuple[str, ...]
    # NaN where the source marks a reading as bad.
    values: Floats


class ConnectionLost(Exception):
    """Its message names the cause, and the service retries. What retrying cannot mend is an `InputError`."""


class Source(Protocol):
    # For messages and the state folder. It never holds a password.
    name: str
    # What was dropped or repaired, by its cause in plain words, such as "bad check words".
    counts: Counter[str]

    def arrivals(self) -> Iterator[Arrival]:
        """One connection: it blocks, ends at the end of the data, or raises `ConnectionLost`. Each retry calls it."""

    def close(self) -> None:
        """Called from another thread, it makes `arrivals` end soon."""
