"""The usual course of the readings: their mean at each time of a daily or weekly cycle, if they show one."""

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

from gridsentry.base.arrays import Floats, Integers

# A period is sought among this many channels, and must have been seen this often.
SAMPLED_CHANNELS, LEAST_CYCLES = 16, 3
# A channel follows the cycle if that forecasts it with less than this share of its variance.
CYCLE_SHARE = 0.5
# A multiple of a period, such as the week, is taken where it leaves less than this share of what the period does.
LONGER_SHARE = 0.7


class Cycle:
    """It writes in the rows: `deviations` holds each of them less what the other cycles say of its time."""

    def __init__(self, rows: Floats, times: Integers) -> None:
        mean, self.times = rows.mean(axis=0), times
        self.period, self._course, self.deviations = 1, mean[None], np.subtract(rows, mean, out=rows)
        if (period := _period(self.deviations[:, :: 1 + rows.shape[1] // SAMPLED_CHANNELS], times)) == 1:
            return
        phases, starts = times % period, np.flatnonzero(np.diff(times // period)) + 1
        # One cycle at a time stays in the processor's cache.
        cycles = list(zip(np.split(phases, starts), np.split(rows, starts), strict=True))
        counts, sums = np.bincount(phases, minlength=period)[:, None], np.zeros((period, rows.shape[1]))
        squares = np.zeros_like(sums)
        for own, part in cycles:
            sums[_span(own)] += part
            squares[_span(own)] += part * part
        # A row less the mean of the others at its time is this multiple of it, less this share of all their sum.
        share = np.where(counts > 1, 1 / np.maximum(counts - 1, 1), 0)
        multiple, shift = 1 + share, share * sums
        left = (multiple**2 * squares + shift * (counts * shift - 2 * multiple * sums)).sum(axis=0)
        if (follows := left < CYCLE_SHARE * squares.sum(axis=0)).any():
            self.period, self._course = period, mean + follows * sums / np.maximum(counts, 1)
            multiple, shift = np.where(follows, multiple, 1), follows * shift
            for own, part in cycles:
                part *= multiple[_span(own)]
                part -= shift[_span(own)]

    def at(self, times: Integers | int) -> Floats:
        return self._course.take(times % self.period, axis=0)


def _span(phases: Integers) -> Integers | slice:
    return slice(phases[0], phases[-1] + 1) if phases[-1] - phases[0] < len(phases) else phases


def _period(deviations: Floats, times: Integers) -> int:
    """The lag at which the channels are most like themselves again, after having been least so."""
    span = times[-1] - times[0] + 1
    lags, length = span // LEAST_CYCLES + 1, next_fast_len(span + span // LEAST_CYCLES + 1, real=True)
    scaled = deviations.T.copy()
    scaled /= np.where(np.ptp(scaled, axis=1) > 0, np.sqrt(np.vecdot(scaled, scaled) / len(times)) + 1e-300, np.inf)[
        :, None
    ]
    series, places = np.zeros((len(scaled) + 2, length), np.float32), _span(times - times[0])
    series[:-2, places], series[-2, places], series[-1, places] = scaled, np.einsum("ct,ct->t", scaled, scaled), 1
    spectra = rfft(series)
    squares, read = spectra[-2:]
    differences = irfft((squares * read.conj()).real - (np.abs(spectra[:-2]) ** 2).sum(axis=0), length)[:lags]
    pairs = irfft(np.abs(read) ** 2, length)[:lags]
    variogram = np.where(pairs > len(times) / 4, np.maximum(differences, 0) / np.maximum(pairs, 1), np.nan)
    # Only a lag after the variogram has fallen by a good part from its top can be a period.
    dips = np.flatnonzero(variogram < (1 + CYCLE_SHARE) / 2 * np.fmax.accumulate(variogram))
    if not len(dips):
        return 1
    good = dips[variogram[dips] * LONGER_SHARE <= variogram[dips].min() + 1e-4]
    first = good[good < 1.25 * good[0]]
    period = int(first[variogram[first].argmin()])
    # Its last multiple in sight gives it more exactly.
    multiple = (lags - 1) * 9 // 10 // period
    near = good[np.abs(good - multiple * period) < period / 4]
    return max(round(near[variogram[near].argmin()] / multiple), 1) if multiple and len(near) else period
