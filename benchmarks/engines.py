"""A scenario's step on the `block` engine, against compiled batch solvers that return only voltages."""

import logging
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import simbench
from lightsim2grid.algorithm import AlgorithmType
from lightsim2grid.network import init_from_pandapower
from lightsim2grid.timeSerie import TimeSeriesCPP
from pandapower import runpp
from power_grid_model import PowerGridModel
from power_grid_model_io.converters import PandaPowerConverter

from benchmarks.harness import Row, cpu_seconds
from gridsentry.cases import load_scenario
from gridsentry.cases.curves import daily
from gridsentry.cases.grid_cache import fresh_grid
from gridsentry.cases.runner import Study

STEPS, PEER_STEPS, REPEATS = 10_000, 2_000, 3
LOAD_NOISE = 0.01
IEEE_118 = {"grid": "case118", "background": {"profile": "daily", "load_noise": LOAD_NOISE}}
RURAL = {"grid": "1-MV-rural--0-sw", "background": {"load_noise": LOAD_NOISE}}
IDLE_EVENTS = 10_000


def step_us(scenario: dict[str, Any], steps: int = STEPS, **overrides: Any) -> Callable[[], float]:
    """From the backgrounds to the logged readings. As with the peers, the building of the model is left out."""

    def measure() -> float:
        study = Study(load_scenario({"steps": steps + 2, "monitors": [], **scenario}, overrides))
        study.loop.advance(1)
        start = time.process_time()
        study.loop.advance(steps)
        return 1e6 * (time.process_time() - start) / steps

    return measure


def lightsim_us() -> Callable[[], float]:
    net = fresh_grid(IEEE_118["grid"])
    runpp(net, numba=False)
    curve = daily(np.arange(PEER_STEPS), 288)[:, None]
    factors = curve * np.random.default_rng(0).normal(1, LOAD_NOISE, (PEER_STEPS, len(net.load)))
    model = init_from_pandapower(net)
    model.change_algorithm(AlgorithmType.NRSing_KLU)
    batch = TimeSeriesCPP(model)
    batch.change_algorithm(AlgorithmType.NRSing_KLU)
    # It adds a unit for the slack.
    units = curve * [unit.target_p_mw for unit in model.get_generators()]
    loads = [factors * net.load[column].to_numpy() for column in ("p_mw", "q_mvar")]
    start = np.ones(model.total_bus(), complex)
    start[: len(net.bus)] = net._ppc["internal"]["V"]

    def solve() -> None:
        assert batch.compute_Vs(units, np.zeros((PEER_STEPS, 0)), *loads, start, 10, 1e-8) == 1

    return lambda: 1e6 * cpu_seconds(solve, 1) / PEER_STEPS


def power_grid_model_us() -> Callable[[], float]:
    net = fresh_grid(RURAL["grid"])
    net.trafo["vector_group"] = "Dyn"
    profiles = simbench.get_absolute_values(net, profiles_instead_of_study_cases=True)
    converter = PandaPowerConverter(log_level=logging.ERROR)
    model = PowerGridModel(converter.load_input_data(net)[0])

    def columns(table: str, name: str | None, **quantities: str) -> dict[str, np.ndarray]:
        ids = [converter.get_id(table, index, name) for index in net[table].index]
        powers = {key: 1e6 * profiles[table, one].to_numpy()[:PEER_STEPS].copy() for key, one in quantities.items()}
        return {"id": np.tile(np.array(ids, np.int32), (PEER_STEPS, 1)), **powers}

    update = {
        "sym_load": columns("load", "const_power", p_specified="p_mw", q_specified="q_mvar"),
        "sym_gen": columns("sgen", None, p_specified="p_mw"),
    }

    def solve() -> None:
        model.calculate_power_flow(update_data=update, output_component_types={"node": ["u_pu"]})

    return lambda: 1e6 * cpu_seconds(solve, 1) / PEER_STEPS


def least(**measures: Callable[[], float]) -> dict[str, float]:
    """They take turns, so that a busy spell slows all alike."""
    rounds = [{name: measure() for name, measure in measures.items()} for _ in range(REPEATS)]
    return {name: min(times[name] for times in rounds) for name in measures}


def rows() -> Iterator[Row]:
    warnings.filterwarnings("ignore", module="pandapower|lightsim2grid|power_grid_model_io")
    logging.getLogger("gridsentry").setLevel(logging.ERROR)
    loop = {"power_flow.engine": "timeseries"}
    us = least(
        peer=lightsim_us(),
        voltage=step_us(IEEE_118),
        scada=step_us(IEEE_118, **{"meters.set": "scada"}),
        scan=step_us(IEEE_118, monitors=[{"kind": "scan"}]),
        loop=step_us(IEEE_118, 500, **loop),
    )
    peer = "lightsim2grid's bare batch solver"
    yield Row("scenario step, IEEE 118, no monitor", us["voltage"], "µs", peer, us["peer"], ratio_at_least=1.2)
    yield Row("the same", us["voltage"], "µs", "the `timeseries` engine", us["loop"])
    yield Row("the same with 1,098 `scada` meters", us["scada"], "µs", peer, us["peer"])
    yield Row("the same with `scan`", us["scan"], "µs", "three steps of that solver", 3 * us["peer"], ratio_at_least=1)
    us = least(peer=power_grid_model_us(), ours=step_us(RURAL))
    work = "scenario step, SimBench MV-rural, no monitor"
    yield Row(work, us["ours"], "µs", "power-grid-model's batch", us["peer"], ratio_at_least=2)
    for engine, steps, count in (("block", STEPS, IDLE_EVENTS), ("timeseries", 2000, IDLE_EVENTS // 10)):
        idle = [{"kind": "load_step", "bus": 3, "delta_p_mw": 1, "start": steps + 1}] * count
        named = {"power_flow.engine": engine}
        us = least(idle=step_us(IEEE_118, steps, events=idle, **named), none=step_us(IEEE_118, steps, **named))
        yield Row(f"step on `{engine}` with {count:,} idle events", us["idle"], "µs", "none", us["none"])
