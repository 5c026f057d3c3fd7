"""Whether a user's loop solves three phases. pandapower says so only after the first solve."""

import inspect
from collections.abc import Callable, Iterable
from functools import partial

from pandapower import runpp, runpp_3ph

from gridsentry.controllers.power_flow import fast_power_flow


def phases_of_run(run: Callable[..., object], wishes: Iterable[bool]) -> int:
    """A function of the user's own is taken to solve three if some controller wishes for them."""
    while isinstance(run := inspect.unwrap(run), partial):
        run = run.func
    return 3 if run is runpp_3ph or (run not in (runpp, fast_power_flow) and any(wishes)) else 1
