"""A scenario's step in three phases against loops written by hand, and `scan` on the IEEE feeders of OpenDSS."""

import logging
import warnings
from collections.abc import Callable, Iterator

import numpy as np
from dss import DSS
from pandapower import runpp_3ph

from benchmarks.engines import LOAD_NOISE, least, step_us
from benchmarks.harness import Row, cpu_seconds
from benchmarks.small_steps import DATA
from gridsentry.cases import run_scenario
from gridsentry.cases.curves import daily
from gridsentry.cases.grid_cache import fresh_grid
from gridsentry.controllers.engines.opendss.circuit import MAX_ITERATIONS, TOLERANCE
from gridsentry.controllers.engines.opendss.engine import OpenDssEngine

# EPRI's IEEETestCases.
FOLDER = DATA / "opendss"
IEEE = {13: "13Bus/IEEE13Nodeckt.dss", 37: "37Bus/ieee37.dss", 123: "123Bus/IEEE123Master.dss"}
EUROPEAN_LV = "ieee_european_lv_asymmetric"
BACKGROUND = {"profile": "daily", "swing": 0.3, "load_noise": LOAD_NOISE}
STEPS, OPENDSS_TOLERANCE = 576, 1e-4
# None of these served for tuning.
SEEDS = range(200, 205)


def by_hand_us(with_flows: bool, tolerance: float = TOLERANCE) -> Callable[[], float]:
    DSS.AllowChangeDir = False
    dss = DSS.NewContext()
    dss.Text.Command = f'redirect "{FOLDER / IEEE[123]}"'
    circuit, loads = dss.ActiveCircuit, dss.ActiveCircuit.Loads
    circuit.Solution.Tolerance = tolerance
    circuit.Solution.MaxIterations = circuit.Solution.MaxControlIterations = MAX_ITERATIONS
    saved = np.array([(load.kW, load.kvar) for load in loads])
    noise = np.random.default_rng(0).normal(1, LOAD_NOISE, (STEPS, len(saved)))
    powers = ((daily(np.arange(STEPS), 288, BACKGROUND["swing"])[:, None] * noise)[..., None] * saved).tolist()

    def loop() -> None:
        readings = []
        for step in powers:
            for load, (kw, kvar) in zip(loads, step, strict=True):
                load.kW = kw
                load.kvar = kvar
            circuit.Solution.Solve()
            readings.append((circuit.AllBusVmagPu, [control.TapNumber for control in circuit.RegControls]))
            if with_flows:
                readings.append((circuit.PDElements.AllPowers, [circuit.ActiveCktElement.Powers for _ in loads]))

    return lambda: 1e6 * cpu_seconds(loop, 1) / STEPS


def european_lv_rows() -> Iterator[Row]:
    net, scenario = fresh_grid(EUROPEAN_LV), {"grid": EUROPEAN_LV, "background": BACKGROUND}
    runpp_3ph(net)
    us = least(
        peer=lambda: 1e6 * cpu_seconds(lambda: runpp_3ph(net), 1),
        voltage=step_us(scenario, STEPS),
        scada=step_us(scenario, STEPS, **{"meters.set": "scada"}),
    )
    ms = {name: time / 1000 for name, time in us.items()}
    yield Row("scenario step, European LV feeder", ms["voltage"], "ms", "`runpp_3ph`", ms["peer"], ratio_at_least=25)
    yield Row("the same with 19,035 `scada` meters", ms["scada"], "ms", "`runpp_3ph`", ms["peer"], ratio_at_least=25)


def ieee_123_rows() -> Iterator[Row]:
    scenario, peer = {"grid": str(FOLDER / IEEE[123]), "background": BACKGROUND}, "an OpenDSS loop written by hand"
    us = least(
        voltage=step_us(scenario, STEPS),
        scada=step_us(scenario, STEPS, **{"meters.set": "scada"}),
        peer=by_hand_us(False),
        peer_scada=by_hand_us(True),
        rough=by_hand_us(False, OPENDSS_TOLERANCE),
    )
    yield Row("scenario step, IEEE 123", us["voltage"], "µs", peer, us["peer"], ratio_at_least=0.7)
    yield Row("the same", us["voltage"], "µs", "that loop at OpenDSS's own tolerance of 1e-4", us["rough"])
    yield Row("the same with `scada` meters", us["scada"], "µs", peer, us["peer_scada"], ratio_at_least=0.7)


def detection_rows(nodes: int, meters: str) -> Iterator[Row]:
    """Faults from one phase to ground, on any line, that draw a tenth of the feeder's load."""
    grid = str(FOLDER / IEEE[nodes])
    p_mw = OpenDssEngine(grid).grid["load"]["p_mw"].sum() / 10
    fault = {"kind": "line_fault", "p_mw": float(p_mw), "position": [0.1, 0.9], "phases": ["a", "b", "c"]}
    campaign = {"start": STEPS + 20, "duration_steps": 20, "gap_steps": [50, 90], "events": [fault]}
    table = {"grid": grid, "steps": 4 * STEPS, "baseline_steps": STEPS, "background": BACKGROUND, "campaign": campaign}
    counts = np.zeros(5)
    for seed in SEEDS:
        result = run_scenario(table | {"seed": seed, "meters": {"set": meters}})
        hits = result.detections.query("verdict == 'hit'").drop_duplicates("event")
        figures = result.summary["monitors"]["scan"]
        right = (hits["phase"].to_numpy() == result.truth.loc[hits["event"], "phase"].to_numpy()).sum()
        counts += [*(figures[name] for name in ("events", "detected", "false_alarms", "quiet_steps")), right]
    events, found, false_alarms, quiet_steps, right = counts
    work = f"IEEE {nodes}, `{meters}`"
    yield Row(f"{work}: of {events:.0f} faults, found", 100 * found / events, "%", at_least=85)
    yield Row(f"{work}: of those, on the right phase", 100 * right / found, "%")
    yield Row(f"{work}: false alarms", 1000 * false_alarms / quiet_steps, "per 1000", at_most=3)


def rows() -> Iterator[Row]:
    warnings.filterwarnings("ignore", module="pandapower")
    logging.getLogger("gridsentry").setLevel(logging.ERROR)
    yield from european_lv_rows()
    if FOLDER.exists():
        yield from ieee_123_rows()
        for meters in ("voltage", "scada"):
            for nodes in IEEE:
                yield from detection_rows(nodes, meters)
