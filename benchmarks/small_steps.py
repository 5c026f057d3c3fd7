"""Small load steps on IEEE 118: `scan` with its own threshold, against peers with the best one in hindsight."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline

from benchmarks.field.recordings import DATA
from benchmarks.harness import Row
from benchmarks.peers import CHARTS, LIBRARIES
from gridsentry import Monitor, Result
from gridsentry.alarms.alarm import CALM_STEPS
from gridsentry.base.arrays import Floats
from gridsentry.cases import run_scenario
from gridsentry.cases.grid_cache import fresh_grid
from gridsentry.cases.validation.small_steps import BASELINE_STEPS, CYCLE_STEPS, small_step_scenario
from gridsentry.cases.validation.tally import Tally
from gridsentry.results.scoring import GRACE_STEPS, MAX_DELAY

DEMAND = DATA / "eia_demand" / "cleaned_2019_h1.csv"
# The load curve, the meter noise in pu, and the step in MW.
SETTINGS = (("daily", 1e-3, 10), ("daily", 1e-4, 2), ("US demand", 1e-3, 15), ("US demand", 1e-4, 3))
SEEDS, EVENTS = (101, 102, 103, 104), 25
STEPS, STEPS_PER_HOUR = BASELINE_STEPS + EVENTS * CYCLE_STEPS, 12


def rows() -> Iterator[Row]:
    ours, peers = [], []
    for curve, noise_pu, step_mw in SETTINGS if DEMAND.exists() else SETTINGS[:2]:
        results = list(runs(curve, noise_pu, step_mw))
        tally = Tally.of(results)
        ours.append(tally)
        peers.append({peer.name: 100 * found_in_hindsight(peer(), results) for peer in CHARTS + LIBRARIES})
        setting, best = f"{curve}, {noise_pu:g} pu, {step_mw} MW", max(peers[-1], key=peers[-1].get)
        yield Row(f"small steps found: {setting}", 100 * tally.found_share, "%", best, peers[-1][best], True)
        yield Row(f"false alarms: {setting}", tally.false_alarms_per_1000, "per 1000", at_most=1.5)
    found = 100 * np.mean([tally.found_share for tally in ours])
    for name, theirs in pd.DataFrame(peers).mean().sort_values(ascending=False).items():
        yield Row(f"small steps found, mean of {len(ours)} settings", found, "%", name, theirs, True, at_least=50)
    located = 100 * sum(tally.located for tally in ours) / sum(tally.detected for tally in ours)
    yield Row("right bus, of the small steps found", located, "%", at_least=80)
    anywhere = Tally.of(list(runs(*SETTINGS[0], any_bus=True)))
    yield Row("small steps found: the first setting, at any load bus", 100 * anywhere.found_share, "%")


def runs(curve: str, noise_pu: float, step_mw: float, any_bus: bool = False) -> Iterator[Result]:
    for number, seed in enumerate(SEEDS):
        with TemporaryDirectory() as folder:
            profile = curve
            if curve == "US demand":
                profile = str(Path(folder, "demand.parquet"))
                demand_profile(number * STEPS).to_parquet(profile)
            yield run_scenario(small_step_scenario(profile, noise_pu, step_mw, EVENTS, seed, any_bus))


def demand_profile(first_step: int) -> pd.DataFrame:
    """Each load follows one balancing authority, splined to five minutes, and the generators follow their sum."""
    net, demand = fresh_grid("case118"), pd.read_csv(DEMAND, index_col=0)
    curves = CubicSpline(STEPS_PER_HOUR * np.arange(len(demand)), demand / demand.mean())
    factors = curves(first_step + np.arange(STEPS))[:, np.arange(len(net.load)) % demand.shape[1]]
    loads = pd.DataFrame(factors * net.load["p_mw"].to_numpy(), columns=[f"load.{i}.p_mw" for i in net.load.index])
    gens = np.outer(loads.sum(axis=1) / net.load["p_mw"].sum(), net.gen["p_mw"])
    return loads.join(pd.DataFrame(gens, columns=[f"gen.{i}.p_mw" for i in net.gen.index]))


def found_in_hindsight(peer: Monitor, results: list[Result]) -> float:
    """The largest share of events found at any threshold that gives at most one false alarm per 1000 steps."""
    scores = np.concatenate([live_scores(peer, result.measurements) for result in results])
    truth = pd.concat(result.truth[["start", "stop"]] + number * STEPS for number, result in enumerate(results))
    starts = truth["start"].to_numpy(int)
    quiet = np.isfinite(scores)
    for start, stop in truth.to_numpy(int):
        quiet[start : stop + GRACE_STEPS] = False
    best = 0.0
    # Lower thresholds than these keep the alarm on for much of the time.
    for threshold in np.quantile(scores[quiet], 1 - np.geomspace(1e-5, 0.1, 80)):
        above = np.flatnonzero(scores > threshold)
        opened = above[np.diff(above, prepend=-np.inf) > CALM_STEPS]
        if quiet[opened].sum() <= quiet.sum() / 1000:
            best = max(best, np.mean(np.searchsorted(opened, starts + MAX_DELAY) > np.searchsorted(opened, starts)))
    return best


def live_scores(peer: Monitor, readings: pd.DataFrame) -> Floats:
    peer.fit(readings[:BASELINE_STEPS])
    live = readings[BASELINE_STEPS:].to_numpy()
    scores = peer.score_all(live) if hasattr(peer, "score_all") else [peer.score(values) for values in live]
    return np.concatenate([np.full(BASELINE_STEPS, -np.inf), scores])
