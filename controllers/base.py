"""The base of our controllers: their place in pandapower's loop, and how they are saved."""

from typing import Any, ClassVar

from pandapower.auxiliary import pandapowerNet
from pandapower.control.basic_controller import Controller

from gridsentry.controllers.edits import Edits
from gridsentry.controllers.power_flow.flow import forget
from gridsentry.controllers.stage import STAGE_KEY, Stage, undo_edits
from gridsentry.results.result import FORMAT

PUBLIC_MODULE = "gridsentry.controllers"
# ConstControl's level, whose one solve we share.
PROFILE_LEVEL = -1
# Above any user's controller, so that injections land on top of what those wrote.
INJECTION_LEVEL = 1_000_000
# Our controllers sort by rank, then by creation: pandapower does not keep the order of ties.
ORDERS_PER_RANK = 1_000_000


class StageController(Controller):
    """Settings are public attributes, and are saved. Attributes with a leading underscore last for one run."""

    injects: ClassVar[bool] = False
    rank: ClassVar[int]
    _stage: Stage
    _row = -1
    # Outside a time series, as in `run_control`, there is no step, and our controllers do nothing.
    _must_solve = _leads_injection = False

    def __init_subclass__(cls) -> None:
        # A saved net names each controller's module, which must outlive any move of our files.
        if cls.__module__.startswith(f"{PUBLIC_MODULE}."):
            cls.__module__ = PUBLIC_MODULE

    def __init__(self, net: pandapowerNet) -> None:
        """Call this last, so that a controller whose settings are refused never joins the net."""
        self.format = FORMAT
        self.matching_params: dict[str, Any] = {}
        index = int(net.controller.index.max()) + 1 if len(net.controller) else 0
        place = {
            "name": None,
            "in_service": True,
            "initial_run": False,
            # One such row turns pandapower's recycling off, which would miss line trips.
            "recycle": False,
            "level": INJECTION_LEVEL if self.injects else PROFILE_LEVEL,
            "order": float(self.rank * ORDERS_PER_RANK + index),
        }
        # Controller.__init__ would compare the newcomer with every controller of its class, at quadratic cost.
        self.index = self.add_to_net(net, "controller", index, fill_dict=place, preserve_dtypes=True)

    def begin_run(self, net: pandapowerNet) -> None:
        """Start afresh. Called before any controller on a level from ConstControl's up has changed the net."""

    def inject(self, net: pandapowerNet, edits: Edits) -> bool:
        """For one that `injects`: edit the net for this step, and say whether it did. May be called twice."""
        return False

    def amend_results(self, net: pandapowerNet, edits: Edits) -> None:
        """Correct the result tables for an injection that used helper elements."""

    def time_step(self, net: pandapowerNet, time: Any) -> None:
        stage: Stage = net.get(STAGE_KEY)
        # The first of our controllers to be called in a step finds that it has seen the stage's last one.
        if stage is None or stage is not getattr(self, "_stage", None) or self._row == stage.row:
            if stage is None or not stage.is_current(net):
                stage = _begin_run(net)
            stage.advance(net, time)
        self._row, self._must_solve = stage.row, self is stage.solver
        self._leads_injection = self.injects and self is stage.injectors[0]
        if self._leads_injection:
            stage.inject(net)

    def is_converged(self, net: pandapowerNet) -> bool:
        return not (self._must_solve or (self._leads_injection and self._stage.edits.overwritten(net)))

    def control_step(self, net: pandapowerNet) -> None:
        self._must_solve = False
        if self._leads_injection and self._stage.edits.overwritten(net):
            self._stage.inject(net)

    def finalize_control(self, net: pandapowerNet) -> None:
        if self._leads_injection:
            self._stage.settle(net)

    def finalize_step(self, net: pandapowerNet, time: Any) -> None:
        if self._leads_injection:
            self._stage.edits.undo(net)
        self._leads_injection = False

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def to_dict(self) -> dict[str, Any]:
        return self.__getstate__()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.to_json() == other.to_json()

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        hidden = ("format", "index", "matching_params")
        settings = (f"{name}={value!r}" for name, value in self.__getstate__().items() if name not in hidden)
        return f"{type(self).__name__}({', '.join(settings)})"


def _begin_run(net: pandapowerNet) -> Stage:
    undo_edits(net)
    forget(net)
    active = net.controller[net.controller["in_service"]]
    ours = active[[isinstance(controller, StageController) for controller in active["object"]]]
    members = list(ours.sort_values(["level", "order"])["object"])
    stage = net[STAGE_KEY] = Stage(net, members)
    for member in members:
        member._stage, member._row = stage, -1
    for member in members:
        member.begin_run(net)
    return stage
