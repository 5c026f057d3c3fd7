"""From sampled waveforms to a phasor for each cycle, by least squares at the frequency that the waves have."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Complexes, Floats

# A mean, a cosine and a sine need three samples in a cycle.
LEAST_SAMPLES = 3
# These are fitted beside the fundamental, since they leak into it unless a cycle is a whole number of samples.
_HARMONICS = 13
# The frequency is the median over this many cycles, so that a fault's jump of phase is not taken for one.
_FREQUENCY_CYCLES = 7
_FREQUENCY_RANGE = 0.2
_ROUNDS = 2
_BASIS_NUMBERS = 2**21


class Cycles(NamedTuple):
    """A row for each window and a column for each wave. NaN where a sample is missing, or there are too few."""

    # RMS values, with angles at the window's middle against a cosine of the nominal frequency that peaks at time 0.
    phasors: Complexes
    means: Floats
    # How far each wave's phasor usually lies from where the cycle before puts it.
    scatter: Floats


def cycles_of(times: Floats, waves: Floats, ends: Floats, nominal_hz: float) -> Cycles:
    """Each window is the nominal cycle before one of `ends`, which are evenly spaced. `waves` has a row per time."""
    hertz = np.full(len(ends), nominal_hz)
    phasors, means = _fit(times, waves, ends, nominal_hz, hertz)
    if len(ends) < 2:
        return Cycles(phasors, means, np.zeros(waves.shape[1]))
    apart = min(round(1 / nominal_hz / (ends[1] - ends[0])), len(ends) - 1)
    for _ in range(_ROUNDS):
        turn = _common_turn(phasors, means, apart)
        off = np.clip(turn / (2 * np.pi * (ends[apart] - ends[0])) / nominal_hz, -_FREQUENCY_RANGE, _FREQUENCY_RANGE)
        phasors, means = _fit(times, waves, ends, nominal_hz, nominal_hz * (1 + off))
    misses = np.abs(phasors[apart:] - phasors[:-apart] * np.exp(1j * turn[apart:, None]))
    return Cycles(phasors, means, pd.DataFrame(misses).median().fillna(0).to_numpy())


def _common_turn(phasors: Complexes, means: Floats, apart: int) -> Floats:
    """The angle by which the waves have lately turned in `apart` rows. Each counts as far as it is a steady wave."""
    steps = np.nan_to_num(phasors[apart:] * phasors[:-apart].conj())
    power = np.nansum(np.abs(phasors) ** 2 + means**2, axis=0)
    steps /= np.where(power > 0, power, 1)
    together = steps @ np.abs(steps.sum(axis=0)) ** 4
    window = min(_FREQUENCY_CYCLES * apart, len(together))
    turns = pd.Series(np.angle(together)).where(together != 0)
    usual = turns.rolling(window, min_periods=1).median().fillna(0).to_numpy()
    return np.concatenate([np.full(apart, usual[0]), usual])


def _fit(times: Floats, waves: Floats, ends: Floats, nominal_hz: float, hertz: Floats) -> tuple[Complexes, Floats]:
    period = 1 / nominal_hz
    # A sample on the border belongs to the later window, whatever the rounding.
    firsts, stops = (np.searchsorted(times, edge - period * 1e-6) for edge in (ends - period, ends))
    gaps = np.append(np.diff(times, prepend=times[0]), 0)
    # The widest gap in a window says how many harmonics its samples can tell apart.
    widest = np.maximum.reduceat(gaps, np.column_stack([firsts, stops]).ravel())[::2]
    samples = np.minimum(stops - firsts, 1.001 / (np.maximum(hertz, nominal_hz) * widest.clip(period * 1e-6)))
    orders = np.where(samples >= LEAST_SAMPLES, np.clip((samples - 1.5) // 2, 1, _HARMONICS), 0).astype(int)
    fitted = np.full((len(ends), 3, waves.shape[1]), np.nan)
    for (count, order), group in pd.Series(orders).groupby([stops - firsts, orders]).indices.items():
        size = max(_BASIS_NUMBERS // (max(count, 1) * (2 * order + 1 + waves.shape[1])), 1)
        for rows in np.split(group, range(size, len(group), size)) if order else ():
            taken = firsts[rows, None] + np.arange(count)
            phases = 2 * np.pi * hertz[rows, None] * (times[taken] - (ends[rows, None] - period / 2))
            turning = np.exp(1j * phases)[..., None].repeat(order, axis=2).cumprod(axis=2)
            basis = np.concatenate([np.ones((*phases.shape, 1)), turning.view(float)], axis=2)
            across = basis.transpose(0, 2, 1)
            fitted[rows] = np.linalg.solve(across @ basis, across @ waves[taken])[:, :3]
    reference = np.exp(-2j * np.pi * nominal_hz * (ends - period / 2))
    return (fitted[:, 1] - 1j * fitted[:, 2]) * reference[:, None] / np.sqrt(2), fitted[:, 0]
