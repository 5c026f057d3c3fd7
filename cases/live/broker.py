"""A connection to an MQTT broker: the login, TLS, and the cause of each failure."""

import logging
import os
import secrets
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from gridsentry.base.errors import InputError
from gridsentry.base.extras import import_extra
from gridsentry.cases.live.address import parse_address
from gridsentry.cases.live.source import ConnectionLost

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.1
_FORM = "mqtt://USER@HOST:PORT/TOPIC, or mqtts:// for TLS. The user and the port may be left out"
_TLS_FILES = ("cafile", "certfile", "keyfile")
_TIMEOUT_SECONDS = 10
_MAX_TEXT_BYTES = 0xFFFF
# The reason codes for a bad user name or password, and for no authorisation.
_REFUSED_LOGIN = (134, 135)
_OWN_COMPUTER = ("localhost", "127.0.0.1", "::1")


class Broker:
    """The password is in the first of the environment's `variables` that is set, and is sent only with a user."""

    def __init__(self, url: str, variables: tuple[str, ...]) -> None:
        self.address = address = parse_address(url, {"mqtt": 1883, "mqtts": 8883}, (*_TLS_FILES, "timeout"), _FORM)
        self._paho = import_extra("paho.mqtt.client", "live", "MQTT")
        self._timeout = address.seconds("timeout", _TIMEOUT_SECONDS)
        self._variable = next((name for name in variables if name in os.environ), variables[-1])
        password = os.environ.get(self._variable)
        self._password = os.fsencode(password) if password and address.user else None
        for text in (address.path, address.user):
            if not text.isprintable() or len(text.encode()) > _MAX_TEXT_BYTES:
                raise InputError("The topic or the user holds a control character, or is over 65,535 bytes long.")
        if not address.path:
            raise InputError(f"The address names no topic. Write it as {_FORM}.")
        self._tls = self._tls_context() if address.scheme == "mqtts" else None
        if not self._tls and address.options.keys() & set(_TLS_FILES):
            raise InputError("Certificates are for TLS. Begin the address with mqtts://.")
        if self._password and not self._tls and address.host not in _OWN_COMPUTER:
            logger.warning("The password goes to %s unencrypted. mqtts:// would protect it.", address.peer)
        self._has_worked = False

    @contextmanager
    def connection(self) -> Iterator[Any]:
        """A paho client that is logged in. It has no thread: `poll` does its work."""
        paho, address = self._paho, self.address
        name = f"gridsentry{secrets.token_hex(6)}"
        client = paho.Client(paho.CallbackAPIVersion.VERSION2, name, reconnect_on_failure=False)
        client.connect_timeout = self._timeout
        if address.user:
            client.username_pw_set(address.user, self._password)
        if self._tls:
            client.tls_set_context(self._tls)
        answers: list[Any] = []
        client.on_connect = lambda _client, _data, _flags, reason, _properties: answers.append(reason)
        try:
            client.connect(address.host, address.port, keepalive=min(max(round(self._timeout), 1), 0xFFFF))
        except ssl.SSLCertVerificationError as error:
            raise self.refusal(
                f"The certificate of {address.peer} is not trusted: {error.verify_message.rstrip('.')}. If your own "
                "authority signed it for this host name, add ?cafile=PATH to the address."
            ) from None
        except OSError as error:
            raise ConnectionLost(f"No connection to {address.peer}: {error.strerror or error}.") from None
        try:
            self._check_login(client, answers)
            yield client
        finally:
            client.disconnect()
            if open_socket := client.socket():
                open_socket.close()

    def poll(self, client: Any, seconds: float = POLL_SECONDS) -> None:
        if code := client.loop(seconds):
            silent = code == self._paho.MQTT_ERR_KEEPALIVE
            raise ConnectionLost(f"{self.address.peer} {'stopped answering' if silent else 'closed the connection'}.")

    def wait(self, client: Any, is_answered: Callable[[], object]) -> None:
        deadline = time.monotonic() + self._timeout
        while not is_answered():
            if time.monotonic() > deadline:
                raise ConnectionLost(f"{self.address.peer} did not answer within {self._timeout:g} s.")
            self.poll(client)

    def refusal(self, message: str) -> Exception:
        """What has worked before is no mistake in the address, and the broker's owner may yet mend it."""
        return ConnectionLost(message) if self._has_worked else InputError(message)

    def worked(self) -> None:
        self._has_worked = True

    def _check_login(self, client: Any, answers: list[Any]) -> None:
        try:
            self.wait(client, lambda: answers)
        except ConnectionLost as error:
            if not answers:
                wish = "a client's certificate (?certfile=PATH)" if self._tls else "TLS (mqtts://)"
                raise ConnectionLost(f"{error} Check the port, and whether the broker wants {wish}.") from None
        if answers[0].value in _REFUSED_LOGIN:
            raise self.refusal(
                f"{self.address.peer} refused the login. Give the user in the address, as in {self.address.scheme}://"
                f"USER@HOST/TOPIC, and the password in the environment variable {self._variable}."
            )
        if answers[0].is_failure:
            raise ConnectionLost(f"{self.address.peer} refused the connection: {answers[0]}.")

    def _tls_context(self) -> ssl.SSLContext:
        files = {key: os.path.expanduser(path) for key, path in self.address.options.items() if key in _TLS_FILES}
        try:
            context = ssl.create_default_context(cafile=files.get("cafile"))
            if files.keys() - {"cafile"}:
                # Without a password given here, OpenSSL would wait for one at the terminal.
                context.load_cert_chain(files.get("certfile", ""), files.get("keyfile"), password="")
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot use {', '.join(files.values())} for TLS: {getattr(error, 'strerror', error)}. "
                "Give PEM files, and with a keyfile that is not encrypted, its certfile."
            ) from None
        return context
