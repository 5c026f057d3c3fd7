"""Extra demand at a bus: a step, a ramp or an oscillation."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gridsentry.base.arguments import real_number, whole_number
from gridsentry.base.arrays import Floats, Integers
from gridsentry.simulation.effects import Effect, ExtraPower
from gridsentry.simulation.elements import find_bus
from gridsentry.simulation.events.event import Choices, Event, nonzero, ramp
from gridsentry.simulation.places import Places
from gridsentry.simulation.tables import Grid, Label


class LoadEvent(Event):
    diagnosis = "load_change"

    def __init__(
        self, net: Grid, bus: Label | None, bus_name: str | int | None, start: int, stop: int | None, phases: str | None
    ) -> None:
        self.bus = find_bus(net, bus, bus_name)
        super().__init__(net, f"bus.{self.bus}", start, stop, phases)

    def power(self, elapsed: Integers) -> Any:
        """The extra demand, as MW + j Mvar."""
        raise NotImplementedError

    def effects(self, elapsed: Integers) -> list[Effect]:
        return [ExtraPower(f"bus.{self.bus}", self.power(elapsed), self.phases)]

    @classmethod
    def choices(cls, places: Places, template: Mapping[str, Any]) -> Choices:
        return "bus", places.loaded_buses


class LoadStep(LoadEvent):
    """A sudden change of demand."""

    kind = "load_step"
    size = ("delta_p_mw", "MW")

    def __init__(
        self,
        net: Grid,
        bus: Label | None = None,
        delta_p_mw: float = 0.0,
        delta_q_mvar: float = 0.0,
        *,
        start: int,
        stop: int | None = None,
        bus_name: str | int | None = None,
        phases: str | None = None,
    ) -> None:
        self.delta_p_mw, self.delta_q_mvar = nonzero(delta_p_mw=delta_p_mw, delta_q_mvar=delta_q_mvar)
        super().__init__(net, bus, bus_name, start, stop, phases)

    def power(self, elapsed: Integers) -> complex:
        return complex(self.delta_p_mw, self.delta_q_mvar)

    def truth(self) -> dict[str, Any] | None:
        row = super().truth()
        return row | {"size": self.delta_q_mvar, "unit": "Mvar"} if row and not self.delta_p_mw else row


class LoadRamp(LoadEvent):
    """Demand that rises by an equal share in each of `ramp_steps` steps, the first at `start`, and then stays."""

    kind = "load_ramp"
    size = ("delta_p_mw", "MW")

    def __init__(
        self,
        net: Grid,
        bus: Label | None = None,
        *,
        delta_p_mw: float,
        ramp_steps: int,
        start: int,
        stop: int | None = None,
        bus_name: str | int | None = None,
        phases: str | None = None,
    ) -> None:
        (self.delta_p_mw,) = nonzero(delta_p_mw=delta_p_mw)
        self.ramp_steps = whole_number("ramp_steps", ramp_steps, minimum=1)
        super().__init__(net, bus, bus_name, start, stop, phases)

    def power(self, elapsed: Integers) -> Floats:
        return self.delta_p_mw * ramp(elapsed, self.ramp_steps)

    def settling_steps(self) -> int:
        return self.ramp_steps


class LoadOscillation(LoadEvent):
    """Demand that swings as a sine, from zero at `start`."""

    kind = "load_oscillation"
    size = ("amplitude_mw", "MW")

    def __init__(
        self,
        net: Grid,
        bus: Label | None = None,
        *,
        amplitude_mw: float,
        period_steps: float,
        start: int,
        stop: int | None = None,
        bus_name: str | int | None = None,
        phases: str | None = None,
    ) -> None:
        (self.amplitude_mw,) = nonzero(amplitude_mw=amplitude_mw)
        # A sine of two steps is zero at every step.
        self.period_steps = real_number("period_steps", period_steps, above=2)
        super().__init__(net, bus, bus_name, start, stop, phases)

    def power(self, elapsed: Integers) -> Floats:
        return self.amplitude_mw * np.sin(2 * np.pi * elapsed / self.period_steps)

    def settling_steps(self) -> None:
        return None
