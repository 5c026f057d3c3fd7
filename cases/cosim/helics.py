"""A HELICS value federate."""

import json
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any

from gridsentry.base.arguments import whole_number
from gridsentry.base.errors import InputError
from gridsentry.base.extras import import_extra
from gridsentry.cases.cosim.members import Member, Monitors
from gridsentry.results.result import Result

helics: Any = import_extra("helics", "cosim", "The HELICS federate")

_TYPES = {float: "double", bool: "boolean", str: "string"}


def run_federate(
    member: Member,
    name: str,
    subscriptions: Mapping[str, str] | None = None,
    *,
    steps: int | None = None,
    config: Mapping[str, Any] | None = None,
) -> Result:
    """Take part in a federation with a `Grid` or `Monitors`, to its last step or for so many `steps`.

    Step n is taken at n times the length of a step, and each output is published as "NAME/OUTPUT". `subscriptions`
    gives the publication that feeds each input. `config` has the keys of HELICS's own JSON files, such as `core_type`
    and `broker`.
    """
    with closing(member):
        member.check_inputs(subscriptions := subscriptions or {})
        if (steps := member.steps if steps is None else whole_number("steps", steps, minimum=1)) is None:
            raise InputError("Monitors alone have no last step. Give `steps`.")
        if steps > (member.steps or steps):
            raise InputError(f"`steps` is {steps:,}, but the scenario has {member.steps:,}. Raise those.")
        # Monitors must see the readings of the same time. A grid takes what was published before its step.
        settings = {"wait_for_current_time_update": isinstance(member, Monitors), "uninterruptible": True}
        # HELICS would share any open core of the process, whatever its broker, and may hang as two start on one.
        settings["force_new_core"] = not {"core", "corename"} & {key.replace("_", "").lower() for key in config or ()}
        federate = helics.helicsCreateValueFederateFromConfig(json.dumps({**settings, **(config or {}), "name": name}))
        try:
            _take_steps(federate, member, subscriptions, steps)
        except BaseException as error:
            # The others would otherwise go on without the grid, or wait for it.
            with suppress(helics.HelicsException):
                helics.helicsFederateGlobalError(federate, -1, f"{type(error).__name__}: {error}")
            raise
        finally:
            helics.helicsFederateDisconnect(federate)
        return member.result()


def _take_steps(federate: Any, member: Member, subscriptions: Mapping[str, str], steps: int) -> None:
    outputs = {name: federate.register_publication(name, _TYPES[kind]) for name, kind in member.outputs.items()}
    inputs = {name: federate.register_input(name, "double") for name in subscriptions}
    for name, key in subscriptions.items():
        inputs[name].add_target(key)
        # A misspelt key would otherwise be silent for the whole run.
        helics.helicsInputSetOption(inputs[name], helics.HelicsHandleOption.CONNECTION_REQUIRED, 1)
    try:
        federate.enter_executing_mode()
    except helics.HelicsException as error:
        raise InputError(f"The federation did not start: {error}. Check the keys of the `subscriptions`.") from None
    for step in range(steps):
        if step:
            federate.request_time(step * member.step_seconds)
        values = member.step({name: one.double for name, one in inputs.items() if one.is_updated()})
        for name, publication in outputs.items():
            publication.publish(values[name])
