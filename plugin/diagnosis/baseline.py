"""From a baseline to a tracker: what is normal for the meters, and for the set points over each horizon."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.ndimage import median_filter

from gridsentry.alarms.calibration import Calibration
from gridsentry.audit import Audit
from gridsentry.base.arrays import Flags, Floats, Integers
from gridsentry.base.errors import InputError
from gridsentry.base.gaussian import MAD_TO_DEVIATION
from gridsentry.conditioning.profile import column_quantiles, profile_of
from gridsentry.diagnosis.factors import Trial, improve_factors
from gridsentry.diagnosis.history import HORIZONS, OVERLAP, Mean, reference_steps
from gridsentry.diagnosis.layout import BALANCED, Frame, Layout
from gridsentry.diagnosis.normal import LEVEL, Normal
from gridsentry.diagnosis.outliers import LEVEL_STEPS, MeterFilter
from gridsentry.diagnosis.screen import LOADS_SHARE, Screen
from gridsentry.diagnosis.signatures import Tests
from gridsentry.diagnosis.tracker import Tracker
from gridsentry.diagnosis.variances import LARGEST_SQUARE
from gridsentry.grid.estimator import live_rows
from gridsentry.grid.gain import Gain
from gridsentry.grid.setup import layout_of

# The latest steps that are learnt from, and the most numbers that their residuals may take. Later steps add the rest.
FITTED_STEPS, FITTED_NUMBERS, LEAST_STEPS = 2000, 1e7, 100
# The latest of those, from which the meters' noise is learnt.
METER_STEPS = 400
# Rounds of variance components for the shortest horizon, and for the others, which start from it.
FIRST_ROUNDS, LATER_ROUNDS = 4, 2
FACTOR_ROUNDS = 6
# A step with this many times the usual largest evidence is a jump. So many of those may be events' starts and ends.
JUMP, EVENT_JUMPS = 2.0, 4
# A jump stands out from the median move of so many steps.
TREND_STEPS = 9
BLOCK_COLUMNS = 16


class Record(NamedTuple):
    """A row for each step. A difference of residuals is taken only within one of the `stretches`."""

    # Running sums of the residuals, from zero before the first step.
    sums: Floats
    stretches: Integers


def learn_baseline(
    audit: Audit, rows: Floats, skipped: Integers, budget_per_1000: float
) -> tuple[Screen, tuple[float, ...]]:
    """A screen with its tracker for the baseline's commonest layout, and that layout.

    The `rows` are as the audit has corrected them, and so many steps are `skipped` before each.
    """
    setup = audit.setup
    layouts = [layout_of(setup.named(values)) for values in rows]
    commonest = Counter(layouts[-FITTED_STEPS:]).most_common(1)[0][0]
    layout = Layout(audit, setup.named(rows[layouts.index(commonest)]))
    is_read = np.isfinite(rows[:, : len(setup.meters)]).any(axis=1)
    steps = np.flatnonzero(is_read & np.array([each == commonest for each in layouts]))
    steps = steps[-int(np.clip(FITTED_NUMBERS / layout.size, LEAST_STEPS, FITTED_STEPS)) :]
    if not len(steps):
        raise InputError("The baseline holds no readings.")
    least_noise = profile_of(rows[steps][:, : len(setup.meters)], setup.meters).least_noise
    normal = Normal(layout, np.sqrt(layout.meters.matrix.power(2) @ least_noise**2))
    tracker = _learn_meters(normal, (layout.frame(rows[step]) for step in steps[-METER_STEPS:]))
    record, jacobian = _record(tracker, (layout.frame(rows[step]) for step in steps), steps + np.cumsum(skipped)[steps])
    record = _without_events(normal, _without_redispatch(normal, record), jacobian)
    trial = _learn_horizon(normal, 0, record, jacobian, 1)
    for _ in range(FACTOR_ROUNDS):
        if not improve_factors(normal, trial):
            break
        trial = _learn_horizon(normal, 0, record, jacobian, 1)
    scores = np.zeros(len(record.stretches))
    for place in range(LEVEL + 1):
        if place:
            normal.variances[place] = normal.first_variances(place, normal.variances[place - 1])
            trial = _learn_horizon(normal, place, record, jacobian, LATER_ROUNDS)
        if place < LEVEL:
            own = trial.tests.load_scores(trial.evidence, normal.is_undispatched)
            scores[trial.ends] = np.maximum(scores[trial.ends], own)
    loads = Calibration(scores[scores > 0], LOADS_SHARE * budget_per_1000)
    return Screen(Tracker(normal, tracker.meters), budget_per_1000, loads), commonest


def _learn_meters(normal: Normal, frames: Iterator[Frame]) -> Tracker:
    """Follow the frames with a loose forecast, as if the noise were white and normal, and learn what it is."""
    layout, first = normal.layout, next(frames)
    nominal = np.where(layout.is_meter, 0, first.readings - layout.of_set_points(layout.points.nominal))
    normal.level = Mean(nominal, np.nan_to_num(first.readings[: layout.count]), 1, np.ones(layout.count, bool))
    tracker, seen = Tracker(normal, MeterFilter(layout, normal.noise)), []
    tracker.start(first)
    for frame in frames:
        tracker.advance(frame)
        if tracker.fit:
            seen.append(np.where(np.isnan(frame.readings), np.nan, tracker.fit.residuals)[: layout.count])
    if len(seen) > LEVEL_STEPS:
        belief, residuals = tracker.belief, np.array(seen)
        tracker.meters.refit(_tests(normal, 0, belief.grid.jacobian(belief.state, belief.parameters)).redundancies)
        tracker.meters.fit(residuals)
        nominal[: layout.count] = np.nan_to_num(column_quantiles(residuals, 0.5))
    return tracker


def _record(tracker: Tracker, frames: Iterator[Frame], steps: Integers) -> tuple[Record, sparse.csr_array]:
    """Follow the frames, and set the level. Return their record, and the Jacobian at the middle one."""
    layout = tracker.layout
    tracker.start(next(frames))
    kept, middle = [], tracker.belief
    rows: list[tuple[Floats, Floats, np.ndarray]] = []
    for number, frame in enumerate(frames, 1):
        tracker.advance(frame, steps[number] - steps[number - 1])
        if tracker.fit:
            kept.append(steps[number])
            step = tracker.history.mean(1)
            rows.append((step.residuals, step.readings, np.isfinite(frame.readings[: layout.count])))
            middle = tracker.belief if 2 * number <= len(steps) or len(kept) == 1 else middle
    if 2 * len(kept) < len(steps) - 1 or not kept:
        raise InputError("The baseline does not fit the grid. Check that the readings belong to it, and their units.")
    residuals, readings, present = (np.array([row[part] for row in rows]) for part in range(3))
    jacobian = middle.grid.jacobian(middle.state, middle.parameters)
    tracker.normal.level = _unbiased(_level(layout, residuals, readings, present), layout, jacobian)
    sums = np.cumsum(np.vstack([np.zeros(layout.size), residuals]), axis=0)
    record = Record(sums, np.cumsum(np.diff(kept, prepend=kept[0]) > 2))
    return record, jacobian


def _unbiased(level: Mean, layout: Layout, jacobian: sparse.csr_array) -> Mean:
    """Give the state what it can explain of the meters' mean residuals, or every later estimate would lack that."""
    is_known = layout.of_set_points(np.ones(layout.size - layout.count, bool))
    is_known[: layout.count] = level.heard
    weights = is_known * live_rows(layout.equations, layout.network.supplied) / layout.estimator.sigmas**2
    step = Gain(jacobian, weights).fit(level.residuals * (layout.is_meter | layout.is_zero))
    return level._replace(residuals=level.residuals - jacobian @ step)


def _level(layout: Layout, residuals: Floats, readings: Floats, present: Flags) -> Mean:
    """The mean of the steps whose meters' residuals are as usual."""
    errors = residuals[:, : layout.count] - np.median(residuals[:, : layout.count], axis=0)
    sizes = errors**2 @ layout.estimator.sigmas[: layout.count] ** -2
    usual = sizes <= JUMP * np.median(sizes) + 10
    return Mean(
        residuals[usual].mean(axis=0), readings[usual].mean(axis=0), int(usual.sum()), present.mean(axis=0) > 0.5
    )


def _without_redispatch(normal: Normal, record: Record) -> Record:
    """Cut the record where units' outputs jump. One that did so alone, against the slack, may do so again."""
    layout = normal.layout
    moves = np.diff(record.sums[:, layout.count + layout.dispatchable], 2, axis=0)
    if not moves.size:
        return record
    moves -= median_filter(moves, (TREND_STEPS, 1))
    imbalances = np.abs(moves.sum(axis=1))
    moves *= (
        np.abs(moves)
        > LARGEST_SQUARE**0.5 * MAD_TO_DEVIATION * np.quantile(np.abs(moves), 0.6, axis=0)
        + layout.network.typical_power / 100
    )
    is_alone = np.minimum(np.abs(moves.sum(axis=1)), imbalances) > BALANCED * np.abs(moves).max(axis=1)
    normal.allow_moves(layout.dispatchable, np.abs(moves[is_alone]).max(axis=0, initial=0))
    return record._replace(stretches=record.stretches + np.cumsum(np.append(0, moves.any(axis=1))))


def _without_events(normal: Normal, record: Record, jacobian: sparse.csr_array) -> Record:
    """Cut the record at the few largest jumps, which may be events."""
    trial = _learn_horizon(normal, 0, record, jacobian, FIRST_ROUNDS)
    if not len(trial.ends):
        return record
    peaks = np.abs(trial.evidence).max(axis=0)
    # A jump shows in its own step, and less in the next ones.
    jumps = np.flatnonzero((peaks > JUMP * np.median(peaks)) & (peaks > np.append(0, peaks[:-1])))
    cuts = trial.ends[jumps[np.argsort(-peaks[jumps])[:EVENT_JUMPS]]]
    return record._replace(stretches=record.stretches + np.cumsum(np.isin(np.arange(len(record.stretches)), cuts)))


def _learn_horizon(normal: Normal, place: int, record: Record, jacobian: sparse.csr_array, rounds: int) -> Trial:
    """Fit a horizon's variances, and return their last trial."""
    variances, steps, ends = normal.variances[place], HORIZONS[min(place, LEVEL - 1)], _ends(record, place)
    values = len(ends) / (OVERLAP * steps)
    ends = ends[:: max(steps // 2, 1)] if values >= 2 else ends[:0]
    evidence = np.empty((normal.layout.size, len(ends)), np.float32)
    moves = np.empty((normal.factors.shape[1], len(ends)))
    for number in range(rounds + 1 if len(ends) else 1):
        tests = _tests(normal, place, jacobian)
        for part in _blocks(len(ends)):
            evidence[:, part], common = tests.evidence_and_moves(_contrasts(normal, place, record.sums, ends[part]))
            moves[:, part] = common[: len(moves)]
        if number < rounds and len(ends):
            variances.values = 0
            variances.learn(tests, _mean_squares(evidence), _mean_squares(moves), values)
    return Trial(tests, ends, evidence, moves, values)


def _tests(normal: Normal, place: int, jacobian: sparse.csr_array) -> Tests:
    covariance, layout = normal.as_learnt(place), normal.layout
    is_used = live_rows(layout.equations, layout.network.supplied)
    is_used[: layout.count] &= normal.level.heard
    return Tests(jacobian, covariance._replace(variances=np.where(is_used, covariance.variances, np.inf)), layout.count)


def _ends(record: Record, place: int) -> Integers:
    """The steps up to which a horizon and its reference lie in one stretch."""
    steps = HORIZONS[min(place, LEVEL - 1)]
    span = steps + reference_steps(steps) * (place < LEVEL)
    ends = np.arange(span - 1, len(record.stretches))
    return ends[record.stretches[ends] == record.stretches[ends - span + 1]]


def _contrasts(normal: Normal, place: int, sums: Floats, ends: Integers) -> Floats:
    """A column for each of these steps, from the residuals' running sums."""
    steps = HORIZONS[min(place, LEVEL - 1)]
    before, middle = reference_steps(steps), ends + 1 - steps
    reference = normal.level.residuals if place == LEVEL else (sums[middle] - sums[middle - before]) / before
    return ((sums[ends + 1] - sums[middle]) / steps - reference).T


def _mean_squares(values: Floats) -> Floats:
    """Of each row, with its wildest values held to five of the deviations that its upper quartile implies."""
    squares = values.astype(float) ** 2
    return np.minimum(squares, LARGEST_SQUARE * np.quantile(squares, 0.75, axis=1, keepdims=True)).mean(axis=1)


def _blocks(count: int) -> Sequence[slice]:
    return [slice(first, first + BLOCK_COLUMNS) for first in range(0, count, BLOCK_COLUMNS)]
