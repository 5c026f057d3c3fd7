"""Carrying what was learnt, and the changes in force, over to another layout when a switch has moved."""

from gridsentry.diagnosis.changes import BRANCH_KINDS, Change, Kind, Sizes
from gridsentry.diagnosis.layout import Frame, Layout
from gridsentry.diagnosis.normal import Normal, carried
from gridsentry.diagnosis.outliers import MeterFilter
from gridsentry.diagnosis.screen import Screen
from gridsentry.diagnosis.tracker import Tracker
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


def carry_over(old: Detector, new: Detector, frame: Frame) -> None:
    """A change of load becomes normal, as does whatever the new layout has no place for."""
    sizes: Sizes = {}
    for anomaly in list(old.active.anomalies):
        cause = [_moved(change, old.normal.layout, new.normal.layout) for change in anomaly.cause]
        if cause and all(cause):
            own = [old.tracker.belief.sizes[change] for change in anomaly.cause]
            anomaly.cause = tuple(filter(None, cause))
            sizes |= dict(zip(anomaly.cause, own, strict=True))
        else:
            old.active.settle(anomaly)
    new.start(frame, sizes)
    for anomaly in old.active.anomalies:
        anomaly.origin, anomaly.reference = new.tracker.belief, new.normal.level
        anomaly.restart()


def _moved(change: Change, old: Layout, new: Layout) -> Change | None:
    if change.kind in BRANCH_KINDS:
        return change if new.network.closed[change.number] else None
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
