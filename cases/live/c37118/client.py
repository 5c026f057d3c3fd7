"""The TCP connection to a PMU or a phasor data concentrator."""

import socket
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from gridsentry.base.errors import InputError, unknown
from gridsentry.cases.live.address import parse_address
from gridsentry.cases.live.c37118.framing import LEAD, Command, Kind, idcode_of
from gridsentry.cases.live.c37118.session import Session
from gridsentry.cases.live.source import Arrival, ConnectionLost

USUAL_PORT = 4712
_FORM = "c37118://HOST:PORT/IDCODE"
_KINDS = {"2": Kind.CFG_2, "3": Kind.CFG_3}
# A peer is lost after this long without a reading, and this many of its periods.
_TIMEOUT_SECONDS, _TIMEOUT_PERIODS = 5.0, 3
_POLL_SECONDS = 0.1
_CHUNK_BYTES = 2**16


class C37118Source:
    """`c37118://HOST:PORT/IDCODE`, with the options `?config=3` for CFG-3, and `timeout` in seconds."""

    def __init__(self, url: str) -> None:
        self._address = address = parse_address(url, {"c37118": USUAL_PORT}, ("config", "timeout"), _FORM)
        idcode = address.path.rstrip("/")
        if address.user or not (idcode.isdecimal() and len(idcode) <= 5 and int(idcode) <= 0xFFFF):
            raise InputError(f"Write the address as {_FORM}, with the stream's IDCODE, a number up to 65535.")
        if (kind := address.options.get("config", "2")) not in _KINDS:
            raise unknown("configuration frame", kind, _KINDS)
        self._idcode, self._kind = int(idcode), _KINDS[kind]
        self._timeout = address.seconds("timeout", _TIMEOUT_SECONDS)
        self._closed = threading.Event()
        self.name = address._replace(path=str(self._idcode)).name
        self.counts: Counter[str] = Counter()

    def arrivals(self) -> Iterator[Arrival]:
        if self._closed.is_set():
            return
        session = Session(self._idcode, self.counts, self._kind)
        try:
            with socket.create_connection((self._address.host, self._address.port), self._timeout) as connection:
                connection.settimeout(_POLL_SECONDS)
                try:
                    yield from self._receive(connection, session)
                finally:
                    session.send(Command.STOP)
                    with suppress(OSError):
                        connection.sendall(session.commands)
        except OSError as error:
            raise ConnectionLost(f"No connection to {self._address.peer}: {error.strerror or error}.") from None

    def close(self) -> None:
        self._closed.set()

    def _receive(self, connection: socket.socket, session: Session) -> Iterator[Arrival]:
        heard, lead = time.monotonic(), b""
        while not self._closed.is_set():
            if session.commands:
                connection.sendall(session.commands)
                session.commands.clear()
            try:
                if not (chunk := connection.recv(_CHUNK_BYTES)):
                    raise self._lost("closed the connection", session, lead)
            except TimeoutError:
                chunk = b""
            lead += chunk[: LEAD - len(lead)]
            unconfigured = session.configuration is None
            for arrival in session.feed(chunk):
                yield arrival
                # The time that the reader took is not the peer's silence.
                heard = time.monotonic()
            if unconfigured and session.configuration:
                heard = time.monotonic()
            period = session.configuration.period_seconds if session.configuration else 0
            silence, limit = time.monotonic() - heard, max(self._timeout, _TIMEOUT_PERIODS * period)
            if silence > limit:
                raise self._lost(f"sent no readings for {limit:g} s", session, lead)
            if silence > limit / 2:
                session.ask_for_cfg_3_too()

    def _lost(self, what: str, session: Session, lead: bytes) -> Exception:
        cause = session.trouble
        if session.configuration is None and not cause:
            if (idcode := idcode_of(lead)) not in (None, self._idcode):
                return InputError(
                    f"{self._address.peer} sends the stream with IDCODE {idcode}, not {self._idcode}. "
                    f"Watch {self._address._replace(path=str(idcode)).name}."
                )
            cause = f"It sent no configuration: check the port, and that the stream's IDCODE is {self._idcode}."
        elif session.waiting and not cause:
            cause = "Its configuration changed, and it did not send the new one."
        return ConnectionLost(f"{self._address.peer} {what}. {cause}".strip())
