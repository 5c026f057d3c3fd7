"""Location by signatures and `gridsentry plan`, on seeds that did not serve for tuning."""

import logging
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import networkx as nx
import numpy as np
import pandas as pd

from benchmarks.commands import measure
from benchmarks.feeders import FOLDER, IEEE
from benchmarks.harness import Row
from gridsentry.cases import load_scenario, plan, run_scenario
from gridsentry.cases.plans.check import STRONG, WEAK
from gridsentry.channels import element_of

SEEDS = range(400, 404)
BACKGROUND = {"profile": "daily", "swing": 0.3, "load_noise": 0.02, "load_noise_memory": 0.9}
STUDY = {"steps": 2600, "baseline_steps": 576, "background": BACKGROUND, "locate": True}
IEEE_123 = str(FOLDER / IEEE[123])
HEAD = ["line.l115.p_?_from_mw", "line.l115.q_?_from_mvar"]
FAULTS = {"kind": "line_fault", "p_mw": [0.12, 0.3], "position": [0.1, 0.9], "phases": ["a", "b", "c"]}
FIELD = {"meters.quality": "field", "model_error": 0.03}


def located(scenario: dict, event: dict, seeds=SEEDS, **overrides: object) -> pd.DataFrame:
    """A row for each event that was found. `lines` counts those from the first name to the truth, both included."""
    campaign, rows = {"duration_steps": 25, "gap_steps": [40, 70], "events": [event]}, []
    for seed in seeds:
        result = run_scenario(load_scenario(STUDY | scenario | {"seed": seed, "campaign": campaign}, overrides))
        ends = {name: pair for name, *pair in result.tables["branches"].to_numpy().tolist()}
        graph = nx.Graph(map(tuple, ends.values()))
        ends |= {name: [bus] for name, bus in result.tables["attached"].to_numpy()}
        for hit in result.hits.itertuples():
            found, truth = result.detections.iloc[hit.detection], result.truth.iloc[hit.event]
            first = element_of((found["element"] or "").partition("|")[0].partition("+")[0])
            pairs = [(a, b) for a in ends.get(first, [first]) for b in ends.get(truth["element"], [truth["element"]])]
            apart = min(nx.shortest_path_length(graph, *pair) if pair[0] in graph else 99 for pair in pairs)
            lines = 0 if first == truth["element"] else apart + (len(ends.get(first, ())) == 2)
            right_phase = found["phase"] == truth["phase"]
            rows.append(
                (lines, right_phase, hit.located, hit.narrowed, hit.diagnosed, hit.group_size, found["probability"])
            )
    return pd.DataFrame(rows, columns=["lines", "phase", "located", "narrowed", "diagnosed", "group", "probability"])


def stations(count: int, seed: int) -> list[str]:
    from gridsentry.controllers.engines.opendss.engine import OpenDssEngine

    buses = np.random.default_rng(seed).choice(OpenDssEngine(IEEE_123).grid["bus"].index, count, replace=False)
    return [f"bus.{bus}" for bus in buses]


def on_123(buses: list[str], noise: float) -> dict:
    return {"grid": IEEE_123, "meters": {"set": HEAD + [f"{bus}.vm_?_pu" for bus in buses], "noise": {"vm_pu": noise}}}


def share(work: str, flags: pd.Series, plain: pd.Series | None = None, at_least: float | None = None) -> Row:
    peer = {} if plain is None else {"peer": "without `locate`", "peer_figure": 100 * plain.mean()}
    return Row(f"{work} (of {len(flags)})", 100 * flags.mean(), "%", higher_is_better=True, at_least=at_least, **peer)


def feeder_rows() -> Iterator[Row]:
    """Each seed has twelve stations of its own, drawn at random."""
    for name, overrides in (("ideal", {}), ("field", FIELD)):
        found, plain = (
            pd.concat(
                located(on_123(stations(12, seed), 3e-4), FAULTS, [seed], locate=locate, **overrides) for seed in SEEDS
            )
            for locate in (True, False)
        )
        yield share(f"IEEE 123, {name}: faults within two lines", found["lines"] <= 2, plain["lines"] <= 2, 90)
        yield share(f"IEEE 123, {name}: on the right phase", found["phase"], plain["phase"], 95)
        yield share(f"IEEE 123, {name}: in the group", found["narrowed"], plain["narrowed"])
    found = faults_under(plan(STUDY | on_123([], 3e-4), 12, ["bus.*.vm_?_pu"]))
    yield share("IEEE 123, twelve proposed stations: faults within two lines", found["lines"] <= 2, at_least=90)


def mesh_rows() -> Iterator[Row]:
    everything = []
    for grid, name, overrides in (
        ("case118", "ideal", {}),
        ("case118", "field", FIELD),
        ("case_illinois200", "ideal", {}),
    ):
        found, plain = (located({"grid": grid}, {"kind": "line_trip"}, locate=on, **overrides) for on in (True, False))
        yield share(f"{grid}, voltages, {name}: trips among the first three", found["located"], plain["located"], 90)
        everything.append(found)
    sure = pd.concat(everything).query("probability >= 0.9")
    yield share("those given at 0.9 or more that are right", sure["located"] & sure["diagnosed"], at_least=90)


def size_rows() -> Iterator[Row]:
    head = ["trafo.*.?_lv_m*"]
    grids = {
        "mv_oberrhein": {"grid": "mv_oberrhein", "meters": {"set": head}},
        "SimBench MV, field meters": {
            "grid": "1-MV-semiurb--0-sw",
            "meters": {"set": head, "quality": "field"},
            "background": {"profile": "simbench"},
        },
        "IEEE 57, voltages": {"grid": "case57"},
        "`orchard`, three phases": {"grid": "orchard", "meters": {"set": ["line.t1.?_?_from_m*"]}},
    }
    for name, scenario in grids.items():
        checks = pd.concat(plan(STUDY | scenario | {"seed": seed}, add=2).check for seed in SEEDS[:3])
        found = checks.groupby("trial")["found"].mean()
        yield Row(f"{name}: found at 1.3 times the smallest size", 100 * found[STRONG], "%", at_least=80)
        yield Row(f"{name}: at half of it", 100 * found[WEAK], "%", at_most=50)


def placement_rows() -> Iterator[Row]:
    """A plan with ten candidates takes them all."""
    for name, suffix in (("whole", ""), ("voltage", ".vm_?_pu")):
        offers = [["bus.*"], *(stations(10, seed) for seed in SEEDS)]
        ours, *chance = (plan(STUDY | on_123([], 1e-3), 10, [bus + suffix for bus in buses]) for buses in offers)
        work, peer = f"IEEE 123, ten proposed {name} stations: mean group", "ten random ones"
        sizes = [one.coverage["group_size"].mean() for one in (ours, *chance)]
        yield Row(f"{work}, predicted", sizes[0], "places", peer, np.mean(sizes[1:]), ratio_at_least=2)
        theirs = pd.concat(faults_under(one, [seed]) for seed, one in zip(SEEDS, chance, strict=True))["group"].mean()
        yield Row(f"{work}, simulated", faults_under(ours)["group"].mean(), "names", peer, theirs, ratio_at_least=2)


def faults_under(made, seeds=SEEDS) -> pd.DataFrame:
    return located({"grid": IEEE_123, "meters": made.scenario.meters.model_dump(exclude_none=True)}, FAULTS, seeds)


def time_rows() -> Iterator[Row]:
    quickstart = measure("run quickstart", 2).wall_seconds
    with TemporaryDirectory() as folder:
        large = Path(folder, "large.toml")
        background = BACKGROUND | {"swing": 0.1}
        large.write_text(load_scenario({"grid": "case1888rte", "steps": 1000, "background": background}).to_toml())
        for case, name, times in (("quickstart", "118", 5), (large, "1,888", 20)):
            seconds, peer = measure(f"plan {case} --add 10", 1).wall_seconds, f"{times} `quickstart` commands"
            yield Row(f"`plan --add 10`, {name} buses", seconds, "s", peer, times * quickstart, ratio_at_least=1)


def rows() -> Iterator[Row]:
    logging.getLogger("gridsentry").setLevel(logging.ERROR)
    if FOLDER.exists():
        yield from feeder_rows()
        yield from placement_rows()
    yield from mesh_rows()
    yield from size_rows()
    yield from time_rows()
