"""The first paper's case 1 from grid to result, against stock pandapower with the paper's literal algorithm."""

from collections.abc import Iterator
from itertools import count

import numpy as np
import pandas as pd
from pandapower import pandapowerNet, runpp
from pandapower.control import ConstControl
from pandapower.networks import case118
from pandapower.timeseries import DFData, OutputWriter, run_timeseries

from benchmarks.harness import Row, cpu_seconds
from gridsentry.base.arrays import Floats
from gridsentry.base.threads import single_thread
from gridsentry.cases import run_scenario
from gridsentry.monitors.ring import RingMonitor, augment, mean_spectral_radius, ring_eigenvalues

STEPS, WINDOW_STEPS, CHANNELS, NOISE_PU = 1000, 240, 118, 1e-5
# The literal algorithm costs the same on every window, so it is timed on this many and scaled to all.
SAMPLED_WINDOWS = 40
MONITORED_STEPS = 300


def rows() -> Iterator[Row]:
    random = np.random.default_rng(1)
    loads = pd.DataFrame({97: np.where(np.arange(STEPS) < 500, 20.0, 120.0), 45: 113.0})
    voltages: list[Floats] = []
    with single_thread():
        ours = cpu_seconds(lambda: run_scenario("rmt-case-1"))
        # The first solve may compile.
        runpp(case118())
        net = case118()
        stock = cpu_seconds(lambda: voltages.append(stock_voltages(net, loads)), repeats=1)
        status = voltages[0] + NOISE_PU * random.normal(size=voltages[0].shape)
        literal = cpu_seconds(lambda: literal_curves(status, loads.to_numpy().T, random), repeats=1)
        whole = stock + literal * (STEPS - WINDOW_STEPS + 1) / SAMPLED_WINDOWS
        yield Row(
            "`rmt-case-1`, everything included, per step",
            1000 * ours / STEPS,
            "ms",
            peer="stock pandapower with the literal algorithm",
            peer_figure=1000 * whole / STEPS,
            ratio_at_least=30,
        )
        plain = cpu_seconds(lambda: literal_curves(status, np.empty((0, STEPS)), random), repeats=1)
        yield Row(
            "`ring` with its defaults, 118 channels, per step",
            1000 * scoring_seconds(status.T) / MONITORED_STEPS,
            "ms",
            peer="the literal algorithm",
            peer_figure=1000 * plain / SAMPLED_WINDOWS,
            ratio_at_least=2,
        )


def stock_voltages(net: pandapowerNet, loads: pd.DataFrame) -> Floats:
    """A row per bus, from `run_timeseries` solving each step with `runpp`."""
    ConstControl(net, "load", "p_mw", list(loads), list(loads), DFData(loads), recycle=False)
    writer = OutputWriter(net, output_path=None, log_variables=[("res_bus", "vm_pu")])
    run_timeseries(net, range(STEPS), verbose=False)
    return writer.output["res_bus.vm_pu"].to_numpy().T


def literal_curves(status: Floats, factors: Floats, random: np.random.Generator) -> None:
    noise = random.normal(size=(CHANNELS // 2, STEPS))
    for stop in np.linspace(WINDOW_STEPS, STEPS, SAMPLED_WINDOWS, dtype=int):
        steps = slice(stop - WINDOW_STEPS, stop)
        window = status[:, steps]
        for matrix in (window, *(augment(window, factor[steps], noise[:, steps]) for factor in factors)):
            mean_spectral_radius(ring_eigenvalues([matrix], random))


def scoring_seconds(readings: Floats) -> float:
    monitor = RingMonitor().fit(pd.DataFrame(readings[:WINDOW_STEPS]))
    stream = (readings[step % STEPS] for step in count(WINDOW_STEPS))
    return cpu_seconds(lambda: [monitor.score(next(stream)) for _ in range(MONITORED_STEPS)])
