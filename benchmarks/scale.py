"""How a step's time grows: each monitor and event on each size of grid."""

import logging
import time
from collections.abc import Iterator

from benchmarks.harness import Row
from gridsentry.cases import load_scenario
from gridsentry.cases.runner import Study

# Each grid, the size of an event on it in MW, and the steps to time.
GRIDS = {
    "case14": (10, 600),
    "case118": (10, 600),
    "1-MV-rural--0-sw": (1, 600),
    "1-LV-rural1--0-sw": (0.02, 600),
    "case2869pegase": (10, 200),
}
METERS = {"scan": "voltage", "ring": "voltage", "wls": "scada", "fcm": "voltage"}


def events(size: float) -> list[dict]:
    return [
        {"kind": "load_step", "delta_p_mw": size},
        {"kind": "load_ramp", "delta_p_mw": size, "ramp_steps": 20},
        {"kind": "load_oscillation", "amplitude_mw": size, "period_steps": 10},
        {"kind": "generator_trip"},
        {"kind": "line_trip"},
        {"kind": "line_fault", "position": 0.5, "p_mw": size},
        {"kind": "line_overheating", "resistance_factor": 2},
        {"kind": "meter_bias", "offset_sigmas": 10},
        {"kind": "meter_drift", "per_step_sigmas": 1},
        {"kind": "meter_stuck"},
        {"kind": "meter_dropout"},
        {"kind": "stealth_attack", "delta_vm_pu": 0.01},
    ]


def step_ms(grid: str, steps: int, **settings) -> float:
    """CPU time of a whole step, from the injectors to the alarms, with the set-up spread over the run."""
    scenario = {"grid": grid, "steps": steps, "seed": 9001, "background": {"load_noise": 0.01}, **settings}
    study = Study(load_scenario(scenario))
    start = time.process_time()
    study.run()
    return 1000 * (time.process_time() - start) / steps


def rows() -> Iterator[Row]:
    logging.getLogger("gridsentry").setLevel(logging.ERROR)
    step_ms("case9", 20, monitors=[])
    for grid, (size, steps) in GRIDS.items():
        yield Row(f"step on {grid}, no monitor", step_ms(grid, steps, monitors=[]), "ms")
        # Half of the steps are inside an event.
        by_kind = {
            event["kind"]: step_ms(
                grid, steps // 3, monitors=[], campaign={"start": 0, "gap_steps": 30, "events": [event]}
            )
            for event in events(size)
        }
        slowest = max(by_kind, key=by_kind.__getitem__)
        yield Row(f"step on {grid}, slowest of the 12 events ({slowest})", by_kind[slowest], "ms")
        for kind, meters in METERS.items():
            figure = step_ms(grid, steps, monitors=[{"kind": kind}], meters={"set": meters})
            yield Row(f"step on {grid} with `{kind}`, {meters} meters", figure, "ms")
