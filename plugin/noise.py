"""How users state meter noise and other levels: per quantity, channel or pattern; absolute, relative, or in dB."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import filter as matching
from functools import cached_property
from numbers import Real

import numpy as np

from gridsentry.base.arrays import Flags, Floats
from gridsentry.base.errors import InputError, unknown
from gridsentry.channels import parse_channel

# A standard deviation in the channel's unit, "0.5%" of the reading, or a signal-to-noise ratio, "40 dB".
NoiseLevel = float | str
NoiseSpec = NoiseLevel | Mapping[str, NoiseLevel]

# Naming one of these is no mistake even where no channel has it, so one table can serve every meter set.
USUAL_QUANTITIES = ("vm_pu", "va_degree", "p_mw", "q_mvar", "i_ka")

_LEVEL = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?)\s*(%|db)?\s*", re.IGNORECASE)
# Beyond this a ratio in decibels is a slip, and its power of ten overflows.
_MAX_DECIBELS = 300


@dataclass(frozen=True)
class Levels:
    """Each channel's level, as an absolute part (NaN if unstated) and shares of its reading and its variation."""

    absolute: Floats
    of_reading: Floats
    of_variation: Floats

    @classmethod
    def of(cls, absolute: Floats) -> Levels:
        return cls(np.array(absolute, float), *np.zeros((2, len(absolute))))

    @property
    def nonzero(self) -> Flags:
        return self.absolute + self.of_reading + self.of_variation > 0

    @property
    def needs_baseline(self) -> bool:
        return bool(self.of_reading.any() or self.of_variation.any())

    @property
    def known(self) -> Floats:
        """The standard deviations that need no readings; NaN for the others."""
        return np.where(self.of_reading + self.of_variation > 0, np.nan, self.absolute)

    def typical(self, baseline: Floats) -> Floats:
        """The levels at the size and the variation of these noise-free readings."""
        readings = np.ma.masked_invalid(baseline)
        size = np.sqrt((readings**2).mean(axis=0)).filled(0)
        return self.absolute + self.of_reading * size + self.of_variation * readings.std(axis=0).filled(0)

    def fixed_by(self, baseline: Floats) -> Levels:
        """These levels, with the shares of the variation turned into absolute ones."""
        absolute = np.where(self.of_reading > 0, 0, self.typical(baseline))
        return Levels(absolute, self.of_reading, np.zeros(len(absolute)))

    def at(self, readings: Floats) -> Floats:
        """The levels at these readings, once no share of the variation is left."""
        return self.absolute + self.of_reading * np.abs(readings) if self._is_relative else self.absolute

    def scaled(self, factor: float | Flags) -> Levels:
        return Levels(factor * self.absolute, factor * self.of_reading, factor * self.of_variation)

    @cached_property
    def _is_relative(self) -> bool:
        return bool(self.of_reading.any())


def stated_noise(noise: NoiseSpec | Floats | None, channels: Sequence[str]) -> Levels:
    """As `resolve_noise`, but a list of each channel's standard deviation will do too."""
    if not isinstance(noise, np.ndarray | list | tuple):
        return resolve_noise(noise, channels)
    if np.shape(noise) != (len(channels),):
        raise InputError(f"`noise` has {np.size(noise)} values, but there are {len(channels)} channels.")
    return Levels.of(np.array(noise))


def resolve_noise(spec: NoiseSpec | None, channels: Sequence[str], defaults: Floats | None = None) -> Levels:
    unstated = np.full(len(channels), np.nan) if defaults is None else defaults
    return resolve_levels("noise", spec, channels, Levels.of(unstated))


def level_table(spec: NoiseSpec | None) -> Mapping[str, NoiseLevel]:
    return {} if spec is None else spec if isinstance(spec, Mapping) else {"*": spec}


def resolve_levels(setting: str, spec: NoiseSpec | None, channels: Sequence[str], defaults: Levels) -> Levels:
    """Give each channel its level. A channel's own name beats a pattern, which beats a quantity."""
    if not (levels := level_table(spec)):
        return defaults
    parts = np.array([defaults.absolute, defaults.of_reading, defaults.of_variation])
    names = np.array(channels, dtype=str)
    parsed = [parse_channel(name) for name in channels]
    measures = np.array([channel.measure if channel else "" for channel in parsed], dtype=str)
    quantities = np.array([channel.quantity if channel else "" for channel in parsed], dtype=str)
    balanced = np.array([channel.balanced if channel else "" for channel in parsed], dtype=str)
    ranked: list[tuple[int, Flags, tuple[float, float, float]]] = []
    for key, level in levels.items():
        if key in names:
            rank, chosen = 5, names == key
        elif key in USUAL_QUANTITIES or key in measures:
            rank, chosen = 1, measures == key
        elif key in balanced:
            rank, chosen = 2, balanced == key
        elif key in quantities:
            rank, chosen = 3, quantities == key
        elif found := matching(channels, key):
            rank, chosen = (0 if key == "*" else 4), np.isin(names, found)
        else:
            raise unknown(f"quantity or channel in the {setting}", key, [*USUAL_QUANTITIES, *channels])
        ranked.append((rank, chosen, _parse_level(setting, key, level)))
    for _, chosen, level_parts in sorted(ranked, key=lambda entry: entry[0]):
        parts[:, chosen] = np.array(level_parts)[:, None]
    return Levels(*parts)


def _parse_level(setting: str, key: str, level: NoiseLevel) -> tuple[float, float, float]:
    number, unit = math.nan, ""
    if isinstance(level, Real) and not isinstance(level, bool):
        number = float(level)
    elif match := _LEVEL.fullmatch(str(level)):
        number, unit = float(match[1]), (match[2] or "").lower()
    if unit == "db" and abs(number) <= _MAX_DECIBELS:
        return 0, 0, 10 ** (-number / 20)
    if unit != "db" and 0 <= number < math.inf:
        return (0, number / 100, 0) if unit else (number, 0, 0)
    raise InputError(
        f"The {setting} of {key!r} is {level!r}. Give a number of 0 or more, a share of the reading "
        'such as "0.5%", or a ratio to the signal such as "40 dB".'
    )
