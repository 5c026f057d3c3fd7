"""From true values to readings: noise, tampering, and factors that are sampled and held."""

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.base.seeds import random_stream
from gridsentry.controllers.channel_plan import ChannelPlan
from gridsentry.controllers.meter_events import Tampering

# Each channel draws its noise for this many steps at once.
NOISE_BLOCK_STEPS = 250


class Instruments:
    """Each channel has its own random stream, so its noise is the same in every set of meters that holds it."""

    def __init__(self, plan: ChannelPlan, factor_every: int, seed: int) -> None:
        channels, noise = plan.channels, plan.noise
        self._noise, self._factor_every = noise, factor_every
        self._is_factor = np.array([name in plan.factors for name in channels])
        self._fixed = noise.absolute
        self._relative = noise.of_reading.any()
        noisy = np.flatnonzero(noise.absolute + noise.of_reading + noise.of_variation)
        self._streams = [(column, random_stream(seed, "meter", channels[column])) for column in noisy]
        self._draws = np.zeros((len(channels), NOISE_BLOCK_STEPS))
        self._last = np.full(len(channels), np.nan)
        self._row = 0

    def calibrate(self, baseline: Floats) -> Floats:
        """Fix the noise that is stated against the signal, from the true baseline; return the typical deviations."""
        typical = self._noise.typical(baseline)
        self._fixed = np.where(self._noise.of_reading > 0, 0, typical)
        return typical

    def read(self, true: Floats, tampering: Tampering | None) -> Floats:
        """The next step's readings. Meters come first among the channels."""
        place = self._row % NOISE_BLOCK_STEPS
        if not place:
            for column, stream in self._streams:
                stream.standard_normal(out=self._draws[column])
        deviation = self._fixed + self._noise.of_reading * np.abs(true) if self._relative else self._fixed
        readings = true + deviation * self._draws[:, place]
        held = self._is_factor & bool(self._row % self._factor_every)
        if tampering:
            meters = slice(len(tampering.meters))
            readings[meters] += tampering.offset
            held[meters] |= tampering.frozen
        if tampering or self._factor_every > 1:
            readings = np.where(held & ~np.isnan(readings + self._last), self._last, readings)
        np.copyto(self._last, readings, where=~np.isnan(readings))
        self._row += 1
        return readings
