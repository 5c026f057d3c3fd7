"""Whether a feed that is still connected has fallen silent, and whether the watch keeps up with it."""

import logging

from gridsentry.cases.live.backlog import MAX_BYTES

logger = logging.getLogger(__name__)

# A silence lasts at least so many seconds and steps, and this many times the second longest wait so far.
LEAST_SECONDS, LEAST_STEPS, LONGER = 60.0, 5, 2.5
# A file that has grown less often than this may be a finished recording.
LEAST_WAITS = 3
# The backlog is looked at this often. It is too much if it has grown so many times in a row, past this size.
LOOK_SECONDS, GROWING_LOOKS, SMALL_BYTES = 10.0, 6, 2**20


class Silence:
    """Loggers write in bursts, so the usual wait is learnt on the watch's own clock, and not from the stamps."""

    def __init__(self, stated_seconds: float | None, now: float) -> None:
        self._stated, self._heard = stated_seconds, now
        self._has_waited = False
        self.step_seconds = 0.0
        # The longest waits so far, in rising order.
        self.waits: list[float] = []

    @property
    def patience(self) -> float:
        return self._stated or max(LEAST_SECONDS, LEAST_STEPS * self.step_seconds, LONGER * sum(self.waits[-2:-1]))

    def hear(self, now: float) -> None:
        if self._has_waited:
            self.waits = sorted([*self.waits, now - self._heard])[-LEAST_WAITS:]
        self._heard, self._has_waited = now, False

    def seconds(self, now: float) -> float:
        """For how long the feed has been silent, if that is too long. Asked only when nothing has come."""
        self._has_waited = True
        is_known = self._stated or len(self.waits) == LEAST_WAITS
        return now - self._heard if is_known and now - self._heard > self.patience else 0


class Pace:
    def __init__(self, name: str, now: float) -> None:
        self._name, self._looked = name, now
        self._backlog = self._growing = 0
        self.is_behind = False

    def look(self, now: float, backlog: int, waits: bool) -> None:
        if now - self._looked >= LOOK_SECONDS:
            self._growing = self._growing + 1 if backlog > max(self._backlog, SMALL_BYTES) else 0
            self._looked, self._backlog = now, backlog
        if not self.is_behind and (self._growing >= GROWING_LOOKS or (not waits and backlog >= 0.9 * MAX_BYTES)):
            self.is_behind = True
            logger.warning(
                "The watch cannot keep up with %s: %.0f MB are waiting, and alerts come late. "
                "Watch fewer channels or with fewer monitors, or give --resample a longer period.",
                *(self._name, backlog / 1e6),
            )
        elif self.is_behind and backlog < SMALL_BYTES:
            self.is_behind, self._growing = False, 0
            logger.warning("The watch has caught up with %s.", self._name)
