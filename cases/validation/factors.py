"""The ring monitor's blame: one true factor among decoys that step at other times within the window."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Floats
from gridsentry.base.seeds import random_stream
from gridsentry.cases import load_scenario, run_scenario
from gridsentry.cases.validation.checks import Check
from gridsentry.monitors.ring import RingMonitor
from gridsentry.results.result import Result
from gridsentry.results.scoring import MAX_DELAY
from gridsentry.sentry import Sentry

TRIALS, WANTED_SHARE = 10, 0.9
STEPS, BASELINE_STEPS, ONSET = 620, 300, 450
# Load buses of IEEE 118 without voltage control, a step that each can carry, and the default meter noise.
BUSES = (2, 10, 19, 20, 27, 28, 42, 43, 44, 50, 51, 52, 57, 82, 83, 94, 95, 101, 107, 108, 113, 114)
STEP_MW, LOAD_NOISE, NOISE_PU = 60, 0.01, 1e-3
# Each decoy steps this far before or after the event, in a unit of its own.
DECOYS, NEAREST_STEPS, FARTHEST_STEPS = 5, 10, 120
CAUSE = "cause"
# An MSR this many deviations under its mean before the step is a U that anyone would see.
QUIET_DEVIATIONS = 4


def checks(seed: int) -> Iterator[Check]:
    random = random_stream(seed, "factor trials")
    first = found = blamed = sunk = heard = 0
    for bus in random.choice(BUSES, TRIALS, replace=False):
        event = {"kind": "load_step", "bus": int(bus), "delta_p_mw": STEP_MW, "start": ONSET}
        factors = _decoys(random).assign(**{CAUSE: STEP_MW * (np.arange(STEPS) >= ONSET)})
        result = _monitored(_voltages([event], int(random.integers(2**31))), factors)
        first += result.factors["factor"][0] == CAUSE
        detections = result.detections
        elements = detections["element"][detections["start"].between(ONSET, ONSET + MAX_DELAY - 1)].tolist()
        found += bool(elements)
        blamed += CAUSE in elements
        if _left_quiet_range(result.scores["ring.msr"]):
            sunk += 1
            heard += bool((detections["start"] >= ONSET).any())
    wanted = round(WANTED_SHARE * TRIALS)
    yield Check(
        f"true factor ranked first among {DECOYS} decoys",
        f"{first} of {TRIALS}",
        f"≥ {wanted}",
        passed=first >= wanted,
    )
    yield Check("true factor named, where the step raised an alarm", f"{blamed} of {found}")
    yield Check(
        "alarms where the MSR left its quiet range", f"{heard} of {sunk}", "all but one", passed=heard >= sunk - 1
    )
    voltages, decoys = _voltages([], seed), _decoys(random)
    raised = len(_monitored(voltages, decoys).detections) - len(_monitored(voltages, decoys[[]]).detections)
    yield Check("alarms that decoys alone add", str(raised), "0", passed=raised == 0)


def _left_quiet_range(msr: pd.Series) -> bool:
    quiet = msr.loc[: ONSET - 1]
    return bool(msr.loc[ONSET:].min() < quiet.mean() - QUIET_DEVIATIONS * quiet.std())


def _voltages(events: list[dict[str, object]], seed: int) -> pd.DataFrame:
    overrides = {
        "steps": STEPS,
        "seed": seed,
        "baseline_steps": BASELINE_STEPS,
        "background.load_noise": LOAD_NOISE,
        "meters.noise.vm_pu": NOISE_PU,
        "events": events,
        "monitors": [],
    }
    return run_scenario(load_scenario("rmt-case-1", overrides=overrides)).measurements


def _decoys(random: np.random.Generator) -> pd.DataFrame:
    onsets = ONSET + random.choice([-1, 1], DECOYS) * random.integers(NEAREST_STEPS, FARTHEST_STEPS, DECOYS)
    levels, units = random.uniform(0, 300, DECOYS), 10 ** random.uniform(-2, 3, DECOYS)
    series: Floats = (levels + 20 * (np.arange(STEPS)[:, None] >= onsets)) * units
    return pd.DataFrame(series, columns=[f"decoy {number}" for number in range(DECOYS)])


def _monitored(voltages: pd.DataFrame, factors: pd.DataFrame) -> Result:
    readings = voltages.join(factors)
    sentry = Sentry([RingMonitor(factors=list(factors))], readings.columns, baseline_steps=BASELINE_STEPS)
    for step, values in enumerate(readings.to_numpy()):
        sentry.update(step, values)
    return sentry.result()
