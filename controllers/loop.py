"""pandapower's time-series loop, with our defaults."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

from pandapower.auxiliary import LoadflowNotConverged, pandapowerNet
from pandapower.timeseries import run_timeseries

from gridsentry.base.errors import InputError
from gridsentry.controllers.power_flow import fast_power_flow


def simulate(net: pandapowerNet, time_steps: Iterable[Any], **options: Any) -> None:
    """Call `run_timeseries` with the fast power flow, going on past unsolved steps; `options` go to it."""
    defaults = {"run": fast_power_flow, "continue_on_divergence": True, "verbose": False, "check_controllers": False}
    run_timeseries(net, time_steps, **defaults | options)


def explaining_failures(solver: Callable[..., None]) -> Callable[..., None]:
    """Divergence is a gap. Anything else that pandapower raises means a grid or an option that it cannot use."""

    @wraps(solver)
    def solve(net: pandapowerNet, **options: Any) -> None:
        try:
            solver(net, **options)
        except LoadflowNotConverged:
            raise
        except Exception as error:
            raise InputError(f"pandapower cannot solve this grid: {type(error).__name__}: {error}") from error

    return solve
