"""A grid model with other impedances or line ends, or with its switches and taps set otherwise."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gridsentry.base.arrays import Complexes, Flags, Floats
from gridsentry.grid.model import GridModel

# A branch's resistance, reactance and charging.
CONSTANTS = 3


def series_parts(admittances: Complexes, is_line: Flags) -> tuple[Complexes, Complexes]:
    """Each branch's matrix without its shunt admittance, and its series impedance. Both are zero if it is open."""
    across, back = admittances[:, 0, 1], admittances[:, 1, 0]
    # A transformer's magnetising current is so small that either side may carry it.
    second = np.where(is_line, -across, admittances[:, 1, 1])
    impedances = np.divide(1, second, out=np.zeros_like(second), where=across != 0)
    parts = np.column_stack([across * back * impedances, across, back, second * (across != 0)])
    return parts.reshape(-1, 2, 2), impedances


def scaled(admittances: Complexes, is_line: Flags, factors: Floats) -> Complexes:
    """`factors` has a row each for the branches' resistances, their reactances and, if given, the lines' charging."""
    parts, old = series_parts(admittances, is_line)
    new = old.real * factors[0] + 1j * old.imag * factors[1]
    series = parts * np.divide(old - new, new, out=np.zeros_like(old), where=old != 0)[:, None, None]
    charging = (factors[2:].prod(axis=0) - 1) * is_line
    return admittances + series + (admittances - parts) * charging[:, None, None]


def with_impedances(model: GridModel, factors: Floats) -> GridModel:
    if (factors == 1).all():
        return model
    return _with_admittances(model, scaled(model.branches.admittances, model.is_line, factors))


def with_line_end(model: GridModel, branch: int, side: int, bus: int) -> GridModel:
    points = model.branches.points.copy()
    points[branch, side] = model.buses.tolist().index(bus)
    return replace(model, branches=model.branches._replace(points=points))


def tap_position(model: GridModel, channel: str) -> float:
    """The position at which the model has this changer."""
    changer = model.tap_changers[channel]
    misses = np.abs(changer.admittances - model.branches.admittances[changer.branches])
    return float(changer.positions[misses.sum(axis=(1, 2, 3)).argmin()])


def with_statuses(model: GridModel, statuses: Mapping[str, float]) -> GridModel:
    if not statuses:
        return model
    for channel in sorted(statuses.keys() & model.tap_changers.keys()):
        changer, admittances = model.tap_changers[channel], model.branches.admittances.copy()
        admittances[changer.branches] = changer.admittances[np.abs(changer.positions - statuses[channel]).argmin()]
        moved = _with_admittances(model, admittances)
        model = replace(moved, tap_changers={**moved.tap_changers, channel: changer})
    branches = model.branches
    flags = zip(branches.elements, branches.in_service, strict=True)
    return replace(
        model,
        branches=branches._replace(
            in_service=np.array([statuses.get(f"{name}.in_service", on) for name, on in flags], bool)
        ),
        switches=tuple(
            switch._replace(closed=bool(statuses.get(f"{switch.element}.closed", switch.closed)))
            for switch in model.switches
        ),
        devices=tuple(
            device._replace(in_service=bool(statuses.get(f"{device.element}.in_service", device.in_service)))
            for device in model.devices
        ),
    )


def _with_admittances(model: GridModel, admittances: Complexes) -> GridModel:
    """The tables of the tap changers follow their branches."""
    old = model.branches.admittances
    changers = {
        channel: changer._replace(
            admittances=changer.admittances * (admittances[changer.branches] / old[changer.branches])
        )
        for channel, changer in model.tap_changers.items()
    }
    return replace(model, branches=model.branches._replace(admittances=admittances), tap_changers=changers)
