"""The address of a feed on the network. No message repeats one before it is known to hold no password."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from gridsentry.base.errors import InputError, unknown

PASSWORD_VARIABLE = "GRIDSENTRY_MQTT_PASSWORD"
_LONGEST_WAIT_SECONDS = 86_400


class Address(NamedTuple):
    scheme: str
    user: str
    host: str
    port: int
    path: str
    options: dict[str, str]

    @property
    def peer(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def name(self) -> str:
        """What tells one feed from another: neither who logs in, nor how."""
        return f"{self.scheme}://{self.peer}/{self.path}"

    def seconds(self, option: str, default: float) -> float:
        try:
            seconds = float(self.options.get(option, default))
        except ValueError:
            seconds = math.nan
        if not 0 < seconds <= _LONGEST_WAIT_SECONDS:
            raise InputError(f"`{option}` in {self.name} is a number of seconds, above 0 and up to a day.")
        return seconds


def parse_address(url: str, ports: Mapping[str, int], options: Collection[str], form: str) -> Address:
    """`ports` has each scheme's usual port. `#` is part of the path, as it is a wildcard in MQTT."""
    scheme, _, rest = url.strip().partition("://")
    # A password may hold any character, so all before the last @ counts as a login.
    login, _, _ = rest.rpartition("@")
    rest, _, query = rest.partition("?")
    given = {key: unquote(value) for key, _, value in (part.partition("=") for part in query.split("&") if part)}
    if ":" in unquote(login) or any(word in key.lower() for key in given for word in ("pass", "pw", "secret", "token")):
        raise InputError(
            "The address seems to hold a password, which other users of this computer could read. Give MQTT's in "
            f"the environment variable {PASSWORD_VARIABLE}, and write an @ in a topic as %40."
        )
    authority, _, path = rest.partition("/")
    user, _, peer = authority.rpartition("@")
    scheme = scheme.lower()
    try:
        parts = urlsplit(f"//{peer}")
        host, port = parts.hostname or "", parts.port
        usable = host.encode("idna") and host.isprintable() and " " not in host and parts.netloc == peer and port != 0
    except ValueError:
        usable = False
    if not usable or scheme not in ports:
        raise InputError(f"Cannot read the address. Write it as {form}.")
    for key in given.keys() - set(options):
        raise unknown("option of the address", key, options)
    return Address(scheme, unquote(user), host, port or ports[scheme], unquote(path), given)
