"""Random campaigns of faults and attacks: what `wls` makes of them, beside the textbook χ² test."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandapower as pp
import pandas as pd

from gridsentry.base.seeds import random_stream
from gridsentry.cases.grids import load_grid
from gridsentry.cases.runner import run_scenario
from gridsentry.cases.scenario.load import load_scenario
from gridsentry.cases.validation.checks import Check
from gridsentry.cases.validation.tally import Tally
from gridsentry.cases.validation.textbook import TextbookMonitor, pandapower_estimate, snapshot
from gridsentry.controllers.model import grid_model
from gridsentry.grid.estimator import StateEstimator
from gridsentry.results.records import right_diagnosis
from gridsentry.results.result import Result

# Each grid's bundled campaign. The last grid had no part in the method's development.
GRIDS = {"case14": "faults-14", "case_ieee30": "faults-30", "case118": "faults-118", "case_illinois200": "faults-118"}
# Overrides, and the least macro-F1 and share of right elements.
CONDITIONS: dict[str, tuple[dict[str, Any], float]] = {
    "exact model": ({}, 0.97),
    "3% model error": ({"model_error": 0.03}, 0.95),
    "20% of the meters absent": ({"meters.absent": 0.2}, 0.95),
}
# A baseline, and three events of each of the campaign's eight templates.
STEPS = 200 + 24 * 70
MEDIAN_POSITION, WORST_TENTH_POSITION = 0.01, 0.05
AGREEMENT = 1e-6
OURS, TEXTBOOK = "wls", "textbook"


def checks(seed: int) -> Iterator[Check]:
    random = random_stream(seed, "faults")
    for condition, (overrides, least) in CONDITIONS.items():
        results = {grid: campaign(grid, int(random.integers(2**31)), overrides) for grid in GRIDS}
        yield from _diagnoses(condition, results, least)
        yield _false_alarms(condition, list(results.values()))
        yield _positions(condition, list(results.values()), is_target=not overrides)
    yield from _estimates(random)


def campaign(grid: str, seed: int, overrides: dict[str, Any]) -> Result:
    settings = {"grid": grid, "seed": seed, "steps": STEPS, "monitors": [{"kind": OURS}, {"kind": TEXTBOOK}]}
    plugins = {TEXTBOOK: TextbookMonitor}
    return run_scenario(load_scenario(GRIDS[grid], overrides=settings | overrides), plugins)


def outcomes(results: Sequence[Result], monitor: str) -> pd.DataFrame:
    """A row for each event, with its detection's findings; and one for each false alarm, without a kind."""
    tables = []
    for result in results:
        findings = result.detections[["diagnosis", "position"]]
        found = result.hits.query("monitor == @monitor").join(findings, on="detection")
        false = result.detections.query("monitor == @monitor and verdict == 'false_alarm'")
        events = result.truth[["event", "kind", "position"]].rename(columns={"position": "true_position"})
        columns = ["event", "diagnosis", "located", "position"]
        tables.append(events.merge(pd.concat([found[columns], false[columns]]), how="outer", on="event"))
    table = pd.concat(tables, ignore_index=True)
    return table.assign(right=table["kind"].map(right_diagnosis, na_action="ignore"))


def macro_f1(table: pd.DataFrame) -> float:
    """The mean F1 over the right diagnoses. A missed event counts against its own; false alarms are left out."""
    events = table.dropna(subset="right")
    right, given = events["right"], events["diagnosis"]
    hits = right[right == given].value_counts()
    return float(
        np.mean([2 * hits.get(kind, 0) / ((right == kind).sum() + (given == kind).sum()) for kind in set(right)])
    )


def right_elements(table: pd.DataFrame) -> float:
    return float(table.dropna(subset="right")["located"].fillna(False).mean())


def _diagnoses(condition: str, results: dict[str, Result], least: float) -> Iterator[Check]:
    """One grid's two dozen events cannot resolve 3%, so the target is judged on all grids together."""
    groups = {grid: [result] for grid, result in results.items()} | {"all grids": list(results.values())}
    for name, group in groups.items():
        ours, theirs = outcomes(group, OURS), outcomes(group, TEXTBOOK)
        figures, judged = (macro_f1(ours), right_elements(ours)), len(group) > 1
        yield Check(
            f"{condition}, {name}: macro-F1 / right element, {ours['right'].count()} events",
            "{:.3f} / {:.3f}".format(*figures),
            f"≥ {least}" if judged else "",
            f"{macro_f1(theirs):.3f} / {right_elements(theirs):.3f}",
            min(figures) >= least if judged else None,
        )


def _false_alarms(condition: str, results: Sequence[Result]) -> Check:
    ours, theirs = Tally.of(results, OURS), Tally.of(results, TEXTBOOK)
    rate, budget = ours.false_alarms_per_1000, results[0].summary["alarm_budget_per_1000"]
    in_alarm = np.mean([result.summary["monitors"][TEXTBOOK]["quiet_time_in_alarm"] for result in results])
    return Check(
        f"{condition}: false alarms per 1000, in {ours.quiet_steps} quiet steps",
        f"{rate:.2f}",
        f"≤ {budget:g}",
        f"{theirs.false_alarms_per_1000:.2f}, in alarm {in_alarm:.0%} of the time",
        rate <= budget,
    )


def _positions(condition: str, results: Sequence[Result], is_target: bool) -> Check:
    table = outcomes(results, OURS)
    errors = (table["position"] - table["true_position"]).abs().dropna()
    median, tenth = errors.median(), errors.quantile(0.9)
    return Check(
        f"{condition}: position error of {len(errors)} faults, median / 90th percentile",
        f"{median:.2%} / {tenth:.2%}",
        f"≤ {MEDIAN_POSITION:.0%} / {WORST_TENTH_POSITION:.0%}" if is_target else "",
        passed=bool(median <= MEDIAN_POSITION and tenth <= WORST_TENTH_POSITION) if is_target else None,
    )


def _estimates(random: np.random.Generator) -> Iterator[Check]:
    apart, missed = [], []
    for grid in GRIDS:
        net = load_grid(grid)
        pp.runpp(net, numba=False, tolerance_mva=1e-10)
        channels, true, noise = snapshot(net)
        estimator = StateEstimator(grid_model(net), channels, noise)
        values = random.normal(true, noise)
        apart.append(
            (estimator.estimate(values).buses - pandapower_estimate(net, channels, values, noise)).abs().max(axis=None)
        )
        missed.append((estimator.estimate(true).buses - net.res_bus[["vm_pu", "va_degree"]]).abs().max(axis=None))
    for what, errors in (("against pandapower's estimator", apart), ("against the truth, without noise", missed)):
        yield Check(
            f"state {what} (pu, degrees)",
            f"{max(errors):.1e}",
            f"≤ {AGREEMENT:g}",
            passed=bool(max(errors) <= AGREEMENT),
        )
