"""Attacks: false data that fit some state of the grid, and false orders to a unit."""

import cmath
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gridsentry.base.arguments import as_list, real_number, whole_number
from gridsentry.base.arrays import Integers
from gridsentry.base.errors import InputError
from gridsentry.channels import TOGETHER_SEPARATOR, element_of, measure_of, select_channels
from gridsentry.simulation.delivery import Delivery
from gridsentry.simulation.effects import Effect, ExtraPower, MeterReplay, Pretence, SetPointShift, VoltageShift
from gridsentry.simulation.elements import find_bus, find_unit, load_powers_mw
from gridsentry.simulation.events.event import Choices, Event, nonzero, ramp
from gridsentry.simulation.places import Places
from gridsentry.simulation.set_points import SetPoints
from gridsentry.simulation.tables import Grid, Label, locate

# A shift must leave a magnitude that can be one.
MAX_DELTA_VM_PU = 0.5
# A campaign's attack moves no more than this share of a bus's load, since more would stand out.
MAX_MOVED_SHARE = 0.5
# A replay of more elements than this has none in the truth, since a monitor could hardly miss them.
MAX_NAMED_ELEMENTS = 10


class RampingAttack(Event):
    """It reaches its size in `ramp_steps` equal steps."""

    ramp_steps = 1

    def settling_steps(self) -> int:
        return self.ramp_steps if self.ramp_steps > 1 else 0


class StealthAttack(RampingAttack):
    """Adds h(x + c) - h(x) to the meters, where c shifts the voltage of a bus or of `buses`. No residual moves.

    With `buses`, a size is one number for all, or one for each.
    """

    kind = "stealth_attack"
    # Attacks saved in format 1 lack this.
    buses: Sequence[Label] = ()

    def __init__(
        self,
        net: Grid,
        bus: Label | None = None,
        delta_va_degree: float | list[float] = 0.0,
        delta_vm_pu: float | list[float] = 0.0,
        *,
        bus_name: str | int | None = None,
        buses: list[Label] | None = None,
        ramp_steps: int = 1,
        start: int,
        stop: int | None = None,
    ) -> None:
        if buses is None:
            self.bus = find_bus(net, bus, bus_name)
        elif bus is None and bus_name is None:
            self.buses = _find_buses(net, buses, 1)
        else:
            raise InputError("Give either `buses`, or one `bus` or `bus_name`.")
        struck = self.buses or [self.bus]
        self.delta_va_degree = _sizes("delta_va_degree", delta_va_degree, len(struck))
        self.delta_vm_pu = _sizes("delta_vm_pu", delta_vm_pu, len(struck))
        nonzero(delta_va_degree=_largest(self.delta_va_degree), delta_vm_pu=_largest(self.delta_vm_pu))
        real_number("delta_vm_pu", _largest(self.delta_vm_pu), minimum=-MAX_DELTA_VM_PU, maximum=MAX_DELTA_VM_PU)
        if whole_number("ramp_steps", ramp_steps, minimum=1) > 1:
            self.ramp_steps = int(ramp_steps)
        super().__init__(net, _joined(struck), start, stop)

    def effects(self, elapsed: Integers) -> list[Effect]:
        share = ramp(elapsed, self.ramp_steps)
        return [
            Pretence(VoltageShift(f"bus.{bus}", va_degree * share, vm_pu * share))
            for bus, va_degree, vm_pu in np.broadcast(self.buses or [self.bus], self.delta_va_degree, self.delta_vm_pu)
            if va_degree or vm_pu
        ]

    def check_meters(self, meters: Sequence[str]) -> None:
        shown = {"p_mw", "q_mvar", "i_ka"}
        shown |= {name for name in ("va_degree", "vm_pu") if _largest(getattr(self, f"delta_{name}"))}
        if shown.isdisjoint(map(measure_of, meters)):
            raise unseen_attack(self.element)

    def truth(self) -> dict[str, Any] | None:
        row, angle = super().truth(), _largest(self.delta_va_degree)
        return row and row | {"size": angle or _largest(self.delta_vm_pu), "unit": "degree" if angle else "pu"}

    @classmethod
    def choices(cls, places: Places, template: Mapping[str, Any]) -> Choices:
        if "buses" not in template:
            return "bus", places.buses
        return "buses", places.groups(places.buses, places.buses, whole_number("buses", template["buses"], minimum=1))


class LoadRedistribution(RampingAttack):
    """The meters show the power flow with some demand at other buses, and the total unchanged.

    One number is taken from the first of `buses`, and shared equally by the others. A list has each bus's false
    change, and adds up to 0. Unlike under a shifted voltage, buses without load and units keep their active power.
    """

    kind = "load_redistribution"
    diagnosis = "stealth_attack"

    def __init__(
        self,
        net: Grid,
        buses: list[Label],
        delta_p_mw: float | list[float],
        *,
        ramp_steps: int = 1,
        start: int,
        stop: int | None = None,
    ) -> None:
        self.buses = _find_buses(net, buses, 2)
        demands = _demands_mw(net)
        if unloaded := [bus for bus in self.buses if bus not in demands]:
            raise InputError(f"bus.{unloaded[0]} has no load, so false demand there would stand out. Choose another.")
        sizes, others = _sizes("delta_p_mw", delta_p_mw, len(self.buses)), len(self.buses) - 1
        self.delta_p_mw = sizes if isinstance(sizes, list) else [-sizes, *[sizes / others] * others]
        (largest,) = nonzero(delta_p_mw=_largest(self.delta_p_mw))
        if abs(sum(self.delta_p_mw)) > 1e-6 * abs(largest):
            raise InputError(f"`delta_p_mw` adds up to {sum(self.delta_p_mw):g}. A redistribution adds up to 0.")
        self.ramp_steps = whole_number("ramp_steps", ramp_steps, minimum=1)
        super().__init__(net, _joined(self.buses), start, stop)

    def effects(self, elapsed: Integers) -> list[Effect]:
        moves = zip(self.buses, self.delta_p_mw, strict=True)
        return [Pretence(ExtraPower(f"bus.{bus}", p_mw * ramp(elapsed, self.ramp_steps))) for bus, p_mw in moves]

    def truth(self) -> dict[str, Any] | None:
        row = super().truth()
        return row and row | {"size": sum(map(abs, self.delta_p_mw)) / 2, "unit": "MW"}

    @classmethod
    def choices(cls, places: Places, template: Mapping[str, Any]) -> Choices:
        demands, moved = _demands_mw(places.grid), abs(real_number("delta_p_mw", template.get("delta_p_mw")))
        large = [bus for bus in places.loaded_buses if MAX_MOVED_SHARE * demands[bus] >= moved]
        return "buses", places.groups(large, large, whole_number("buses", template.get("buses", 2), minimum=2))


class ReplayAttack(Event):
    """The meters repeat their readings of `lag_steps` earlier, noise included, and then that recording again.

    `channels` are names and patterns; by default, all meters.
    """

    kind = "replay_attack"
    diagnosis = "bad_data"
    size = ("lag_steps", "steps")
    _struck: str | None = None

    def __init__(
        self, net: Grid, lag_steps: int, channels: str | list[str] = "*", *, start: int, stop: int | None = None
    ) -> None:
        self.lag_steps, self.channels = whole_number("lag_steps", lag_steps, minimum=1), as_list(channels)
        if self.lag_steps > whole_number("start", start):
            raise InputError(f"`lag_steps` ({lag_steps}) reaches back before step 0. It can be {start} at most.")
        super().__init__(net, None, start, stop)

    def effects(self, elapsed: Integers) -> list[Effect]:
        return [MeterReplay(tuple(self.channels), self.lag_steps)]

    def check_meters(self, meters: Sequence[str]) -> None:
        chosen = select_channels(self.channels, meters, "meter")
        struck = list(dict.fromkeys(map(element_of, chosen))) if len(chosen) > 1 else chosen
        is_local = len(struck) <= MAX_NAMED_ELEMENTS and len(chosen) < len(meters)
        self._struck = TOGETHER_SEPARATOR.join(struck) if is_local else None

    def truth(self) -> dict[str, Any] | None:
        row = super().truth()
        return row and row | {"element": self._struck}


class FalseSetPoint(RampingAttack):
    """A unit obeys a false order. Its meters show that, and its set points what the operator really sent."""

    kind = "false_set_point"
    # By how much the whole order moves the unit's output, if a limit or an inverter keeps that from following it.
    _delivered: complex | None = None

    def __init__(
        self,
        net: Grid,
        gen: Label | None = None,
        sgen: Label | None = None,
        *,
        delta_p_mw: float = 0.0,
        delta_q_mvar: float = 0.0,
        delta_vm_pu: float = 0.0,
        ramp_steps: int = 1,
        start: int,
        stop: int | None = None,
    ) -> None:
        table, unit = find_unit(net, gen, sgen)
        sizes = nonzero(delta_p_mw=delta_p_mw, delta_q_mvar=delta_q_mvar, delta_vm_pu=delta_vm_pu)
        self.delta_p_mw, self.delta_q_mvar, self.delta_vm_pu = sizes
        real_number("delta_vm_pu", delta_vm_pu, minimum=-MAX_DELTA_VM_PU, maximum=MAX_DELTA_VM_PU)
        if table == "gen" and delta_q_mvar:
            raise InputError(f"gen.{unit} holds a voltage, and is told no reactive power. Give `delta_vm_pu`.")
        if table == "sgen" and delta_vm_pu:
            raise InputError(f"sgen.{unit} holds no voltage. Give `delta_q_mvar`.")
        if table == "gen" and delta_p_mw and net["gen"].at[unit, "slack"]:
            raise InputError(f"gen.{unit} is a slack, whose output the grid decides. Choose another.")
        self.ramp_steps = whole_number("ramp_steps", ramp_steps, minimum=1)
        super().__init__(net, f"{table}.{unit}", start, stop)

    def effects(self, elapsed: Integers) -> list[Effect]:
        share = ramp(elapsed, self.ramp_steps)
        return [SetPointShift(str(self.element), quantity, shift * share) for quantity, shift, _ in self._shifts()]

    def measure(self, set_points: SetPoints, delivery: Delivery) -> None:
        unit, order = locate(set_points.grid, str(self.element)), complex(self.delta_p_mw, self.delta_q_mvar)
        (moved,) = delivery(set_points, *unit, order) - delivery(set_points, *unit, 0)
        self._delivered = None if cmath.isclose(moved, order, rel_tol=1e-6) else complex(moved)

    def truth(self) -> dict[str, Any] | None:
        row, (_, size, unit) = super().truth(), self._shifts()[0]
        if (moved := self._delivered) == 0 and self.delta_vm_pu:
            size, unit = self.delta_vm_pu, "pu"
        elif moved is not None:
            is_active = moved.real and (self.delta_p_mw or not moved.imag)
            size, unit = (moved.real, "MW") if is_active else (moved.imag, "Mvar")
        return row and row | {"size": size, "unit": unit}

    def _shifts(self) -> list[tuple[str, float, str]]:
        units = {"p_mw": "MW", "q_mvar": "Mvar", "vm_pu": "pu"}
        return [(name, shift, unit) for name, unit in units.items() if (shift := getattr(self, f"delta_{name}"))]


def unseen_attack(element: str | None) -> InputError:
    return InputError(
        f"An attack on {element} would change no meter. Shift a quantity that the meters depend on, "
        "or use the `scada` meters."
    )


def _find_buses(grid: Grid, buses: Any, fewest: int) -> list[Label]:
    found = [find_bus(grid, bus, None) for bus in np.atleast_1d(np.array(buses, object))]
    if len(found) < fewest or len(set(found)) < len(found):
        raise InputError(f"`buses` must be a list of at least {fewest} different buses, not {buses!r}.")
    return found


def _sizes(name: str, given: Any, count: int) -> float | list[float]:
    if not isinstance(given, list | tuple | np.ndarray):
        return real_number(name, given)
    if len(given) != count:
        raise InputError(f"`{name}` has {len(given)} values, but `buses` has {count}. Give one for each, or a number.")
    return [real_number(name, one) for one in given]


def _largest(sizes: float | list[float]) -> float:
    return max(sizes, key=abs) if isinstance(sizes, list) else sizes


def _joined(buses: Sequence[Label]) -> str:
    return TOGETHER_SEPARATOR.join(f"bus.{bus}" for bus in buses)


def _demands_mw(grid: Grid) -> pd.Series:
    """The active power of the loads in service, by bus."""
    loads = pd.concat([grid[table][["bus", "in_service"]].astype(object) for table in ("load", "asymmetric_load")])
    on = loads["in_service"].to_numpy(bool)
    return load_powers_mw(grid)[on].groupby(loads["bus"].to_numpy()[on]).sum()
