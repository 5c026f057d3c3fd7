"""Data frames: where each channel lies in one, worked out once, so that a frame is decoded in a few array steps."""

import math
from collections import Counter
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from gridsentry.base.arrays import Floats, Integers, wrapped
from gridsentry.cases.live.c37118.configuration import BITS, Configuration, Station
from gridsentry.cases.phasor_names import BIT, distinct
from gridsentry.channels import ANGLE, MAGNITUDE

# The bits of STAT, which leads each station's part of a frame.
ERROR, UNSYNCHRONISED, BY_ARRIVAL, CHANGING = 0xC000, 0x2000, 0x1000, 0x0400
_UNTIMED = UNSYNCHRONISED | BY_ARRIVAL
# What a concentrator sends for an integer that it never received.
_ABSENT = -0x8000
_DEGREES = 180 / math.pi
# Integers count these radians, hertz from the nominal frequency, and hertz a second.
_ANGLE_UNIT, _FREQUENCY_UNIT, _ROCOF_UNIT = 1e-4, 1e-3, 1e-2


class _Form(IntEnum):
    FLOAT = 0
    SIGNED = 1
    UNSIGNED = 2
    BIT = 3


class _Field(NamedTuple):
    """The channel is `gain` times the number in `word`, plus `offset`."""

    name: str
    word: int
    form: _Form
    gain: float = 1.0
    offset: float = 0.0
    mask: int = 0
    is_angle: bool = False


class Layout:
    """`tags` has each station's phasors as magnitude and angle, then its frequency, its analogs and its bits."""

    def __init__(self, configuration: Configuration) -> None:
        stations = configuration.stations
        starts = np.cumsum([0, *(station.words for station in stations)])
        self._status_words, self.size = starts[:-1], 2 * int(starts[-1])
        own = [list(_fields(station, start + 1)) for station, start in zip(stations, starts.tolist(), strict=False)]
        self.tags = tuple(
            distinct(f"{name}.{field.name}" for name, some in zip(_names(stations), own, strict=True) for field in some)
        )
        self._station = np.repeat(np.arange(len(stations)), list(map(len, own)))
        columns = list(zip(*(field for some in own for field in some), strict=True))
        word, form, self._gain, self._offset, mask, is_angle = map(np.array, columns[1:])
        self._floats, self._signed, self._unsigned, self._bits = (np.flatnonzero(form == one) for one in _Form)
        self._float_words = (word[self._floats, None] + [0, 1]).ravel()
        self._signed_words, self._unsigned_words = word[self._signed], word[self._unsigned]
        self._bit_words, self._masks = word[self._bits], mask[self._bits].astype(np.uint16)
        self._angles = np.flatnonzero(is_angle)
        self._magnitudes = self._angles - 1
        polar = np.array([station.polar for station in stations])[self._station[self._angles]]
        self._real, self._imaginary = self._magnitudes[~polar], self._angles[~polar]
        self._spoilt_by = np.where(is_angle, ERROR | _UNTIMED, ERROR)

    def statuses(self, body: bytes) -> Integers:
        return np.frombuffer(body, ">u2")[self._status_words]

    def decode(self, body: bytes, statuses: Integers, counts: Counter[str]) -> Floats:
        """NaN stands for what is absent or flagged, and for the angle of a phasor that is zero or has no true time."""
        words, values = np.frombuffer(body, ">u2"), np.empty(len(self.tags))
        with np.errstate(invalid="ignore"):
            values[self._floats] = words.take(self._float_words).view(">f4")
            if len(self._signed):
                signed = words.view(">i2").take(self._signed_words)
                values[self._signed] = np.where(signed == _ABSENT, np.nan, signed)
                values[self._unsigned] = words.take(self._unsigned_words)
            if len(self._bits):
                values[self._bits] = words.take(self._bit_words) & self._masks != 0
            if len(self._real):
                real, imaginary = values[self._real], values[self._imaginary]
                values[self._real] = np.sqrt(real * real + imaginary * imaginary)
                values[self._imaginary] = np.arctan2(imaginary, real)
            values *= self._gain
            values += self._offset
        if not (finite := np.isfinite(values)).all():
            absent = ~finite
            absent[self._angles] = absent[self._magnitudes] = absent[self._angles] | absent[self._magnitudes]
            values[absent] = np.nan
            counts["absent values"] += int(np.count_nonzero(absent))
        angles, magnitudes = values[self._angles], values[self._magnitudes]
        if (beyond := np.abs(angles) > 180).any():
            values[self._angles[beyond]] = wrapped(angles[beyond], 360)
        if not magnitudes.all():
            values[self._angles[magnitudes == 0]] = np.nan
        if (statuses & (ERROR | _UNTIMED)).any():
            values[statuses[self._station] & self._spoilt_by != 0] = np.nan
            failed = statuses & ERROR != 0
            untimed = statuses[~failed] & _UNTIMED
            for cause, flags in (("flagged as bad", failed), ("without a true time", untimed)):
                if flags.any():
                    counts[f"PMU readings {cause}"] += int(np.count_nonzero(flags))
        return values

    def encode(self, values: Floats, statuses: Integers | int = 0) -> bytes:
        """The body of the frame that holds these values, as nearly as its formats allow."""
        words, numbers = np.zeros(self.size // 2, ">u2"), (values - self._offset) / self._gain
        phasors = numbers[self._real] * np.exp(1j * np.radians((values - self._offset)[self._imaginary]))
        numbers[self._real], numbers[self._imaginary] = phasors.real, phasors.imag
        words[self._status_words] = statuses
        words[self._float_words] = numbers[self._floats].astype(">f4").view(">u2")
        signed = np.nan_to_num(np.rint(numbers[self._signed]).clip(_ABSENT + 1, -_ABSENT - 1), nan=_ABSENT)
        words.view(">i2")[self._signed_words] = signed
        words[self._unsigned_words] = np.nan_to_num(np.rint(numbers[self._unsigned]).clip(0, 0xFFFF))
        np.bitwise_or.at(words, self._bit_words, self._masks * (numbers[self._bits] > 0))
        return words.tobytes()


def _names(stations: tuple[Station, ...]) -> list[str]:
    """Stations that share a name are told apart by IDCODE, which stays when a concentrator sends one more."""
    uses = Counter(station.name for station in stations)
    return distinct(
        one.name if one.name and uses[one.name] == 1 else f"{one.name or 'PMU'} {one.idcode}" for one in stations
    )


def _fields(station: Station, word: int) -> Iterator[_Field]:
    names = distinct(phasor.name or f"phasor {number}" for number, phasor in enumerate(station.phasors, 1))
    for name, phasor in zip(names, station.phasors, strict=True):
        magnitude, angle = f"{name}.{MAGNITUDE}", f"{name}.{ANGLE}"
        if station.float_phasors:
            yield _Field(magnitude, word, _Form.FLOAT)
            yield _Field(angle, word + 2, _Form.FLOAT, _DEGREES, is_angle=True)
        else:
            form, unit = (_Form.UNSIGNED, _ANGLE_UNIT) if station.polar else (_Form.SIGNED, 1)
            yield _Field(magnitude, word, form, phasor.scale)
            yield _Field(angle, word + 1, _Form.SIGNED, unit * _DEGREES, -phasor.shift * _DEGREES, is_angle=True)
        word += 2 << station.float_phasors
    scalars = [
        ("frequency_hz", station.float_frequency, _FREQUENCY_UNIT, station.nominal_hz),
        ("rocof_hz_per_s", station.float_frequency, _ROCOF_UNIT, 0.0),
    ]
    for number, analog in enumerate(station.analogs, 1):
        scalars.append((analog.name or f"analog {number}", station.float_analogs, analog.scale, analog.offset))
    for name, is_float, scale, offset in scalars:
        yield _Field(name, word, _Form.FLOAT) if is_float else _Field(name, word, _Form.SIGNED, scale, offset)
        word += 1 << is_float
    for number, digital in enumerate(station.digitals):
        used = [bit for bit in range(BITS) if digital.used >> bit & 1]
        for bit in used:
            name = digital.names[bit] or f"digital {BITS * number + bit + 1}"
            yield _Field(f"{name}.{BIT}", word + number, _Form.BIT, mask=1 << bit)
