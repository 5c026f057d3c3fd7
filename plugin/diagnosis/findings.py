"""From a fitted change to a finding: a diagnosis, the elements that it may be at, and a fault's position."""

from collections.abc import Iterable

import numpy as np

from gridsentry.channels import GROUP_SEPARATOR
from gridsentry.diagnosis.changes import BRANCH_KINDS, Change, Kind
from gridsentry.diagnosis.grid_filter import GridFilter
from gridsentry.diagnosis.records import Step
from gridsentry.diagnosis.stories import Stories
from gridsentry.diagnosis.units import tripped_units
from gridsentry.grid.equations import Place
from gridsentry.protocol import Finding

UNKNOWN = "unknown"
DIAGNOSES = {
    Kind.INJECTION: "load_change",
    Kind.ATTACK: "stealth_attack",
    Kind.FAULT: "line_fault",
    Kind.METER: "bad_data",
    Kind.TRIP: "line_trip",
    Kind.HEAT: "line_overheating",
}
# Two changes whose patterns differ by less than this χ² are mistaken for each other over 2% of the time.
APART = 16.0
# A change of another kind joins the group only if it mimics this share of the pattern.
ALIKE = 0.95
# A rival story within this χ² of the best cannot be ruled out.
CLOSE = 6.0


def finding(stories: Stories, change: Change, rivals: Iterable[tuple[Kind, int]] = ()) -> Finding:
    """Describe one of the best story's changes. `rivals` are others that its case may be."""
    grid, story = stories.grid, stories.best
    if change.kind == Kind.UNEXPLAINED:
        return _unexplained(grid, change)
    own = (change.kind, change.number)
    members = list(dict.fromkeys([own, *rivals, *_look_alikes(grid, story.steps[-1], change)]))
    elements = [name for member in members for name in _names(grid, *member)]
    diagnosis = DIAGNOSES.get(change.kind, UNKNOWN)
    if change.kind in (Kind.INJECTION, Kind.UNIT):
        units = tripped_units(grid, story.belief, change) if not change.moving and len(members) < 3 else []
        if units:
            diagnosis, elements = "generator_trip", units
        elif grid.network.slack[change.number]:
            diagnosis = UNKNOWN
    elif change.kind == Kind.TRIP and not elements[0].startswith("line."):
        diagnosis = UNKNOWN
    position = sigma = None
    if change.kind == Kind.FAULT and change.covariance is not None:
        position, sigma = float(np.clip(change.values[1], 0, 1)), float(np.sqrt(change.covariance[1, 1]))
    element = GROUP_SEPARATOR.join(dict.fromkeys(elements)) or None
    return Finding(element, diagnosis, position, sigma, _channels(grid, *own))


def close_rivals(stories: Stories, change: Change) -> list[tuple[Kind, int]]:
    """The changes of the same case and kind in stories that are nearly as good as the best."""
    return [
        (rival.kind, rival.number)
        for story in stories.contenders[1:]
        for rival in story.belief.changes
        if story.cost < stories.best.cost + CLOSE and (rival.case, rival.kind) == (change.case, change.kind)
    ]


def _look_alikes(grid: GridFilter, step: Step, change: Change) -> list[tuple[Kind, int]]:
    """The changes whose signatures could pass for this one's effect, the most alike first."""
    changes = step.before.changes
    index = next((index for index, other in enumerate(changes) if other.case == change.case), None)
    if index is None or change.kind not in DIAGNOSES or change.kind == Kind.TRIP:
        return []
    first = sum(len(other.values) for other in changes[:index])
    sizes = change.values[: 1 if change.kind == Kind.FAULT else None]
    effect = step.fit.columns[:, first : first + len(sizes)] @ sizes
    signatures = grid.signatures
    energy = signatures.gain.weights @ (effect * signatures.unexplained(effect))
    if not energy > 0:
        return []
    mimicked = signatures.explained(signatures.evidence(effect)) / energy
    near = (1 - mimicked < APART / max(change.peak, 1)) & (
        (signatures.kinds == change.kind) & (mimicked > 0.5) | (mimicked > ALIKE) & (signatures.kinds != Kind.ATTACK)
    )
    found = np.flatnonzero(near)
    found = found[np.lexsort((-mimicked[found], signatures.kinds[found] != change.kind))]
    return [(Kind(signatures.kinds[each]), int(signatures.numbers[each])) for each in found]


def _names(grid: GridFilter, kind: Kind, number: int) -> list[str]:
    if kind == Kind.METER:
        return list(grid.meters.sources[number])
    if kind in BRANCH_KINDS:
        return [grid.network.model.branches.elements[number]]
    return grid.network.buses_at[number]


def _channels(grid: GridFilter, kind: Kind, number: int) -> tuple[str, ...]:
    """The meters on the element itself."""
    meters = slice(grid.meter_count)
    at_end, numbers = grid.equations.places[meters] == Place.END, grid.equations.numbers[meters]
    if kind == Kind.METER:
        return grid.meters.sources[number]
    rows = at_end & (numbers // 2 == number) if kind in BRANCH_KINDS else ~at_end & (numbers == number)
    return tuple(name for row in np.flatnonzero(rows) for name in grid.meters.sources[row])


def _unexplained(grid: GridFilter, change: Change) -> Finding:
    """Blame the strongest signature, and the meters that had to be left out."""
    strongest = Kind(grid.signatures.kinds[change.number]), int(grid.signatures.numbers[change.number])
    channels = tuple(name for row in change.rows if row < grid.meter_count for name in grid.meters.sources[row])
    element = GROUP_SEPARATOR.join(_names(grid, *strongest)) or None
    return Finding(element, UNKNOWN, channels=channels or _channels(grid, *strongest))
