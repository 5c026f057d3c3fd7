"""Events on the meters that read the net's own results, and so work only in pandapower's loop."""

from pandapower.auxiliary import pandapowerNet

from gridsentry.controllers.event import Event
from gridsentry.simulation.events import meters
from gridsentry.simulation.tampering import Tampering


class MeterEvent(Event):
    """An event on the observed copy only. An `Observer` asks it to tamper with each solved step."""

    diagnosis = "bad_data"

    def tamper(self, net: pandapowerNet, tampering: Tampering, elapsed: int) -> None:
        """Change `tampering` in place. The net holds this step's true results."""
        raise NotImplementedError


class ChannelEvent(meters.ChannelEvent, MeterEvent):
    """One that strikes a single `channel`."""
