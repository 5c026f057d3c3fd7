"""What is wrong with healthy meters: as users state it, and resolved for each channel."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gridsentry.base.arguments import real_number
from gridsentry.base.arrays import Flags, Floats
from gridsentry.base.errors import InputError, unknown
from gridsentry.noise import Levels, NoiseSpec, level_table, resolve_levels

# The settings that take one level, or a table of levels by quantity, channel or pattern.
LEVEL_KEYS = ("noise", "gain_error", "resolution", "deadband")


@dataclass(frozen=True)
class Quality:
    """A preset. Its deadband counts in standard deviations of each meter's noise."""

    noise_tails: float = math.inf
    noise_memory: float = 0.0
    gain_error: NoiseSpec | None = None
    deadband_deviations: float = 0.0
    lost: float = 0.0


QUALITIES = {
    "ideal": Quality(),
    "field": Quality(4.0, 0.6, {"*": 0.01, "vm_pu": 0.003}, 2.0, 0.01),
}


@dataclass(frozen=True)
class ChannelErrors:
    """Each channel's errors. `gain_error` and `lost` are shares; infinite `noise_tails` are Gaussian."""

    noise: Levels
    noise_tails: float
    noise_memory: float
    gain_error: Floats
    resolution: Levels
    deadband: Levels
    lost: Floats

    @property
    def needs_baseline(self) -> bool:
        """Whether the noise that monitors are told, or any reading, rests on the baseline's true values."""
        return self.noise.needs_baseline or self.readings_wait

    @property
    def readings_wait(self) -> bool:
        """Whether even the baseline's own readings are known only at its end."""
        return any(levels.of_variation.any() for levels in (self.noise, self.resolution, self.deadband))


@dataclass(kw_only=True)
class MeterErrors:
    """A meter's errors beyond the size of its noise. Whatever is left out is that of the `quality`."""

    quality: str = "ideal"
    noise_tails: float | None = None
    noise_memory: float | None = None
    gain_error: NoiseSpec | None = None
    resolution: NoiseSpec | None = None
    deadband: NoiseSpec | None = None
    lost: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.quality, str) or self.quality not in QUALITIES:
            raise unknown("quality", self.quality, QUALITIES)
        if self.noise_tails is not None and self.noise_tails != math.inf:
            self.noise_tails = real_number("noise_tails", self.noise_tails)
            if self.noise_tails <= 2:
                raise InputError(
                    f"`noise_tails` must be above 2, not {self.noise_tails:g}, or the noise has no standard deviation. "
                    "Heavy tails are about 4, and inf is Gaussian."
                )
        if self.noise_memory is not None:
            self.noise_memory = real_number("noise_memory", self.noise_memory, minimum=-1, maximum=1)
        if self.lost is not None:
            self.lost = real_number("lost", self.lost, minimum=0)
            if self.lost >= 1:
                raise InputError(f"`lost` is a share, and must be below 1, not {self.lost:g}. Write 0.01 for 1%.")
        for key in LEVEL_KEYS:
            if isinstance(levels := getattr(self, key, None), Mapping):
                setattr(self, key, dict(levels))

    def resolve(
        self, channels: Sequence[str], noise: NoiseSpec | None, default_noise: Floats, meters: Flags, factors: Flags
    ) -> ChannelErrors:
        """Only the `meters` err, and any of the `factors` that a table of levels names. Statuses are exact."""
        preset = QUALITIES[self.quality]

        def levels(key: str, spec: NoiseSpec | None, defaults: Levels) -> Levels:
            table = level_table(spec)
            named = factors & [name in table for name in channels]
            return resolve_levels(key, spec, channels, defaults.scaled(meters)).scaled(meters | named)

        none = Levels.of(np.zeros(len(channels)))
        deviations = levels("noise", noise, Levels.of(default_noise))
        gains = levels("gain_error", _sparing_angles(preset.gain_error), none)
        return ChannelErrors(
            noise=deviations,
            noise_tails=preset.noise_tails if self.noise_tails is None else self.noise_tails,
            noise_memory=preset.noise_memory if self.noise_memory is None else self.noise_memory,
            gain_error=_shares(levels("gain_error", _sparing_angles(self.gain_error), gains)),
            resolution=levels("resolution", self.resolution, none),
            deadband=levels("deadband", self.deadband, deviations.scaled(preset.deadband_deviations)),
            lost=meters * (preset.lost if self.lost is None else self.lost),
        )


def _sparing_angles(gain_error: NoiseSpec | None) -> NoiseSpec | None:
    """An angle's zero is arbitrary, so a share of it means nothing. It gets a gain only where it is named."""
    return None if gain_error is None else {"va_degree": 0.0, **level_table(gain_error)}


def _shares(gains: Levels) -> Floats:
    shares = gains.absolute + gains.of_reading
    if gains.of_variation.any() or (shares >= 1).any():
        raise InputError('`gain_error` is a share of the reading, below 1. Write 0.01 or "1%" for one percent.')
    return shares
