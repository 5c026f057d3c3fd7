"""`wls` with SCADA meters through six weeks of SimBench's profiles, on MV and LV grids and in different seasons."""

from collections.abc import Iterator
from dataclasses import astuple

from benchmarks.harness import Row
from gridsentry.cases import run_scenario
from gridsentry.cases.validation.small_steps import SIMBENCH_WEEK_STEPS
from gridsentry.cases.validation.tally import Tally

SEED = 707
# Each grid, and the week of the year that is its baseline.
GRIDS = {
    "1-MV-rural--0-sw": 2,
    "1-MV-semiurb--0-sw": 9,
    "1-MV-urban--2-sw": 17,
    "1-MV-comm--1-sw": 26,
    "1-MV-semiurb--2-sw": 40,
    "1-LV-rural1--1-sw": 34,
    "1-LV-rural2--0-sw": 43,
    "1-LV-semiurb4--1-sw": 14,
    "1-LV-urban6--1-sw": 21,
}
STEP_MW = {"MV": [0.15, 0.8], "LV": [0.005, 0.03]}


def scenario(code: str, week: int) -> dict:
    step = {"kind": "load_step", "delta_p_mw": STEP_MW[code.split("-")[1]]}
    return {
        "grid": code,
        "seed": SEED + week,
        "steps": 7 * SIMBENCH_WEEK_STEPS,
        "baseline_steps": SIMBENCH_WEEK_STEPS,
        "background": {"first_row": week * SIMBENCH_WEEK_STEPS},
        "meters": {"set": "scada"},
        "monitors": [{"kind": "wls"}],
        "campaign": {"duration_steps": 20, "gap_steps": 260, "events": [step]},
    }


def rows() -> Iterator[Row]:
    tallies = []
    for code, week in GRIDS.items():
        tallies.append(Tally.of([run_scenario(scenario(code, week))], "wls"))
        yield Row(f"{code}: false alarms", tallies[-1].false_alarms_per_1000, "per 1000", at_most=3)
    events, detected, _, false_alarms, quiet_steps = map(sum, zip(*map(astuple, tallies), strict=True))
    yield Row("all: false alarms", 1000 * false_alarms / quiet_steps, "per 1000", at_most=1.5)
    yield Row(f"all: load steps found (of {events})", 100 * detected / events, "%", at_least=90)
