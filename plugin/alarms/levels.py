"""From a run of quiet scores to the levels at which episodes open and close."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from gridsentry.alarms.tail import excursions, heaviness_of, tail_excess
from gridsentry.base.arrays import Floats

# Thresholds aim a little under the budget, since any one of them is off by chance.
AIM = 0.85
# Below one per 1000, where a run has few alarms and the tail is drawn far, the aim falls as this power of the budget.
RARE_AIM_POWER = 0.35
# An episode closes when the score is back among this lowest share of quiet scores.
RELEASE_SHARE = 0.9
# Peaks are those of the excursions above this lowest share.
KNEE_SHARE = 0.8
# Among this many excursions, a suspect one that lasts longer than this is left out of the quantiles.
MANY_PEAKS_PER_1000, LONG_EXCURSION_STEPS = 15, 8
# The tail is fitted to this many peaks for each alarm that the budget allows, and to no fewer than a least number.
PEAKS_PER_ALARM, LEAST_PEAKS = 20, 40
# Any peak this many times as far above the median as the upper quartile may be an event, however many there are.
FAR_QUARTILES = 20
# So may this many of the nearer ones per 1000 steps, up to this share of them.
SUSPECTS_PER_1000, MAX_SUSPECT_SHARE = 8, 0.35
# Alarms within this many times the threshold's distance from the median are weak. If there are more of them than
# the budget and this many events would give, the tail is heavier than the fit says, and the threshold rises.
WEAK_REACH, WEAK_EVENTS_PER_1000 = 2.5, 1.8
# With fewer peaks than this, made-up ones of a normal law's size fill the number.
FEW_PEAKS, NORMAL_EXCESS = 4, 0.6
# A score with a longer memory than this, or fewer independent values, shows too few peaks to trust them alone.
LONG_MEMORY_STEPS, FEW_VALUES = 20, 40
# It gets at least a normal law's level for alarms of this many steps each, plus this over its independent values.
ALARM_STEPS, CAUTION = 4, 10.0
# That level is widened by this power of the ratio of the upper to the lower quartile's distance from the median.
SKEW_POWER, MAX_SKEW = 0.7, 2.5
# The level of the scores is followed from one stretch of this many steps to the next. A fault that is slower
# still cannot be told from the seasons.
DRIFT_STEPS = 1000
DRIFT_ERRORS = 2.0
# Caution ends at this many times the highest score's distance from the median.
MAX_REACH = 4.0
# For a score between 0 and 1, it ends this share of the way from the highest one to 1.
UNIT_SHARE = 0.75
# Peaks within this share of the fitted excess above it are a crowd.
CROWD_SHARE = 0.1
# A score is discrete if its different values are fewer than this share of all.
DISCRETE_SHARE = 0.1
GOLDEN_RATIO = (1 + 5**0.5) / 2
_LAGS = 2 ** np.arange(9)


@dataclass(frozen=True)
class Levels:
    centre: float
    release: float
    threshold: float
    memory_steps: float = 1.0


def fit_levels(scores: Floats, budget_per_1000: float) -> Levels:
    """Levels for a run of scores in which each episode stands as its peak.

    The highest peaks may have been real events, found or not: they are counted, but their height is not learnt.
    """
    gap, lowest, largest = _discrete_gap(scores), scores.min(), scores.max()
    scores, level, stretch = (scores, 0.0, 1.0) if gap else without_drift(scores)
    low, median, quartile, knee = np.quantile(scores, [0.25, 0.5, 0.75, KNEE_SHARE])
    far = median + FAR_QUARTILES * (quartile - median + gap) if quartile > median > low else np.inf
    peaks, cap, bulk = _sort_out(scores, knee, far, gap)
    centre, fifth, release, twentieth, highest = np.quantile(bulk, [0.5, 0.8, RELEASE_SHARE, 0.95, 0.99])
    release, heaviness = min(release, far), heaviness_of(centre, fifth, twentieth)
    tamed = np.minimum(bulk, min(highest, far))
    deviation = max(float(tamed.std()), float(np.sqrt(2 * np.mean(np.maximum(tamed - centre, 0) ** 2))))
    allowed = AIM * min(budget_per_1000, 1) ** RARE_AIM_POWER * len(scores) * budget_per_1000 / 1000
    allowed /= 1 + heaviness
    threshold = gap + _tail_level(peaks, knee, cap, deviation, allowed, heaviness)
    threshold = _above_surplus(threshold, peaks + gap, centre, allowed + WEAK_EVENTS_PER_1000 * len(scores) / 1000)
    memory = memory_steps(tamed)
    independent = len(scores) / memory
    if memory > LONG_MEMORY_STEPS or independent < FEW_VALUES:
        normal = -NormalDist().inv_cdf(min(max(ALARM_STEPS * budget_per_1000 / 1000, 1e-12), 0.1))
        skew = np.clip((quartile - median) / (median - low), 1, MAX_SKEW) if median > low else 1
        widened = normal * max(1 + 3 * heaviness, skew**SKEW_POWER)
        threshold = max(threshold, centre + deviation * (widened + CAUTION / independent))
    threshold = max(min(threshold, centre + MAX_REACH * (bulk.max() - centre)), release)
    # A constant score may still differ in its last digits.
    slack = 1e-9 * abs(level + stretch * release)
    centre, release, threshold = (float(level + stretch * value) for value in (centre, release, threshold))
    if lowest >= 0 and largest < 1 < threshold:
        # Many libraries score between 0 and 1, and a threshold above that would be deaf for good.
        threshold = max(largest + UNIT_SHARE * (1 - largest), release)
    return Levels(centre, release + slack, threshold + slack, memory)


def _sort_out(scores: Floats, knee: float, far: float, gap: float) -> tuple[Floats, float, Floats]:
    """The peaks in order; the highest that is trusted to be noise; and the scores outside likely events."""
    peaks, membership = excursions(scores, knee)
    # A discrete score's peaks are spread over the gap below them, and the gap is added to the threshold.
    peaks = peaks - gap * (np.arange(len(peaks)) * GOLDEN_RATIO % 1)
    ordered, near = np.sort(peaks), np.count_nonzero(peaks <= far)
    trusted = near - min(round(SUSPECTS_PER_1000 * len(scores) / 1000), int(MAX_SUSPECT_SHARE * near))
    cap = ordered[trusted - 1] if trusted else knee
    if len(peaks) < MANY_PEAKS_PER_1000 * len(scores) / 1000:
        return ordered, cap, scores
    # A few long excursions among many short ones say nothing about the rest of the scores.
    events = (peaks > cap) & (np.bincount(membership + 1)[1:] > LONG_EXCURSION_STEPS)
    return ordered, cap, scores[~np.append(events, False)[membership]]


def _tail_level(peaks: Floats, knee: float, cap: float, deviation: float, allowed: float, heaviness: float) -> float:
    below = peaks[peaks <= cap]
    wanted = max(LEAST_PEAKS, int(PEAKS_PER_ALARM * allowed), 4 * (len(peaks) - len(below)))
    base = below[-wanted - 1] if len(below) > wanted else knee
    excesses = below[below > base] - base
    excesses = np.append(excesses, np.full(max(FEW_PEAKS - len(excesses), 0), NORMAL_EXCESS * deviation))
    if not excesses.any():
        return base
    excess = tail_excess(excesses, peaks[peaks > cap] - base, max(cap - base, excesses.max()), allowed, heaviness)
    # Peaks that crowd just above the level are no events: the score has a bound, a little beyond the fitted one.
    crowd = peaks[(peaks > base + excess) & (peaks <= base + (1 + CROWD_SHARE) * excess)]
    return crowd[-int(allowed) - 1] if len(crowd) > max(allowed, 1) else base + excess


def _above_surplus(threshold: float, peaks: Floats, centre: float, tolerated: float) -> float:
    """Raise the threshold until no more weak alarms pass it than are tolerated, and one."""
    weak = peaks[(peaks > threshold) & (peaks < centre + WEAK_REACH * (threshold - centre))]
    return weak[-int(tolerated) - 2] if len(weak) > int(tolerated) + 1 else threshold


def _discrete_gap(scores: Floats) -> float:
    """The gap between the upper values of a score that takes only a few; zero for any other."""
    upper = np.sort(scores[-DRIFT_STEPS:])[-DRIFT_STEPS // 2 :]
    gaps = np.diff(upper)
    gaps = gaps[gaps > 0]
    return float(np.median(gaps)) if 0 < len(gaps) < DISCRETE_SHARE * len(upper) else 0.0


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


def without_drift(scores: Floats) -> tuple[Floats, float, float]:
    """The scores less their slow changes of level and of spread; and the level and spread to expect next."""
    if len(scores) < DRIFT_STEPS:
        return scores, 0.0, 1.0
    stretches = max(len(scores) // DRIFT_STEPS, 2)
    steps = len(scores) // stretches
    blocks = scores[-stretches * steps :].reshape(stretches, steps)
    ranked = np.sort(blocks[:, ::2], axis=1)
    blocks = np.clip(blocks, ranked[:, [steps // 100]], ranked[:, [-steps // 100]])
    means = blocks.mean(axis=1)
    within = blocks - means[:, None]
    spreads = np.abs(within).mean(axis=1)
    if not spreads.all():
        return scores, 0.0, 1.0
    within /= spreads[:, None]
    error = DRIFT_ERRORS * within.std() * np.sqrt(memory_steps(within.ravel()) / steps)
    level = _slow_course(means, error * spreads.mean(), steps, len(scores))
    spread = np.exp(_slow_course(np.log(spreads), error, steps, len(scores)))
    return (scores - level[:-1]) / spread[:-1], float(level[-1]), float(spread[-1])


def _slow_course(values: Floats, error: float, steps: int, length: int) -> Floats:
    """Join a value per stretch into one per step, and one for the steps to come, ignoring moves within `error`."""
    usual = values.mean()
    values = values - np.clip(values - usual, -error, error)
    middles = length - steps * (np.arange(len(values))[::-1] + 0.5)
    # A steady rise goes on past the middle of the last stretch.
    rise = max(np.diff(values[-3:]).min(), 0)
    course = np.interp(np.arange(length + 1), [*middles, length], [*values, values[-1] + rise / 2])
    course[-1] += rise / 2
    return course
