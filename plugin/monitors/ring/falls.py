"""The calibrated rule's score for a sudden event: how far the newest steps move the MSR, against recent ones.

The MSR's level is not enough. Its windows overlap, so a baseline holds only a few independent values; it
follows the daily curve; and it stays low for a whole window after an event, hiding the next. The fall that
one step causes is nearly independent from step to step, and is back to normal once a change is in the window.
Rises count too: where the load already ties all channels together, a local event loosens them.
"""

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.base.gaussian import MAD_TO_DEVIATION

# Falls are averaged over these numbers of steps, and compared with the median of the steps before them.
HORIZONS = np.array([1, 4, 12])
REFERENCE_STEPS = 32
HISTORY_STEPS = REFERENCE_STEPS + int(HORIZONS.max())
# The median of Gaussian noise has this many times the variance of its mean.
MEDIAN_VARIANCE = np.pi / 2
# A reference must scatter this much more than the baseline before that is taken for more than chance.
USUAL_SCATTER = 1.2
# A score among this lowest share of the baseline's raises no alarm.
QUIET_SHARE = 0.95
# Keeps the spread finite when no channel was read.
LEAST_SHARE = 1e-3
# An absorbed change leaves smaller falls in its wake: this share of its size, fading by this much a step.
WAKE_SHARE, WAKE_FADE = 0.5, 0.96
# Baseline values count up to this many robust deviations, so that an event there does not blind the monitor.
WILD_DEVIATIONS = 4.0
# A side's tail is read at this share, where Gaussian noise is at this many deviations. It counts beyond this
# relative error over the root of its samples, and up to this factor.
TAIL_SHARE, TAIL_DEVIATIONS, TAIL_ERROR, MAX_SKEW = 0.977, 2.0, 3.0, 4.0
# No fall of an MSR is larger, so an area that the baseline never read stays silent.
UNKNOWN_SPREAD = 1.0

_MEANS = (np.arange(HISTORY_STEPS, 0, -1)[:, None] <= HORIZONS) / HORIZONS
_REFERENCES = (HISTORY_STEPS - REFERENCE_STEPS - HORIZONS)[:, None] + np.arange(REFERENCE_STEPS)
_WHITE_SPREADS = np.sqrt(1 / HORIZONS + MEDIAN_VARIANCE / REFERENCE_STEPS)


def departures(history: Floats) -> tuple[Floats, Floats, Floats]:
    """For each horizon: the mean fall less the usual one, that usual one, and the scatter around it."""
    reference = history[..., _REFERENCES]
    usual = _median(reference)
    scatter = MAD_TO_DEVIATION * _median(np.abs(reference - usual[..., None]))
    return history @ _MEANS - usual, usual, scatter


def baseline_spreads(falls: Floats) -> Floats:
    """One area's deviation at each horizon: a row for falls, and one for rises.

    A load that moves by jumps makes many large falls and no large rises, so each side is scaled to its own tail.
    """
    falls = falls[np.isfinite(falls)]
    if not len(falls):
        return np.full((2, len(HORIZONS)), UNKNOWN_SPREAD)
    excess = departures(np.lib.stride_tricks.sliding_window_view(_with_past(falls), HISTORY_STEPS)[1:])[0]
    limit = WILD_DEVIATIONS * MAD_TO_DEVIATION * np.median(np.abs(excess), axis=0)
    spreads = np.sqrt(np.mean(np.minimum(np.abs(excess), limit) ** 2, axis=0)) + np.finfo(float).eps
    tails = np.quantile([excess, -excess], TAIL_SHARE, axis=1) / (TAIL_DEVIATIONS * spreads)
    skew = np.log(np.clip(tails, 1 / MAX_SKEW, MAX_SKEW))
    chance = TAIL_ERROR * np.sqrt(HORIZONS / len(falls))
    spreads = spreads * np.exp(skew - np.clip(skew, -chance, chance))
    # Long horizons have few independent samples, so they get at least the spread of white noise.
    return np.maximum(spreads, spreads[:, :1] * _WHITE_SPREADS / _WHITE_SPREADS[0])


class FallScore:
    """Scores the effects of each step. Those are three rows, with a column per area:

    the fall of the MSR as the step enters the window, NaN if none of the area was read; the MSR after it; and the
    share of the channels that were read. `thinning` is how much lost readings widen each area's newest fall.
    """

    def __init__(self, baseline: Floats, window_steps: int) -> None:
        """`baseline` holds the effects of its steps along its last axis."""
        self._window_steps = window_steps
        self._spreads = np.array([baseline_spreads(falls) for falls in baseline[0]])
        self._usual_share = baseline[2].mean(axis=1, keepdims=True)
        falls, msr, shares = baseline
        self._usual_msr, self._msr = np.nanmedian(msr, axis=1), np.full(len(msr), np.nan)
        past = falls, np.diff(msr, prepend=np.nan) + falls, shares
        self._history = np.array([[_with_past(row[np.isfinite(row)])[:HISTORY_STEPS] for row in rows] for rows in past])
        self._wake = self._sizes = np.zeros((baseline.shape[1], 1))
        scores = np.array([self.next(effects) for effects in np.moveaxis(baseline, -1, 0)])
        self.baseline_scores = scores[baseline[2].any(axis=0)]
        self.quiet_score = float(np.quantile(scores, QUIET_SHARE))

    def next(self, effects: Floats, expected: float = 0.0) -> float:
        """The highest score of any area and horizon. A fall up to the `expected` size is absorbed as it comes."""
        history, (fall, msr, share) = self._history, effects
        # The MSR's whole move is this step's fall, and its rise as the oldest step leaves.
        effects, self._msr = np.array([fall, msr - self._msr + fall, share]), np.where(np.isnan(msr), self._msr, msr)
        usual_effects = _median(history)
        history[..., :-1] = history[..., 1:]
        history[..., -1] = np.where(np.isnan(effects), usual_effects, effects)
        falls, rises, shares = history
        excess, usual, scatter = departures(falls)
        # The usual fall itself moves when channels drop out or return, and when a signal leaves the window.
        share = shares @ _MEANS
        dropouts = usual * (share - shares[:, _REFERENCES].mean(axis=-1))
        leaving = (rises - usual_effects[1, :, None]).sum(axis=1, keepdims=True) / self._window_steps
        self._sizes = np.abs(excess)
        self._wake = np.maximum(self._wake * WAKE_FADE, WAKE_SHARE * np.minimum(self._sizes, expected))
        # The fall of a part of the rows is scaled up to all of them, and its noise with it. Stand-ins for lost
        # readings also loosen a window, and falls grow in proportion to its MSR.
        thinning = np.maximum(self._usual_share / np.maximum(share, LEAST_SHARE), 1)
        loosening = np.fmax(self._msr / self._usual_msr, 1)[:, None]
        thinning *= np.where(shares.mean(axis=1, keepdims=True) < self._usual_share, loosening, 1)
        self.thinning = thinning[:, 0]
        spreads = np.where(excess > 0, self._spreads[:, 0], self._spreads[:, 1]) * thinning
        unrest = np.maximum(scatter**2 - (USUAL_SCATTER * self._spreads[:, :, :1].mean(axis=1) * thinning) ** 2, 0)
        variance = spreads**2 + unrest + dropouts**2 + leaving**2 + self._wake**2
        return float(np.max(self._sizes / np.sqrt(variance)))

    def largest_fall(self) -> float:
        """The most that any of the latest steps departed from the usual."""
        falls = self._history[0]
        return float(np.abs(falls - _median(falls)[:, None]).max())

    def absorb(self) -> None:
        """Leave out what the latest steps did, and what follows from it."""
        self._wake = np.maximum(self._wake, WAKE_SHARE * self._sizes)


def _with_past(values: Floats) -> Floats:
    """The first steps have no history, so they borrow the steps after them."""
    return np.pad(values, (HISTORY_STEPS, 0), mode="reflect") if len(values) else np.zeros(HISTORY_STEPS)


def _median(values: Floats) -> Floats:
    """Along the last axis. On so few values `np.median` spends most of its time on checks."""
    ordered, count = np.sort(values), values.shape[-1]
    return (ordered[..., (count - 1) // 2] + ordered[..., count // 2]) / 2
