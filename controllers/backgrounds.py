"""Normal operation as controllers. What each does is stated in `gridsentry.simulation`."""

from typing import Any

from pandapower.auxiliary import pandapowerNet

from gridsentry.controllers.base import StageController
from gridsentry.controllers.edits import EditedStep, Edits
from gridsentry.simulation import backgrounds, redispatch


class BackgroundController(backgrounds.Background, StageController):
    def __init__(self, net: pandapowerNet) -> None:
        self._join(net)

    def begin_run(self, net: pandapowerNet) -> None:
        others = self._stage.backgrounds
        earlier = others[: [id(one) for one in others].index(id(self))]
        self.begin(net, len(self._stage.steps), earlier)


class Injected(BackgroundController):
    """It is in the net only while the loop solves it, on top of what other controllers have written."""

    injects = True


class Written(BackgroundController):
    """It writes the net's cells at the start of each step, as a ConstControl does."""

    def time_step(self, net: pandapowerNet, time: Any) -> None:
        super().time_step(net, time)
        edits = Edits()
        self.write(self._stage.row, EditedStep(net, edits))
        edits.apply(net)


class LoadProfile(backgrounds.LoadProfile, Injected):
    __doc__ = backgrounds.LoadProfile.__doc__


class LoadNoise(backgrounds.LoadNoise, Injected):
    __doc__ = backgrounds.LoadNoise.__doc__


class Redispatch(redispatch.Redispatch, Injected):
    __doc__ = redispatch.Redispatch.__doc__


class TableProfile(backgrounds.TableProfile, Written):
    __doc__ = backgrounds.TableProfile.__doc__
