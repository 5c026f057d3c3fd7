"""Meters that lie, freeze, fall silent or keep the wrong time. The grid itself is untouched."""

import math
from collections.abc import Mapping, Sequence
from fnmatch import filter as matching
from glob import escape
from typing import Any

from gridsentry.base.arrays import Integers
from gridsentry.base.errors import InputError, unknown
from gridsentry.channels import unit_of
from gridsentry.simulation.effects import Effect, MeterFreeze, MeterOffset
from gridsentry.simulation.elements import find_bus
from gridsentry.simulation.events.event import Choices, Event, nonzero
from gridsentry.simulation.phases import BRANCH_SIDES, METERED_BRANCHES
from gridsentry.simulation.places import Places
from gridsentry.simulation.tables import Grid, Label

# The tables whose elements have an angle of their own, and the ends at which they have it.
_ANGLE_ENDS = {table: BRANCH_SIDES[table] for table in METERED_BRANCHES} | {"gen": ("",)}


class ChannelEvent(Event):
    diagnosis = "bad_data"

    def __init__(self, net: Grid, channel: str, *, start: int, stop: int | None = None) -> None:
        self.channel = str(channel)
        super().__init__(net, self.channel, start, stop)

    def check_meters(self, meters: Sequence[str]) -> None:
        if self.channel not in meters:
            raise unknown("meter", self.channel, meters)

    def truth(self) -> dict[str, Any] | None:
        row = super().truth()
        return row | {"unit": f"{unit_of(self.channel)} {row['unit']}".strip()} if row and self.size else row


class MeterBias(ChannelEvent):
    """A meter reads too high by `offset`, in its own unit."""

    kind = "meter_bias"
    size = ("offset", "")

    def __init__(self, net: Grid, channel: str, offset: float, *, start: int, stop: int | None = None) -> None:
        (self.offset,) = nonzero(offset=offset)
        super().__init__(net, channel, start=start, stop=stop)

    def effects(self, elapsed: Integers) -> list[Effect]:
        return [MeterOffset((self.channel,), self.offset)]


class MeterDrift(ChannelEvent):
    """A meter's error grows by `per_step` in each step, the first at `start`."""

    kind = "meter_drift"
    size = ("per_step", "per step")

    def __init__(self, net: Grid, channel: str, per_step: float, *, start: int, stop: int | None = None) -> None:
        (self.per_step,) = nonzero(per_step=per_step)
        super().__init__(net, channel, start=start, stop=stop)

    def effects(self, elapsed: Integers) -> list[Effect]:
        return [MeterOffset((self.channel,), self.per_step * (elapsed + 1))]

    def settling_steps(self) -> None:
        return None


class MeterStuck(ChannelEvent):
    """A meter repeats its last reading from before `start`, noise included."""

    kind = "meter_stuck"

    def effects(self, elapsed: Integers) -> list[Effect]:
        return [MeterFreeze((self.channel,))]


class MeterDropout(ChannelEvent):
    """A meter's readings are missing."""

    kind = "meter_dropout"

    def effects(self, elapsed: Integers) -> list[Effect]:
        return [MeterOffset((self.channel,), math.nan)]


class ClockShift(Event):
    """The PMUs at a bus take their samples `offset_us` microseconds late, as under GPS spoofing.

    All angles that are metered there read too high by what the grid turns in that time. Magnitudes and powers stay.
    """

    kind = "clock_shift"
    diagnosis = "bad_data"
    size = ("offset_us", "µs")

    def __init__(
        self,
        net: Grid,
        bus: Label | None = None,
        offset_us: float = 0.0,
        *,
        bus_name: str | int | None = None,
        start: int,
        stop: int | None = None,
    ) -> None:
        self.bus = find_bus(net, bus, bus_name)
        (self.offset_us,) = nonzero(offset_us=offset_us)
        self.offset_degree = math.remainder(360e-6 * self.offset_us * net["f_hz"], 360)
        if abs(self.offset_degree) < 1e-9:
            raise InputError(f"An `offset_us` of {offset_us:g} is whole cycles, and would change no angle.")
        self.angles = [f"bus.{escape(str(self.bus))}.va_*degree"] + [
            f"{table}.{escape(str(label))}.va_*{end}*degree"
            for table, ends in _ANGLE_ENDS.items()
            for end in ends
            for label in net[table].index[net[table][f"{end}_bus".lstrip("_")] == self.bus]
        ]
        super().__init__(net, f"bus.{self.bus}", start, stop)

    def effects(self, elapsed: Integers) -> list[Effect]:
        return [MeterOffset(tuple(self.angles), self.offset_degree)]

    def check_meters(self, meters: Sequence[str]) -> None:
        if not any(matching(meters, pattern) for pattern in self.angles):
            raise InputError(f"No angle is metered at bus.{self.bus}, so its clock is not read. Use the `pmu` meters.")

    @classmethod
    def choices(cls, places: Places, template: Mapping[str, Any]) -> Choices:
        metered = {name.split(".")[1] for name in matching(places.meters(), "bus.*.va_*degree")}
        return "bus", [bus for bus in places.buses if str(bus) in metered]
