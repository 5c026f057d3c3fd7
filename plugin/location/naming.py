"""From the odds of all hypotheses to a finding: its kind, its group of elements, its phase and its size."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, softmax

from gridsentry.base.arrays import Floats
from gridsentry.channels import GROUP_SEPARATOR, TOGETHER_SEPARATOR, unit_of
from gridsentry.diagnosis.findings import FIRST_NAMES, GENERATOR_TRIP, LEAST_ODDS, UNFORESEEN, UNKNOWN
from gridsentry.location.hypotheses import METER, Fit, Hypotheses
from gridsentry.location.places import PlaceNames
from gridsentry.location.signatures import FAULT, HEAT, LOAD, REACTIVE, TRIP, UNIT
from gridsentry.location.terminals import Terminals
from gridsentry.protocol import Finding
from gridsentry.simulation.effects import PHASES

DIAGNOSES = {
    LOAD: "load_change",
    REACTIVE: "load_change",
    FAULT: "line_fault",
    HEAT: "line_overheating",
    TRIP: "line_trip",
    UNIT: GENERATOR_TRIP,
    METER: "bad_data",
}
# Elements fit alike if each is this likely beside the likeliest.
ALIKE = 0.5
# The place in words covers the likeliest elements, up to this probability.
DESCRIBED = 0.9
# A fault's position is given if its deviation is under this share of the line.
VAGUE_POSITION = 0.25


def finding_of(
    hypotheses: Hypotheses, fit: Fit, terminals: Terminals, place_names: PlaceNames, level: float
) -> Finding:
    """The first element is of the likeliest kind. Of those that fit alike, it lies most in the middle.

    The signatures are those at this `level` of the nominal powers.
    """
    chances = softmax(fit.odds)
    likely = np.argsort(-chances, kind="stable")[: np.count_nonzero(chances > LEAST_ODDS**2 * chances.max())]
    diagnoses = np.array([DIAGNOSES[kind] for kind in hypotheses.kinds[likely]])
    elements = np.array([hypotheses.elements[one] for one in likely])
    diagnosis = _ranked(diagnoses, chances[likely])[0][0]
    of_kind = diagnoses == diagnosis
    names, shares = _ranked(elements, chances[likely])
    rivals, odds = _ranked(elements[of_kind], chances[likely][of_kind])
    first = place_names.most_central(rivals[: np.count_nonzero(odds >= ALIKE * odds[0])], names, shares)
    group, described = (
        list(dict.fromkeys([first, *names[:count]]))
        for count in (
            np.count_nonzero(shares > LEAST_ODDS * shares[0]),
            1 + np.searchsorted(shares.cumsum(), DESCRIBED),
        )
    )
    own = likely[of_kind & (elements == first)]
    phases = _ranked(hypotheses.phases[own], chances[own])[0][0]
    best = int(own[hypotheses.phases[own] == phases][0])
    right = chances[likely][of_kind & np.isin(elements, group[:FIRST_NAMES])].sum() * (1 - UNFORESEEN[0])
    right = min(right, _told_apart(hypotheses, fit, diagnosis))
    # The loss of a transformer has no diagnosis.
    is_known = hypotheses.kinds[best] != TRIP or first.startswith("line.")
    is_placed = hypotheses.kinds[best] == FAULT and fit.shape_sigmas[best] < VAGUE_POSITION
    size, unit = _size(hypotheses, fit, best, level)
    return Finding(
        element=GROUP_SEPARATOR.join(group),
        diagnosis=diagnosis if is_known else UNKNOWN,
        position=float(fit.shapes[best] + 1 / 2) if is_placed else None,
        position_sigma=float(fit.shape_sigmas[best]) if is_placed else None,
        size=size,
        unit=unit,
        phase=None if hypotheses.outline.is_balanced else phases or _all_phases(hypotheses, best, terminals),
        probability=float(right) if is_known else None,
        place=place_names.describe(described[: 1 if diagnosis == DIAGNOSES[METER] else None]),
    )


def together(first: Finding, second: Finding) -> Finding | None:
    """Of two events in one step: the first's finding, which names the likeliest element of each, and then the rest."""
    ones, others = ((found.element or "").split(GROUP_SEPARATOR) for found in (first, second))
    if not set(ones).isdisjoint(others):
        # One event between the two places would look the same.
        return None
    element = GROUP_SEPARATOR.join([ones[0] + TOGETHER_SEPARATOR + others[0], *ones[1:], *others[1:]])
    return replace(first, element=element, place="; and ".join(filter(None, [first.place, second.place])) or None)


def _told_apart(hypotheses: Hypotheses, fit: Fit, diagnosis: str) -> float:
    """The chance that the meters alone give a fault against a load step, or that against a fault.

    Which of the two is commoner at some size is a guess. It may choose the name, but must not make that seem sure.
    """
    fault, load = (fit.explained[(hypotheses.kinds == kind) & (fit.sizes > 0)].max(initial=0) for kind in (FAULT, LOAD))
    own = fit.explained[np.isin(hypotheses.kinds, (LOAD, REACTIVE))].max(initial=0)
    lead = {DIAGNOSES[FAULT]: fault - load, DIAGNOSES[LOAD]: own - fault}.get(diagnosis, np.inf)
    return float(expit(lead / 2 / fit.scale))


def _size(hypotheses: Hypotheses, fit: Fit, which: int, level: float) -> tuple[float | None, str | None]:
    """As the event of its kind is given. A line's trip has none, and its resistance's depends on the loads."""
    kind, size, outline = hypotheses.kinds[which], float(fit.sizes[which]), hypotheses.outline
    if kind == UNIT:
        unit = outline.units[hypotheses.places[which]]
        share = level * (1 + fit.shapes[which]) if outline.holds_voltage(unit.element) else 1
        return -float(size * share * unit.power.real.sum()), "MW"
    if kind == METER:
        return size or None, unit_of(hypotheses.elements[which]) or None
    return (None, None) if kind in (TRIP, HEAT) else (size, "Mvar" if kind == REACTIVE else "MW")


def _all_phases(hypotheses: Hypotheses, which: int, terminals: Terminals) -> str:
    outline, kind, place = hypotheses.outline, hypotheses.kinds[which], hypotheses.places[which]
    tables = {METER: terminals.phases, FAULT: outline.branch_phases, TRIP: outline.branch_phases}
    own = outline.units[place].power != 0 if kind == UNIT else tables.get(kind, outline.bus_phases)[place]
    return "".join(phase for phase, is_there in zip(PHASES, own, strict=True) if is_there)


def _ranked(names: np.ndarray, chances: Floats) -> tuple[list[str], Floats]:
    """Each name once, the likeliest first, with the sum of its chances."""
    distinct, first, places = np.unique(names, return_index=True, return_inverse=True)
    sums = 1.0 * np.bincount(places, chances)
    order = np.lexsort((first, -sums))
    return distinct[order].tolist(), sums[order]
