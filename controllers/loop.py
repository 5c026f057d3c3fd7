"""pandapower's time-series loop, with our defaults."""

from collections.abc import Iterable
from typing import Any

from pandapower.auxiliary import pandapowerNet
from pandapower.timeseries import run_timeseries

from gridsentry.controllers.power_flow import fast_power_flow


def simulate(net: pandapowerNet, time_steps: Iterable[Any], **options: Any) -> None:
    """Call `run_timeseries` with the fast power flow, going on past unsolved steps; `options` go to it."""
    defaults = {"run": fast_power_flow, "continue_on_divergence": True, "verbose": False, "check_controllers": False}
    run_timeseries(net, time_steps, **defaults | options)
