"""pandapower's time-series loop, with our defaults."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

from pandapower.auxiliary import LoadflowNotConverged, pandapowerNet
from pandapower.timeseries import run_timeseries

from gridsentry.base.errors import InputError
from gridsentry.controllers.power_flow import fast_power_flow
from gridsentry.simulation.topology import slack_buses


def simulate(net: pandapowerNet, time_steps: Iterable[Any], **options: Any) -> None:
    """Call `run_timeseries` with the fast power flow, going on past unsolved steps; `options` go to it."""
    defaults = {"run": fast_power_flow, "continue_on_divergence": True, "verbose": False, "check_controllers": False}
    run_timeseries(net, time_steps, **defaults | options)


def explaining_failures(solver: Callable[..., None]) -> Callable[..., None]:
    """Divergence is a gap. Anything else that pandapower raises means a grid or an option that it cannot use.

    A grid that has run and then loses its last slack is in a blackout, which is a gap too.
    """
    has_run = False

    @wraps(solver)
    def solve(net: pandapowerNet, **options: Any) -> None:
        nonlocal has_run
        try:
            solver(net, **options)
            has_run = True
        except LoadflowNotConverged:
            raise
        except Exception as error:
            if has_run and not slack_buses(net):
                net.converged = False
                raise LoadflowNotConverged("No slack is in service.") from error
            raise InputError(f"pandapower cannot solve this grid: {type(error).__name__}: {error}") from error

    return solve
