"""The second paper's identification time against scikit-fuzzy, and the cost of a whole step."""

import logging
import time
from collections.abc import Iterator

import numpy as np
import skfuzzy

from benchmarks.harness import Row, cpu_seconds
from gridsentry import FcmMonitor, Sentry
from gridsentry.cases import load_scenario, run_scenario

CALLS, REPEATS = 500, 15
BASELINE_STEPS, STEPS = 500, 1500
BACKGROUND = {"profile": "daily", "load_noise": 0.01, "load_noise_memory": 0.95}
NOISE = {"vm_pu": 1e-4, "va_degree": 0.01, "p_mw": 0.02, "q_mvar": 0.02}
# The paper's grids carry the target; the peer computes no limits, so its cost does not grow with the channels.
GRIDS = {"case14": True, "case_ieee30": True, "case118": False}


def rows() -> Iterator[Row]:
    logging.getLogger("gridsentry").setLevel(logging.ERROR)
    for grid, in_paper in GRIDS.items():
        overrides = {"grid": grid, "steps": STEPS, "baseline_steps": BASELINE_STEPS, "background": BACKGROUND}
        scenario = load_scenario("fcm-discharge-30", overrides | {"events": [], "monitors": [{"kind": "scan"}]})
        readings = run_scenario(scenario).measurements
        monitor = FcmMonitor()
        sentry = Sentry([monitor], readings.columns, baseline_steps=BASELINE_STEPS, noise=NOISE)
        began = time.process_time()
        for step, values in enumerate(readings.to_numpy()):
            sentry.update(step, values)
            if step + 1 == BASELINE_STEPS:
                fitted = time.process_time()
        step_ms = 1000 * (time.process_time() - fitted) / (STEPS - BASELINE_STEPS)
        where = f"{grid}, {readings.shape[1]} channels"
        ours, peer = _identification_ms(monitor, values)
        targets = {"ratio_at_least": 2, "at_most": 0.05} if in_paper else {}
        yield Row(f"fcm identification, {where}", ours, "ms", "scikit-fuzzy's predict", peer, **targets)
        yield Row(f"fcm whole step with refits, {where}", step_ms, "ms")
        yield Row(f"fcm fit on {BASELINE_STEPS} steps, {where}", fitted - began, "s")


def _identification_ms(monitor: FcmMonitor, reading: np.ndarray) -> tuple[float, float]:
    """Ours gives the memberships, and tests every channel against its limits. The peer gives the memberships."""
    verdict, region = monitor.pipeline.identify(reading, np.inf), monitor.pipeline.model.region
    errors, sample = verdict.errors.copy(), verdict.scores[:, None]
    # Given a start, the peer draws no random one, and one round is exact: this is its fastest call.
    start = np.full((len(region.centres), 1), 1 / len(region.centres))

    def ours() -> None:
        for _ in range(CALLS):
            region.identify(verdict.scores, errors, verdict.doubt)

    def peer() -> None:
        for _ in range(CALLS):
            skfuzzy.cmeans_predict(sample, region.centres, 2, error=1e-6, maxiter=1, init=start)

    first, second = (1000 * cpu_seconds(work, REPEATS) / CALLS for work in (ours, peer))
    return first, second
