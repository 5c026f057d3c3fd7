"""State estimation on IEEE 118 against power-grid-model and pandapower, and the monitor on large grids."""

import time
import warnings
from collections.abc import Callable, Iterator

import numpy as np
import pandapower as pp
from pandapower.estimation import estimate

from benchmarks.commands import measure
from benchmarks.estimator_peers import power_grid_model
from benchmarks.harness import Row, cpu_seconds
from gridsentry import Sentry, StateEstimator, WlsMonitor
from gridsentry.cases import load_scenario, run_scenario
from gridsentry.cases.grids import load_grid
from gridsentry.cases.validation.textbook import snapshot, with_measurements
from gridsentry.controllers import grid_model

BASELINE_STEPS = 200
# Peers and monitor take turns, this many steps at a time, so that both meet the same load on the machine.
TURN_STEPS = 100
LARGE_GRIDS = {
    "SimBench MV": """simbench-mv-rural --set "meters={set='scada'}" --set "monitors=[{kind='wls'}]" """,
    "case1354pegase": "faults-118 --set grid=case1354pegase --set steps=760",
}
MOST_MIB = 2048
GROWTH = "faults-118 --set steps=500 --set background.swing=0.03"


def rows() -> Iterator[Row]:
    yield from _ieee118()
    for name, arguments in LARGE_GRIDS.items():
        usage = measure(f"run {arguments} --no-report", 1)
        yield Row(f"a `wls` run on {name}", usage.wall_seconds, "s")
        yield Row(f"a `wls` run on {name}, peak memory", usage.peak_mib, "MiB", at_most=MOST_MIB)
    small, large = (measure(f"run {GROWTH} --set grid=case{buses}pegase --no-report", 1) for buses in (1354, 9241))
    work = "500 steps of `wls` on case9241pegase"
    yield Row(f"{work}, over case1354pegase", large.wall_seconds / small.wall_seconds, "times", at_most=12)
    yield Row(f"{work}, peak memory", large.peak_mib, "MiB", at_most=2560)


def _ieee118() -> Iterator[Row]:
    net = load_grid("case118")
    pp.runpp(net, numba=False)
    channels, _, noise = snapshot(net)
    frames = run_scenario(load_scenario("faults-118", overrides={"monitors": []})).measurements[channels].to_numpy()
    quiet, grid = frames[:BASELINE_STEPS], grid_model(net)
    peer, estimator = power_grid_model(net, channels, noise), StateEstimator(grid, channels, noise)
    np.testing.assert_allclose(estimator.estimate(quiet[0]).buses["vm_pu"], peer(quiet[0]), atol=1e-6)

    def each_ms(work: Callable[[np.ndarray], object]) -> float:
        return 1000 * cpu_seconds(lambda: [work(frame) for frame in quiet], 5) / len(quiet)

    ours, work = each_ms(estimator.estimate), "one estimate while tracking IEEE 118"
    yield Row(work, ours, "ms", "power-grid-model, Newton-Raphson", each_ms(peer), ratio_at_least=2)
    with_measurements(net, channels, quiet[0], noise)
    with warnings.catch_warnings(action="ignore"):
        theirs = 1000 * cpu_seconds(lambda: estimate(net))
    yield Row(work, ours, "ms", "pandapower's estimator", theirs, ratio_at_least=100)

    sentry = Sentry([WlsMonitor()], channels, baseline_steps=BASELINE_STEPS, grid=grid, noise=noise)
    seconds = np.zeros(2)
    for step, frame in enumerate(quiet):
        sentry.update(step, frame)
    for first in range(BASELINE_STEPS, len(frames), TURN_STEPS):
        steps = range(first, min(first + TURN_STEPS, len(frames)))
        began = time.process_time()
        for step in steps:
            sentry.update(step, frames[step])
        between = time.process_time()
        for step in steps:
            peer(quiet[step % len(quiet)])
        seconds += between - began, time.process_time() - between
    ours, theirs = 1000 * seconds / (len(frames) - BASELINE_STEPS)
    work = "a whole `wls` step on `faults-118`, diagnoses included"
    yield Row(work, ours, "ms", "four power-grid-model calls", 4 * theirs, ratio_at_least=1)
