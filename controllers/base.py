"""The base of our controllers: their place in pandapower's loop, and how they are saved."""

from functools import cache
from typing import Any, ClassVar, TypeVar

from pandapower.auxiliary import pandapowerNet
from pandapower.control.basic_controller import Controller

from gridsentry.controllers.power_flow.flow import forget
from gridsentry.controllers.running_loop import in_time_series, running_loop
from gridsentry.controllers.stage import Stage
from gridsentry.results.formats import FORMAT, check_format

PUBLIC_MODULE = "gridsentry.controllers"
# ConstControl's level, whose one solve we share.
PROFILE_LEVEL = -1
# Above any user's controller, so that a step's last results are those with the injections.
INJECTION_LEVEL = 1_000_000
# Our controllers sort by rank, then by creation: pandapower does not keep the order of ties.
ORDERS_PER_RANK = 1_000_000
# Where the loop's variables hold its stage.
STAGE_KEY = "gridsentry_stage"
_HOOKS = (
    "time_step",
    "initialize_control",
    "level_reset",
    "is_converged",
    "repair_control",
    "finalize_control",
    "finalize_step",
)


Adapter = TypeVar("Adapter", bound="StageController")


class StageController(Controller):
    """Settings are public attributes, and are saved. Attributes with a leading underscore last for one run."""

    # Whether it changes the net only while the loop solves it.
    injects: ClassVar[bool] = False
    rank: ClassVar[float]
    _stage: Stage
    # Outside a time series, as in `run_control`, there is no step, and our controllers inject nothing.
    _must_solve = _guards_results = False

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

    def _join(self, net: pandapowerNet) -> None:
        StageController.__init__(self, net)

    def wants_three_phases(self) -> bool:
        """Whether it names single phases."""
        return False

    def begin_run(self, net: pandapowerNet) -> None:
        """Start afresh. Called before any controller on a level from ConstControl's up has changed the net."""

    def time_step(self, net: pandapowerNet, time: Any) -> None:
        loop = running_loop()
        stage: Stage = loop.get(STAGE_KEY) or _begin_run(net, loop)
        if self is stage.members[0]:
            stage.advance(time)
        self._must_solve = self is stage.solver

    def initialize_control(self, net: pandapowerNet) -> None:
        # Where no controller asks for a solve, `runpp(run_control=True)` makes none, and leaves the old results.
        self._must_solve = self._must_solve or not in_time_series()

    def is_converged(self, net: pandapowerNet) -> bool:
        return not (self._must_solve or (self._guards_results and self._stage.lost_results(net)))

    def control_step(self, net: pandapowerNet) -> None:
        self._must_solve = False

    def finalize_control(self, net: pandapowerNet) -> None:
        if self._guards_results:
            self._stage.regain_results(net)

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


def adopt(net: pandapowerNet, part: object, adapter: type[Adapter]) -> Adapter:
    """Add a controller to the net that is the event, background or observer `part`, under its kind of adapter."""
    if isinstance(part, adapter):
        return part
    kinds: Any = type(part), adapter
    controller: Adapter = object.__new__(_adapted(*kinds))
    controller.__setstate__(vars(part))
    controller._join(net)
    return controller


@cache
def _adapted(kind: type, adapter: type) -> type:
    return adapter if issubclass(adapter, kind) else type(kind.__name__, (kind, adapter), {"__module__": __name__})


def _begin_run(net: pandapowerNet, loop: dict[str, Any]) -> Stage:
    forget(net)
    members = [one for level in loop["controller_order"] for one, _ in level if isinstance(one, StageController)]
    check_format("The saved net", max((member.format for member in members), default=FORMAT))
    stage = loop[STAGE_KEY] = Stage(net, loop, members)
    for member in members:
        member._stage, member._guards_results = stage, member.injects and member is stage.injectors[0]
    for member in members:
        member.begin_run(net)
    # The stage calls the injectors itself. Their empty hooks would only cost the loop time.
    idle = {id(injector) for injector in stage.injectors[1:] if not _has_own_hooks(injector)}
    for level in loop["controller_order"]:
        level[:] = [entry for entry in level if id(entry[0]) not in idle]
    return stage


def _has_own_hooks(controller: StageController) -> bool:
    return any(getattr(type(controller), hook) is not getattr(StageController, hook) for hook in _HOOKS)
