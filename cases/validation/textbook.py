"""The references of the `faults` suite: pandapower's estimator, and the χ² and largest-residual test."""

import warnings
from collections.abc import Sequence
from copy import deepcopy

import numpy as np
import pandas as pd
from pandapower.auxiliary import pandapowerNet
from pandapower.estimation import estimate
from scipy.special import chdtri

from gridsentry.base.arrays import Floats
from gridsentry.channels import parse_channel
from gridsentry.controllers.readout import Readout
from gridsentry.controllers.site import NetSite
from gridsentry.grid.estimator import StateEstimator
from gridsentry.protocol import Context, Episode, Finding
from gridsentry.simulation.meters import Meters, power_noise_mw

MEASUREMENT_TYPES = {"vm_pu": "v", "va_degree": "va", "p_mw": "p", "q_mvar": "q", "i_ka": "i"}


class TextbookMonitor:
    """Alarms when χ² passes its quantile for the budget, and blames the largest normalised residual."""

    kind = "textbook"
    reads_grid = reads_gaps = True
    alarm_rule = 1.0

    def prepare(self, context: Context) -> None:
        assert context.grid is not None
        self._estimator = StateEstimator(context.grid, context.meters, context.noise)
        self._chance = context.alarm_budget_per_1000 / 1000

    def fit(self, baseline: pd.DataFrame) -> None:
        """The test learns nothing."""

    def score(self, values: Floats) -> float:
        self._last = self._estimator.estimate(values)
        return self._last.chi_squared / chdtri(self._last.degrees_of_freedom, self._chance)

    def explain(self, episode: Episode) -> Finding | None:
        return None if episode.age else Finding(self._last.normalised_residuals.abs().idxmax(), "bad_data")


def snapshot(net: pandapowerNet) -> tuple[list[str], Floats, Floats]:
    """A solved net's `scada` channels, their true values and their noise."""
    meters = Meters("scada")
    channels = meters.select(NetSite(net), seed=0)
    true = Readout(channels, len(channels)).results(net)
    return channels, true, meters.default_noise(net, channels, power_noise_mw(net))


def pandapower_estimate(net: pandapowerNet, channels: Sequence[str], values: Floats, noise: Floats) -> pd.DataFrame:
    """`vm_pu` and `va_degree` by bus."""
    net = deepcopy(net)
    with_measurements(net, channels, values, noise)
    with warnings.catch_warnings(action="ignore"):
        outcome = estimate(net, init="flat", tolerance=1e-9)
    if not outcome["success"]:
        raise RuntimeError("pandapower's estimator did not converge.")
    return net.res_bus_est[["vm_pu", "va_degree"]]


def with_measurements(net: pandapowerNet, channels: Sequence[str], values: Floats, noise: Floats) -> None:
    """Fill `net.measurement`. A bus's meter counts its shunts too, so those leave the net."""
    net.shunt["in_service"] = False
    rows = []
    for name, value, sigma in zip(channels, values, noise, strict=True):
        channel = parse_channel(name)
        assert channel is not None
        side = channel.side or None
        rows.append((name, MEASUREMENT_TYPES[channel.measure], channel.table, channel.number, value, sigma, side))
    columns = ["name", "measurement_type", "element_type", "element", "value", "std_dev", "side"]
    net.measurement = pd.DataFrame(rows, columns=columns).astype({"element": np.uint32})
