"""Configuration frames, CFG-2 and CFG-3: which numbers a data frame holds, and how they are written."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from gridsentry.base.limits import MAX_CHANNELS
from gridsentry.base.wording import printable
from gridsentry.cases.live.c37118.framing import MAX_BODY, Kind

MAX_CONFIGURATION_BYTES = 4 * 2**20
BITS = 16
_NAME_BYTES = 16
# CFG-2 scales a phasor in these volts or amperes a count.
_PHASOR_UNIT = 1e-5
# CONT_IDX, which leads each CFG-3 frame, is 0 if there is only one. Otherwise it counts from 1, and ends with this.
_LAST_FRAGMENT = 0xFFFF
# What only CFG-3 says of a station: its global ID, and its place, service class, window and delay.
_GLOBAL_ID, _PLACE = "16x", "21x"


class BadConfiguration(ValueError):
    """The message completes "The configuration ..."."""


class Phasor(NamedTuple):
    """If it is sent as integers, `scale` gives volts or amperes, and `shift` is taken from the angle in radians."""

    name: str
    scale: float = 1.0
    shift: float = 0.0
    is_current: bool = False


class Analog(NamedTuple):
    name: str
    scale: float = 1.0
    offset: float = 0.0


class Digital(NamedTuple):
    """A word's names, from its lowest bit, and the mask of the bits that are in use."""

    names: tuple[str, ...]
    used: int


@dataclass(frozen=True)
class Station:
    name: str
    idcode: int
    phasors: tuple[Phasor, ...] = ()
    analogs: tuple[Analog, ...] = ()
    digitals: tuple[Digital, ...] = ()
    # FORMAT's four bits, from the lowest.
    polar: bool = True
    float_phasors: bool = True
    float_analogs: bool = True
    float_frequency: bool = True
    nominal_hz: int = 50

    @property
    def words(self) -> int:
        """The length of its part of a data frame, in words of 16 bits."""
        phasors, analogs = 2 * len(self.phasors) << self.float_phasors, len(self.analogs) << self.float_analogs
        return 1 + phasors + (2 << self.float_frequency) + analogs + len(self.digitals)


@dataclass(frozen=True)
class Configuration:
    stations: tuple[Station, ...]
    # Frames a second; if negative, seconds a frame.
    rate: int = 50
    time_base: int = 1_000_000

    @property
    def period_seconds(self) -> float:
        return 1 / self.rate if self.rate > 0 else -self.rate


class Fragments:
    """Joins the frames of a CFG-3."""

    def __init__(self) -> None:
        self._joined, self._count = bytearray(), 0

    def add(self, body: bytes) -> bytes | None:
        """The whole, once this frame completes it."""
        index = int.from_bytes(body[:2])
        if index <= 1:
            self._joined, self._count = bytearray(), 0
        elif not self._count or index not in (self._count + 1, _LAST_FRAGMENT):
            self._count = 0
            raise BadConfiguration("lacks one of its fragments")
        if len(self._joined) + len(body) > MAX_CONFIGURATION_BYTES:
            self._count = 0
            raise BadConfiguration(f"is longer than the limit of {MAX_CONFIGURATION_BYTES:,} bytes")
        self._joined += body[2:]
        self._count = 0 if index in (0, _LAST_FRAGMENT) else self._count + 1
        return None if self._count else bytes(self._joined)


class _Fields:
    def __init__(self, body: bytes, extended: bool) -> None:
        self._body, self.extended, self.place = body, extended, 0

    def take(self, layout: str) -> tuple[Any, ...]:
        try:
            fields = struct.unpack_from(f">{layout}", self._body, self.place)
        except struct.error:
            raise BadConfiguration("ends before all that it announces") from None
        self.place += struct.calcsize(f">{layout}")
        return fields

    def name(self) -> str:
        (name,) = self.take(f"{self.take('B')[0] if self.extended else _NAME_BYTES}s")
        name = name.partition(b"\0")[0]
        try:
            text = name.decode()
        except UnicodeDecodeError:
            # Older devices write their own code page where the standard has ASCII.
            text = name.decode("latin-1")
        return " ".join(printable(text).split())


def parse_configuration(body: bytes, kind: int) -> Configuration:
    """`body` is that of a CFG-2, or the joined fragments of a CFG-3."""
    fields = _Fields(body, kind == Kind.CFG_3)
    time_base, count = fields.take("IH")
    stations, words, channels = [], 0, 0
    for _ in range(count):
        stations.append(station := _parse_station(fields))
        words += station.words
        channels += 2 + 2 * len(station.phasors) + len(station.analogs) + BITS * len(station.digitals)
        if 2 * words > MAX_BODY or channels > MAX_CHANNELS:
            raise BadConfiguration(f"describes more than a data frame can hold, or over {MAX_CHANNELS:,} channels")
    (rate,) = fields.take("h")
    if fields.place < len(body):
        raise BadConfiguration("is longer than all that it announces")
    if not stations or not time_base & 0xFFFFFF:
        raise BadConfiguration("has no PMU, or a time base of 0")
    return Configuration(tuple(stations), rate, time_base & 0xFFFFFF)


def _parse_station(fields: _Fields) -> Station:
    name = fields.name()
    idcode, form, *counts = fields.take(f"H{_GLOBAL_ID * fields.extended}4H")
    if 2 * (2 * counts[0] + counts[1] + counts[2]) > MAX_BODY:
        raise BadConfiguration("describes more than a data frame can hold")
    phasor_names, analog_names = ([fields.name() for _ in range(count)] for count in counts[:2])
    bit_names = [tuple(fields.name() for _ in range(BITS)) for _ in range(counts[2])]
    phasors = tuple(_parse_phasor(one, fields) for one in phasor_names)
    # CFG-2 leaves the meaning of an analog's scale to the user, so such values stay as they are sent.
    analogs = tuple(Analog(one, *fields.take("ff" if fields.extended else "4x")) for one in analog_names)
    digitals = tuple(Digital(names, *fields.take("2xH")) for names in bit_names)
    (nominal,) = fields.take(f"{_PLACE * fields.extended}H2x")
    polar, float_phasors, float_analogs, float_frequency = (bool(form >> bit & 1) for bit in range(4))
    formats = polar, float_phasors, float_analogs, float_frequency
    return Station(name, idcode, phasors, analogs, digitals, *formats, 50 if nominal & 1 else 60)


def _parse_phasor(name: str, fields: _Fields) -> Phasor:
    if fields.extended:
        kind, scale, shift = fields.take("2xBxff")
        return Phasor(name, scale, shift, bool(kind & 8))
    (unit,) = fields.take("I")
    return Phasor(name, (unit & 0xFFFFFF) * _PHASOR_UNIT, 0.0, bool(unit >> 24))


def pack_configuration(configuration: Configuration, kind: int) -> list[bytes]:
    """The bodies of the frames that send it. There are none if it is too long for a CFG-2."""
    extended = kind == Kind.CFG_3
    body = struct.pack(">IH", configuration.time_base, len(configuration.stations))
    body += b"".join(part for station in configuration.stations for part in _pack_station(station, extended))
    body += struct.pack(">h", configuration.rate)
    if not extended:
        return [body] if len(body) <= MAX_BODY else []
    parts = [body[start : start + MAX_BODY - 2] for start in range(0, len(body), MAX_BODY - 2)]
    indices = [*range(1, len(parts)), _LAST_FRAGMENT] if len(parts) > 1 else [0]
    return [index.to_bytes(2) + part for index, part in zip(indices, parts, strict=True)]


def _pack_station(station: Station, extended: bool) -> Iterator[bytes]:
    def name(text: str) -> bytes:
        packed = text.encode()
        return bytes([len(packed)]) + packed if extended else packed[:_NAME_BYTES].ljust(_NAME_BYTES)

    flags = station.polar, station.float_phasors, station.float_analogs, station.float_frequency
    counts = map(len, (station.phasors, station.analogs, station.digitals))
    form = sum(flag << bit for bit, flag in enumerate(flags))
    yield name(station.name) + struct.pack(f">H{_GLOBAL_ID * extended}4H", station.idcode, form, *counts)
    yield from (name(phasor.name) for phasor in station.phasors)
    yield from (name(analog.name) for analog in station.analogs)
    yield from (name(bit) for digital in station.digitals for bit in digital.names)
    for phasor in station.phasors:
        if extended:
            yield struct.pack(">2xBxff", phasor.is_current << 3 | 1, phasor.scale, phasor.shift)
        else:
            yield struct.pack(">I", phasor.is_current << 24 | round(phasor.scale / _PHASOR_UNIT))
    for analog in station.analogs:
        yield struct.pack(">ff", analog.scale, analog.offset) if extended else struct.pack(">I", 1)
    yield from (struct.pack(">2xH", digital.used) for digital in station.digitals)
    yield struct.pack(f">{_PLACE * extended}H2x", station.nominal_hz == 50)
