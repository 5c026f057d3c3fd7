"""An event in pandapower's loop."""

from pandapower.auxiliary import pandapowerNet

from gridsentry.controllers.base import StageController
from gridsentry.controllers.edits import Edits
from gridsentry.controllers.three_phase.injection import check_effect
from gridsentry.simulation.abilities import check_event
from gridsentry.simulation.effects import PHASES
from gridsentry.simulation.events import event
from gridsentry.simulation.tables import Grid


class Event(event.Event, StageController):
    """An event that states its `effects` works on every engine.

    One that works only in this loop may instead have `act(net, edits, elapsed)`. That is called before each of a
    step's solves, edits the net through `edits`, and returns False if there is nothing to change.
    """

    rank = 2
    injects = True

    def __init__(self, net: Grid, element: str | None, start: int, stop: int | None, phases: str | None = None) -> None:
        super().__init__(net, element, start, stop, phases)
        if isinstance(net, pandapowerNet):
            self._join(net)

    def wants_three_phases(self) -> bool:
        return self.phases not in ("", PHASES)

    def begin_run(self, net: pandapowerNet) -> None:
        for effect in check_event(self, self._stage.abilities, net, int(self._stage.steps[-1]) + 1):
            check_effect(effect)

    def amend_results(self, net: pandapowerNet, edits: Edits) -> None:
        """After a solve for which it has acted, with the edits still in the net: correct the results."""
