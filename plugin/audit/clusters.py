"""Many mistakes around one place are one fault of the model, and no reason to mend the meters there."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from scipy.sparse.csgraph import connected_components

from gridsentry.audit.mistakes import IMPEDANCE, OFFSET, SCALE, WIRING, Mistake
from gridsentry.channels import element_of, measure_of
from gridsentry.grid.model import GridModel

# Two powers that cancel count as one more.
LEAST_CLUSTER = 4
# Factors within this share are one wrong ratio or unit.
SAME_FACTOR = 0.03
# What one bus lacks is what another has over, if they differ by less than this share.
SAME_POWER = 0.1


def points_of(model: GridModel, element: str) -> list[int]:
    """The points of a bus, a device or a branch's ends. Star points are left out."""
    table, _, number = element.partition(".")
    if table == "bus":
        return np.flatnonzero(model.buses == int(number)).tolist()
    ends = model.branches.points[np.array(model.branches.elements) == element].ravel().tolist()
    ends += [device.point for device in model.devices if device.element == element]
    return [point for point in ends if point < len(model.buses)]


def symptoms(listed: Sequence[Mistake], frozen: Collection[str]) -> list[Mistake]:
    """The mistakes whose sizes are fitted, and which so can take up a fault of the model."""
    return [one for one in listed if one.problem in (SCALE, OFFSET, IMPEDANCE) and one.names[0] not in frozen]


def clusters(model: GridModel, blamed: Sequence[Mistake], errors: Mapping[str, float]) -> list[list[Mistake]]:
    """Groups at neighbouring buses, or at buses whose `errors`, the readings less the fit, cancel."""
    blamed = [one for one in blamed if not _has_own_cause(one, blamed)]
    if len(blamed) < LEAST_CLUSTER - 1:
        return []
    places = [points_of(model, element_of(one.names[0])) for one in blamed]
    ends = model.branches.points
    around = [{*own, *ends[np.isin(ends, own).any(axis=1)].ravel().tolist()} for own in places]
    linked = np.array([[not near.isdisjoint(own) for own in places] for near in around])
    names = [one.names[0] for one in blamed]
    over = np.array([errors[name] if name.startswith("bus.") and name.endswith(".p_mw") else np.nan for name in names])
    cancel = np.abs(over + over[:, None]) < SAME_POWER * np.abs(over)
    count, labels = connected_components(linked | cancel, directed=False)
    groups = [[blamed[number] for number in np.flatnonzero(labels == label)] for label in range(count)]
    cancelling = set(labels[cancel.any(axis=1)].tolist())
    return [
        group
        for label, group in enumerate(groups)
        if len(group) + (label in cancelling) >= LEAST_CLUSTER and _is_one_fault(group)
    ]


def misfit_at(cluster: Sequence[Mistake]) -> Mistake:
    return Mistake(WIRING, _elements(cluster), evidence=max(one.evidence for one in cluster))


def _is_one_fault(group: Sequence[Mistake]) -> bool:
    """Power that goes another way upsets P and Q alike, and at more than one element."""
    seen = {(element_of(one.names[0]), measure_of(one.names[0])) for one in group}
    has_both = any(measure == "p_mw" and (element, "q_mvar") in seen for element, measure in seen)
    return len(_elements(group)) > 1 and has_both


def _elements(cluster: Sequence[Mistake]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(element_of(one.names[0]) for one in cluster))


def _has_own_cause(one: Mistake, blamed: Sequence[Mistake]) -> bool:
    """A wrong unit, or a wrong ratio that an element's P and Q share."""
    if one.problem != SCALE or not one.estimate > 0:
        return False
    name = one.names[0]
    shared = [
        other.estimate
        for other in blamed
        if other.problem == SCALE
        and element_of(other.names[0]) == element_of(name)
        and measure_of(other.names[0]) != measure_of(name)
    ]
    return any(abs(factor / one.estimate - 1) < SAME_FACTOR for factor in (1e-6, 1e-3, 1e3, 1e6, *shared))
