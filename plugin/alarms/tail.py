"""The tail of a score's peaks: a generalised Pareto law, averaged over the shapes that the peaks allow."""

import numpy as np

from gridsentry.base.arrays import Floats, Integers

# Peaks this close together belong to one excursion, as they would to one episode.
GAP_STEPS = 5
# The prior of the shape is Student's t. Scores made of Gaussian noise lie a little below zero, the exponential
# tail; bounded ones reach -1 and heavy-tailed ones +1, and need only a few dozen peaks to show it.
SHAPE_CENTRE, SHAPE_WIDTH, SHAPE_FREEDOM = -0.05, 0.1, 3
# Where the ratio of the gaps between three quantiles passes an exponential law's, the prior moves up with its log.
EXPONENTIAL_RATIO, HEAVINESS_SLOPE = np.log(4) / np.log(2.5), 0.7
# Values of log(1 + θ × cap), where θ is shape over scale: dense near a bounded tail's end.
_BENDS = np.sinh(np.linspace(-2.7, 2.7, 40))[:, None]
# The scales tried for each, in standard errors from the likeliest.
_SCALES = np.linspace(-6, 5, 18)
# Levels tried, as multiples of the cap.
_LEVELS = np.concatenate([[0], np.geomspace(0.05, 0.95, 20), 0.98 + np.geomspace(0.015, 1e3, 28)])
# Peaks above the cap are counted in bins with these lower edges, in multiples of the cap.
_EDGES = np.array([1, 1.15, 1.35, 1.6, 2, 2.7, 4, 8])
# The share of real events expected in each bin: even on a log scale.
_EVENT_HEIGHTS = np.append(np.diff(np.log(_EDGES)) / np.log(_EDGES[-1]), 1e-9)
# The shares of those peaks that may be real events, and the prior chance of each.
_EVENT_SHARES, _EVENT_PRIOR = np.array([1e-9, 0.1, 0.25, 0.5, 0.85]), np.array([0.3, 0.15, 0.15, 0.2, 0.2])


def excursions(scores: Floats, level: float) -> tuple[Floats, Integers]:
    """The highest score of each excursion above `level`; and each step's excursion, or -1 at or under the level."""
    above = np.flatnonzero(scores > level)
    starts = np.diff(above, prepend=-2 * GAP_STEPS) > GAP_STEPS
    membership = np.full(len(scores), -1)
    membership[above] = np.cumsum(starts) - 1
    return np.maximum.reduceat(scores[above], np.flatnonzero(starts)) if len(above) else scores[:0], membership


def heaviness_of(median: float, fifth: float, twentieth: float) -> float:
    """How much heavier than exponential to expect a tail, from the levels that these shares of the scores pass."""
    if not twentieth - fifth > EXPONENTIAL_RATIO * (fifth - median) > 0:
        return 0.0
    return min(HEAVINESS_SLOPE * np.log((twentieth - fifth) / (fifth - median) / EXPONENTIAL_RATIO), 0.7)


def tail_excess(excesses: Floats, suspects: Floats, cap: float, allowed: float, heaviness: float) -> float:
    """The excess that `allowed` peaks would pass, in a run that had these `excesses` up to `cap`, and `suspects` above.

    Any of the peaks above the cap may have been a real event, so those are read as a mixture of tail and events.
    The answer averages over all laws that fit, and so it is cautious just as far as the peaks are few.
    """
    beyond = len(suspects)
    count, theta = len(excesses), np.expm1(_BENDS)
    # Given θ, log(1 + θy)/θ is exponential.
    logs = np.log1p(theta * (excesses / cap)).sum(axis=1, keepdims=True)
    exposure, reach = logs / theta, _BENDS / theta
    scale = (exposure + min(beyond, count / 4) * reach) / count * np.exp(_SCALES / np.sqrt(count))
    seen = -np.expm1(-reach / scale)
    total, shape = count / seen, theta * scale
    belief = -count * np.log(scale * seen) - exposure / scale - logs
    surprise = (shape - SHAPE_CENTRE - heaviness) / SHAPE_WIDTH
    belief -= (SHAPE_FREEDOM + 1) / 2 * np.log1p(surprise**2 / SHAPE_FREEDOM)
    above = total[..., None] * _survival(theta, scale, _EDGES)
    belief += _log_chance(np.histogram(suspects / cap, [*_EDGES, np.inf])[0], -np.diff(above, append=0))
    weights = np.exp(belief - belief.max()) * scale * np.gradient(theta, axis=0)
    rows, columns = np.nonzero(weights > 1e-4 * weights.max())
    weights = weights[rows, columns] / weights[rows, columns].sum()
    passing = (weights * total[rows, columns]) @ _survival(theta[rows, 0], scale[rows, columns], _LEVELS)
    return cap * float(np.interp(-np.log(allowed), -np.log(passing + 1e-300), _LEVELS))


def _survival(theta: Floats, scale: Floats, levels: Floats) -> Floats:
    """The share of peaks above each level, along a new last axis."""
    theta = theta[..., None]
    stretched = np.log(np.maximum(1 + theta * levels, 1e-300)) / theta
    return np.exp(np.maximum(-stretched / scale[..., None], -200))


def _log_chance(counts: Integers, expected: Floats) -> Floats:
    """How well the counts in the bins fit those that noise is `expected` to give, plus some share of events."""
    events = (_EVENT_SHARES * max(counts[:-1].sum(), 1))[:, None, None, None] * _EVENT_HEIGHTS
    means = np.maximum(expected, 0) + events
    # The last bin may hold any number of events.
    means[..., -1] = np.maximum(means[..., -1], counts[-1])
    chances = np.log(means) @ counts - means.sum(axis=-1) + np.log(_EVENT_PRIOR)[:, None, None]
    best = chances.max(axis=0)
    return best + np.log(np.exp(chances - best).sum(axis=0))
