"""Scenarios with a load step every 300 steps."""

from typing import Any

from gridsentry.cases.grid_cache import fresh_grid
from gridsentry.cases.scenario.load import load_scenario
from gridsentry.cases.scenario.schema import Scenario

EVENT_STEPS, CYCLE_STEPS = 60, 300
BASELINE_STEPS = 1000
# SimBench has a step every 15 minutes.
SIMBENCH_WEEK_STEPS = 672
SIMBENCH_NOISE_PU = 1e-4
SIMBENCH_STEP_MW = {"MV": 2.0, "LV": 0.04}


def small_step_scenario(
    profile: str, noise_pu: float, step_mw: float, events: int, seed: int, any_bus: bool = False
) -> Scenario:
    """IEEE 118 with voltage meters and 1% load noise. Steps strike load buses without voltage control, or any."""
    net = fresh_grid("case118")
    controlled = () if any_bus else (*net.gen["bus"], *net.ext_grid["bus"])
    buses = sorted(set(net.load["bus"].tolist()).difference(controlled))
    background = {"profile": profile, "load_noise": 0.01, "load_noise_memory": 0.95}
    settings = {"grid": "case118", "seed": seed, "background": background}
    step = {"bus": buses, "delta_p_mw": step_mw}
    return _scenario(settings, noise_pu, step, BASELINE_STEPS, events * CYCLE_STEPS)


def simbench_scenario(code: str, weeks: int, first_week: int, seed: int) -> Scenario:
    """A SimBench grid under its own profiles: two weeks of baseline, then `weeks` with steps at any load."""
    settings = {"grid": code, "seed": seed, "background": {"first_row": first_week * SIMBENCH_WEEK_STEPS}}
    step = {"delta_p_mw": SIMBENCH_STEP_MW[code.split("-")[1]]}
    return _scenario(settings, SIMBENCH_NOISE_PU, step, 2 * SIMBENCH_WEEK_STEPS, weeks * SIMBENCH_WEEK_STEPS)


def _scenario(settings: dict[str, Any], noise_pu: float, step: dict[str, Any], baseline: int, live: int) -> Scenario:
    campaign = {
        "start": baseline + CYCLE_STEPS // 2,
        "duration_steps": EVENT_STEPS,
        "gap_steps": CYCLE_STEPS - EVENT_STEPS,
        "events": [{"kind": "load_step", **step}],
    }
    meters = {"set": "voltage", "noise": {"vm_pu": noise_pu}}
    sizes = {"steps": baseline + live, "baseline_steps": baseline}
    return load_scenario(settings | sizes | {"meters": meters, "campaign": campaign})
