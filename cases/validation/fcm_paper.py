"""The second paper's experiments, and our own targets for its method."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gridsentry.base.seeds import random_stream
from gridsentry.cases.runner import run_scenario
from gridsentry.cases.scenario.load import load_scenario
from gridsentry.cases.validation.checks import Check
from gridsentry.cases.validation.tally import Tally
from gridsentry.channels import measure_of
from gridsentry.plots.fcm import position_errors
from gridsentry.results.result import Result

OVERHEATING, DISCHARGE, REGIMES = "fcm-overheating-14", "fcm-discharge-30", "fcm-regimes"
LINE_LENGTH_M, PAPER_POSITIONS_M = 12.0, (2, 4, 6, 8, 10)
DELAY_RUNS, FORECAST_RUNS, REGIME_RUNS = 6, 2, 3
# The paper's profile, slowed so that the load rises by 30% of its start over the run.
DRIFT = {"steps": 2000, "baseline_steps": 500, "background.slope": 0.3 * 0.9 / 2000, "events": []}
LOAD_NOISE = {"background.load_noise": 0.01, "background.load_noise_memory": 0.95}
LASTING_STEPS = 100
# Every monitor learns jumps that recur in the baseline. With the case's one switch, only the clusters know the regimes.
THREE_REGIMES = {"background.levels": [0.7, 1.0, 1.2], "background.dwell_steps": 40}


def checks(seed: int) -> Iterator[Check]:
    random = random_stream(seed, "fcm-paper")
    for suite in (_delays, _positions, _forecasts, _drift, _regimes, _other_grids):
        yield from suite(random)


def run(case: str, random: np.random.Generator, overrides: dict[str, Any]) -> Result:
    return run_scenario(load_scenario(case, overrides={"seed": int(random.integers(2**31))} | overrides))


def forecast_errors(result: Result, monitor: str = "fcm") -> tuple[float, float]:
    """The error against the true state of the forecast, and of the last reading, in units of the meters' noise."""
    truth = result.tables["true_state"]
    truth = truth.loc[:, truth.columns.isin(result.measurements.columns)]
    readings = result.measurements[truth.columns]
    noise = (readings - truth).std().groupby(measure_of).transform("mean")
    ours, last = (
        float(np.sqrt((((guess - truth) / noise).iloc[result.summary["baseline_steps"] :] ** 2).mean(axis=None)))
        for guess in (result.tables[f"{monitor}.forecast"][truth.columns], readings.shift())
    )
    return ours, last


def _named_at_once(result: Result) -> bool:
    found = result.detections.query("monitor == 'fcm'")
    return bool((found["delay"].eq(0) & found["located"]).any())


def _delays(random: np.random.Generator) -> Iterator[Check]:
    for case in (OVERHEATING, DISCHARGE):
        for noise, overrides in (("pmu noise", {}), ("0.5 dB", {"meters.noise": "0.5 dB"})):
            right = sum(_named_at_once(run(case, random, overrides)) for _ in range(DELAY_RUNS))
            what = f"{case}, {noise}: alarm on the first faulty sample, right line by the shared estimator"
            yield Check(what, f"{right} of {DELAY_RUNS}", "all", "1 step", right == DELAY_RUNS)


def _position_errors_m(random: np.random.Generator, positions_m: Any, meters: str) -> np.ndarray:
    """A fault that was missed, or put on another line, has an infinite error."""
    results = (
        run(DISCHARGE, random, {"events.0.position": float(position) / LINE_LENGTH_M, "meters.set": meters})
        for position in positions_m
    )
    return LINE_LENGTH_M * np.array([min(position_errors(result).abs(), default=np.inf) for result in results])


def _positions(random: np.random.Generator) -> Iterator[Check]:
    """`fcm` only raises the alarm. The position is that of the estimator which it shares with `wls`."""
    for position, error in zip(PAPER_POSITIONS_M, _position_errors_m(random, PAPER_POSITIONS_M, "pmu"), strict=True):
        what = f"shared estimator: position error at {position} m"
        yield Check(what, f"{error:.3f} m", "≤ 0.05 m", "≤ 0.1 m", bool(error <= 0.05))
    between = random.uniform(PAPER_POSITIONS_M[0], PAPER_POSITIONS_M[-1], 10)
    for meters, target in (("pmu", 0.05), ("scada", None)):
        errors = _position_errors_m(random, between, meters)
        yield Check(
            f"shared estimator: position error at {len(between)} places between, {meters} noise: mean, worst",
            f"{errors.mean():.3f} m, {errors.max():.3f} m",
            f"≤ {target} m" if target else "",
            "≤ 0.1 m",
            bool(errors.max() <= target) if target else None,
        )


def _forecasts(random: np.random.Generator) -> Iterator[Check]:
    for meters in ("pmu", "scada"):
        cases = (OVERHEATING, DISCHARGE) * FORECAST_RUNS
        errors = [forecast_errors(run(case, random, {"events": [], "meters.set": meters})) for case in cases]
        ours, last = np.mean(errors, axis=0)
        what = f"forecast error of the state over meter noise, {meters} meters"
        yield Check(what, f"{ours:.2f}", f"< {last / 2:.2f}, half the last reading's", passed=bool(ours < last / 2))


def _drift(random: np.random.Generator) -> Iterator[Check]:
    results = [run(case, random, DRIFT | noise) for case in (OVERHEATING, DISCHARGE) for noise in ({}, LOAD_NOISE)]
    rate = Tally.of(results, "fcm").false_alarms_per_1000
    yield Check("false alarms per 1000, load drifting by 30%", f"{rate:.2f}", "≤ 2", passed=bool(rate <= 2))


def _alarms_at_switches(results: list[Result], overrides: dict[str, Any], monitor: str) -> tuple[int, int]:
    """The alarms, and the switches."""
    scenario = load_scenario(REGIMES, overrides)
    dwell = scenario.background.dwell_steps or scenario.steps
    switches = [step for step in range(scenario.baseline, scenario.steps) if step % dwell == 0]
    found = [result.detections[result.detections["monitor"] == monitor] for result in results]
    return sum(one["start"].isin(switches).sum() for one in found), len(results) * len(switches)


def _regimes(random: np.random.Generator) -> Iterator[Check]:
    rare = [run(REGIMES, random, {}) for _ in range(REGIME_RUNS)]
    (ours, switches), (one, _) = (_alarms_at_switches(rare, {}, name) for name in ("fcm", "one-cluster"))
    what = "two regimes, with one switch in the baseline: alarms at a switch"
    yield Check(what, f"{ours} of {switches}", f"0, and fewer than one cluster's {one}", passed=bool(ours == 0 < one))
    results = [run(REGIMES, random, THREE_REGIMES | {"monitors": [{"kind": "fcm"}]}) for _ in range(REGIME_RUNS)]
    raised, switches = _alarms_at_switches(results, THREE_REGIMES, "fcm")
    yield Check("three regimes: alarms at a switch", f"{raised} of {switches}", "0", passed=not raised)
    rate = Tally.of(results, "fcm").false_alarms_per_1000
    yield Check("three regimes: false alarms per 1000", f"{rate:.2f}", "≤ 1.5", passed=bool(rate <= 1.5))
    found = sum(_named_at_once(result) for result in results)
    what = "three regimes: a 1 MW fault is found at once, on the right line"
    yield Check(what, f"{found} of {REGIME_RUNS}", "all", passed=found == REGIME_RUNS)


def _other_grids(random: np.random.Generator) -> Iterator[Check]:
    for grid, profile, line, p_mw in (("case118", "daily", 40, 10), ("1-MV-rural--0-sw", "simbench", 20, 0.5)):
        start = 330
        fault = {"kind": "line_fault", "line": line, "position": 0.4, "p_mw": p_mw, "start": start}
        setting = {"grid": grid, "background": {"profile": profile}, "baseline_steps": 300, "events": [fault]}
        result = run(DISCHARGE, random, setting | LOAD_NOISE | {"steps": start + LASTING_STEPS + 1})
        own = result.detections.query("start == @start")
        lasted = bool(own["stop"].isna().any())
        named = own["element"].iloc[0] if len(own) else "nothing"
        yield Check(
            f"{grid}: a fault on line.{line} is found at once, and still in alarm after {LASTING_STEPS} steps",
            f"{'yes' if lasted else 'no'}; names {named}",
            "yes",
            passed=lasted,
        )
