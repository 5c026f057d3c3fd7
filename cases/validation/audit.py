"""The audit, on recordings into which mistakes were planted, and on the same recordings without them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from gridsentry.audit import audit_baseline
from gridsentry.audit.model_edits import with_impedances, with_statuses
from gridsentry.base.arrays import Floats
from gridsentry.base.seeds import random_stream
from gridsentry.cases.grid_cache import fresh_grid
from gridsentry.cases.runner import run_scenario
from gridsentry.cases.scenario.load import load_scenario
from gridsentry.cases.validation.checks import Check
from gridsentry.channels import NameLists, element_of, measure_of
from gridsentry.controllers import grid_model
from gridsentry.grid.estimator import LOAD_UNCERTAINTY
from gridsentry.grid.network import connect
from gridsentry.grid.setup import Setup
from gridsentry.results.audits import mistakes_in

# Each case, and its number of recordings.
CASES = {"field-30": 8, "field-118": 4}
STEPS, AT_ONCE, LISTED_FIRST, LEAST_FOUND = 300, 5, 7, 0.9
PROBLEMS = ("sign", "scale", "offset", "swapped", "clock", "status", "impedance")
METERS = {
    "heavy tails and gain errors": {"meters.noise_memory": 0, "meters.deadband": 0, "meters.lost": 0},
    "field meters": {},
}
# A mistake is planted only where it changes the readings by much more than their noise, in MW or Mvar.
LEAST_POWER, LEAST_FLOW, LEAST_SWING = 3.0, 8.0, 1.5


class Planted(NamedTuple):
    problem: str
    element: str
    estimate: float


def checks(seed: int) -> Iterator[Check]:
    for meters, overrides in METERS.items():
        found = planted = invented = 0
        for case, count in CASES.items():
            for number in range(count):
                random = random_stream(seed, "audit", case, str(number))
                setup, rows = healthy(case, {"seed": int(random.integers(2**31)), **overrides})
                invented += len(mistakes_in(audit_baseline(setup, rows).table))
                setup, rows, mistakes = plant(setup, rows, random.permutation(PROBLEMS)[:AT_ONCE].tolist(), random)
                table = audit_baseline(setup, rows).table.head(LISTED_FIRST)
                found += sum(len(rows_for(table, one)) > 0 for one in mistakes)
                planted += len(mistakes)
        what = f"{meters}: five mistakes at once, among the first seven"
        yield Check(what, f"{found} of {planted}", f"{LEAST_FOUND:.0%}", passed=found >= LEAST_FOUND * planted)
        yield Check(f"{meters}: invented on a right model", str(invented), "0", passed=not invented)


def healthy(case: str, overrides: dict[str, object]) -> tuple[Setup, Floats]:
    """A recording of the case without its events, and the right model. The noise is not stated."""
    quiet: dict[str, object] = {"steps": STEPS, "baseline_steps": STEPS // 2, "campaign": None, "monitors": []}
    scenario = load_scenario(case, quiet | overrides)
    readings = run_scenario(scenario).measurements
    unknown = np.full(readings.shape[1], np.nan)
    setup = Setup(grid_model(fresh_grid(scenario.grid)), tuple(readings), (), unknown, LOAD_UNCERTAINTY)
    return setup, readings.to_numpy()


def plant(
    setup: Setup, rows: Floats, problems: Sequence[str], random: np.random.Generator
) -> tuple[Setup, Floats, list[Planted]]:
    """Each mistake is at another element."""
    names, model, rows = setup.meters, setup.model, rows.copy()
    means, swings = np.nanmean(rows, axis=0), np.nanstd(rows, axis=0)
    measures, free = np.array([measure_of(name) for name in names]), np.abs(means) > LEAST_POWER
    is_line = np.array([name.startswith("line.") and name.endswith("p_from_mw") for name in names])

    def draw(allowed: np.ndarray | bool = True) -> int:
        channel = int(random.choice(np.flatnonzero(free & allowed)))
        free[[element_of(name) == element_of(names[channel]) for name in names]] = False
        return channel

    planted = []
    for problem in problems:
        estimate, is_model = np.nan, problem in ("status", "impedance")
        channel = draw(
            is_line & (np.abs(means) > LEAST_FLOW) if is_model else swings > LEAST_SWING * (problem == "clock")
        )
        element = element_of(names[channel]) if is_model else names[channel]
        if problem in ("sign", "scale"):
            estimate = -1.0 if problem == "sign" else random.choice([0.001, 0.5, 0.8, 0.9, 1.1, 1.25, 2, 1000])
            rows[:, channel] *= estimate
        elif problem == "offset":
            estimate = random.choice([-1, 1]) * max(random.uniform(2, 6), 0.05 * abs(means[channel]))
            rows[:, channel] += estimate
        elif problem == "swapped":
            pair = [channel, draw((measures == measures[channel]) & (np.abs(means - means[channel]) > LEAST_POWER))]
            rows[:, pair] = rows[:, pair[::-1]]
        elif problem == "clock":
            estimate = random.choice([3, 6, 12])
            rows[:, channel] = pd.Series(rows[:, channel]).shift(int(estimate))
        elif problem == "impedance":
            estimate = random.choice([0.5, 0.7, 1.5, 2])
            factors = np.where(np.array(model.branches.elements) == element, 1 / estimate, 1)
            model = with_impedances(model, np.tile(factors, (2, 1)))
        else:
            while not connect(model, {f"{element}.in_service": 0}).supplied.all():
                element = element_of(names[draw(is_line & (np.abs(means) > LEAST_FLOW))])
            element, estimate = f"{element}.in_service", 1
            model = with_statuses(model, {element: 0})
        planted.append(Planted(problem, element, float(estimate)))
    return setup._replace(model=model), rows, planted


def rows_for(table: pd.DataFrame, mistake: Planted) -> pd.DataFrame:
    names_it = [mistake.element in NameLists().split(element) for element in table["element"]]
    return table[(table["problem"] == mistake.problem) & np.array(names_it, bool)]
