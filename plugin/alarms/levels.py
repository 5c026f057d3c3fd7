"""From a run of quiet scores to the levels at which episodes open and close: peaks over a threshold."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from gridsentry.base.arrays import Floats

# Thresholds aim under the budget, since any one of them is off by chance.
AIM = 0.85
# Peaks are those of the excursions above this lowest share, and a score is calm again among that one.
KNEE_SHARE, RELEASE_SHARE = 0.8, 0.9
# Peaks this close together belong to one excursion, as they would to one episode.
GAP_STEPS = 5
# The tail is fitted to this many peaks for each alarm that the budget allows, and to no fewer than a least number.
PEAKS_PER_ALARM, LEAST_PEAKS = 25, 40
# A peak this many times as far above the median as the release level is an event, and is left out.
FAR_RELEASES = 12
# So may the highest of the others be, at this rate per step. They count as peaks, but their height is not learnt.
SUSPECT_RATE = 0.008
# A peak within this many thresholds of the median may be noise. It is, if such peaks outrun the budget.
NEAR_THRESHOLDS = 2.5
# The prior of the generalised Pareto law's shape, Student's t. Gaussian peaks at u deviations give -1/u². Where the
# gaps between the 50%, 80% and 95% quantiles grow by more than this ratio, it moves up with the logarithm.
SHAPE_CENTRE, SHAPE_WIDTH, LIGHT_RATIO, SHAPE_SLOPE = -0.05, 0.06, 1.3, 0.9
NORMAL_EXCESSES = np.array([0.1, 0.25, 0.5, 0.9])
# A score with fewer independent values than this shows too few peaks, and gets at least a normal law's level.
FEW_VALUES = 60
# Caution ends this many times as far out as an exponential tail through the highest score would put the level.
MAX_REACH = 1.3
# The level of the scores is followed from one stretch of this many steps to the next.
DRIFT_STEPS = 1000

_SHAPES = np.array([-0.95, -0.7, -0.5, -0.35, *np.arange(-0.25, 0.3, 0.06), 0.38, 0.48, 0.6, 0.75])[:, None]
_SCALES, _LEVELS, _LAGS = np.linspace(-3.2, 3.2, 9), np.append(0, np.geomspace(0.2, 200, 28)), 2 ** np.arange(9)


@dataclass(frozen=True)
class Levels:
    centre: float
    release: float
    threshold: float
    memory_steps: float = 1.0


def fit_levels(scores: Floats, budget_per_1000: float) -> Levels:
    """Levels for a run of scores in which each episode stands as its peak."""
    lowest, highest = scores.min(), scores.max()
    scores = without_drift(scores)
    ordered = np.sort(scores)
    shares = np.array([0.5, KNEE_SHARE, RELEASE_SHARE, 0.95, 0.99])
    centre, knee, release, upper, top = np.interp(shares * (len(scores) - 1), np.arange(len(scores)), ordered)
    ratio = (upper - knee) / (knee - centre) if knee > centre else 0
    shape = SHAPE_CENTRE + SHAPE_SLOPE * np.log(np.clip(ratio / LIGHT_RATIO, 1, 2))
    if release > centre:
        scores = scores[scores <= centre + FAR_RELEASES * (release - centre)]
    deviation = float(np.sqrt(2 * np.mean(np.maximum(np.minimum(scores, top) - centre, 0) ** 2)))
    allowed, memory = AIM * len(scores) * budget_per_1000 / 1000, memory_steps(scores)
    peaks = np.sort(peaks_of(scores, knee))
    threshold = _tail_level(peaks, knee, deviation, shape, allowed, SUSPECT_RATE * len(scores))
    if 4 <= allowed < len(peaks):
        # Events only add peaks, so a level that too few of them pass is too high, whatever the law says.
        threshold = min(threshold, peaks[-int(allowed / 2)])
    near = peaks[peaks <= centre + NEAR_THRESHOLDS * (threshold - centre)]
    threshold = near[: -int(allowed) - 2].max(initial=threshold)
    if (independent := len(scores) / memory) < FEW_VALUES:
        normal = -ndtri(min(GAP_STEPS * budget_per_1000 / 1000, 0.1))
        threshold = max(threshold, centre + deviation * normal * (1 + 4 / independent))
    # A constant score may still differ in its last digits.
    slack = 1e-9 * abs(release)
    reach = MAX_REACH * max(np.log(1000 / budget_per_1000) / np.log(1 + len(scores) / memory**0.5), 1)
    threshold = max(min(threshold, centre + reach * (scores.max() - centre)), release) + slack
    if lowest >= 0 and highest < 1 < threshold:
        # Many libraries score between 0 and 1, and a threshold above that would be deaf for good.
        threshold = max((3 + highest) / 4, release + slack)
    return Levels(float(centre), float(release + slack), float(threshold), memory)


def peaks_of(scores: Floats, level: float) -> Floats:
    """The highest score of each excursion above `level`."""
    above = np.flatnonzero(scores > level)
    starts = np.flatnonzero(np.diff(above, prepend=-2 * GAP_STEPS) > GAP_STEPS)
    return np.maximum.reduceat(scores[above], starts) if len(above) else scores[:0]


def _tail_level(peaks: Floats, knee: float, deviation: float, shape: float, allowed: float, suspects: float) -> float:
    """The level that `allowed` of the sorted peaks would pass, averaged over all the Pareto laws that fit them.

    So it is cautious just as far as the peaks are few.
    """
    # The lower peaks are no tail: each is the highest of several scores that lie close together.
    count = min(max(LEAST_PEAKS, int(PEAKS_PER_ALARM * allowed), int(8 * suspects)), max(len(peaks) * 3 // 5, 4))
    base = peaks[-count - 1] if len(peaks) > count else knee
    excesses = peaks[peaks > base] - base
    real = excesses[: len(excesses) - min(round(suspects), len(excesses) // 2)]
    # Events do not tie, as the scores of a monitor that counts do.
    real = excesses[excesses <= max(real.max(initial=0), excesses[2:][excesses[2:] == excesses[:-2]].max(initial=0))]
    # A few made-up peaks of a normal law's size are the prior of the scale.
    seen, censored = np.sort(np.append(real, NORMAL_EXCESSES * deviation)), len(excesses) - len(real)
    if not (unit := seen.mean()):
        return base
    seen, cap = seen / unit, real.max(initial=0) / unit
    scales = (1 + censored * cap / len(seen)) * (1 - _SHAPES) * np.exp(_SCALES / np.sqrt(len(seen)))
    logs = _log_survival(seen, scales)
    belief = (
        (1 + _SHAPES) * logs.sum(axis=-1)
        - len(seen) * np.log(scales)
        + censored * _log_survival(np.array([cap]), scales)[..., 0]
    )
    belief -= 2 * np.log1p(((_SHAPES - shape) / SHAPE_WIDTH) ** 2 / 3)
    belief[logs[..., -1] < -500] = -np.inf
    weights = np.exp(belief - belief.max())
    passing = max(len(excesses), 1) * np.tensordot(weights / weights.sum(), np.exp(_log_survival(_LEVELS, scales)))
    level = base + unit * float(np.interp(-np.log(allowed), -np.log(passing + 1e-300), _LEVELS))
    # Ties and bounds that no smooth law has: it is never below what the trusted peaks passed that often.
    return max(level, base + real[-int(allowed) - 1]) if allowed < len(real) else level


def _log_survival(levels: Floats, scales: Floats) -> Floats:
    """For each shape, scale and level."""
    inside = 1 + (_SHAPES / scales)[..., None] * levels
    return np.where(inside > 0, -np.log(np.maximum(inside, 1e-300)) / _SHAPES[..., None], -600)


def memory_steps(scores: Floats) -> float:
    """How many steps are worth one independent score: the sum of the autocorrelation, from a few of its lags."""
    centred = scores - scores.mean()
    scale = np.abs(centred).max()
    if not scale:
        return 1.0
    centred = centred / scale
    lags = _LAGS[len(scores) > _LAGS]
    correlation = np.array([centred[lag:] @ centred[:-lag] for lag in lags]) / (centred @ centred)
    correlation = np.maximum(np.minimum.accumulate(correlation), 0)
    return max(1.0, 2 * float(np.trapezoid(np.append(1, correlation), np.append(0, lags))))


def without_drift(scores: Floats) -> Floats:
    """The scores as if they had always had the level that their slow course is about to reach."""
    if (stretches := len(scores) // (DRIFT_STEPS // 2)) < 2:
        return scores
    stretches = max(stretches // 2, 2)
    steps = len(scores) // stretches
    blocks = scores[-stretches * steps :].reshape(stretches, steps)
    medians = np.sort(blocks)[:, steps // 2]
    within = blocks - medians[:, None]
    # Only what stands out from the medians' own error is a drift.
    error = (
        4 * np.sort(np.abs(within).ravel())[within.size // 2] * np.sqrt(memory_steps(np.sign(within).ravel()) / steps)
    )
    medians -= np.clip(medians - medians.mean(), -error, error)
    rise = max(np.diff(medians[-3:]).min(), 0)
    middles = len(scores) - steps * (np.arange(stretches)[::-1] + 0.5)
    course = np.interp(np.arange(len(scores)), [*middles, len(scores)], [*medians, medians[-1] + rise / 2])
    return scores - course + medians[-1] + rise
