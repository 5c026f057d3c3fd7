"""From true values to readings, in the order of a real chain: gain, noise, meter events, resolution, deadband, loss."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.noise import Levels
from gridsentry.simulation.draws import Losses, UnitNoise, draw_gains
from gridsentry.simulation.meter_errors import ChannelErrors
from gridsentry.simulation.tampering import Tampering

# A move of exactly the deadband, such as one last digit, is sent whatever its round-off.
_ROUND_OFF = 1e-9


class Instruments:
    """The meters of one run. Any split of the steps into blocks gives the same readings.

    `factors` are sampled every `factor_every` steps, and held. If `errors.needs_baseline`, call `calibrate` first.
    A replay can reach back `longest_lag` steps.
    """

    def __init__(
        self,
        channels: Sequence[str],
        errors: ChannelErrors,
        seed: int,
        factors: Collection[str] = (),
        factor_every: int = 1,
        longest_lag: int = 0,
    ) -> None:
        self._noise, self._resolution, self._deadband = errors.noise, errors.resolution, errors.deadband
        self._gains = draw_gains(seed, channels, errors.gain_error) if errors.gain_error.any() else None
        self._unit_noise = UnitNoise(seed, channels, errors.noise.nonzero, errors.noise_tails, errors.noise_memory)
        self._losses = Losses(seed, channels, errors.lost) if errors.lost.any() else None
        self._rounds, self._has_deadband = errors.resolution.nonzero.any(), errors.deadband.nonzero.any()
        self._is_factor, self._factor_every = np.array([name in factors for name in channels]), factor_every
        # Each channel's latest value as it was measured, and as it was sent on.
        self._measured, self._sent = np.full((2, len(channels)), np.nan)
        self._steps_read = 0
        self._history = np.full((longest_lag, len(channels)), np.nan)

    def calibrate(self, baseline: Floats) -> Floats:
        """Fix the levels that are stated against the signal, from the true baseline; return the typical noise."""
        typical = self._noise.typical(baseline)
        self._noise, self._resolution, self._deadband = (
            levels.fixed_by(baseline) for levels in (self._noise, self._resolution, self._deadband)
        )
        return typical

    def read(self, true: Floats, tampering: Tampering | None = None) -> Floats:
        """The readings of the next steps, a row for each. Meters come first among the channels, and NaN stays NaN."""
        readings = self._noise.at(true) * self._unit_noise.take(len(true))
        readings += true if self._gains is None else true * self._gains
        if tampering:
            readings[:, : len(tampering.meters)] += tampering.offset
        if len(self._history):
            self._replay(readings, tampering)
        if tampering or self._factor_every > 1:
            self._hold(readings, tampering)
        else:
            self._remember(readings)
        if self._rounds:
            readings = round_to(readings, self._resolution)
        if self._has_deadband:
            self._report_by_exception(readings)
        if self._losses:
            readings[self._losses.take(len(true))] = np.nan
        self._steps_read += len(true)
        return readings

    def _replay(self, readings: Floats, tampering: Tampering | None) -> None:
        """What is replayed is recorded again, so a short recording plays in a loop. A gap in it stays one."""
        columns = np.flatnonzero(tampering.lags) if tampering and tampering.lags is not None else np.empty(0, int)
        for step, row in enumerate(readings, self._steps_read):
            if len(columns) and not np.isnan(row).all():
                assert tampering and tampering.lags is not None
                row[columns] = self._history[(step - tampering.lags[columns]) % len(self._history), columns]
            self._history[step % len(self._history)] = row

    def _hold(self, readings: Floats, tampering: Tampering | None) -> None:
        """Frozen meters, and factors between their samples, repeat their latest value."""
        between_samples = (self._steps_read + np.arange(len(readings))) % self._factor_every > 0
        held = between_samples[:, None] & self._is_factor
        if tampering:
            held[:, : len(tampering.meters)] |= tampering.frozen
        for row, repeats in zip(readings, held, strict=True):
            np.copyto(row, self._measured, where=repeats & ~np.isnan(row + self._measured))
            np.copyto(self._measured, row, where=~np.isnan(row))

    def _remember(self, readings: Floats) -> None:
        """Keep each channel's latest value, for a meter that freezes later."""
        latest = readings[-1]
        # Only NaN spoils a sum of squares, and this is the quickest test for it.
        if not math.isnan(latest.dot(latest)):
            self._measured = latest.copy()
            return
        for row in readings:
            np.copyto(self._measured, row, where=~np.isnan(row))

    def _report_by_exception(self, readings: Floats) -> None:
        """A meter repeats the value that it last sent, until it has moved from that by its deadband."""
        for row in readings:
            within = np.abs(row - self._sent) < (1 - _ROUND_OFF) * self._deadband.at(self._sent)
            np.copyto(row, self._sent, where=within)
            np.copyto(self._sent, row, where=~np.isnan(row))


def round_to(values: Floats, resolution: Levels) -> Floats:
    """Round to whole steps of the resolution. Where that is a share, each step is that share above the one before."""
    fixed, relative = resolution.absolute > 0, resolution.of_reading > 0
    step = np.where(fixed, resolution.absolute, 1)
    # Adding zero turns -0.0 into 0.0.
    rounded = np.where(fixed, np.rint(values / step) * step + 0.0, values)
    if relative.any():
        sizes, ratio = np.abs(values[:, relative]), np.log1p(resolution.of_reading[relative])
        steps = np.rint(np.log(np.where(sizes > 0, sizes, 1)) / ratio)
        rounded[:, relative] = np.sign(values[:, relative]) * np.exp(steps * ratio)
    return rounded
