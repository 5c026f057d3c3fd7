"""Carrying what was learnt over to a new layout, after a switch has moved."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from gridsentry.base.arrays import Floats
from gridsentry.diagnosis.changes import BRANCH_KINDS, Change, Kind
from gridsentry.diagnosis.grid_filter import GridFilter


def inherit(new: GridFilter, old: GridFilter) -> None:
    """Give the new filter the old one's offsets and forecast, for the meters and the nodes that are the same."""
    rows = old.meters.sources, new.meters.sources
    new.offsets.means, new.offsets.steps = _carried(*rows, old.offsets.means, new.offsets.means), old.offsets.steps
    new.offsets.apply()
    points = _set_point_keys(old), _set_point_keys(new)
    before, after = old.forecast, new.forecast
    learnt = before.factors.shape[1] - after.factors.shape[1]
    after.factors = _carried(*points, before.factors, np.pad(after.factors, ((0, 0), (0, learnt))))
    after.factor_variances, after.caution = before.factor_variances, before.caution
    after.variances = _carried(*points, before.variances, after.variances)
    after.persistence = _carried(*points, before.persistence, after.persistence)
    after.held = _carried(*points, before.held, after.held)
    after.held_margins = _carried(*points, before.held_margins, after.held_margins)
    new.reweigh()


def inherit_scan(new: GridFilter, old: GridFilter) -> None:
    spreads = _carried(_component_keys(old), _component_keys(new), old.scan.spreads.T, new.scan.spreads.T)
    new.scan.spreads, new.scan.steps = np.ascontiguousarray(spreads.T), old.scan.steps
    new.scan.rescale(new.forecast.caution)


def surviving(changes: Sequence[Change], old: GridFilter, new: GridFilter) -> Iterator[Change]:
    """The changes that still mean something. An injection passes into the new forecast."""
    for change in changes:
        kept = replace(change, echo=None, origin=None)
        if change.kind == Kind.TRIP:
            kept = Change(Kind.TRIP, change.number, np.zeros(0), case=change.case)
        if change.kind in BRANCH_KINDS and new.network.closed[change.number]:
            yield kept
        elif change.kind == Kind.ATTACK:
            point = np.flatnonzero(old.network.node_of_point == change.number)[0]
            yield replace(kept, number=int(new.network.node_of_point[point]))
        elif change.kind == Kind.METER and old.meters.sources[change.number] in new.meters.sources:
            row = new.meters.sources.index(old.meters.sources[change.number])
            yield replace(kept, number=row, rows=(row,))


def _carried(old_keys: Sequence[Hashable], new_keys: Sequence[Hashable], values: Floats, defaults: Floats) -> Floats:
    places = {key: place for place, key in enumerate(old_keys)}
    found = np.array([places.get(key, -1) for key in new_keys])
    carried = defaults.copy()
    carried[found >= 0] = values[found[found >= 0]]
    return carried


def _node_keys(grid: GridFilter) -> list[Hashable]:
    network = grid.network
    return [
        (*buses, *(device.element for device in devices))
        for buses, devices in zip(network.buses_at, network.devices_at, strict=True)
    ]


def _set_point_keys(grid: GridFilter) -> list[Hashable]:
    return [(half, key) for half in range(2) for key in _node_keys(grid)]


def _component_keys(grid: GridFilter) -> list[Hashable]:
    nodes, signatures = _node_keys(grid), grid.signatures
    names: dict[int, Sequence[Hashable]] = {Kind.INJECTION: nodes, Kind.ATTACK: nodes, Kind.METER: grid.meters.sources}
    keys: list[Hashable] = [
        (kind, names[kind][number] if kind in names else number)
        for kind, number in zip(signatures.kinds.tolist(), signatures.numbers.tolist(), strict=True)
    ]
    return keys + [("second", key) for key in keys[: signatures.paired]]
