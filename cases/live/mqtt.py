"""Readings from an MQTT broker, and alerts to one."""

import logging
import re
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

from gridsentry.base.errors import InputError
from gridsentry.base.wording import counted
from gridsentry.cases.live.address import PASSWORD_VARIABLE
from gridsentry.cases.live.broker import POLL_SECONDS, Broker
from gridsentry.cases.live.messages import MessageReader
from gridsentry.cases.live.source import Arrival, ConnectionLost

logger = logging.getLogger(__name__)

PUBLISH_PASSWORD_VARIABLE = "GRIDSENTRY_MQTT_PUBLISH_PASSWORD"
MAX_QUEUED_ALERTS = 10_000
_AT_LEAST_ONCE = 1
_FILTER = re.compile(r"((\+|[^+#/]*)/)*(\+|#|[^+#/]*)")
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.25, 10.0
_FLUSH_SECONDS = 3.0


class MqttSource:
    """`mqtt://USER@HOST:PORT/TOPIC`, or `mqtts://`. With wildcards, a tag is its topic from the first of them on."""

    def __init__(self, url: str) -> None:
        self._broker = Broker(url, (PASSWORD_VARIABLE,))
        self._topic = topic = self._broker.address.path
        if not _FILTER.fullmatch(topic):
            raise InputError(f"In the topic {topic}, a wildcard must fill its level, and # must come last.")
        self._fixed = re.split("[+#]", topic)[0]
        self._closed = threading.Event()
        self.name = self._broker.address.name
        self.counts: Counter[str] = Counter()
        self._reader = MessageReader(self.counts)

    def arrivals(self) -> Iterator[Arrival]:
        if self._closed.is_set():
            return
        messages: deque[Any] = deque()
        granted: list[Any] = []
        with self._broker.connection() as client:
            client.on_message = lambda _client, _data, message: messages.append(message)
            client.on_subscribe = lambda _client, _data, _id, reasons, _properties: granted.extend(reasons)
            client.subscribe(self._topic, _AT_LEAST_ONCE)
            self._broker.wait(client, lambda: granted or messages or self._closed.is_set())
            if granted and granted[0].is_failure:
                raise self._broker.refusal(f"The broker does not let this user read {self.name}.")
            self._broker.worked()
            while not self._closed.is_set():
                if not messages:
                    self._broker.poll(client)
                elif arrival := self._read(messages.popleft()):
                    yield arrival

    def close(self) -> None:
        self._closed.set()

    def _read(self, message: Any) -> Arrival | None:
        if message.retain:
            # The broker's copy of a last reading may be of any age.
            self.counts["retained messages"] += 1
            return None
        try:
            topic = message.topic
        except UnicodeDecodeError:
            self.counts["malformed messages"] += 1
            return None
        own = topic[len(self._fixed) :]
        return self._reader.read(message.payload, own or topic, own and f"{own}/")


class MqttPublisher:
    """Sends lines to a topic, in order and at least once. While the broker is away, the newest of them wait.

    A refused login or certificate is an `InputError` at once. A broker that cannot be reached is tried again.
    """

    def __init__(self, url: str) -> None:
        self._broker = Broker(url, (PUBLISH_PASSWORD_VARIABLE, PASSWORD_VARIABLE))
        self._topic = self._broker.address.path
        if "+" in self._topic or "#" in self._topic:
            raise InputError(f"Alerts go to one topic, so {self._topic} may hold no + or #.")
        self.name = self._broker.address.name
        self.counts: Counter[str] = Counter()
        self._queue: deque[str] = deque(maxlen=MAX_QUEUED_ALERTS)
        self._sending: str | None = None
        self._wake, self._closed = threading.Event(), threading.Event()
        self._deadline, self._is_away = float("inf"), False
        try:
            with self._broker.connection():
                self._broker.worked()
        except ConnectionLost as error:
            self._warn(error)
        self._thread = threading.Thread(target=self._run, name="gridsentry-publisher", daemon=True)
        self._thread.start()

    def publish(self, line: str) -> None:
        """It never blocks."""
        if len(self._queue) == self._queue.maxlen:
            self.counts["alerts not published"] += 1
        self._queue.append(line)
        self._wake.set()

    def close(self) -> None:
        """Waits a few seconds at most for what is still to be sent."""
        if self._closed.is_set():
            return
        self._deadline = time.monotonic() + _FLUSH_SECONDS
        self._closed.set()
        self._wake.set()
        self._thread.join(_FLUSH_SECONDS)
        if unsent := len(self._queue) + (self._sending is not None):
            self.counts["alerts not published"] += unsent
        if lost := self.counts["alerts not published"]:
            logger.warning("%s could not be published to %s.", counted(lost, "alert"), self.name)

    def _has_work(self) -> bool:
        waiting = self._sending is not None or bool(self._queue)
        return not self._closed.is_set() or (waiting and time.monotonic() < self._deadline)

    def _run(self) -> None:
        pause = _FIRST_RETRY_SECONDS
        while self._has_work():
            try:
                with self._broker.connection() as client:
                    self._is_away, pause = False, _FIRST_RETRY_SECONDS
                    self._send(client)
            except (ConnectionLost, InputError) as error:
                self._warn(error)
                time.sleep(_FIRST_RETRY_SECONDS)
                self._closed.wait(pause - _FIRST_RETRY_SECONDS)
                pause = min(2 * pause, _LAST_RETRY_SECONDS)

    def _send(self, client: Any) -> None:
        confirmed: list[int] = []
        client.on_publish = lambda _client, _data, number, _reason, _properties: confirmed.append(number)
        while self._has_work():
            self._broker.poll(client, 0)
            if self._sending is None and self._queue:
                self._sending = self._queue.popleft()
            if self._sending is None:
                self._wake.wait(POLL_SECONDS)
                self._wake.clear()
                continue
            client.publish(self._topic, self._sending.encode(errors="replace"), _AT_LEAST_ONCE)
            self._broker.wait(client, lambda: confirmed)
            confirmed.clear()
            self._sending = None

    def _warn(self, error: Exception) -> None:
        if not self._is_away:
            logger.warning("Alerts for %s wait until they can be published. %s", self.name, error)
        self._is_away = True
