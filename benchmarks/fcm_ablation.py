"""What each stage of `fcm` earns: the full method ("ours") against the method with that stage changed ("peer")."""

import logging
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.harness import Row
from gridsentry.base.seeds import random_stream
from gridsentry.cases.validation import fcm_paper as paper
from gridsentry.cases.validation.tally import Tally
from gridsentry.monitors.fcm.cmeans import find_clusters
from gridsentry.monitors.fcm.grasshopper import grasshopper_search, linear_decline
from gridsentry.monitors.fcm.swarm import Search

SEED = 2023
FORECAST_RUNS, POINT_SETS = 5, 200
# Evaluations that one grasshopper search makes: 12 agents, for the start, its opposites, its choice, and 15 rounds.
SEARCH_COST = 12 * 18
SMALL_BIASES = {
    "steps": 4500,
    "baseline_steps": 500,
    "background": {"profile": "daily", "load_noise": 0.01, "load_noise_memory": 0.95},
    "events": [],
    "max_delay": 5,
    "grace_steps": 10,
    "campaign": {"duration_steps": 10, "gap_steps": 30, "events": [{"kind": "meter_bias", "offset_sigmas": [4, 10]}]},
}


def rows() -> Iterator[Row]:
    logging.getLogger("gridsentry").setLevel(logging.ERROR)
    for study in (_small_biases, _forecasts, _false_alarms, _cluster_starts):
        yield from study(random_stream(SEED, study.__name__))


def _monitors(variants: dict[str, dict]) -> dict[str, list[dict]]:
    """Student's limits throughout, so that no calibration makes up for a missing stage."""
    settings = [{}, *variants.values()]
    tables = [{"kind": "fcm", "name": f"m{row}", "rule": "student"} | one for row, one in enumerate(settings)]
    return {"monitors": tables}


def _compare(
    work: str, unit: str, variants: dict, figures: list[float], higher_is_better: bool = False
) -> Iterator[Row]:
    for name, figure in zip(variants, figures[1:], strict=True):
        yield Row(f"fcm ablation: {work}", figures[0], unit, name, figure, higher_is_better)


def _small_biases(random: np.random.Generator) -> Iterator[Row]:
    variants = {
        "contribution 99.9%": {"contribution": 0.999},
        "contribution 90%": {"contribution": 0.9},
        "no LS-SVM": {"penalty": 1e-9},
        "one cluster": {"clusters": 1},
    }
    figures = paper.run(paper.OVERHEATING, random, SMALL_BIASES | _monitors(variants)).summary["monitors"].values()
    found = [100 * one["detected"] / one["events"] for one in figures]
    yield from _compare("small meter biases found, one regime", "%", variants, found, higher_is_better=True)


def _forecasts(random: np.random.Generator) -> Iterator[Row]:
    variants = {
        "no LS-SVM": {"penalty": 1e-9},
        "no swarm: the middle of its box": {"penalty": 10, "kernel_width": 10**0.75},
    }
    for meters in ("pmu", "scada"):
        overrides = {"events": [], "meters.set": meters} | _monitors(variants)
        results = [paper.run(case, random, overrides) for case in (paper.OVERHEATING, paper.DISCHARGE) * FORECAST_RUNS]
        errors = [np.mean([paper.forecast_errors(one, f"m{row}")[0] for one in results]) for row in range(3)]
        yield from _compare(f"forecast error over meter noise, {meters}", "", variants, errors)


def _false_alarms(random: np.random.Generator) -> Iterator[Row]:
    one_cluster = {"one cluster": {"clusters": 1}}
    for work, case, overrides, variants in (
        ("drifting load", paper.OVERHEATING, paper.DRIFT, one_cluster | {"no learning": {"learning": False}}),
        ("three regimes", paper.REGIMES, paper.THREE_REGIMES | {"events": [], "steps": 2500}, one_cluster),
        ("rare switches", paper.REGIMES, {"events": [], "steps": 2500}, one_cluster),
    ):
        results = [paper.run(case, random, overrides | _monitors(variants)) for _ in range(2)]
        rates = [Tally.of(results, f"m{row}").false_alarms_per_1000 for row in range(len(variants) + 1)]
        yield from _compare(f"false alarms, {work}", "per 1000", variants, rates)


def _cluster_starts(random: np.random.Generator) -> Iterator[Row]:
    variants = {
        "one random start": partial(_random_search, 1),
        "random search of equal cost": partial(_random_search, SEARCH_COST),
        "no opposition": partial(grasshopper_search, opposition=False),
        "linear decline": partial(grasshopper_search, decline=linear_decline),
    }
    sets = [_point_set(random) for _ in range(POINT_SETS)]
    right = [
        100
        * np.mean([len(find_clusters(points, range(1, 10), random, search).centres) == count for points, count in sets])
        for search in (grasshopper_search, *variants.values())
    ]
    yield from _compare("right number of clusters", "%", variants, right, higher_is_better=True)


def _point_set(random: np.random.Generator) -> tuple[np.ndarray, int]:
    """Two to six clusters of unequal size, on random points of a lattice with 15 deviations between neighbours."""
    count = int(random.integers(2, 7))
    centres = 15.0 * np.column_stack(np.divmod(random.choice(25, count, replace=False), 5))
    points = np.repeat(centres, random.integers(20, 80, count), axis=0)
    return points + random.normal(size=points.shape), count


def _random_search(tries: int, objective, lower, upper, random: np.random.Generator) -> Search:
    points = random.uniform(lower, upper, (tries, len(lower)))
    costs = objective(points)
    return Search(points[costs.argmin()], np.minimum.accumulate(costs))
