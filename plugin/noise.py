"""How users state meter noise: per quantity, channel or pattern; absolute, relative, or in decibels."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import filter as matching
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
class Noise:
    """Each channel's noise, as an absolute part (NaN if unstated) and shares of its reading and its variation."""

    absolute: Floats
    of_reading: Floats
    of_variation: Floats

    @property
    def needs_baseline(self) -> bool:
        return bool(self.of_reading.any() or self.of_variation.any())

    @property
    def known(self) -> Floats:
        """The standard deviations that need no readings; NaN for the others."""
        return np.where(self.of_reading + self.of_variation > 0, np.nan, self.absolute)

    def typical(self, baseline: Floats) -> Floats:
        """The standard deviations at the size and the variation of these noise-free readings."""
        readings = np.ma.masked_invalid(baseline)
        size = np.sqrt((readings**2).mean(axis=0)).filled(0)
        return self.absolute + self.of_reading * size + self.of_variation * readings.std(axis=0).filled(0)


def stated_noise(noise: NoiseSpec | Floats | None, channels: Sequence[str]) -> Noise:
    """As `resolve_noise`, but a list of each channel's standard deviation will do too."""
    if not isinstance(noise, np.ndarray | list | tuple):
        return resolve_noise(noise, channels)
    if np.shape(noise) != (len(channels),):
        raise InputError(f"`noise` has {np.size(noise)} values, but there are {len(channels)} channels.")
    return Noise(np.array(noise, float), *np.zeros((2, len(channels))))


def resolve_noise(spec: NoiseSpec | None, channels: Sequence[str], defaults: Floats | None = None) -> Noise:
    """Give each channel its level. A channel's own name beats a pattern, which beats a quantity."""
    parts = np.zeros((3, len(channels)))
    parts[0] = np.nan if defaults is None else defaults
    levels = {} if spec is None else spec if isinstance(spec, Mapping) else {"*": spec}
    names = np.array(channels, dtype=str)
    parsed = [parse_channel(name) for name in channels]
    measures = np.array([channel.measure if channel else "" for channel in parsed], dtype=str)
    quantities = np.array([channel.quantity if channel else "" for channel in parsed], dtype=str)
    ranked: list[tuple[int, Flags, tuple[float, float, float]]] = []
    for key, level in levels.items():
        if key in names:
            rank, chosen = 4, names == key
        elif key in USUAL_QUANTITIES or key in measures:
            rank, chosen = 1, measures == key
        elif key in quantities:
            rank, chosen = 2, quantities == key
        elif found := matching(channels, key):
            rank, chosen = (0 if key == "*" else 3), np.isin(names, found)
        else:
            raise unknown("quantity or channel in the noise", key, [*USUAL_QUANTITIES, *channels])
        ranked.append((rank, chosen, _parse_level(key, level)))
    for _, chosen, level_parts in sorted(ranked, key=lambda entry: entry[0]):
        parts[:, chosen] = np.array(level_parts)[:, None]
    return Noise(*parts)


def _parse_level(key: str, level: NoiseLevel) -> tuple[float, float, float]:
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
        f"The noise of {key!r} is {level!r}. Give a standard deviation of 0 or more, a share of the reading "
        'such as "0.5%", or a signal-to-noise ratio such as "40 dB".'
    )
