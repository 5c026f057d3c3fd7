"""Simulated readings, kept on disk until the scenario or the simulator changes."""

import pickle
from collections.abc import Iterator
from functools import cache, partial
from hashlib import blake2b
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from benchmarks.field.stream import Setting, Stream
from benchmarks.small_steps import DEMAND, SETTINGS, demand_profile
from gridsentry.cases import load_scenario
from gridsentry.cases.runner import Study
from gridsentry.cases.scenario.schema import Scenario
from gridsentry.cases.validation.small_steps import simbench_scenario, small_step_scenario
from gridsentry.controllers import grid_model
from gridsentry.simulation.elements import buses_of_elements

ROOT = Path(__file__).parents[2]
CACHE = ROOT / "runs" / "field-readings"
SIMULATOR = ("controllers", "plugin/simulation", "plugin/runs", "cases/grids", "cases/campaign", "cases/profiles.py")
METER_ERRORS = {
    "heavy tails": {"noise_tails": 4},
    "noise with memory": {"noise_memory": 0.6},
    "gain errors": {"gain_error": {"*": "1%", "vm_pu": "0.3%"}},
    "coarse resolution": {"resolution": {"vm_pu": 0.005, "p_mw": 1, "q_mvar": 1}},
    "deadbands": {"quality": "field", "noise_tails": float("inf"), "noise_memory": 0, "gain_error": 0, "lost": 0},
    "lost readings": {"lost": 0.01},
}
# Events are this far apart where a row is about false alarms, so that most of its steps are quiet.
SPARSE = {"steps": 4400, "baseline_steps": 400, "campaign.gap_steps": 220}
STATUSES = ["gen.*.p_set_mw"]
SMALL_STEPS, SIMBENCH_WEEKS = 20, 8


class Trials(NamedTuple):
    seed: int
    # The grids on which each meter error is tried alone, and SimBench's with the week in which each begins.
    grids: tuple[str, ...]
    simbench: dict[str, int]


FOR_TUNING = Trials(
    1, ("case14", "case_ieee30"), {"1-MV-rural--0-sw": 14, "1-MV-urban--0-sw": 30, "1-LV-semiurb4--0-sw": 6}
)
KEPT_BACK = Trials(
    9101, ("case30", "case39"), {"1-MV-semiurb--1-sw": 22, "1-MV-comm--0-sw": 38, "1-LV-rural2--1-sw": 12}
)


def settings(trials: Trials) -> Iterator[Setting]:
    for name, case in (("ideal", "faults"), ("field", "field")):
        for size in (14, 30, 118):
            yield Setting(f"{name} campaign, IEEE {size}", partial(_campaign, f"{case}-{size}", trials.seed))
    for name, meters in {"ideal meters": {}, **METER_ERRORS}.items():
        yield Setting(f"alone: {name}", partial(alone, trials, {f"meters.{key}": one for key, one in meters.items()}))
    yield Setting("alone: redispatch", partial(redispatched, trials))
    yield Setting("alone: redispatch with statuses", partial(redispatched, trials, STATUSES))
    yield Setting("small steps", partial(small_steps, trials.seed))
    for code, week in trials.simbench.items():
        yield Setting(f"SimBench {code}", partial(_simbench, code, week, trials.seed))


def redispatched(trials: Trials, statuses: list[str] | None = None) -> list[Stream]:
    background = load_scenario("field-14").background.model_dump(exclude_unset=True)
    return alone(trials, {"background": background} | ({"meters.statuses": statuses} if statuses else {}))


def _campaign(case: str, seed: int) -> list[Stream]:
    return [simulated(load_scenario(case, overrides={"seed": seed}))]


def alone(trials: Trials, changes: dict[str, Any]) -> list[Stream]:
    shared = SPARSE | changes | {"seed": trials.seed}
    return [simulated(load_scenario("faults-14", overrides=shared | {"grid": grid})) for grid in trials.grids]


def _simbench(code: str, week: int, seed: int) -> list[Stream]:
    return [simulated(simbench_scenario(code, SIMBENCH_WEEKS, week, seed))]


def small_steps(seed: int) -> list[Stream]:
    streams = []
    for number, (curve, noise_pu, step_mw) in enumerate(SETTINGS if DEMAND.exists() else SETTINGS[:2]):
        with TemporaryDirectory() as folder:
            profile = curve
            if curve == "US demand":
                profile = str(Path(folder, "demand.parquet"))
                demand_profile(seed + 9000 * number).to_parquet(profile)
            scenario = small_step_scenario(profile, noise_pu, step_mw, SMALL_STEPS, seed + number)
            streams.append(simulated(scenario, folder))
    return streams


def simulated(scenario: Scenario, passing_folder: str = "\0") -> Stream:
    """`passing_folder` holds inputs that are made afresh for each run, and is no part of the scenario's identity."""
    scenario = scenario.model_copy(update={"monitors": []})
    identity = scenario.to_toml().replace(passing_folder, "").encode() + _simulator_version()
    path = CACHE / f"{blake2b(identity, digest_size=12).hexdigest()}.pickle"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".part").write_bytes(pickle.dumps(_simulate(scenario)))
        path.with_suffix(".part").replace(path)
    return pickle.loads(path.read_bytes())


def _simulate(scenario: Scenario) -> Stream:
    study = Study(scenario)
    shared = {"elements": buses_of_elements(study.grid), "seed": scenario.seed}
    if scenario.meters.set == "scada":
        shared["grid"] = grid_model(study.grid, scenario.model_error, scenario.seed)
    study.run()
    result = study.result()
    shared["noise"] = result.tables["noise"]["sigma"].to_numpy()
    scoring = {"max_delay": scenario.max_delay, "grace_steps": scenario.grace_steps}
    return Stream(result.measurements, result.truth, scenario.baseline, shared, scoring)


@cache
def _simulator_version() -> bytes:
    paths = sorted(
        path for part in SIMULATOR for path in (ROOT / part, *(ROOT / part).rglob("*")) if path.suffix == ".py"
    )
    return blake2b(b"".join(path.read_bytes() for path in paths)).digest()
