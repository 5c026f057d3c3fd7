"""From a hypothesis to findings: a diagnosis, the elements that it may be at, its size, and how likely it is."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit

from gridsentry.base.arrays import Floats
from gridsentry.channels import GROUP_SEPARATOR, TOGETHER_SEPARATOR, element_of, unit_of
from gridsentry.diagnosis.changes import BRANCH_KINDS, Change, Kind, fault_position
from gridsentry.diagnosis.contrast import Contrast
from gridsentry.diagnosis.layout import Layout
from gridsentry.diagnosis.least_squares import Fit
from gridsentry.diagnosis.search import Search
from gridsentry.diagnosis.units import trip_gains
from gridsentry.grid.equations import Place
from gridsentry.protocol import Finding

UNKNOWN, GENERATOR_TRIP = "unknown", "generator_trip"
DIAGNOSES = {
    Kind.INJECTION: "load_change",
    Kind.ATTACK: "stealth_attack",
    Kind.FAULT: "line_fault",
    Kind.METER: "bad_data",
    Kind.TRIP: "line_trip",
    Kind.HEAT: "line_overheating",
}
# Variances are themselves estimates, and errors are not quite normal. So differences of χ² count for this much less.
TEMPERING = 1.5
# An element is in the group if it is this likely beside the first. A finding is right if one of so many is.
LEAST_ODDS, FIRST_NAMES = 0.005, 3
# The chance that a change which none of the hypotheses describes is taken for one that does; for each of several.
UNFORESEEN = 0.01, 0.15
# A bus that an attack seems to shift by less than this share of its most only makes up for a wrong impedance.
FRINGE = 0.1

# The changes that one finding names.
Cause = tuple[Change, ...]


def causes_of(changes: Sequence[Change]) -> list[Cause]:
    """Each change is a cause of its own, but for the buses of one attack."""
    attack = tuple(change for change in changes if change.kind == Kind.ATTACK)
    return [(change,) for change in changes if change.kind != Kind.ATTACK] + [attack] * bool(attack)


def finding(search: Search, cause: Cause) -> Finding:
    layout, fit = search.layout, search.fit
    if len(cause) > 1:
        shifts = [np.abs(fit.sizes[member]).max() for member in cause]
        cause = tuple(member for member, shift in zip(cause, shifts, strict=True) if shift >= FRINGE * max(shifts))
    change = cause[0]
    diagnosis, chances = _diagnosis(layout, change), _chances(search, cause)
    members = [each for each, chance in chances.items() if each and chance > LEAST_ODDS * max(chances.values())]
    names = list(dict.fromkeys(name for member in (change, *members) for name in _names(layout, member)))
    if change.kind == Kind.TRIP and chances.get(None, 0) > LEAST_ODDS:
        names += search.silent_voltages
    right = sum(
        chances[member]
        for member in members
        if _diagnosis(layout, member) == diagnosis and not set(_names(layout, member)).isdisjoint(names[:FIRST_NAMES])
    )
    if gains := trip_gains(fit, change):
        share = expit(max(gains.values()) / 2 / TEMPERING)
        if share > 0.5:
            diagnosis = GENERATOR_TRIP
            names = [unit for unit in sorted(gains, key=gains.__getitem__, reverse=True) if gains[unit] > 0]
            right = sum(
                chances[member]
                for member in members
                if member.number == change.number and member.rows[:1] == change.rows[:1]
            )
        right *= max(share, 1 - share)
    element = GROUP_SEPARATOR.join(names)
    if len(cause) > 1:
        element = TOGETHER_SEPARATOR.join(name for member in cause for name in _names(layout, member)[:1])
    causes = len({each.kind == Kind.TRIP or each for each, *_ in causes_of(search.abnormal)})
    right *= (1 - UNFORESEEN[0]) * (1 - UNFORESEEN[1]) ** (causes - 1)
    channels = tuple(name for member in cause for name in _channels(layout, member))
    position, sigma = position_of(fit, change) if change.kind == Kind.FAULT else (None, None)
    size, unit = size_of(layout, cause, np.concatenate([fit.sizes[member] for member in cause]), diagnosis)
    probability = None if diagnosis == UNKNOWN else float(right)
    return Finding(element or None, diagnosis, position, sigma, channels, size, unit, probability=probability)


def possible_outage(search: Search) -> Finding | None:
    """Where no change is likeliest: the branches whose trip would explain the silent voltages and fit all else."""
    if search.best:
        return None
    trips = {
        change: chance
        for change, chance in _chances(search, ()).items()
        if change and change.kind == Kind.TRIP and chance > LEAST_ODDS
    }
    names = GROUP_SEPARATOR.join(name for change in trips for name in _names(search.layout, change))
    return Finding(names, channels=search.silent_voltages, probability=float(sum(trips.values()))) if trips else None


def sharpened(found: Finding, search: Search, cause: Cause, lasting: Callable[[], Contrast]) -> Finding:
    """A fault's position from the `lasting` contrast with the baseline, where that is finer than the search's."""
    if found.position_sigma is None:
        return found
    fit = search.exact({change: search.fit.sizes.get(change, np.zeros(0)) for change in search.best}, lasting())
    position, sigma = position_of(fit, cause[0])
    is_finer = sigma < found.position_sigma and abs(position - (found.position or 0)) < 3 * found.position_sigma
    return replace(found, position=position, position_sigma=sigma) if is_finer else found


def unexplained(search: Search) -> Finding:
    """Blame the meters that moved most, and their elements."""
    layout, contrast = search.layout, search.contrast
    moves = (
        np.abs(contrast.readings[: layout.count] - contrast.reference.readings)
        / layout.estimator.sigmas[: layout.count]
    )
    channels = tuple(
        name for row in np.argsort(-np.nan_to_num(moves))[:FIRST_NAMES] for name in layout.meters.sources[row]
    )
    elements = dict.fromkeys(map(element_of, channels))
    return Finding(GROUP_SEPARATOR.join(elements), UNKNOWN, channels=channels)


def position_of(fit: Fit, fault: Change) -> tuple[float, float]:
    """Its share of the line's length, and the standard deviation of that."""
    part = fit.grid.parts[fault]
    near, far = sizes = fit.parameters[part]
    slopes = np.array([-far, near]) / (near + far) ** 2
    return fault_position(sizes), float(np.sqrt(abs(slopes @ fit.covariance[part, part] @ slopes)))


def size_of(layout: Layout, cause: Cause, sizes: Floats, diagnosis: str | None) -> tuple[float | None, str | None]:
    """In the unit and with the sign in which the event of its kind is given. A trip has none."""
    change, values, base_mva = cause[0], sizes.tolist(), layout.network.model.base_mva
    if change.kind == Kind.FAULT:
        return sum(values) * base_mva, "MW"
    if change.kind == Kind.HEAT:
        return 1 + values[0], "times the resistance"
    if change.kind == Kind.METER:
        per_unit = float(layout.meters.matrix.data[layout.meters.matrix.indptr[change.number]])
        return values[0] / per_unit, unit_of(layout.meters.sources[change.number][0]) or None
    if change.kind == Kind.ATTACK:
        angle, magnitude = (max(each, key=abs) for each in (values[::2], values[1::2]))
        return (float(np.degrees(angle)), "degree") if abs(angle) >= abs(magnitude) else (magnitude, "pu")
    if change.kind == Kind.VOLTAGE and diagnosis != GENERATOR_TRIP:
        return values[1], "pu"
    if change.kind in (Kind.INJECTION, Kind.VOLTAGE):
        # More load and less generation are positive.
        is_reactive = change.kind == Kind.INJECTION and abs(values[-1]) > 2 * abs(values[0])
        return (-values[1] * base_mva, "Mvar") if is_reactive else (-values[0] * base_mva, "MW")
    return None, None


def _chances(search: Search, cause: Cause) -> dict[Change | None, float]:
    """The posterior of each change that could stand in the cause's place, the likeliest first; None for no change."""
    chances: dict[Change | None, float] = defaultdict(float)
    for hypothesis, cost in search.costs.items():
        others = [change for change in sorted(hypothesis - search.best) if change.kind != Kind.REDISPATCH]
        own = cause[0] if not hypothesis.isdisjoint(cause) else next(iter(others), None)
        chances[own] += np.exp((search.costs[search.best] - cost) / 2 / TEMPERING)
    total = sum(chances.values())
    return {each: chances[each] / total for each in sorted(chances, key=chances.__getitem__, reverse=True)}


def _diagnosis(layout: Layout, change: Change) -> str:
    """There is none for the loss of a transformer, nor for a tie that has closed."""
    if change.kind == Kind.TRIP and change.number not in layout.network.lines:
        return UNKNOWN
    return DIAGNOSES.get(change.kind, UNKNOWN)


def _names(layout: Layout, change: Change) -> list[str]:
    if change.kind == Kind.METER:
        return list(layout.meters.sources[change.number])
    if change.kind in BRANCH_KINDS:
        return [layout.network.model.branches.elements[change.number]]
    return layout.network.buses_at[change.number]


def _channels(layout: Layout, change: Change) -> tuple[str, ...]:
    """The meters on the element itself."""
    if change.kind == Kind.METER:
        return layout.meters.sources[change.number]
    at_end, numbers = layout.equations.places[: layout.count] == Place.END, layout.equations.numbers[: layout.count]
    rows = (
        at_end & (numbers // 2 == change.number)
        if change.kind in BRANCH_KINDS
        else ~at_end & (numbers == change.number)
    )
    return tuple(name for row in np.flatnonzero(rows) for name in layout.meters.sources[row])
