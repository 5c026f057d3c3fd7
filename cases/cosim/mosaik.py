"""A mosaik simulator: `{"python": "gridsentry.cases.cosim.mosaik:Simulator"}`."""

import math
from typing import Any

from gridsentry.base.errors import InputError
from gridsentry.base.extras import import_extra
from gridsentry.cases.cosim.members import Grid, Member, Monitors

api: Any = import_extra("mosaik_api_v3", "cosim", "The mosaik simulator")


class Simulator(api.Simulator):
    """Started with a `scenario`, it has one entity of the model `Grid`; with `channels`, one of `Monitors`.

    Its parameters are those of these two classes. Step n is taken at n times the length of a step.
    """

    def __init__(self) -> None:
        super().__init__({"type": "time-based", "models": {}})
        self._member: Member | None = None
        self._outputs: dict[str, Any] = {}
        self._is_created = False

    def init(self, sid: str, time_resolution: float = 1.0, **parameters: Any) -> dict[str, Any]:
        if ("scenario" in parameters) == ("channels" in parameters):
            raise InputError("Start the simulator with either a `scenario`, or the `channels` of another's grid.")
        self._member = member = Grid(**parameters) if "scenario" in parameters else Monitors(**parameters)
        self._step_size = round(member.step_seconds / time_resolution)
        if not math.isclose(self._step_size * time_resolution, member.step_seconds):
            member.close()
            raise InputError(
                f"A step of {member.step_seconds:g} s is no whole multiple of the world's time_resolution, "
                f"{time_resolution:g} s. Change one of them."
            )
        model = {"public": True, "params": [], "attrs": list(member.outputs), "any_inputs": True}
        self.meta["models"] = {type(member).__name__: model}
        return self.meta

    def create(self, num: int, model: str) -> list[dict[str, Any]]:
        if num != 1 or self._is_created:
            raise InputError(f"A simulator has one {model}. Start another simulator for each.")
        self._is_created = True
        return [{"eid": model, "type": model}]

    def step(self, time: int, inputs: dict[str, dict[str, dict[str, Any]]], max_advance: int) -> int:
        member = self._member
        assert member
        if member.steps and max_advance > (end := member.steps * self._step_size):
            raise InputError(f"The scenario's {member.steps:,} steps end at time {end:,}. Run the world until then.")
        values = {}
        for name, sources in inputs.get(type(member).__name__, {}).items():
            given = [value for value in sources.values() if value is not None]
            if isinstance(member, Monitors):
                if len(sources) > 1:
                    raise InputError(f"The channel {name!r} is connected to {' and '.join(sources)}. Connect one.")
                values[name] = given[0] if given else math.nan
            elif given:
                # As is usual in mosaik, several units may feed one cell.
                values[name] = sum(given) if len(given) > 1 else given[0]
        self._outputs = member.step(values)
        return time + self._step_size

    def get_data(self, outputs: dict[str, list[str]]) -> dict[str, dict[str, Any]]:
        return {eid: {name: self._outputs[name] for name in names} for eid, names in outputs.items()}

    def finalize(self) -> None:
        if self._member:
            self._member.close()


if __name__ == "__main__":
    raise SystemExit(api.start_simulation(Simulator()))
