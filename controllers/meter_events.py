"""Meters that lie, freeze or fall silent. The grid itself is untouched."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pandapower.auxiliary import pandapowerNet

from gridsentry.base.errors import unknown
from gridsentry.channels import unit_of
from gridsentry.controllers.edits import Edits
from gridsentry.controllers.event import Event, nonzero
from gridsentry.simulation.instruments import Tampering


class MeterEvent(Event):
    """An event on the observed copy only. An `Observer` asks it to tamper with each solved step."""

    def check_meters(self, meters: Sequence[str]) -> None:
        """Refuse, before the first step, a set of meters that the event could not change."""

    def tamper(self, net: pandapowerNet, tampering: Tampering, elapsed: int) -> None:
        """Change `tampering` in place. The net holds this step's true results."""
        raise NotImplementedError

    def act(self, net: pandapowerNet, edits: Edits, elapsed: int) -> bool:
        return False


class ChannelEvent(MeterEvent):
    def __init__(self, net: pandapowerNet, channel: str, *, start: int, stop: int | None = None) -> None:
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

    def __init__(self, net: pandapowerNet, channel: str, offset: float, *, start: int, stop: int | None = None) -> None:
        (self.offset,) = nonzero(offset=offset)
        super().__init__(net, channel, start=start, stop=stop)

    def tamper(self, net: pandapowerNet, tampering: Tampering, elapsed: int) -> None:
        tampering.offset[tampering.meters.index(self.channel)] += self.offset


class MeterDrift(ChannelEvent):
    """A meter's error grows by `per_step` in each step, the first at `start`."""

    kind = "meter_drift"
    size = ("per_step", "per step")

    def __init__(
        self, net: pandapowerNet, channel: str, per_step: float, *, start: int, stop: int | None = None
    ) -> None:
        (self.per_step,) = nonzero(per_step=per_step)
        super().__init__(net, channel, start=start, stop=stop)

    def tamper(self, net: pandapowerNet, tampering: Tampering, elapsed: int) -> None:
        tampering.offset[tampering.meters.index(self.channel)] += self.per_step * (elapsed + 1)

    def settling_steps(self) -> None:
        return None


class MeterStuck(ChannelEvent):
    """A meter repeats its last reading from before `start`, noise included."""

    kind = "meter_stuck"

    def tamper(self, net: pandapowerNet, tampering: Tampering, elapsed: int) -> None:
        tampering.frozen[tampering.meters.index(self.channel)] = True


class MeterDropout(ChannelEvent):
    """A meter's readings are missing."""

    kind = "meter_dropout"

    def tamper(self, net: pandapowerNet, tampering: Tampering, elapsed: int) -> None:
        tampering.offset[tampering.meters.index(self.channel)] = np.nan
