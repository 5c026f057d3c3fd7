"""Alerts: what is said of each episode and when, and the log that lets none be lost or repeated."""

import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

from gridsentry.protocol import CLEARED, Episode, Finding
from gridsentry.results.scoring import BLAMED_CHANNELS

Alert = dict[str, Any]

LOG, OLDER_LOG = "alerts.jsonl", "alerts.1.jsonl"
MAX_LOG_BYTES = 8 * 2**20
# The name in the place of a monitor's, for an alert about the feed itself.
FEED = "feed"
# A change of these is worth an update. A size changes at every step.
TELLING_FIELDS = ("element", "diagnosis", "phase", "place")


class Alerts:
    """Follows the open episodes, and puts a line in the `outbox` for each that opens, is seen anew or closes."""

    def __init__(self) -> None:
        self.outbox: list[str] = []
        self.count = 0
        # For each open episode: its id and start, what was last said of it, and the step from which more may be.
        self.open: dict[Episode, dict[str, Any]] = {}
        self.loss: Episode | None = None
        # The user's own name of each channel that a map has renamed.
        self.tags: Mapping[str, str] = {}

    def follow(self, step: int, time: Any, opened: Iterable[Episode]) -> None:
        for episode, told in list(self.open.items()) if self.open else ():
            if episode.outcome != "open":
                self._say("closed", episode, step, time)
                del self.open[episode]
            elif step >= told["next"] and told["said"] != _gist(episode.finding):
                self._say("updated", episode, step, time)
        for episode in opened:
            self._open(episode, step, time)

    def lose_feed(self, step: int, time: Any, cause: str) -> None:
        self.loss = Episode(FEED, step, math.nan, math.nan, finding=Finding(diagnosis="bad_data"))
        self._open(self.loss, step, time, cause)

    def regain_feed(self, step: int, time: Any) -> None:
        assert self.loss
        self.loss.close(step, step, CLEARED)
        self._say("closed", self.loss, step, time)
        del self.open[self.loss]
        self.loss = None

    def state(self) -> dict[str, Any]:
        opened = [told | {"monitor": episode.monitor, "start": episode.start} for episode, told in self.open.items()]
        return {"count": self.count, "outbox": self.outbox, "open": opened}

    def restore(self, saved: Mapping[str, Any], episodes: Sequence[Episode]) -> None:
        """`episodes` are those that are open after the restart, in the order in which they opened."""
        self.count, self.outbox, left = saved["count"], saved["outbox"], list(episodes)
        for told in saved["open"]:
            key = told["monitor"], told["start"]
            if told["cause"] is not None:
                episode = self.loss = Episode(*key, math.nan, math.nan, finding=Finding(diagnosis="bad_data"))
            else:
                episode = next(one for one in left if (one.monitor, one.start) == key)
                left.remove(episode)
            self.open[episode] = told

    def _open(self, episode: Episode, step: int, time: Any, cause: str | None = None) -> None:
        self.count += 1
        self.open[episode] = {"id": self.count, "start_time": _plain(time), "cause": cause}
        self._say("opened", episode, step, time)

    def _say(self, status: str, episode: Episode, step: int, time: Any) -> None:
        told = self.open[episode]
        # A finding that wavers is told ever more seldom.
        told.update(said=_gist(episode.finding), next=step + max(step - episode.start, 1))
        alert = {
            "status": status,
            "id": told["id"],
            "monitor": episode.monitor,
            "time": time,
            "step": step,
            "start": episode.start,
            "start_time": told["start_time"],
            "stop": episode.stop,
            "outcome": episode.outcome,
            **asdict(episode.finding),
            "channels": list(episode.finding.channels[:BLAMED_CHANNELS]),
            "tags": [self.tags.get(name, name) for name in episode.finding.channels[:BLAMED_CHANNELS]],
            "peak_score": episode.peak_score,
            "threshold": episode.threshold,
            "cause": told["cause"],
        }
        self.outbox.append(json.dumps({key: _plain(value) for key, value in alert.items()}, default=str))


class AlertLog:
    """The lines of all alerts, in a file and the one before it."""

    def __init__(self, folder: Path) -> None:
        self._path, self._older = folder / LOG, folder / OLDER_LOG

    def lacking(self, lines: Sequence[str]) -> list[str]:
        """Those that a kill has kept from being written."""
        texts = [path.read_text("utf-8", "replace") for path in (self._older, self._path) if lines and path.exists()]
        written = {line for text in texts for line in text.split("\n")}
        if texts and not texts[-1].endswith("\n") and texts[-1]:
            self.add("")
        return [line for line in lines if line not in written]

    def make_room(self) -> None:
        if self._path.exists() and self._path.stat().st_size > MAX_LOG_BYTES:
            self._path.replace(self._older)

    def add(self, line: str) -> None:
        with self._path.open("ab", buffering=0) as file:
            file.write(f"{line}\n".encode())

    def sync(self) -> None:
        with self._path.open("ab") as file:
            os.fsync(file.fileno())


def _gist(finding: Finding) -> list[str]:
    return [str(getattr(finding, name)) for name in TELLING_FIELDS]


def _plain(value: Any) -> Any:
    """JSON has no NaN, no infinity and no dates."""
    if isinstance(value, datetime):
        return value.isoformat()
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
