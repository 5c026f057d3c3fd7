"""Carrying what was learnt, and the changes in force, over to another layout when a switch has moved."""

import numpy as np

from gridsentry.base.arrays import Flags
from gridsentry.diagnosis.changes import BRANCH_KINDS, DEFECTS, Change, Kind, Sizes
from gridsentry.diagnosis.history import Mean, reference_steps
from gridsentry.diagnosis.layout import Frame, Layout
from gridsentry.diagnosis.normal import Normal, carried
from gridsentry.diagnosis.outliers import MeterFilter
from gridsentry.diagnosis.screen import Screen
from gridsentry.diagnosis.tracker import Tracker
from gridsentry.grid.gain import Gain
from gridsentry.monitors.wls.detector import Detector


def detector_for(layout: Layout, old: Detector, budget_per_1000: float) -> Detector:
    """With the old one's variances, for the meters and the nodes that are the same."""
    keys, before = (old.normal.layout.meters.sources, layout.meters.sources), old.tracker.meters
    normal = Normal(layout, 0 * layout.estimator.sigmas[: layout.count])
    normal.inherit(old.normal)
    meters = MeterFilter(layout, normal.noise)
    meters.memory = carried(*keys, before.memory, meters.memory)
    meters.tails, meters.steps = before.tails, before.steps
    meters.variances = carried(*keys, before.variances, meters.variances)
    tracker = Tracker(normal, meters)
    return Detector(Screen(tracker, budget_per_1000, old.screen.loads), old.active)


def carry_over(old: Detector, new: Detector, frame: Frame, lag: int) -> None:
    """Take the first frame in the new layout, which comes `lag` steps after the last in the old one.

    A change of load that was in force becomes normal. One on a branch that has been opened is over.
    """
    sizes: Sizes = {}
    has_past = bool(old.tracker.fit)
    for anomaly in list(old.active.anomalies):
        cause = [_moved(change, old.normal.layout, new.normal.layout) for change in anomaly.cause]
        if cause and all(cause):
            own = [old.tracker.belief.sizes[change] for change in anomaly.cause]
            anomaly.cause = tuple(filter(None, cause))
            sizes |= dict(zip(anomaly.cause, own, strict=True))
        elif anomaly.cause and anomaly.cause[0].kind in DEFECTS:
            old.active.close(anomaly, over_steps=0)
        else:
            old.active.settle(anomaly)
    new.start(frame, sizes)
    for anomaly in old.active.anomalies:
        anomaly.origin, anomaly.reference = new.tracker.belief, new.normal.level
        anomaly.restart()
    if has_past and new.tracker.fit:
        new.compare_with(_reference(old.tracker, new.tracker), lag)


def _reference(old: Tracker, new: Tracker) -> Mean:
    """The last steps before the switching, in the rows of the new layout. A switch moves flows, and no load."""
    before, layout, belief = old.layout, new.layout, old.belief
    last, now = old.history.mean(reference_steps(1)), new.history.mean(1)
    settled = belief.without([change for change in belief.grid.changes if change.kind == Kind.INJECTION])
    shift = belief.grid.values(belief.state, belief.parameters) - settled.grid.values(belief.state, settled.parameters)
    # The meters have never shown how unmetered loads divide. A switching operation brings that out.
    is_used = belief.grid.live & np.append(last.heard, np.ones(before.size - before.count, bool))
    variances = before.estimator.sigmas**2
    hidden = 1 - Gain(belief.grid.jacobian(belief.state, belief.parameters), is_used / variances).redundancy()
    keys, sources = (before.row_keys(), layout.row_keys()), (before.meters.sources, layout.meters.sources)
    is_same, vague = _are_same(old, new), layout.estimator.sigmas**2
    return Mean(
        np.where(is_same, carried(*keys, last.residuals + shift, now.residuals), now.residuals),
        carried(*sources, last.readings, now.readings),
        last.steps,
        carried(*sources, last.heard, np.zeros(layout.count, bool)),
        np.where(is_same, carried(*keys, hidden * variances, vague) * new.normal.is_load, vague),
    )


def _are_same(old: Tracker, new: Tracker) -> Flags:
    """Of the new rows: the meters, and the set points of nodes that have kept their devices and their supply."""

    def contents(tracker: Tracker) -> list[tuple[object, ...]]:
        network = tracker.layout.network
        return [
            (is_on, *buses, *(device.element for device in devices))
            for is_on, buses, devices in zip(
                tracker.belief.grid.supplied, network.buses_at, network.devices_at, strict=True
            )
        ]

    kept = set(contents(old))
    return new.layout.is_meter | new.layout.of_set_points(np.tile([node in kept for node in contents(new)], 2))


def _moved(change: Change, old: Layout, new: Layout) -> Change | None:
    if change.kind in BRANCH_KINDS:
        return change if new.network.closed[change.number] == old.network.closed[change.number] else None
    if change.kind == Kind.METER:
        source = old.meters.sources[change.number]
        row = new.meters.sources.index(source) if source in new.meters.sources else None
        return None if row is None else Change(Kind.METER, row, (row,))
    buses = old.network.buses_at[change.number]
    if change.kind == Kind.INJECTION or buses not in new.network.buses_at:
        return None
    node = new.network.buses_at.index(buses)
    rows = (new.count + node, new.count + new.network.size + node)[: len(change.rows)]
    return Change(change.kind, node, rows) if new.network.supplied[node] else None
