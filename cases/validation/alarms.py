"""Small steps under real load and noise, and the budget of false alarms: a short form of the benchmarks."""

from collections.abc import Iterator
from math import sqrt

import numpy as np
import pandas as pd

from gridsentry.base.arrays import Floats
from gridsentry.base.seeds import random_stream
from gridsentry.cases import load_scenario, run_scenario
from gridsentry.cases.validation import factors
from gridsentry.cases.validation.checks import Check
from gridsentry.cases.validation.small_steps import simbench_scenario, small_step_scenario
from gridsentry.cases.validation.tally import Tally
from gridsentry.monitors.ring import RingMonitor
from gridsentry.monitors.scan import ScanMonitor
from gridsentry.sentry import Sentry

# Meter noise in pu and step in MW of the two settings that need no outside data.
DAILY_SETTINGS, EVENTS = ((1e-3, 10), (1e-4, 2)), 20
SIMBENCH_GRIDS, SIMBENCH_WEEKS = ("1-MV-rural--0-sw", "1-LV-semiurb4--0-sw"), 7
BUNDLED_CASES = ("simbench-mv-rural", "tap-feeder")
BUDGETS, QUIET_STEPS, QUIET_CHANNELS = (0.2, 1, 5), 15_000, 12
# A target is for the long run. This short one may fall short of it by this many standard errors of its own.
ERRORS = 2


class LargestZScore:
    """A user's monitor, with only the two methods."""

    name = "z-score"

    def fit(self, baseline: pd.DataFrame) -> None:
        self._mean, self._deviation = baseline.mean().to_numpy(), baseline.std().to_numpy()

    def score(self, values: Floats) -> float:
        return float(np.abs((values - self._mean) / self._deviation).max())


def checks(seed: int) -> Iterator[Check]:
    runs = [run_scenario(small_step_scenario("daily", *setting, EVENTS, seed)) for setting in DAILY_SETTINGS]
    tally = Tally.of(runs)
    yield _share("small steps under a daily curve, found", tally.detected, tally.events, 0.5)
    yield _share("the right bus, of those found", tally.located, tally.detected, 0.8)
    yield _rate("false alarms there", tally, 1.5)
    for code in SIMBENCH_GRIDS:
        tally = Tally.of([run_scenario(simbench_scenario(code, SIMBENCH_WEEKS, seed % 40, seed))])
        yield _share(f"{code}, steps found", tally.detected, tally.events, 0.85)
        yield _rate(f"{code}, false alarms", tally, 3)
    for case in BUNDLED_CASES:
        tally = Tally.of([run_scenario(load_scenario(case, overrides={"seed": seed, "monitors": [{"kind": "scan"}]}))])
        found = f"{tally.detected} of {tally.events}"
        yield Check(f"{case}, events found", found, "all", passed=tally.detected == tally.events)
        yield _rate(f"{case}, false alarms", tally, 3)
    yield from budget_checks(seed)
    yield from factors.checks(seed)


def budget_checks(seed: int) -> Iterator[Check]:
    for budget in BUDGETS:
        noise = random_stream(seed, "stationary noise", budget).standard_normal((QUIET_STEPS, QUIET_CHANNELS))
        channels = [f"meter {number}" for number in range(QUIET_CHANNELS)]
        sentry = Sentry([ScanMonitor(), RingMonitor(), LargestZScore()], channels, alarm_budget_per_1000=budget)
        for step, values in enumerate(noise):
            sentry.update(step, values)
        result = sentry.result(pd.DataFrame({"start": []}))
        for name in sentry.monitors:
            rate = Tally.of([result], name).false_alarms_per_1000
            what = f"{name} on stationary noise, budget {budget:g}"
            yield Check(what, f"{rate:.2f} per 1000", f"≤ {2 * budget:g}", passed=rate <= 2 * budget)


def _share(what: str, count: int, total: int, target: float) -> Check:
    least = target - ERRORS * sqrt(target * (1 - target) / max(total, 1))
    wanted = f"{target:.0%}; of so few, ≥ {least:.0%}"
    return Check(what, f"{count} of {total}", wanted, passed=total > 0 and count >= least * total)


def _rate(what: str, tally: Tally, target: float) -> Check:
    expected = target * tally.quiet_steps / 1000
    most = int(expected + ERRORS * sqrt(expected))
    measured = f"{tally.false_alarms} ({tally.false_alarms_per_1000:.1f} per 1000)"
    return Check(what, measured, f"{target:g} per 1000; here ≤ {most}", passed=tally.false_alarms <= most)
